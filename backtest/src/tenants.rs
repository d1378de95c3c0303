//! Simulated tenants, one for each rhythm that shared clusters commonly have.

use std::f64::consts::PI;

use tidemark_features::{DAY, GIB, HOUR, Reading, Signal, Slot};
use tidemark_history::{Builder, History};

/// Monday, 5 January 2026, 00:00 UTC.
pub const START: Slot = Slot(1_767_571_200 / 300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rhythm {
    OfficeHours,
    NightlyBatch,
    Growth,
    Bursts,
    Idle,
}

impl Rhythm {
    pub const ALL: [Rhythm; 5] =
        [Rhythm::OfficeHours, Rhythm::NightlyBatch, Rhythm::Growth, Rhythm::Bursts, Rhythm::Idle];

    /// The namespace that has this rhythm in the demo.
    pub fn namespace(self) -> &'static str {
        ["shop", "nightly-batch", "growing-app", "bursty-ci", "idle-sandbox"][self as usize]
    }

    /// The reading `age` slots after [`START`]. It depends on nothing but its arguments.
    pub fn reading(self, seed: u64, age: i64) -> Reading {
        let random = |stream: u64, at: i64| {
            let mut mixer = fastrand::Rng::with_seed(seed ^ (stream << 56) ^ ((self as u64) << 48));
            fastrand::Rng::with_seed(mixer.u64(..) ^ (at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)).f64()
        };
        let (day, hour) = (age / DAY, (age % DAY) as f64 / HOUR as f64);
        let daylight = ((hour - 7.0) / 13.0 * PI).sin().max(0.0);
        let todays = 0.9 + 0.2 * random(1, day);
        // Cores used, GiB used, cores declared, GiB declared.
        let (cpu, memory, cpu_requests, memory_requests) = match self {
            Rhythm::OfficeHours => {
                let load = daylight * todays * if day % 7 < 5 { 1.0 } else { 0.3 };
                (2.0 + 8.5 * load, 20.0 + 9.0 * load, 24.0, 48.0)
            }
            Rhythm::NightlyBatch if (1.0..4.0).contains(&hour) => (11.0 * todays, 30.0 * todays, 20.0, 48.0),
            Rhythm::NightlyBatch => (0.4, 2.0, 20.0, 48.0),
            Rhythm::Growth => {
                let size = 1.0 + age as f64 / (14 * DAY) as f64;
                let replicas = (4.0 * size).ceil();
                ((1.5 + 2.0 * daylight) * size, 6.0 * size, 2.0 * replicas, 3.0 * replicas)
            }
            Rhythm::Bursts => {
                let spell = age / 4;
                let burst = if random(2, spell) < 0.04 { 3.0 + 6.0 * random(3, spell) } else { 0.0 };
                (1.0 + burst, 4.0 + 1.5 * burst, 16.0, 32.0)
            }
            Rhythm::Idle => (0.05, 0.6, 8.0, 16.0),
        };
        let jitter =
            |stream: u64, spread: f64| 1.0 + spread * (random(stream, age) + random(stream + 1, age) - 1.0);
        Reading::default()
            .with(Signal::CpuUsage, (cpu * jitter(4, 0.15) * 1000.0).round() / 1000.0)
            .with(Signal::MemoryUsage, (memory * jitter(6, 0.03) * GIB).round())
            .with(Signal::CpuRequests, cpu_requests)
            .with(Signal::MemoryRequests, memory_requests * GIB)
    }
}

/// `slots` of history for `count` tenants, which take the rhythms in turn.
pub fn history(seed: u64, count: usize, slots: i64) -> History {
    let mut builder = Builder::default();
    for (index, rhythm) in Rhythm::ALL.into_iter().cycle().take(count).enumerate() {
        let copy = index / Rhythm::ALL.len();
        let suffix = if copy == 0 { String::new() } else { format!("-{}", copy + 1) };
        let namespace = builder.namespace(&format!("{}{suffix}", rhythm.namespace()));
        for age in 0..slots {
            for (signal, value) in rhythm.reading(seed.wrapping_add(1009 * copy as u64), age).iter() {
                builder.add((START + age).unix_millis(), namespace, signal, value);
            }
        }
    }
    builder.finish()
}
