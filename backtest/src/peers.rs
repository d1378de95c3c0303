//! The rules by which other tools size a container's requests.

use tidemark_features::{DAY, MIB, Resource, WEEK};

/// One Pod's usage in a slot, and how many slots ago that was.
#[derive(Clone, Copy, Debug)]
pub struct PastUsage {
    pub age: i64,
    pub used: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerRule {
    /// Robusta's KRR: the 95th percentile of CPU, and 1.15 times the peak of memory.
    Krr,
    /// The Vertical Pod Autoscaler: 1.15 times the 90th percentile, with a half-life of a day. For memory it
    /// is the percentile of the daily peaks.
    Vpa,
}

/// The lowest value that at least this `share` of the weight does not pass.
fn quantile(mut weighted: Vec<(f64, f64)>, share: f64) -> Option<f64> {
    weighted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut missing = share * weighted.iter().map(|(_, weight)| weight).sum::<f64>();
    for (value, weight) in &weighted {
        missing -= weight;
        if missing <= 0.0 {
            return Some(*value);
        }
    }
    weighted.last().map(|(value, _)| *value)
}

impl PeerRule {
    pub const ALL: [Self; 2] = [Self::Krr, Self::Vpa];
    /// The slots of history that each is given.
    pub const SPAN: i64 = WEEK;

    pub fn name(self) -> &'static str {
        match self {
            Self::Krr => "KRR's rule",
            Self::Vpa => "VPA's rule",
        }
    }

    /// The tool's own default for the least request.
    fn least(self, resource: Resource) -> f64 {
        match (self, resource) {
            (Self::Krr, Resource::Cpu) => 0.01,
            (Self::Krr, Resource::Memory) => 100.0 * MIB,
            (Self::Vpa, Resource::Cpu) => 0.025,
            (Self::Vpa, Resource::Memory) => 250.0 * MIB,
        }
    }

    /// One Pod's request, in cores or bytes. `past` is in order of time. `None` if it is empty.
    pub fn size(self, resource: Resource, past: &[PastUsage]) -> Option<f64> {
        const MARGIN: f64 = 1.15;
        let peak = |past: &[PastUsage]| past.iter().map(|it| it.used).reduce(f64::max);
        let decayed = |age: i64| (-age as f64 / DAY as f64).exp2();
        let size = match (self, resource) {
            (Self::Krr, Resource::Cpu) => quantile(past.iter().map(|it| (it.used, 1.0)).collect(), 0.95)?,
            (Self::Krr, Resource::Memory) => MARGIN * peak(past)?,
            (Self::Vpa, Resource::Cpu) => {
                MARGIN * quantile(past.iter().map(|it| (it.used, decayed(it.age))).collect(), 0.9)?
            }
            (Self::Vpa, Resource::Memory) => {
                let days = past.chunk_by(|a, b| a.age / DAY == b.age / DAY);
                let peaks = days.filter_map(|day| Some((peak(day)?, decayed(day[0].age / DAY * DAY))));
                MARGIN * quantile(peaks.collect(), 0.9)?
            }
        };
        Some(size.max(self.least(resource)))
    }
}

#[cfg(test)]
mod tests {
    use tidemark_features::GIB;

    use super::*;

    fn week(used: impl Fn(i64) -> f64) -> Vec<PastUsage> {
        (0..WEEK).rev().map(|age| PastUsage { age, used: used(age) }).collect()
    }

    #[test]
    fn krr_weighs_the_week_alike_and_vpa_forgets_by_the_day() {
        let busy_on = |day: i64, unit: f64| week(|age| if age / DAY == day { 4.0 * unit } else { unit });
        let cases = [
            (PeerRule::Krr, Resource::Cpu, busy_on(6, 1.0), 4.0),
            (PeerRule::Krr, Resource::Cpu, week(|age| if age % 25 == 0 { 4.0 } else { 1.0 }), 1.0),
            (PeerRule::Krr, Resource::Cpu, week(|_| 0.0), 0.01),
            (PeerRule::Krr, Resource::Memory, busy_on(6, GIB), 1.15 * 4.0 * GIB),
            (PeerRule::Vpa, Resource::Cpu, busy_on(6, 1.0), 1.15),
            (PeerRule::Vpa, Resource::Cpu, busy_on(1, 1.0), 1.15 * 4.0),
            (PeerRule::Vpa, Resource::Memory, busy_on(3, GIB), 1.15 * GIB),
            (PeerRule::Vpa, Resource::Memory, busy_on(2, GIB), 1.15 * 4.0 * GIB),
        ];
        for (number, (rule, resource, past, size)) in cases.into_iter().enumerate() {
            assert_eq!(rule.size(resource, &past), Some(size), "case {number}");
        }
        assert_eq!(PeerRule::Vpa.size(Resource::Cpu, &[]), None);
    }
}
