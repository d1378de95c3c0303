//! One model's circuit breaker. failsafe keeps the states; since it reads its own clock and lets every
//! call through while half open, the wait and the probes are counted here.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use failsafe::failure_policy::FailurePolicy;
use failsafe::{Instrument, StateMachine};
use parking_lot::{Mutex, RwLock};
use tidemark_proto::v1::BreakerState;
use tidemark_state::Snapshot;

use crate::clock::Clock;

const WINDOW_SECONDS: usize = 10;
/// Fewer calls in the window say too little to open it.
const LEAST_CALLS: u64 = 10;
const OPEN_FOR: Duration = Duration::from_secs(30);
/// This many must succeed to close it. One failure opens it again.
const PROBES: u32 = 3;

/// Opens at more than half failed.
#[derive(Debug)]
struct RecentCalls {
    clock: Clock,
    /// The second, its calls and its failures.
    seconds: [(u64, u64, u64); WINDOW_SECONDS],
}

impl RecentCalls {
    fn add(&mut self, failures: u64) -> u64 {
        let now = self.clock.elapsed().as_secs();
        let second = &mut self.seconds[now as usize % WINDOW_SECONDS];
        *second = if second.0 == now { (now, second.1 + 1, second.2 + failures) } else { (now, 1, failures) };
        now
    }
}

impl FailurePolicy for RecentCalls {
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
struct OpenState {
    model: Arc<str>,
    clock: Clock,
    opening: Arc<Mutex<Option<Opening>>>,
}

impl Instrument for OpenState {
    fn on_open(&self) {
        tracing::warn!(
            model = &*self.model,
            "the breaker is open: answering from the cache or the daily-max rule"
        );
        *self.opening.lock() =
            Some(Opening { until: self.clock.elapsed() + OPEN_FOR, probing: 0, passed: 0 });
    }

    fn on_closed(&self) {
        let was_open = self.opening.lock().take().is_some();
        if was_open {
            tracing::info!(model = &*self.model, "the breaker is closed");
        }
    }

    fn on_call_rejected(&self) {}

    fn on_half_open(&self) {}
}

#[derive(Debug)]
pub struct Breaker {
    machine: StateMachine<RecentCalls, OpenState>,
    open_state: OpenState,
}

/// The breaker of each model, by the model's id.
#[derive(Debug)]
pub struct Breakers {
    clock: Clock,
    by_model: RwLock<HashMap<Arc<str>, Arc<Breaker>>>,
}

impl Breakers {
    pub fn new(clock: Clock) -> Self {
        Self { clock, by_model: RwLock::default() }
    }

    pub fn of(&self, model: &Arc<str>) -> Arc<Breaker> {
        if let Some(breaker) = self.by_model.read().get(model) {
            return breaker.clone();
        }
        let new = || Arc::new(Breaker::new(model.clone(), self.clock.clone()));
        self.by_model.write().entry(model.clone()).or_insert_with(new).clone()
    }

    /// A model that is added again under the same id then starts with a closed breaker.
    pub fn forget_removed_models(&self, snapshot: &Snapshot) {
        self.by_model.write().retain(|id, _| snapshot.models.iter().any(|model| model.info.id == *id));
    }
}

/// Permission to call the model. If it is dropped without a report, the call counts for nothing.
pub struct Permit<'a> {
    breaker: &'a Breaker,
    /// For a probe, the end of the opening that it belongs to.
    probe: Option<Duration>,
}

impl Breaker {
    pub fn new(model: Arc<str>, clock: Clock) -> Self {
        let open_state = OpenState { model, clock: clock.clone(), opening: Arc::default() };
        Self {
            machine: StateMachine::new(
                RecentCalls { clock, seconds: Default::default() },
                open_state.clone(),
            ),
            open_state,
        }
    }

    pub fn state(&self) -> BreakerState {
        match *self.open_state.opening.lock() {
            None => BreakerState::Closed,
            Some(opening) if self.open_state.clock.elapsed() < opening.until => BreakerState::Open,
            Some(_) => BreakerState::HalfOpen,
        }
    }

    pub fn permit(&self) -> Option<Permit<'_>> {
        let mut opening = self.open_state.opening.lock();
        let Some(opening) = opening.as_mut() else { return Some(Permit { breaker: self, probe: None }) };
        let wanted =
            self.open_state.clock.elapsed() >= opening.until && opening.probing + opening.passed < PROBES;
        (wanted && self.machine.is_call_permitted()).then(|| {
            opening.probing += 1;
            Permit { breaker: self, probe: Some(opening.until) }
        })
    }
}

impl Permit<'_> {
    pub fn report(self, succeeded: bool) {
        let Breaker { machine, open_state } = self.breaker;
        let mut opening = open_state.opening.lock();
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
                self.breaker.open_state.opening.lock().as_mut().filter(|opening| opening.until == until)
        {
            opening.probing -= 1;
        }
    }
}
