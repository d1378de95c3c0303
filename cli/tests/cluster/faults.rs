//! Every fault in turn under Pod churn, with the invariants checked throughout.
//! `TIDEMARK_FAULT_ROUNDS` repeats them, up to 20 times, in a seeded order.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};
use tidemark_e2e::{
    Cluster, ControlPlane, Link, Operator, Scratch, Write, free_port, http, skip, succeeds, until,
};
use tidemark_testkit::Prometheus;

use crate::common::{BINARY, metric};
use crate::lab::*;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/tidemark-system/leases/tidemark";

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    RestartApiServer,
    Partition,
    FillDisk,
    /// The clock steps two hours ahead meanwhile, which is when a quota would fall.
    CutUsageAndStepClock,
}

/// An operator with its own certificate, link to the API server, and disk of 32 MiB.
struct Replica {
    operator: Operator,
    link: Link,
    folder: Scratch,
}

struct Rig<'a> {
    plane: ControlPlane,
    /// The newest is last.
    replicas: Vec<Replica>,
    usage: Link,
    faketime: PathBuf,
    clock: PathBuf,
    webhook: u16,
    /// Those that must answer.
    serving: &'a Mutex<Vec<String>>,
}

fn port(url: &str) -> u16 {
    url.rsplit(':').next().unwrap().parse().unwrap()
}

impl Rig<'_> {
    /// The first replica, and any that takes its place, gets the webhook calls.
    fn add_replica(&mut self) {
        let (folder, direct) = (Scratch::default(), self.plane.as_user("replica", Some("system:masters")));
        let mut config: Value = serde_json::from_slice(&fs::read(direct.kubeconfig()).unwrap()).unwrap();
        for (field, file) in config["users"][0]["user"].as_object_mut().unwrap() {
            *file = json!(folder.write(field, fs::read(file.as_str().unwrap()).unwrap()));
        }
        let server = &mut config["clusters"][0]["cluster"]["server"];
        let link = Link::to(port(server.as_str().unwrap()));
        *server = format!("https://127.0.0.1:{}", link.port).into();
        let cluster = Cluster::connect(&folder.write("kubeconfig", config.to_string()));

        let data = folder.path().join("data");
        let script = format!(
            "#!/bin/sh\nmkdir {data:?}\nexec unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=32m tmpfs \"$0\" && exec \"$@\"' {data:?} \
             env LD_PRELOAD={:?} FAKETIME_TIMESTAMP_FILE={:?} FAKETIME_CACHE_DURATION=1 FAKETIME_DONT_FAKE_MONOTONIC=1 {BINARY:?} \"$@\" --data {data:?}\n",
            self.faketime, self.clock
        );
        let program = folder.write("tidemark", script);
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        let vacant = std::net::TcpListener::bind(("127.0.0.1", self.webhook)).is_ok();
        let flags = format!(
            "--prometheus http://127.0.0.1:{} --sample-interval 1s --lease-duration 6s --checkpoint-interval 1s \
             --webhook-url https://127.0.0.1:{} --webhook-listen 127.0.0.1:{}",
            self.usage.port,
            self.webhook,
            if vacant { self.webhook } else { free_port() }
        );
        let operator =
            Operator::start(program.to_str().unwrap(), &cluster, &flags.split(' ').collect::<Vec<_>>());
        self.serving.lock().unwrap().push(operator.http.clone());
        self.replicas.push(Replica { operator, link, folder });
    }

    fn gauge(&self, replica: usize, name: &str) -> f64 {
        metric(&self.replicas[replica].operator.call("GET", "/metrics", None, "").1, name)
    }

    fn leader(&self) -> usize {
        let find = || (0..self.replicas.len()).find(|at| self.gauge(*at, "tidemark_operator_leader ") == 1.0);
        until("a leader", find, Option::is_some).unwrap()
    }

    /// A new tenant gets a quota, outgrows it, and has its Pods.
    fn prove_alive(&self) {
        let name = format!("proof-{}", fastrand::u32(..));
        let team = Team::new(&self.plane, &name).policy(enforce("10"));
        until("a first quota", || team.quota(), |quota| *quota == 1.0);
        team.deploy("web", 2, "1");
        team.await_running(2);
    }

    fn suffer(&mut self, fault: Fault) {
        let leader = self.leader();
        match fault {
            Fault::KillLeader => {
                self.serving
                    .lock()
                    .unwrap()
                    .retain(|address| *address != self.replicas[leader].operator.http);
                self.replicas[leader].operator.process.kill();
                self.prove_alive();
                self.add_replica();
            }
            Fault::RestartApiServer => {
                self.plane.restart_api_server();
                self.prove_alive();
            }
            Fault::Partition => {
                self.replicas[leader].link.set_cut(true);
                self.prove_alive();
                assert_ne!(self.leader(), leader);
                self.replicas[leader].link.set_cut(false);
            }
            Fault::FillDisk => {
                let (Replica { operator, folder, .. }, failures) =
                    (&self.replicas[leader], "tidemark_store_failures_total");
                let filler =
                    format!("/proc/{}/root{}/data/filler", operator.process.id(), folder.path().display());
                let before = self.gauge(leader, failures);
                fs::write(&filler, vec![1; 33 << 20]).unwrap_err();
                until("a write to fail", || self.gauge(leader, failures), |count| *count > before);
                self.prove_alive();
                fs::remove_file(filler).unwrap();
            }
            Fault::CutUsageAndStepClock => {
                let shop = Team { cluster: &self.plane, name: "shop" };
                self.usage.set_cut(true);
                shop.await_forecast("/cpu/reason", "StaleUsage");
                for offset in ["+2h", "+0"] {
                    fs::write(self.clock.with_extension("new"), offset).unwrap();
                    fs::rename(self.clock.with_extension("new"), &self.clock).unwrap();
                    let ahead = || {
                        self.gauge(leader, "tidemark_checkpoint_timestamp_seconds")
                            > tidemark_cluster::now() as f64 + 3600.0
                    };
                    self.prove_alive();
                    until("the clock to step", ahead, |ahead| *ahead == (offset != "+0"));
                }
                self.usage.set_cut(false);
            }
        }
    }
}

/// Replaces a Pod, and checks what can be seen at any moment. The API server may be down.
fn churn_and_check(cluster: &Cluster, serving: &Mutex<Vec<String>>, outsider: &str) -> bool {
    let shop = Team { cluster, name: "shop" };
    for address in serving.lock().unwrap().iter() {
        assert_eq!(http(address, "GET", "/healthz", None, "").0, 200);
    }
    let address = serving.lock().unwrap()[0].clone();
    assert_ne!(http(&address, "POST", "/v1/predict", Some(outsider), r#"{"namespace": "shop"}"#).0, 200);
    if let Err(refused) = shop.try_admit(json!({"spec": {"containers": [container("app", "1m")]}})) {
        assert!(!refused.message.contains("webhook") && !refused.message.contains("exceeded"), "{refused:?}");
    }
    let paths = [
        shop.path("v1", "ResourceQuota", "old"),
        shop.path(API, "QuotaForecast", "tidemark"),
        shop.path("v1", "Pod", ""),
    ];
    let [Ok(quota), Ok(forecast), Ok(pods)] = paths.map(|path| cluster.try_get(&path)) else { return false };
    assert_eq!(amount(&quota["spec"]["hard"]["requests.cpu"]), 8.0, "{forecast}");
    assert!(forecast["status"]["cpu"]["message"].is_string(), "{forecast}");
    let names = pods["items"].as_array().unwrap().iter().map(|pod| pod["metadata"]["name"].as_str().unwrap());
    names.filter(|name| name.starts_with("churn")).take(1).any(|name| {
        cluster.request("DELETE", &shop.path("v1", "Pod", name), "application/json", &Value::Null).is_ok()
    })
}

/// Each write is by the last to have renewed the Lease, and none is to a quota in Observe.
fn check_writes(mut writes: Vec<Write>) -> usize {
    writes.retain(|it| it.user == "replica" && it.code < 300);
    writes.sort_by(|a, b| a.at.cmp(&b.at));
    assert!(writes.iter().any(|it| it.credential != writes[0].credential));
    let (mut holder, mut count) = (None, 0);
    for write in &writes {
        if write.resource == "leases" && LEASE.ends_with(&format!("/{}", write.name)) {
            holder = Some(&write.credential);
        } else if write.resource.contains("quota") {
            assert_eq!(Some(&write.credential), holder, "{write:?}");
            assert!(write.namespace != "observed" || write.resource != "resourcequotas", "{write:?}");
            count += 1;
        }
    }
    count
}

struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn no_fault_breaks_an_invariant() {
    let faketime = Path::new("/usr/lib")
        .join(format!("{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH));
    if !faketime.exists() || !crate::common::may_unshare() {
        return skip("it needs libfaketime and `unshare --map-root-user --mount`").unwrap_or_default();
    }
    let (Some(plane), Some(prometheus)) = (plane(), Prometheus::start(&crate::failures::history())) else {
        return;
    };
    plane.add_node("roomy", &json!({}), "1000", "4000Gi");
    let (cluster, scratch, serving) = (Cluster::clone(&plane), Scratch::default(), Mutex::default());
    let shop = Team::new(&cluster, "shop");
    shop.apply("v1", "Pod", "app", json!({"spec": {"containers": [container("app", "4")]}}));
    shop.apply(
        "v1",
        "ResourceQuota",
        "old",
        json!({"spec": {"hard": {"requests.cpu": "8", "requests.memory": "8Gi"}}}),
    );
    shop.policy(with(
        with(enforce("40"), crate::oversell::halved()),
        json!({"quota": {"adopt": {"enabled": true}}}),
    ));
    Team::new(&cluster, "observed")
        .policy(with(enforce("40"), json!({"mode": "Observe"})))
        .deploy("web", 2, "1");
    let outsider = cluster.token("observed", "outsider");

    let (usage, clock) = (Link::to(port(&prometheus.url())), scratch.write("clock", "+0"));
    let mut rig =
        Rig { plane, replicas: Vec::new(), usage, faketime, clock, webhook: free_port(), serving: &serving };
    rig.add_replica();
    shop.await_forecast("/cpu/reason", "Falling");
    rig.add_replica();
    shop.deploy("churn", 3, "100m");

    let rounds =
        std::env::var("TIDEMARK_FAULT_ROUNDS").map_or(1, |rounds| rounds.parse::<u64>().unwrap().min(20));
    let mut faults = [
        Fault::KillLeader,
        Fault::RestartApiServer,
        Fault::Partition,
        Fault::FillDisk,
        Fault::CutUsageAndStepClock,
    ];
    let done = AtomicBool::new(false);
    let replaced = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let turns = std::iter::from_fn(|| {
                (!done.load(SeqCst)).then(|| std::thread::sleep(Duration::from_millis(300)))
            });
            turns.filter(|()| churn_and_check(&cluster, &serving, &outsider)).count()
        });
        let stop = Stop(&done);
        for round in 0..rounds {
            for fault in faults.into_iter().take_while(|_| !watcher.is_finished()) {
                println!("round {round}: {fault:?}");
                rig.suffer(fault);
            }
            fastrand::Rng::with_seed(round).shuffle(&mut faults);
        }
        drop(stop);
        watcher.join().unwrap()
    });

    let (token, leader) = (admin_token(&cluster), &rig.replicas[rig.leader()].operator);
    let answer =
        succeeds("a forecast", || Some(predict(leader, &token, "shop")).filter(|it| it.0 == 200).ok_or(())).1;
    assert!(answer["cpu"]["warmingUp"] == false && answer["cpu"]["bound"].as_f64() >= Some(1.0), "{answer}");
    let writes = check_writes(rig.plane.writes());
    println!("{replaced} Pods replaced, {writes} writes checked");
    assert!(replaced > 10 && writes > 20);
}
