//! What a real Prometheus will not do on demand: a scripted server on loopback.

use std::sync::{Arc, Mutex};

use tidemark_history::limits::MAX_RESPONSE_BYTES;
use tidemark_history::prometheus::{Client, Config};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

const NOTHING: &str = r#"{"status":"success","data":{"result":[]}}"#;

/// Gives one answer to every request, and keeps the requests' heads.
async fn serve(head: &str, body: &str) -> (Config, Arc<Mutex<Vec<String>>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/prefix/", listener.local_addr().unwrap());
    let answer = format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n{body}");
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut stream = BufReader::new(stream);
            let mut request = String::new();
            while stream.read_line(&mut request).await.unwrap() > 2 {}
            seen.lock().unwrap().push(request);
            let _ = stream.write_all(answer.as_bytes()).await;
        }
    });
    (Config { url, ..Config::default() }, requests)
}

#[tokio::test]
async fn each_request_carries_the_tenant_and_the_token_of_the_moment() {
    let (config, requests) = serve("200 OK", NOTHING).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let config =
        Config { bearer_token_file: Some(file.path().into()), tenant: Some("blue".into()), ..config };
    let client = Client::new(config).unwrap();
    for token in ["first", "second"] {
        std::fs::write(&file, format!("{token}\n")).unwrap();
        client.current().await.unwrap();
        let request = requests.lock().unwrap().pop().unwrap();
        assert!(request.starts_with("GET /prefix/api/v1/query?"), "{request}");
        assert!(request.contains(&format!("Bearer {token}\r\n")) && request.contains("x-scope-orgid: blue"));
    }
}

#[tokio::test]
async fn a_bad_answer_names_its_cause_and_no_password() {
    let (elsewhere, followed) = serve("200 OK", NOTHING).await;
    let cases = [
        (format!("302 Found\r\nlocation: {}", elsewhere.url), String::new(), "only within one host"),
        ("401 Unauthorized".into(), String::new(), "bearer token"),
        ("200 OK".into(), "<html>".into(), "not JSON"),
        ("200 OK".into(), " ".repeat(MAX_RESPONSE_BYTES + 1), "over 64 MiB"),
    ];
    for (head, body, cause) in cases {
        let url = serve(&head, &body).await.0.url.replace("//", "//user:secret@");
        let error = Client::new(Config { url, ..Config::default() }).unwrap().current().await.unwrap_err();
        assert!(error.message.contains(cause) && !error.to_string().contains("secret"), "{error}");
    }
    assert!(followed.lock().unwrap().is_empty());
}

#[tokio::test]
async fn a_server_that_stays_overloaded_is_asked_only_a_few_times() {
    let (config, requests) = serve("503 Service Unavailable", r#"{"error":"timed out"}"#).await;
    let error = Client::new(config).unwrap().history(1_769_871_600, 1_770_871_600).await.unwrap_err();
    assert!(error.message.contains("timed out"), "{error}");
    assert_eq!(requests.lock().unwrap().len(), 9);
}

#[tokio::test]
async fn a_point_outside_the_range_that_was_asked_for_is_dropped() {
    const START: i64 = 1_769_871_600;
    let values = format!(r#"[[{},"1"],[{},"9"]]"#, START + 600, START + 400 * 86_400);
    let series = format!(r#"{{"metric":{{"namespace":"shop"}},"values":{values}}}"#);
    let answer = format!(r#"{{"status":"success","data":{{"resultType":"matrix","result":[{series}]}}}}"#);
    let (config, _) = serve("200 OK", &answer).await;
    let history = Client::new(config).unwrap().piece_of_history(START, START + 3600).await.unwrap();
    let times: Vec<i64> = history.rows().map(|row| row.slot.unix_seconds()).collect();
    assert!(times.len() == 1 && times[0] <= START + 600, "{times:?}");
}
