//! One model's circuit breaker. failsafe keeps the states; since it reads its own clock and lets every
//! call through while half open, the wait and the probes are counted here.

use std::sync::Arc;
use std::time::Duration;

use failsafe::failure_policy::FailurePolicy;
use failsafe::{Instrument, StateMachine};
use parking_lot::Mutex;
use tidemark_proto::v1::BreakerState;

use crate::Clock;

const WINDOW_SECONDS: usize = 10;
/// Fewer calls in the window say too little to open it.
const LEAST_CALLS: u64 = 10;
const OPEN_FOR: Duration = Duration::from_secs(30);
/// This many must succeed to close it. One failure opens it again.
const PROBES: u32 = 3;

/// Opens at more than half failed.
#[derive(Debug)]
struct Window {
    clock: Clock,
    /// The second, its calls and its failures.
    seconds: [(u64, u64, u64); WINDOW_SECONDS],
}

impl Window {
    fn add(&mut self, failures: u64) -> u64 {
        let now = self.clock.elapsed().as_secs();
        let second = &mut self.seconds[now as usize % WINDOW_SECONDS];
        *second = if second.0 == now { (now, second.1 + 1, second.2 + failures) } else { (now, 1, failures) };
        now
    }
}

impl FailurePolicy for Window {
    fn record_success(&mut self) {
        self.add(0);
    }

    fn mark_dead_on_failure(&mut self) -> Option<Duration> {
        let now = self.add(1);
        let recent = self.seconds.iter().filter(|(second, ..)| now - second < WINDOW_SECONDS as u64);
        let (calls, failures) = recent.fold((0, 0), |sum, second| (sum.0 + second.1, sum.1 + second.2));
        (calls >= LEAST_CALLS && 2 * failures > calls).then_some(Duration::ZERO)
    }

    fn revived(&mut self) {
        self.seconds = Default::default();
    }
}

#[derive(Clone, Copy, Debug)]
struct Opening {
    until: Duration,
    probing: u32,
    passed: u32,
}

#[derive(Clone, Debug)]
struct Gate {
    model: Arc<str>,
    clock: Clock,
    opening: Arc<Mutex<Option<Opening>>>,
}

impl Instrument for Gate {
    fn on_open(&self) {
        tracing::warn!(
            model = &*self.model,
            "the breaker is open: answering from the cache or the daily-max rule"
        );
        *self.opening.lock() =
            Some(Opening { until: self.clock.elapsed() + OPEN_FOR, probing: 0, passed: 0 });
    }

    fn on_closed(&self) {
        self.opening.lock().take().inspect(|_| tracing::info!(model = &*self.model, "the breaker is closed"));
    }

    fn on_call_rejected(&self) {}

    fn on_half_open(&self) {}
}

#[derive(Debug)]
pub struct Breaker {
    machine: StateMachine<Window, Gate>,
    gate: Gate,
}

/// Leave to call the model. Dropped without a report, the call counts for nothing.
pub struct Permit<'a> {
    breaker: &'a Breaker,
    /// For a probe, the end of the opening that it belongs to.
    probe: Option<Duration>,
}

impl Breaker {
    pub fn new(model: Arc<str>, clock: Clock) -> Self {
        let gate = Gate { model, clock: clock.clone(), opening: Arc::default() };
        Self { machine: StateMachine::new(Window { clock, seconds: Default::default() }, gate.clone()), gate }
    }

    pub fn state(&self) -> BreakerState {
        match *self.gate.opening.lock() {
            None => BreakerState::Closed,
            Some(opening) if self.gate.clock.elapsed() < opening.until => BreakerState::Open,
            Some(_) => BreakerState::HalfOpen,
        }
    }

    pub fn permit(&self) -> Option<Permit<'_>> {
        let mut opening = self.gate.opening.lock();
        let Some(opening) = opening.as_mut() else { return Some(Permit { breaker: self, probe: None }) };
        let wanted = self.gate.clock.elapsed() >= opening.until && opening.probing + opening.passed < PROBES;
        (wanted && self.machine.is_call_permitted()).then(|| {
            opening.probing += 1;
            Permit { breaker: self, probe: Some(opening.until) }
        })
    }
}

impl Permit<'_> {
    pub fn report(self, succeeded: bool) {
        let Breaker { machine, gate } = self.breaker;
        let mut opening = gate.opening.lock();
        // A call that began before the state last changed says nothing of the present one.
        if opening.map(|opening| opening.until) != self.probe {
            return;
        }
        if let Some(opening) = opening.as_mut().filter(|_| succeeded) {
            opening.passed += 1;
            if opening.passed < PROBES {
                return;
            }
        }
        drop(opening);
        if succeeded { machine.on_success() } else { machine.on_error() }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if let Some(until) = self.probe
            && let Some(opening) =
                self.breaker.gate.opening.lock().as_mut().filter(|opening| opening.until == until)
        {
            opening.probing -= 1;
        }
    }
}
