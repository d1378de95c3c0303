//! `tidemark preview`.

use serde_json::{Value, json};
use tidemark_e2e::Scratch;

use crate::common::*;

#[test]
fn yaml_and_a_json_list_give_the_same_pods_with_their_reasons() {
    let file = root().join("examples/workloads.yaml");
    let text = stdout(tidemark(["preview", "--cpu-ratio", "2"]).arg(&file));
    assert_has(
        &text,
        &[
            "1 -> 500m",
            "150m -> 100m",
            "held up by a LimitRange",
            "cpu: 6.6 declared, 4.4 admitted; 70% is eligible; exempt: 2 HPA",
        ],
    );

    let (scratch, items) = (
        Scratch::default(),
        serde_saphyr::from_multiple::<Value>(&std::fs::read_to_string(&file).unwrap()).unwrap(),
    );
    let list =
        scratch.write("list.json", json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
    let [from_yaml, from_list] =
        [file, list].map(|file| stdout(tidemark(["preview", "--json", "--memory-ratio", "1.28"]).arg(file)));
    assert_eq!(from_yaml, from_list);
    let pods: Value = serde_json::from_str(&from_yaml).unwrap();
    assert_eq!(
        pods[0]["spec"]["containers"][0]["resources"],
        json!({"requests": {"cpu": "500m", "memory": "800Mi"}, "limits": {"memory": "2Gi"}})
    );
}

#[test]
fn a_broken_manifest_is_named_with_its_place() {
    let (scratch, good) =
        (Scratch::default(), std::fs::read_to_string(root().join("examples/workloads.yaml")).unwrap());
    for (text, complaint) in
        [(good.replace("150m", "150 cores"), "web"), (good.replace("replicas: 2", "replicas: [2"), "line")]
    {
        let (code, said) = said(tidemark(["preview"]).arg(scratch.write("bad.yaml", text)).output().unwrap());
        assert!(code == 1 && said.contains("bad.yaml") && said.contains(complaint), "{said}");
    }
}

#[test]
fn a_pod_that_a_newer_release_annotated_keeps_its_requests_and_the_annotation() {
    let newer = r#"{"version":2,"pods":"in another shape"}"#;
    let pod = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "labels": {"tidemark.io/oversell": "true"}, "annotations": {"tidemark.io/original-requests": newer}},
        "spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "1"}}}]},
    });
    let scratch = tidemark_e2e::Scratch::default();
    scratch.write("pod.json", pod.to_string());
    let json = stdout(tidemark(["preview", "pod.json", "--json"]).current_dir(scratch.path()));
    let admitted = &serde_json::from_str::<serde_json::Value>(&json).unwrap()[0];
    assert_eq!(admitted["spec"]["containers"][0]["resources"]["requests"]["cpu"], "1");
    assert_eq!(admitted["metadata"]["annotations"]["tidemark.io/original-requests"], newer);
    assert_has(&json, &["NewerFormat"]);
}
