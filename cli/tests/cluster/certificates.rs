//! Certificates that something else renews.

use k8s_openapi::ByteString;
use tidemark_e2e::{Authority, Scratch, until};

use crate::lab::*;

#[test]
fn files_from_a_new_authority_are_taken_up_with_no_failed_call() {
    let Some(plane) = plane() else { return };
    let scratch = Scratch::default();
    // As a kubelet does: a new folder, and then one rename of a link.
    let issue = |name: &str| {
        let authority = Authority::default();
        let (certificate, key) = authority.issue("tidemark", None);
        std::fs::create_dir(scratch.path().join(name)).unwrap();
        for (file, text) in [("ca.crt", authority.pem()), ("tls.crt", certificate.clone()), ("tls.key", key)]
        {
            scratch.write(&format!("{name}/{file}"), text);
        }
        std::os::unix::fs::symlink(name, scratch.path().join("next")).unwrap();
        std::fs::rename(scratch.path().join("next"), scratch.path().join("data")).unwrap();
        (authority.pem(), certificate)
    };
    issue("first");
    let _operator = operator(&plane, &["--webhook-certs", scratch.path().join("data").to_str().unwrap()]);
    let team = Team::new(&plane, "shop").policy(crate::oversell::halved());
    team.await_admitted(0.5);

    let (authority, certificate) = issue("second");
    let config = || {
        let pod = team.try_admit(serde_json::json!({})).unwrap();
        assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"], "500m");
        plane.get(WEBHOOKS)["webhooks"][0]["clientConfig"].clone()
    };
    let bundle = || {
        String::from_utf8(serde_json::from_value::<ByteString>(config()["caBundle"].clone()).unwrap().0)
            .unwrap()
    };
    let holds =
        |text: &String, pem: &str| text.replace(['\r', '\n'], "").contains(&pem.replace(['\r', '\n'], ""));
    until("the new CA to be trusted", bundle, |bundle| holds(bundle, &authority));
    let served = || {
        let address = reqwest::Url::parse(config()["url"].as_str().unwrap()).unwrap().authority().to_owned();
        crate::common::said(
            std::process::Command::new("openssl").args(["s_client", "-connect", &address]).output().unwrap(),
        )
        .1
    };
    until("the new certificate to be served", served, |text| holds(text, &certificate));
    config();
}
