//! The workloads' history, from a real Prometheus.

use tidemark_features::{DAY, Resource, Slot};
use tidemark_history::prometheus::{Client, Config, WorkloadHistory, WorkloadSlot};
use tidemark_testkit::{PodSeed, Prometheus, Seed};

/// A midnight.
const START: i64 = 1_767_225_600;
const END: i64 = START + 86_400;
const HOUR: i64 = 3600;

fn cluster() -> Seed {
    let mut seed = Seed::default();
    let pod = |name: &str, owners: &[&str]| PodSeed::new("shop", name, owners, START..END);
    let old_web = |name| PodSeed {
        ran: START..START + 10 * HOUR,
        ..pod(name, &["ReplicaSet/web-1", "Deployment/web"])
    };
    seed.pod(&old_web("web-1-a"), |_| 0.2).pod(&old_web("web-1-b"), |_| 0.3);
    let new_web = PodSeed {
        ran: START + 10 * HOUR..END,
        image: "app:2".into(),
        ..pod("web-2-a", &["ReplicaSet/web-2", "Deployment/web"])
    };
    seed.pod(&new_web, |time| if time < START + 10 * HOUR + 180 { 0.9 } else { 0.1 });
    seed.pod(&pod("api-1-a", &["ReplicaSet/api-1", "Deployment/api"]), |_| 0.5);
    for (periods, rate) in [("periods", 10.0), ("throttled_periods", 4.0)] {
        let series =
            format!(r#"container_cpu_cfs_{periods}_total{{namespace="shop",pod="web-1-a",container="app"}}"#);
        seed.series(&series, (0..10 * HOUR).step_by(60).map(|age| (START + age, age as f64 * rate)));
    }
    seed.hpa("shop", "Deployment/api", 70.0, START..END);
    seed.pod(&PodSeed { guaranteed: true, ..pod("db-0", &["StatefulSet/db"]) }, |_| 0.5);
    seed.pod(&pod("debug-0", &[]), |_| 0.1);
    // The second run lasts from one page into the next.
    for (job, hours) in [("report-29453880", 2..3), ("report-by-hand", 5..15)] {
        let ran = START + hours.start * HOUR..START + hours.end * HOUR;
        seed.pod(
            &PodSeed { ran, ..pod(&format!("{job}-a"), &[&format!("Job/{job}"), "CronJob/report"]) },
            |_| 0.7,
        );
    }
    seed.pod(&PodSeed { cores: 0.25, ..pod("shrunk-0", &["StatefulSet/shrunk"]) }, |_| 0.1);
    let ours =
        r#"namespace="tidemark",exported_namespace="shop",workload="StatefulSet/shrunk",resource="cpu""#;
    seed.series(
        &format!("tidemark_declared_requests{{{ours}}}"),
        (START..END).step_by(120).map(|it| (it, 2.0)),
    );
    seed
}

fn slots_of<'a>(history: &'a WorkloadHistory, workload: &'a str) -> impl Iterator<Item = &'a WorkloadSlot> {
    history
        .workloads
        .iter()
        .filter(move |(id, _)| id.workload == workload)
        .flat_map(|(_, slots)| slots.values())
}

fn millicores(cores: Option<f64>) -> Option<i64> {
    cores.map(|cores| (cores * 1000.0).round() as i64)
}

#[tokio::test]
async fn pods_are_joined_into_workloads_across_rollouts_and_runs() {
    // The server refuses the longest pages.
    let Some(server) = Prometheus::start_with(&cluster(), "", &["--query.max-samples=3000"]) else { return };
    let client = Client::new(Config { url: server.url(), ..Config::default() }).unwrap();
    let mut pages = client.workloads(START, END);
    let mut history = WorkloadHistory::default();
    while let Some(page) = pages.next_page().await.unwrap() {
        history.notes.extend(page.notes);
        for (id, slots) in page.workloads {
            history.workloads.entry(id).or_default().extend(slots);
        }
    }
    assert_eq!(history.notes.len(), 0, "{:?}", history.notes);

    let exempt = history.workloads.iter().map(|(id, slots)| {
        let facts = &slots.values().next().unwrap().facts;
        (id.workload.as_str(), Resource::ALL.map(|resource| facts.exempts(resource)))
    });
    assert_eq!(
        exempt.collect::<Vec<_>>(),
        [
            ("CronJob/report", [false, false]),
            ("Deployment/api", [true, false]),
            ("Deployment/web", [false, false]),
            ("Pod/debug-0", [true, true]),
            ("StatefulSet/db", [true, true]),
            ("StatefulSet/shrunk", [false, false]),
        ]
    );

    let web: Vec<_> = slots_of(&history, "Deployment/web").collect();
    assert_eq!(web.len() as i64, DAY);
    let at = |seconds: i64| {
        let slot =
            web[(Slot::containing((START + seconds) * 1000) - Slot::containing(START * 1000)) as usize];
        let app = &slot.containers[0];
        let cores = [slot.declared.cpu, app.most_used.cpu, app.total_used.cpu, app.startup_cpu];
        (slot.pods, app.spec.image.as_deref(), cores.map(millicores))
    };
    assert_eq!(at(5 * HOUR), (2, Some("app:1"), [Some(2000), Some(300), Some(500), None]));
    assert!((web[50].throttled - 0.2).abs() < 1e-6, "one Pod of two is throttled by 0.4");
    assert_eq!(at(10 * HOUR).2[3], Some(900));
    assert_eq!(at(20 * HOUR), (1, Some("app:2"), [Some(1000), Some(100), Some(100), None]));

    let mut runs: Vec<_> = slots_of(&history, "CronJob/report").map(|slot| slot.run).collect();
    runs.dedup();
    assert_eq!(runs, [Some(START + 2 * HOUR), Some(START + 5 * HOUR)]);

    let shrunk = slots_of(&history, "StatefulSet/shrunk").nth(100).unwrap();
    assert_eq!((shrunk.declared.cpu, shrunk.containers[0].spec.requests.cpu), (Some(2.0), Some(2.0)));
}
