//! Runs on each node. It reads the kubelet's Summary API, streams what it finds to the operator, and
//! throttles the Pods that the operator names. It never talks to the API server.

mod cgroup;
mod kubelet;
mod meter;
mod throttle;
mod uplink;

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use tidemark_proto::agent::Orders;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::cgroup::Hierarchy;
use crate::kubelet::Kubelet;
use crate::meter::Meter;
use crate::throttle::Throttles;
use crate::uplink::{Outbox, Uplink};

/// With no word from the operator for this many intervals, every throttle is lifted.
const ORDERS_LAST: u32 = 6;

#[derive(Clone, Debug)]
pub struct Config {
    pub node: String,
    /// URLs of the operator's gRPC port, tried in turn.
    pub operators: Vec<String>,
    pub operator_ca: Option<PathBuf>,
    pub kubelet: String,
    pub kubelet_ca: Option<PathBuf>,
    pub kubelet_insecure_tls: bool,
    /// Read anew for each call, since the kubelet replaces it.
    pub token_file: PathBuf,
    pub interval: Duration,
    /// How many reports to keep while the operator is away.
    pub buffer: usize,
    pub cgroup_root: PathBuf,
    pub state_dir: PathBuf,
}

/// Runs until `stop`, and then lifts its throttles. It fails only on what it was configured with.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> Result<(), String> {
    // Before anything that can fail: a Pod must not stay throttled because of a bad flag.
    let mut throttles = Throttles::recover(&config.state_dir, &config.node)?;
    let (kubelet, uplink) = (Kubelet::new(&config)?, Uplink::new(&config)?);
    token(&config.token_file)?;
    let hierarchy = Hierarchy::find(&config.cgroup_root);
    if let Err(why) = &hierarchy {
        tracing::warn!("CPU throttling can be neither measured nor applied: {why}");
    }
    let (outbox, trouble) = (Outbox::new(config.buffer), Mutex::new(String::new()));
    let (orders, mut newest) = watch::channel(Orders::default());

    let collect = async {
        let (mut meter, mut complaint) = (Meter::default(), Complaint::default());
        let mut ticks = interval(config.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let periods = hierarchy.as_ref().map(Hierarchy::periods).unwrap_or_default();
            let measured =
                kubelet.summary().await.and_then(|summary| meter.measure(&config.node, summary, periods));
            complaint.about("reading the kubelet", measured.as_ref().err());
            if let Ok(mut report) = measured {
                report.throttle_error.clone_from(&trouble.lock());
                outbox.push(report);
            }
        }
    };
    let obey = async {
        let mut complaint = Complaint::default();
        loop {
            let heard = timeout(ORDERS_LAST * config.interval, newest.changed()).await.is_ok();
            let wanted = if heard { newest.borrow().throttles.clone() } else { Vec::new() };
            let error = match &hierarchy {
                Ok(hierarchy) => throttles.apply(hierarchy, &wanted).err(),
                Err(why) => (!wanted.is_empty()).then(|| why.clone()),
            };
            complaint.about("throttling", error.as_ref());
            *trouble.lock() = error.unwrap_or_default();
        }
    };
    tracing::info!(node = config.node, kubelet = config.kubelet, "the agent has started");
    tokio::select! {
        () = collect => {}
        () = obey => {}
        () = uplink.run(&outbox, &orders) => {}
        () = stop => {}
    }
    throttles.lift()
}

/// Logs a failure when it begins, changes and ends, rather than each time.
#[derive(Default)]
struct Complaint(Option<String>);

impl Complaint {
    fn about(&mut self, what: &str, error: Option<&String>) {
        match error {
            _ if error == self.0.as_ref() => return,
            Some(error) => tracing::warn!("{what}: {error}"),
            None => tracing::info!("{what} works again"),
        }
        self.0 = error.cloned();
    }
}

fn read(flag: &str, file: &Path) -> Result<String, String> {
    std::fs::read_to_string(file).map_err(|error| format!("{flag} {}: {error}", file.display()))
}

fn token(file: &Path) -> Result<String, String> {
    let token = read("--token-file", file)?.trim_start_matches('\u{feff}').trim().to_owned();
    match !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(token),
        false => Err(format!("--token-file {}: it must hold one token and nothing else", file.display())),
    }
}

/// The last of an error's causes, which is the one that says what happened.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
