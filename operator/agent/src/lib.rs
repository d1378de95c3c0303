//! Runs on each node. It reads the kubelet's Summary API, streams what it finds to the operator, and
//! throttles the Pods that the operator names. It never talks to the API server.

mod cgroup;
mod config;
mod failures;
mod kubelet;
mod meter;
mod throttle;
mod uplink;

use parking_lot::Mutex;
use tidemark_proto::agent::Orders;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::cgroup::Hierarchy;
pub use crate::config::AgentConfig;
use crate::config::token;
use crate::failures::FailureLog;
use crate::kubelet::Kubelet;
use crate::meter::Meter;
use crate::throttle::Throttles;
use crate::uplink::{ReportQueue, Uplink};

/// With no word from the operator for this many intervals, every throttle is lifted.
const ORDERS_LAST: u32 = 6;

/// Runs until `stop`, and then lifts its throttles. It fails only on what it was configured with.
pub async fn run(config: AgentConfig, stop: impl Future<Output = ()>) -> Result<(), String> {
    // Before anything that can fail: a Pod must not stay throttled because of a bad flag.
    let mut throttles = Throttles::recover(&config.state_dir, &config.node)?;
    let kubelet = Kubelet::new(&config)?;
    let uplink = Uplink::new(&config)?;
    token(&config.token_file)?;
    let hierarchy = Hierarchy::find(&config.cgroup_root);
    if let Err(why) = &hierarchy {
        tracing::warn!("CPU throttling can be neither measured nor applied: {why}");
    }
    let queue = ReportQueue::new(config.buffer);
    let throttle_error = Mutex::new(String::new());
    let (orders, mut newest) = watch::channel(Orders::default());

    let collect = async {
        let mut meter = Meter::default();
        let mut log = FailureLog::default();
        let mut ticks = interval(config.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let periods = hierarchy.as_ref().map(Hierarchy::periods).unwrap_or_default();
            let measured =
                kubelet.summary().await.and_then(|summary| meter.measure(&config.node, summary, periods));
            log.about("reading the kubelet", measured.as_ref().err());
            if let Ok(mut report) = measured {
                report.throttle_error.clone_from(&throttle_error.lock());
                queue.push(report);
            }
        }
    };
    let follow_orders = async {
        let mut log = FailureLog::default();
        loop {
            let heard = timeout(ORDERS_LAST * config.interval, newest.changed()).await.is_ok();
            let wanted = if heard { newest.borrow().throttles.clone() } else { Vec::new() };
            let error = match &hierarchy {
                Ok(hierarchy) => throttles.apply(hierarchy, &wanted).err(),
                Err(why) => (!wanted.is_empty()).then(|| why.clone()),
            };
            log.about("throttling", error.as_ref());
            *throttle_error.lock() = error.unwrap_or_default();
        }
    };
    tracing::info!(node = config.node, kubelet = config.kubelet, "the agent has started");
    tokio::select! {
        () = collect => {}
        () = follow_orders => {}
        () = uplink.run(&queue, &orders) => {}
        () = stop => {}
    }
    throttles.lift()
}
