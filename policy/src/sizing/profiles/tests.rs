use tidemark_features::{HOUR, PerResource};

use super::*;

/// Midnight UTC.
const START: Slot = Slot(20_000 * DAY);

fn add(profiles: &mut Profiles, workload: &str, ages: std::ops::Range<i64>, cores: f64) {
    let used = PerResource { cpu: Some(cores), memory: Some(1.0) };
    let containers = vec![("app".into(), ContainerSample { used, ..Default::default() })];
    let sample = WorkloadSample { containers, ..Default::default() };
    for age in ages {
        profiles.observe(workload, START + age, &sample);
    }
}

fn peak(profiles: &Profiles, workload: &str) -> Option<f64> {
    profiles.of(workload)?.containers.get("app")?.peak(Resource::Cpu)
}

#[test]
fn a_history_replaces_only_the_profiles_that_know_less_and_keeps_their_holds() {
    let mut live = Profiles::default();
    let mut history = Profiles::default();
    add(&mut live, "young", WEEK..WEEK + 1, 1.0);
    add(&mut history, "young", 0..WEEK, 2.0);
    add(&mut live, "seldom scraped", 0..WEEK, 1.0);
    add(&mut history, "seldom scraped", WEEK - HOUR..WEEK, 2.0);
    add(&mut live, "no longer scraped", 0..WEEK, 1.0);
    add(&mut history, "no longer scraped", 0..2 * DAY, 2.0);
    let now = (START + WEEK).unix_seconds();
    assert!(live.hold_memory("young", now, now));

    live.merge(history);
    let peaks = ["young", "seldom scraped", "no longer scraped"].map(|workload| peak(&live, workload));
    assert_eq!(peaks, [Some(2.0), Some(1.0), Some(1.0)]);
    assert!(live.of("young").unwrap().holds_memory(now));
}

#[test]
fn forgetting_a_span_drops_the_workloads_that_ran_in_it_but_no_hold() {
    let mut profiles = Profiles::default();
    add(&mut profiles, "before", 0..DAY + HOUR, 1.0);
    add(&mut profiles, "during", 0..3 * DAY, 1000.0);
    add(&mut profiles, "after", 2 * DAY..3 * DAY, 1.0);
    let now = (START + 3 * DAY).unix_seconds();
    profiles.hold_memory("during", now, now);

    profiles.forget(&(START + (DAY + 2 * HOUR)..=START + (DAY + 3 * HOUR)));
    let peaks = ["before", "during", "after"].map(|workload| peak(&profiles, workload));
    assert_eq!(peaks, [Some(1.0), None, Some(1.0)]);
    assert!(profiles.of("during").unwrap().holds_memory(now));
    // As after the clock has stepped back, earlier slots can be learned again.
    add(&mut profiles, "during", DAY..DAY + 1, 2.0);
    assert_eq!(peak(&profiles, "during"), Some(2.0));
}

#[test]
fn one_off_pods_do_not_push_a_nightly_job_out() {
    let mut profiles = Profiles::default();
    add(&mut profiles, "CronJob/report", 0..1, 1.0);
    for number in 0..2 * MAX_WORKLOADS as i64 {
        add(&mut profiles, &format!("Pod/build-{number}"), 10 + number / 10..11 + number / 10, 1.0);
    }
    assert_eq!((profiles.0.len(), peak(&profiles, "CronJob/report")), (MAX_WORKLOADS, Some(1.0)));
}
