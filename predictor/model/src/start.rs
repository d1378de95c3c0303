//! The weights with which learning starts. Misses are so rare that weeks of them teach little, so a good
//! start is worth more than a fast rate. `backtest/examples/fit.rs` prints this table; docs/benchmarks.md
//! names the workloads.

/// For the default quantile. A feature that is not named starts at 0.
pub const START: [(&str, f32); 21] = [
    ("last", 0.058),
    ("peak_15m", 0.157),
    ("peak_24h", 0.159),
    ("peak_7d", -0.056),
    ("second_24h", -0.133),
    ("p99_7d", 0.260),
    ("p90_7d", -0.310),
    ("above_p90_7d", 0.333),
    ("hour_before", 0.137),
    ("yesterday_3h", 0.109),
    ("last_week", 0.022),
    ("yesterday_change", 0.168),
    ("yesterday_distance", 0.174),
    ("same_hours_peak", 0.347),
    ("same_hours_mean", 0.125),
    ("same_hours_rise", 0.264),
    ("deviation_24h", -0.237),
    ("mean_step_3h", 0.129),
    ("mean_step_24h", 0.108),
    ("max_rise_7d", 0.078),
    ("p90_rise_7d", 0.449),
];
