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
        let day = age / DAY;
        let hour = (age % DAY) as f64 / HOUR as f64;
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

/// The name, rhythm and seed of each of `count` tenants, which take the rhythms in turn.
fn tenants(seed: u64, count: usize) -> impl Iterator<Item = (String, Rhythm, u64)> {
    Rhythm::ALL.into_iter().cycle().take(count).enumerate().map(move |(index, rhythm)| {
        let copy = index / Rhythm::ALL.len();
        let suffix = if copy == 0 { String::new() } else { format!("-{}", copy + 1) };
        (format!("{}{suffix}", rhythm.namespace()), rhythm, seed.wrapping_add(1009 * copy as u64))
    })
}

/// `slots` of history for `count` tenants.
pub fn history(seed: u64, count: usize, slots: i64) -> History {
    let mut builder = Builder::default();
    for (name, rhythm, seed) in tenants(seed, count) {
        let namespace = builder.namespace(&name);
        for age in 0..slots {
            for (signal, value) in rhythm.reading(seed, age).iter() {
                builder.add((START + age).unix_millis(), namespace, signal, value);
            }
        }
    }
    builder.finish()
}

/// A tenant's workloads in one slot: its main service, a tool that is seldom used, and a nightly job.
fn workload_readings(rhythm: Rhythm, seed: u64, age: i64) -> [(&'static str, Reading); 3] {
    const CORES_OF_A_POD: f64 = 2.0;
    let scaled = |reading: Reading, factor: f64| {
        let rounded = |signal, value: f64| match signal {
            Signal::CpuUsage => (1000.0 * value).round() / 1000.0,
            _ => value.round(),
        };
        reading.iter().map(|(signal, value)| (signal, rounded(signal, factor * value))).collect::<Reading>()
    };
    let service = rhythm.reading(seed, age);
    let pods = service.get(Signal::CpuRequests).unwrap_or(0.0) / CORES_OF_A_POD;
    let tool = Rhythm::Idle.reading(!seed, age);
    let job_runs = (HOUR..HOUR + HOUR / 2).contains(&(age % DAY));
    let job = Rhythm::NightlyBatch.reading(!seed, age);
    [
        ("Deployment/app", service.with(Signal::Pods, pods)),
        ("Deployment/admin", scaled(tool, 0.25).with(Signal::Pods, 2.0)),
        (
            "CronJob/report",
            if job_runs { scaled(job, 0.25).with(Signal::Pods, 4.0) } else { Reading::default() },
        ),
    ]
}

/// As [`history`], with a row for each workload.
pub fn history_of_workloads(seed: u64, count: usize, slots: i64) -> History {
    let mut builder = Builder::default();
    for (name, rhythm, seed) in tenants(seed, count) {
        let namespace = builder.namespace(&name);
        for age in 0..slots {
            for (workload, reading) in workload_readings(rhythm, seed, age) {
                // Only a count far past that of the demo is refused.
                let Ok(series) = builder.workload(namespace, workload, "") else { continue };
                for (signal, value) in reading.iter() {
                    builder.add_to_workload((START + age).unix_millis(), series, signal, value);
                }
            }
        }
    }
    builder.finish()
}
