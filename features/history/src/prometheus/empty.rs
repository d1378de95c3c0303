//! Tells a namespace without Pods from one that was not measured. Neither has a series.

use std::collections::HashSet;

use tidemark_features::Signal;

use crate::json::Series;
use crate::series::namespace_in;
use crate::table::{Builder, NamespaceId};

/// The signals that are zero while a namespace has no Pod.
const ZERO_WITHOUT_PODS: [Signal; 4] =
    [Signal::CpuUsage, Signal::MemoryUsage, Signal::CpuRequests, Signal::MemoryRequests];

/// The instants at which kube-state-metrics knew a namespace, and knew of no Pod in it.
#[derive(Default)]
pub struct EmptyNamespaces(HashSet<(i64, NamespaceId)>);

impl EmptyNamespaces {
    /// Takes one series of the query for empty namespaces.
    pub fn add(&mut self, series: &Series, builder: &mut Builder) -> Result<(), String> {
        let Some(name) = namespace_in(&series.metric) else { return Ok(()) };
        let namespace = builder.checked_namespace(name)?;
        self.0.extend(series.points().map(|point| (point.unix_millis, namespace)));
        builder.check_room(self.0.len())
    }

    /// Adds the zeros to a builder that holds all the real samples.
    pub fn add_zeros(mut self, builder: &mut Builder) -> Result<(), String> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut measured = HashSet::new();
        for (unix_millis, namespace, signal) in builder.sampled() {
            if ZERO_WITHOUT_PODS.contains(&signal) {
                // Any usage or request shows that there was a Pod after all.
                self.0.remove(&(unix_millis, namespace));
                measured.insert((unix_millis, signal));
            }
        }
        for (unix_millis, namespace) in self.0 {
            for signal in ZERO_WITHOUT_PODS {
                // If no namespace at all has the signal, its source was down, and that stays a gap.
                if measured.contains(&(unix_millis, signal)) {
                    builder.checked_add(unix_millis, namespace, signal, 0.0)?;
                }
            }
        }
        Ok(())
    }
}
