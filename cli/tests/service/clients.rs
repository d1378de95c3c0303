//! Clients that leak connections, or stop reading.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use futures::TryStreamExt;
use serde_json::{Value, json};
use tidemark_e2e::{PATIENCE, Scratch, until};
use tidemark_proto::v1::admin_service_client::AdminServiceClient;
use tidemark_proto::v1::prediction_service_client::PredictionServiceClient;
use tidemark_proto::v1::{BackupRequest, WatchRequest};
use tonic::Code;
use tonic::transport::Channel;

use crate::common::*;

#[test]
fn idle_connections_shut_out_neither_probes_nor_checkpoints_and_are_closed() {
    let scratch = Scratch::default();
    let mut command = Command::new("sh");
    command.args([
        "-c",
        r#"ulimit -n 128 && exec "$@""#,
        "sh",
        BINARY,
        "serve",
        "--checkpoint-interval",
        "50ms",
    ]);
    command.arg("--data").arg(scratch.path());
    let service = Service::spawn(command).ready();
    let mut leaked = Vec::new();
    for _ in 0..150 {
        for address in [&service.http, &service.grpc] {
            leaked.push(TcpStream::connect(address).unwrap());
        }
        assert_eq!(service.get("/healthz").0, 200);
    }
    service.post("/v1/observe", &json!({"samples": [{"namespace": "shop", "cpuUsage": 1}]}));
    let scrape = || service.get("/metrics").1;
    let scrape =
        until("a checkpoint", scrape, |it| metric(it, "tidemark_checkpoint_timestamp_seconds") > 0.0);
    assert_eq!(metric(&scrape, "tidemark_store_failures_total"), 0.0);

    for mut connection in leaked {
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    }
}

#[tokio::test]
async fn a_stalled_watch_or_backup_is_dropped_and_blocks_nobody() {
    let service = Service::start(&["serve", "--rate-limit", "0"]);
    // Long random names keep the backup from shrinking to what fits in the buffers.
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2 {
        let sample = |_| {
            let name: String = (0..250).map(|_| random.alphanumeric()).collect();
            json!({"namespace": name, "cpuUsage": 1})
        };
        let samples = Value::from_iter((0..2000).map(sample));
        assert_eq!(service.post("/v1/observe", &json!({"samples": samples})).0, 200);
    }
    // With so small a window, what the client does not read stays with the service.
    let connect = async || {
        let endpoint = Channel::from_shared(format!("http://{}", service.grpc)).unwrap();
        endpoint.initial_stream_window_size(4096).connect().await.unwrap()
    };
    let begin_backup = async || AdminServiceClient::new(connect().await).backup(BackupRequest {}).await;
    let watch = PredictionServiceClient::new(connect().await).watch(WatchRequest::default()).await.unwrap();

    let mut stalled = vec![begin_backup().await.unwrap()];
    let pieces: Vec<_> = begin_backup().await.unwrap().into_inner().try_collect().await.unwrap();
    assert!(!pieces.is_empty());
    let refusal = loop {
        match begin_backup().await {
            Ok(backup) => stalled.push(backup),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    let another_backup = async {
        while begin_backup().await.is_err() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(PATIENCE, another_backup).await.unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;

    let cut_short = stalled.remove(0).into_inner().try_for_each(async |_| Ok(())).await.unwrap_err();
    assert_has(cut_short.message(), &["stopped reading"]);
    let ended =
        tokio::time::timeout(PATIENCE, watch.into_inner().try_for_each(async |_| Ok(()))).await.unwrap();
    assert_has(ended.unwrap_err().message(), &["took nothing for 10 s"]);
}
