use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn warm(usage_bound: f64) -> Inputs {
    Inputs { usage_bound: Some(usage_bound), warm: true, ..Inputs::default() }
}

fn at(quota: f64) -> State {
    State { quota: Some(quota), ..State::default() }
}

fn cpu(inputs: Inputs, state: &mut State, now: i64) -> (f64, Reason) {
    let decision = decide(Resource::Cpu, &inputs, state, now);
    (decision.quota, decision.reason)
}

#[test]
fn a_first_quota_is_the_largest_want_within_min_and_max() {
    let cases = [
        (warm(20.0), 23.0, Reason::UsageBound),
        (Inputs { demand_bound: Some(40.0), ..warm(20.0) }, 46.0, Reason::DemandBound),
        (Inputs { declared: Some(10.0), refused: 30.0, ..warm(20.0) }, 46.0, Reason::Demand),
        (Inputs { declared: Some(20.0), surge: 10.0, ..warm(20.0) }, 30.0, Reason::Rollout),
        (Inputs { declared: Some(2.0), warm: false, ..warm(20.0) }, 2.3, Reason::WarmingUp),
        (Inputs { warm: false, ..warm(20.0) }, 23.0, Reason::WarmingUp),
        (Inputs { floor: Some(25.55), ..warm(20.0) }, 25.55, Reason::Floor),
        (Inputs { min: Some(50.0), ..warm(20.0) }, 50.0, Reason::Min),
        (Inputs { min: Some(50.0), max: Some(9.0), ..warm(20.0) }, 9.0, Reason::Max),
    ];
    for (inputs, quota, reason) in cases {
        assert_eq!(cpu(inputs, &mut State::default(), 0), (quota, reason));
    }
}

#[test]
fn a_runaway_doubles_once_in_five_minutes() {
    let mut state = at(1.0);
    let quotas = [0, 1, 299, 300, 599, 600].map(|now| cpu(warm(1e4), &mut state, now));
    assert_eq!(quotas, [3.0, 3.0, 3.0, 6.0, 6.0, 12.0].map(|quota| (quota, Reason::GrowthLimit)));
}

#[test]
fn rises_pause_for_unschedulable_pods_but_not_for_risk_or_stale_usage() {
    assert_eq!(
        cpu(Inputs { rises_paused: true, ..warm(20.0) }, &mut at(15.0), 0),
        (15.0, Reason::Unschedulable)
    );
    let troubled = Inputs { stale: true, risk: Risk::Severe, ..warm(20.0) };
    assert_eq!(cpu(troubled, &mut at(15.0), 0), (23.0, Reason::UsageBound));
}

#[test]
fn a_quota_falls_slowly_and_only_on_good_evidence() {
    let after = |inputs: Inputs, seconds: i64| {
        let mut state = at(100.0);
        (0..=seconds).step_by(300).map(|now| cpu(inputs, &mut state, now)).last().unwrap()
    };
    assert_eq!(after(warm(20.0), 3300), (100.0, Reason::Falling));
    assert_eq!(after(warm(20.0), 3600), (80.0, Reason::Falling));
    assert_eq!(after(warm(20.0), 86_400), (23.0, Reason::UsageBound));
    assert_eq!(after(warm(80.0), 86_400), (100.0, Reason::DeadBand));
    assert_eq!(after(Inputs { stale: true, ..warm(20.0) }, 86_400), (100.0, Reason::StaleUsage));
    assert_eq!(after(Inputs { risk: Risk::Severe, ..warm(20.0) }, 86_400), (100.0, Reason::SevereRisk));
}

#[test]
fn a_namespace_under_its_min_leaves_its_state_alone() {
    let (inputs, mut state) = (Inputs { min: Some(50.0), ..warm(1.0) }, at(50.0));
    for now in (0..10_000).step_by(100) {
        assert_eq!((cpu(inputs, &mut state, now), &state), ((50.0, Reason::Min), &at(50.0)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_quota_covers_its_want_unless_at_the_wall_and_never_passes_the_wall(
        steps in prop::collection::vec((1_i64..90, 0.0..1.4), 1..200),
    ) {
        let (mut state, mut now, mut past) = (at(1.0), 0, vec![(i64::MIN, 1.0)]);
        for (wait, growth) in steps {
            now += wait;
            let bound: f64 = growth * past.last().unwrap().1;
            let (quota, reason) = cpu(warm(bound), &mut state, now);
            let earlier = past.iter().rev().find(|(at, _)| *at <= now - GROWTH_SECONDS).unwrap().1;
            prop_assert!(quota <= wall(Resource::Cpu, earlier));
            prop_assert!(quota >= HEADROOM * bound * (1.0 - 1e-9) || reason == Reason::GrowthLimit);
            past.push((now, quota));
        }
    }
}
