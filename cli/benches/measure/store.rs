//! How large the store gets.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tidemark_e2e::Scratch;
use tidemark_features::{DAY, MIB};
use tidemark_state::audit::AuditEntry;
use tidemark_state::{StateConfig, StateHandle};

use crate::tenants;

const NAMESPACES: usize = 5000;
const DAYS: i64 = 10;
const AUDIT_ENTRIES_PER_SLOT: usize = 50;

/// A file that is deleted meanwhile counts as empty.
fn size_of(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |metadata| metadata.len()),
    }
}

/// `folder` may be a volume of the size to try.
#[tokio::main]
pub async fn run(folder: Option<PathBuf>) {
    let scratch = Scratch::default();
    let data = folder.as_deref().unwrap_or(scratch.path()).join("data");
    let checkpoint_interval = Duration::from_secs(3);
    let config = StateConfig { data: Some(data.clone()), checkpoint_interval, ..StateConfig::default() };
    let state = StateHandle::start(config).unwrap();

    let largest = Arc::new(AtomicU64::new(0));
    let measured = largest.clone();
    std::thread::spawn(move || {
        loop {
            measured.fetch_max(size_of(&data), Ordering::Relaxed);
            std::thread::sleep(Duration::from_millis(50));
        }
    });

    let mut checkpoints = std::collections::BTreeSet::new();
    for age in 0..DAYS * DAY {
        state.observe((0..NAMESPACES).map(|number| tenants::sample(number, age)).collect()).await.unwrap();
        for number in 0..AUDIT_ENTRIES_PER_SLOT {
            let detail = format!("raised requests.cpu from {age} to {}: demand has risen", age + 1);
            state.audit(AuditEntry::new(&tenants::name(number), "tidemark", "QuotaRaised", &detail));
        }
        checkpoints.insert(state.metrics().checkpoint_time.get());
        if (age + 1) % DAY == 0 {
            println!(
                "day {}: at most {:.0} MiB",
                (age + 1) / DAY,
                largest.load(Ordering::Relaxed) as f64 / MIB
            );
        }
    }
    state.stop().await.unwrap();
    println!(
        "{NAMESPACES} namespaces, {DAYS} days: {} checkpoints, {} failed writes, at most {} KiB for each namespace",
        checkpoints.len(),
        state.metrics().store_failures.get(),
        largest.load(Ordering::Relaxed) as usize / NAMESPACES / 1024
    );
}
