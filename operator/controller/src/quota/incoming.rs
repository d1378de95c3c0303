//! What the replicas' requests for a raise come to.

use tidemark_cluster::crd::{KeyRequest, QuotaForecastStatus};
use tidemark_policy::quota::IncomingPods;

/// The Pods that all replicas are admitting, in one key of the quota.
pub fn incoming_pods(status: &QuotaForecastStatus, key: &str, now: i64) -> Option<IncomingPods> {
    let requests: Vec<&KeyRequest> =
        status.live_raise_requests(now).filter_map(|(_, request)| request.key(key)).collect();
    let lowest = |of: fn(&KeyRequest) -> f64| requests.iter().map(|request| of(request)).reduce(f64::min);
    let highest = |of: fn(&KeyRequest) -> f64| requests.iter().map(|request| of(request)).fold(0.0, f64::max);
    // A later request counts the Pods of an earlier one as used, so the sum starts from the lowest use.
    let together = lowest(|it| it.used)? + requests.iter().map(|request| request.incoming).sum::<f64>();
    let needed = together.max(highest(|it| it.used + it.incoming));
    Some(IncomingPods {
        used: highest(|it| it.used),
        needed,
        wanted: needed.max(highest(|it| it.wanted)),
        roomy: highest(|it| it.roomy),
        smallest_pod: lowest(|it| it.smallest_pod)?,
        largest_pod: highest(|it| it.largest_pod),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidemark_cluster::crd::rfc3339;

    use super::*;
    use crate::fixtures::{NOW, object};

    #[test]
    fn the_pods_of_two_replicas_are_each_counted_once() {
        let request = |age: i64, used: f64| json!({"time": rfc3339(NOW - age), "keys": [{"key": "pods", "used": used, "incoming": 5}]});
        for (case, other, needed) in [
            ("at the same time", request(0, 10.0), 20.0),
            ("one after the other", request(2, 5.0), 15.0),
            ("long ago", request(60, 10.0), 15.0),
        ] {
            let status = object(json!({"raiseRequests": {"a": request(0, 10.0), "b": other}}));
            assert_eq!(incoming_pods(&status, "pods", NOW).unwrap().needed, needed, "{case}");
        }
    }
}
