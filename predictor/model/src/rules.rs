//! The rules that other tools use. They were made to size containers and nodes, not to bound a
//! namespace's next peak, and are here as yardsticks.

use std::f64::consts::PI;

use tidemark_features::{DAY, HOUR, Resource, Series, Slot, Windows};

use crate::histogram::Percentile;

/// The histogram of all samples. A model that joins a running series catches up on its last day.
fn of_samples<'a>(
    state: &'a mut Option<Box<Percentile>>,
    windows: &Windows,
    half_life: i64,
) -> &'a mut Percentile {
    let histogram = state.get_or_insert_default();
    match (histogram.newest, windows.newest()) {
        (None, _) => {
            for (slot, value) in windows.last_day() {
                histogram.add(slot, value.into(), half_life);
            }
        }
        (Some(added), Some(now)) if now > added => histogram.add(now, windows.last().into(), half_life),
        _ => {}
    }
    histogram
}

/// The Vertical Pod Autoscaler: p90 × 1.15 with a half-life of a day; for memory, of the daily peaks.
pub(crate) fn vpa(state: &mut Option<Box<Percentile>>, windows: &Windows, resource: Resource) -> f64 {
    let percentile = match resource {
        Resource::Cpu => of_samples(state, windows, DAY).at(0.9),
        Resource::Memory => {
            let histogram = state.get_or_insert_default();
            let now = windows.newest().unwrap_or_default();
            let peak = f64::from(windows.day_peak());
            if histogram.newest.is_none_or(|added| now - added >= DAY) {
                histogram.add(now, peak, DAY);
            }
            // The running day holds half of all weight, so p90 is never under its peak.
            histogram.at(0.8).max(peak)
        }
    };
    1.15 * percentile
}

/// Koordinator: CPU p95 with a half-life of 12 hours, memory p98 with one of a day, both × 1.1.
pub(crate) fn koordinator(state: &mut Option<Box<Percentile>>, windows: &Windows, resource: Resource) -> f64 {
    1.1 * match resource {
        Resource::Cpu => of_samples(state, windows, DAY / 2).at(0.95),
        Resource::Memory => of_samples(state, windows, DAY).at(0.98),
    }
}

/// base × max(0.7, 1 − 0.3 × latency trend) × (1 + 0.25 × sin(hour) × is-peak-hour), on the base of
/// the last hour's peak.
pub(crate) fn cyclic(series: &Series) -> f64 {
    let latency = (1.0 - 0.3 * f64::from(series.latency_trend().unwrap_or(0.0))).max(0.7);
    f64::from(series.windows().hour_peak())
        * latency
        * peak_hours(series.windows().newest().unwrap_or_default())
}

/// Peak hours are 09:00 to 18:00 UTC. The sine spans the day in half a turn, so it is highest at noon.
fn peak_hours(slot: Slot) -> f64 {
    let hour = slot.of_day() as f64 / HOUR as f64;
    if (9.0..18.0).contains(&hour) { 1.0 + 0.25 * (PI * hour / 24.0).sin() } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use tidemark_features::{Reading, Signal, Trends};

    use super::*;

    #[test]
    fn the_cyclic_formula_follows_the_hour_and_latency() {
        let cases = [
            ("night", 3, 100.0, 10.0),
            ("noon", 12, 100.0, 12.5),
            ("slower", 3, 150.0, 8.5),
            ("floor", 3, 900.0, 7.0),
        ];
        for (case, hour, latency, bound) in cases {
            let mut series = Series::default();
            let mut trends = Trends::default();
            for (slot, latency) in [(hour * HOUR - 1, 100.0), (hour * HOUR, latency)] {
                let reading = Reading::default().with(Signal::LatencyP95, latency);
                series.push(Slot(slot), 10.0, &trends.advance(&reading), Resource::Cpu);
            }
            assert!((cyclic(&series) - bound).abs() < 1e-6, "{case}: {}", cyclic(&series));
        }
    }
}
