//! What survives a crash, a stop, a full disk and a new release.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};
use tidemark_backtest::tenants::{Rhythm, START};
use tidemark_e2e::{Scratch, http, until};

use crate::common::*;

fn serve(data: &Path, flags: &[&str]) -> Service {
    Service::start(&[&["serve", "--data", data.to_str().unwrap()], flags].concat())
}

fn sample(age: i64) -> Value {
    json!({"samples": [{"namespace": "shop", "timestamp": (START + age).to_string(), "cpuUsage": 1 + age % 7}]})
}

fn answers(service: &Service) -> Vec<(u16, Value)> {
    let ask = |namespace, horizon| {
        service.post("/v1/predict", &json!({"namespace": namespace, "horizon": horizon, "explain": true}))
    };
    Rhythm::ALL
        .iter()
        .flat_map(|rhythm| ["HORIZON_HOUR", "HORIZON_DAY"].map(|horizon| ask(rhythm.namespace(), horizon)))
        .collect()
}

/// How many slots after `START` the newest sample lies.
fn newest(service: &Service) -> i64 {
    let time = service.post("/v1/predict", &json!({"namespace": "shop"})).1["asOf"]
        .as_str()
        .map(|time| time.parse::<jiff::Timestamp>().unwrap());
    time.map_or(-1, |time| time.as_second() / 300 - START.0)
}

#[test]
fn a_hundred_kills_at_random_moments_lose_nothing_that_a_checkpoint_held() {
    let (scratch, mut random, mut safe) = (Scratch::default(), fastrand::Rng::with_seed(3), -1);
    for _ in 0..100 {
        let mut command = tidemark(["serve", "--checkpoint-interval", "10ms", "--rate-limit", "0", "--data"]);
        command.arg(scratch.path()).env("RUST_LOG", "info,tidemark_state::disk=debug");
        let mut service = Service::spawn(command).ready();
        let acknowledged = AtomicI64::new(newest(&service));
        assert!(
            acknowledged.load(SeqCst) >= safe && !service.process.log().contains("damaged"),
            "{safe}: {}",
            service.process.log()
        );
        let address = service.http.clone();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while http(
                    &address,
                    "POST",
                    "/v1/observe",
                    None,
                    &sample(acknowledged.load(SeqCst) + 1).to_string(),
                )
                .0 == 200
                {
                    acknowledged.fetch_add(1, SeqCst);
                }
            });
            // One checkpoint may be under way already. The next began after this sample.
            let written = || service.process.log().matches("checkpoint written").count();
            let (sample, before) = (acknowledged.load(SeqCst), written());
            if random.bool() {
                until("two checkpoints", written, |count| *count >= before + 2);
                safe = sample;
            }
            std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
            service.process.kill();
        });
    }
    assert!(safe > 100, "{safe}");
}

#[test]
fn after_sigterm_or_from_a_backup_the_answers_are_the_same() {
    let scratch = Scratch::default();
    let [data, copy, backup] = ["data", "copy", "backup"].map(|name| scratch.path().join(name));
    let service = Service::start(&["demo", "--data", data.to_str().unwrap()]);
    assert_eq!(service.post("/v1/observe", &sample(newest(&service) + 1)).1["accepted"], 1);
    let before = answers(&service);
    stdout(service.client(&["store", "backup"]).arg(&backup));
    service.stop();
    assert_eq!(answers(&serve(&data, &[])), before);
    stdout(tidemark(["store", "restore"]).arg(&backup).arg("--data").arg(&copy));
    assert_eq!(answers(&serve(&copy, &[])), before);
}

#[test]
fn a_damaged_store_is_set_aside_and_a_newer_one_is_refused() {
    let scratch = Scratch::default();
    let service = serve(scratch.path(), &[]);
    service.post("/v1/observe", &sample(0));
    service.stop();
    scratch.write("store/db", "not a database");
    let service = serve(scratch.path(), &[]);
    assert_eq!(metric(&service.get("/metrics").1, "tidemark_store_damaged "), 1.0);
    service.stop();
    let kept = fs::read_dir(scratch.path()).unwrap().filter(|entry| {
        fs::read(entry.as_ref().unwrap().path().join("db")).is_ok_and(|it| it == b"not a database")
    });
    assert_eq!(kept.count(), 1);

    scratch.write("FORMAT", "tidemark-store 99\n");
    let (code, text) = said(tidemark(["serve", "--data"]).arg(scratch.path()).output().unwrap());
    assert!(code == 1 && text.contains("has format 99"), "{text}");
}

#[test]
fn a_full_disk_leaves_the_service_answering_and_saving_resumes_with_room() {
    // A small file system that only the service sees.
    if !may_unshare() {
        return tidemark_e2e::skip("it needs `unshare --map-root-user --mount`").unwrap_or_default();
    }
    let (scratch, mut command) = (Scratch::default(), Command::new("unshare"));
    let script = r#"mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@""#;
    command
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .arg(scratch.path())
        .args([BINARY, "serve", "--checkpoint-interval", "50ms", "--data"])
        .arg(scratch.path());
    let service = Service::spawn(command).ready();
    let filler = format!("/proc/{}/root{}/filler", service.process.id(), scratch.path().display());
    fs::write(&filler, vec![1; 17 << 20]).unwrap_err();
    let mut age = 0;
    let mut learn = |name: &str| {
        age += 1;
        assert_eq!((service.post("/v1/observe", &sample(age)).0, newest(&service)), (200, age));
        metric(&service.get("/metrics").1, name)
    };
    until("a write to fail", || learn("tidemark_store_failures_total"), |failures| *failures > 0.0);
    assert_eq!(service.get("/readyz").0, 200);
    fs::remove_file(filler).unwrap();
    let now = tidemark_cluster::now() as f64;
    until("a checkpoint", || learn("tidemark_checkpoint_timestamp_seconds"), |at| *at > now);
    service.stop();
}

#[test]
fn a_service_starts_on_a_full_disk_with_its_model_and_a_backup_says_what_it_lacks() {
    if !may_unshare() {
        return tidemark_e2e::skip("it needs `unshare --map-root-user --mount`").unwrap_or_default();
    }
    let scratch = Scratch::default();
    let [saved, volume, backup] = ["saved", "volume", "backup"].map(|name| scratch.path().join(name));
    let service = Service::start(&["demo", "--data", saved.to_str().unwrap()]);
    let before = answers(&service);
    service.stop();

    let script = r#"mkdir "$1" && mount -t tmpfs -o size=32m tmpfs "$1" && cp -a "$2/." "$1"
        cat /dev/zero >"$1/filler"; exec "$0" serve --data "$1" "${@:3}""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "bash", "-c", script, BINARY]).arg(&volume).arg(&saved);
    let service = Service::spawn(command).ready();
    assert_eq!(service.get("/readyz").0, 200);
    assert_eq!(answers(&service), before);

    let filler = format!("/proc/{}/root{}/more", service.process.id(), volume.display());
    // Each try at a checkpoint frees the room of an older one.
    let back_up_on_a_full_disk = || {
        fs::write(&filler, vec![1; 32 << 20]).unwrap_err();
        service.post("/v1/observe", &sample(newest(&service) + 1));
        said(service.client(&["store", "backup"]).arg(&backup).output().unwrap())
    };
    until("a warning", back_up_on_a_full_disk, |(code, text)| {
        *code == 0 && text.contains("the backup lacks")
    });
}
