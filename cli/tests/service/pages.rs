//! The report and the status page, in a browser.

use std::process::Command;

use serde_json::{Value, json};
use tidemark_e2e::{Scratch, require};

use crate::common::*;

const HOSTILE: &str = r#"</title></svg><img src=x onerror="alert('&amp;')">"#;

/// Shows a page 1,000 pixels wide, and measures it. The height leaves out the report's chart of each namespace.
const FRAME: &str = r#"<!doctype html><meta charset="utf-8"><iframe width="1000" height="800"></iframe><pre></pre><script>
const frame = document.querySelector("iframe");
frame.onload = () => {
  const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    height: page.documentElement.scrollHeight - all(".namespace").reduce((sum, it) => sum + it.offsetHeight, 0),
    drawings: all("svg").filter((svg) => svg.getBoundingClientRect().width > 300).length,
    foreign: all("img, script, link:not([href^='data:']), [onerror]").length,
    text: page.body.textContent,
  }));
};
frame.srcdoc = PAGE;
</script>"#;

fn measure(scratch: &Scratch, page: &str) -> Option<Value> {
    let frame =
        scratch.write("frame.html", FRAME.replace("PAGE", &json!(page).to_string().replace('<', "\\u003c")));
    let mut browser = Command::new(require("chromium")?);
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--dump-dom",
    ]);
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    // Chromium refuses to make its sandbox as root.
    browser.args((stdout(Command::new("id").arg("-u")).trim() == "0").then_some("--no-sandbox"));
    let dom = stdout(
        browser.arg(format!("--user-data-dir={}", scratch.path().join("profile").display())).arg(frame),
    );
    let encoded = dom.split_once("<pre>").unwrap().1.split_once("</pre>").unwrap().0;
    let url = reqwest::Url::parse(&format!("data:?={encoded}")).unwrap();
    Some(serde_json::from_str(&url.query_pairs().next().unwrap().1).unwrap())
}

#[test]
fn the_pages_fit_the_window_with_3_and_1000_namespaces_and_show_a_hostile_name_as_text() {
    for count in [3, 1000] {
        let (scratch, mut csv) =
            (Scratch::default(), "timestamp,namespace,cpu_usage,cpu_requests\n".to_owned());
        for (hour, number) in (0..40).flat_map(|hour| (0..count).map(move |number| (hour, number))) {
            let (name, size) =
                if number == 0 { (HOSTILE.replace('"', "\"\""), 50) } else { (format!("team-{number}"), 1) };
            csv += &format!(
                "{},\"{name}\",{},{}\n",
                1_767_571_200 + 3600 * hour,
                size * (1 + (hour + number) % 3),
                size * 10
            );
        }
        let (history, report) = (scratch.write("history.csv", csv), scratch.path().join("report.html"));
        stdout(tidemark(["backtest", "--report"]).args([&report, &history]));
        let service = Service::start(&["serve", "--history", history.to_str().unwrap()]);
        let overview = service.get("/").1;
        let link = overview
            .split("href=\"")
            .filter_map(|rest| rest.split('"').next())
            .find(|link| link.contains("onerror"))
            .unwrap();
        let own = service.get(&format!("/{}", link.trim_start_matches('/'))).1;

        for page in [std::fs::read_to_string(report).unwrap(), overview.clone(), own] {
            let Some(mut seen) = measure(&scratch, &page) else { return };
            assert_has(seen["text"].take().as_str().unwrap(), &[HOSTILE]);
            assert!(
                seen["overflow"] == 0 && seen["foreign"] == 0 && seen["drawings"].as_u64() > Some(0),
                "{count}: {seen}"
            );
            assert!(seen["height"].as_u64() < Some(15_000), "{count}: {seen}");
        }
    }
}
