//! Lets tests kill or wedge a supervised task of a debug build. A release build ignores all this.
//!
//! `TIDEMARK_FAULT_FILE` names a file. Once that holds `kill TASK` or `wedge TASK`, the fault strikes.

use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);

static FILE: LazyLock<Option<String>> =
    LazyLock::new(|| std::env::var("TIDEMARK_FAULT_FILE").ok().filter(|_| cfg!(debug_assertions)));

/// Panics if the task is to be killed.
fn is_wedged(task: &str) -> bool {
    let Some(order) = FILE.as_ref().and_then(|file| std::fs::read_to_string(file).ok()) else { return false };
    assert!(order.strip_prefix("kill ") != Some(task), "a test has killed the task `{task}`");
    order.strip_prefix("wedge ") == Some(task)
}

pub fn strike_thread(task: &str) {
    while is_wedged(task) {
        std::thread::sleep(LOOK_INTERVAL);
    }
}

/// Runs `work`, but makes no progress on it while it is to be wedged.
pub async fn strike_task<F: Future>(task: Arc<str>, mut work: Pin<Box<F>>) -> F::Output {
    if FILE.is_none() {
        return work.await;
    }
    loop {
        if is_wedged(&task) {
            tokio::time::sleep(LOOK_INTERVAL).await;
        } else if let Ok(output) = tokio::time::timeout(LOOK_INTERVAL, &mut work).await {
            return output;
        }
    }
}
