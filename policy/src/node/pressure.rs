//! Lowers every ratio's cap while the cluster is under pressure.

use tidemark_features::PerResource;

use crate::ratio::HIGHEST_CAPS;

pub const PRESSED_CAPS: PerResource<f64> = PerResource { cpu: 1.6, memory: 1.1 };
const STEPS: i64 = 10;

/// Whether at least `share` of the `measured` nodes are hot or critical.
pub fn is_pressed(hot: usize, measured: usize, share: f64) -> bool {
    hot > 0 && hot as f64 >= share * measured as f64 - 1e-9
}

/// What is left of the pressure `calm` seconds after it was last seen: from 1 to 0, in ten steps.
pub fn remaining(calm: i64, recovery: i64) -> f64 {
    1.0 - steps_taken(calm, recovery) as f64 / STEPS as f64
}

fn steps_taken(calm: i64, recovery: i64) -> i64 {
    (calm.saturating_mul(STEPS) / recovery.max(1)).clamp(0, STEPS)
}

/// The most that any cap may be, `calm` seconds after pressure was last seen. It is `pressed` at first,
/// and rises in ten steps over `recovery` seconds.
pub fn ceiling(pressed: PerResource<f64>, calm: i64, recovery: i64) -> PerResource<f64> {
    let steps = steps_taken(calm, recovery);
    PerResource::from_fn(|r| {
        let cap = pressed[r] + (HIGHEST_CAPS[r] - pressed[r]) * steps as f64 / STEPS as f64;
        (cap * 100.0).round() / 100.0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caps_drop_at_once_and_come_back_in_steps() {
        let at = |calm| ceiling(PRESSED_CAPS, calm, 3600);
        assert_eq!([at(-5), at(0), at(359)], [PRESSED_CAPS; 3]);
        assert_eq!(at(360), PerResource { cpu: 1.74, memory: 1.12 });
        assert_eq!([at(3600), at(i64::MAX)], [HIGHEST_CAPS; 2]);
    }

    #[test]
    fn pressure_takes_a_share_of_the_measured_nodes() {
        let cases = [(0, 0), (1, 6), (1, 5), (3, 15)];
        assert_eq!(cases.map(|(hot, measured)| is_pressed(hot, measured, 0.2)), [false, false, true, true]);
    }
}
