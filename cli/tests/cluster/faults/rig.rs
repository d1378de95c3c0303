//! Replicas whose links, disks and clocks can be made to fail.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Mutex;

use serde_json::{Value, json};
use tidemark_e2e::{Cluster, ControlPlane, Link, Operator, Scratch, free_port, path, until};
use tidemark_proto::agent::NodeReport;

use crate::agent;
use crate::common::{BINARY, metric};
use crate::lab::*;

const GUARDED_NODE: &str = "guarded";

/// An operator with its own certificate, link to the API server, and disk of 32 MiB.
pub struct Replica {
    pub operator: Operator,
    pub link: Link,
    pub folder: Scratch,
}

pub struct Rig<'a> {
    pub plane: ControlPlane,
    /// The newest is last.
    pub replicas: Vec<Replica>,
    pub usage: Link,
    pub receiver: Link,
    /// The HTTP addresses of the replicas that must answer.
    pub serving: &'a Mutex<Vec<String>>,
    pub token: String,
    faketime: PathBuf,
    scratch: Scratch,
    webhook: u16,
}

fn port(url: &str) -> u16 {
    url.rsplit(':').next().unwrap().parse().unwrap()
}

/// An alert receiver that takes everything. Returns its port.
fn start_receiver() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    listener.set_nonblocking(true).unwrap();
    let routes = axum::Router::new().fallback(async |_: String| "taken");
    std::thread::spawn(move || {
        let serve = async { axum_server::from_tcp(listener)?.serve(routes.into_make_service()).await };
        tokio::runtime::Runtime::new().unwrap().block_on(serve)
    });
    port
}

impl<'a> Rig<'a> {
    pub fn new(
        plane: ControlPlane,
        prometheus: &str,
        faketime: PathBuf,
        serving: &'a Mutex<Vec<String>>,
    ) -> Self {
        let scratch = Scratch::default();
        scratch.write("clock", "+0");
        let receiver = Link::to(start_receiver());
        let url = format!("http://127.0.0.1:{}", receiver.port);
        let receivers = json!([{"name": "chat", "type": "webhook", "url": url, "platform": true}]);
        scratch.write("alerts.yaml", json!({"receivers": receivers}).to_string());

        for node in [GUARDED_NODE, "spare"] {
            plane.add_node(node, &json!({"pool": "guarded"}), "10", "100Gi");
        }
        let spec = json!({
            "nodeSelector": {"matchLabels": {"pool": "guarded"}}, "mode": "Enforce",
            "heat": {"hotAfterSeconds": 0, "staleAfterSeconds": 600},
            "steering": {"enabled": true}, "relief": {"enabled": true},
        });
        plane.apply(
            &json!({"apiVersion": API, "kind": "NodePolicy", "metadata": {"name": "guarded"}, "spec": spec}),
        );

        let usage = Link::to(port(prometheus));
        let token = admin_token(&plane);
        let webhook = free_port();
        Self { plane, replicas: Vec::new(), usage, receiver, serving, token, faketime, scratch, webhook }
    }

    /// The first replica, and any that takes its place, gets the webhook calls.
    pub fn add_replica(&mut self) {
        let folder = Scratch::default();
        let direct = self.plane.as_user("replica", Some("system:masters"));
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
            self.faketime,
            self.scratch.path().join("clock")
        );
        let program = folder.write("tidemark", script);
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        let vacant = std::net::TcpListener::bind(("127.0.0.1", self.webhook)).is_ok();
        let flags = format!(
            "--prometheus http://127.0.0.1:{} --sample-interval 1s --lease-duration 6s --checkpoint-interval 1s \
             --webhook-url https://127.0.0.1:{} --webhook-listen 127.0.0.1:{} --alerts {}",
            self.usage.port,
            self.webhook,
            if vacant { self.webhook } else { free_port() },
            self.scratch.path().join("alerts.yaml").display()
        );
        let operator =
            Operator::start(program.to_str().unwrap(), &cluster, &flags.split(' ').collect::<Vec<_>>());
        self.serving.lock().unwrap().push(operator.http.clone());
        self.replicas.push(Replica { operator, link, folder });
    }

    pub fn gauge(&self, replica: usize, name: &str) -> f64 {
        metric(&self.replicas[replica].operator.call("GET", "/metrics", None, "").1, name)
    }

    pub fn leader(&self) -> usize {
        let find = || (0..self.replicas.len()).find(|at| self.gauge(*at, "tidemark_operator_leader ") == 1.0);
        until("a leader", find, Option::is_some).unwrap()
    }

    /// Sets every replica's clock so many hours ahead, and waits until the leader's shows it.
    pub fn step_clock(&self, hours: u32) {
        let new = self.scratch.write("clock.new", format!("+{hours}h"));
        fs::rename(new, self.scratch.path().join("clock")).unwrap();
        let hours_ahead = || {
            let saved = self.gauge(self.leader(), "tidemark_checkpoint_timestamp_seconds");
            ((saved - tidemark_cluster::now() as f64) / 3600.0).round()
        };
        until("the clock to step", hours_ahead, |ahead| *ahead == f64::from(hours));
    }

    pub fn is_node_tainted(&self) -> bool {
        self.plane.get(&path("v1", "Node", None, GUARDED_NODE))["spec"]
            .to_string()
            .contains("tidemark.io/hot")
    }

    /// Reports the guarded node until its taint agrees.
    pub fn set_node_hot(&self, is_hot: bool) {
        let cpu_cores = if is_hot { 9.0 } else { 1.0 };
        let report = NodeReport { node: GUARDED_NODE.into(), cpu_cores, ..Default::default() };
        let report_and_look = || {
            let leader = &self.replicas[self.leader()].operator;
            agent::report(&leader.grpc, &self.token, vec![report.clone()]).map(|()| self.is_node_tainted())
        };
        until("the node's taint", report_and_look, |seen| seen.as_ref().is_ok_and(|seen| *seen == is_hot))
            .unwrap();
    }

    /// A new tenant gets a quota, outgrows it, and has its Pods. A hot node is tainted, and a cool one is not.
    pub fn prove_alive(&self) {
        let name = unused_name();
        let team = Team::new(&self.plane, &name).policy(enforce("10"));
        until("a first quota", || team.quota(), |quota| *quota == 1.0);
        team.deploy("web", 2, "1");
        team.await_running(2);
        self.set_node_hot(true);
        self.set_node_hot(false);
    }
}

pub fn unused_name() -> String {
    format!("tenant-{}", fastrand::u32(..))
}
