//! Finds Pods' cgroups, under either cgroup version and either of the kubelet's drivers.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// This depth reaches `kubelet.slice/kubelet-kubepods.slice/…-burstable.slice/POD` under a custom root.
const DEEPEST: usize = 6;
const UID_LENGTH: usize = 36;

/// Counts of CFS periods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Periods {
    all: u64,
    throttled: u64,
}

impl Periods {
    /// The share of the periods since `earlier` that were throttled. `None` once a
    /// container has restarted and taken its counts with it.
    pub fn share_since(&self, earlier: &Self) -> Option<f64> {
        let all = self.all.checked_sub(earlier.all)?;
        let throttled = self.throttled.checked_sub(earlier.throttled)?;
        Some((throttled as f64 / all.max(1) as f64).min(1.0))
    }
}

/// The tree that has the CPU controller.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    root: PathBuf,
    /// Whether it is cgroup v2.
    pub unified: bool,
}

pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// The UID in a name such as `pod0f3a…-…` or `kubepods-burstable-pod0f3a…_….slice`.
fn pod_uid(folder: &Path) -> Option<String> {
    let name = folder.file_name()?.to_str()?;
    let (_, uid) = name.strip_suffix(".slice").unwrap_or(name).rsplit_once("pod")?;
    let spelled = uid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
    (spelled && uid.len() == UID_LENGTH).then(|| uid.replace('_', "-"))
}

impl Hierarchy {
    /// `root` is where cgroups are mounted, or any cgroup above the Pods'.
    pub fn find(root: &Path) -> Result<Self, String> {
        if root.join("cgroup.controllers").is_file() {
            return Ok(Self { root: root.to_owned(), unified: true });
        }
        let mut candidates = [root.to_owned(), root.join("cpu"), root.join("cpu,cpuacct")].into_iter();
        let found = candidates.find(|folder| folder.join("cpu.cfs_period_us").is_file());
        let root = found.ok_or_else(|| format!("--cgroup-root {} has no CPU controller", root.display()))?;
        Ok(Self { root, unified: false })
    }

    /// Each Pod's cgroup, by its UID.
    pub fn pods(&self) -> HashMap<String, PathBuf> {
        let mut pods = HashMap::new();
        let mut folders = vec![(self.root.clone(), 1)];
        while let Some((folder, depth)) = folders.pop() {
            for child in children(&folder) {
                match pod_uid(&child) {
                    Some(uid) => drop(pods.insert(uid, child)),
                    None if depth < DEEPEST => folders.push((child, depth + 1)),
                    None => {}
                }
            }
        }
        pods
    }

    /// Each Pod's periods, summed over its containers.
    pub fn periods(&self) -> HashMap<String, Periods> {
        let add = |sum: Periods, container: PathBuf| {
            let text = fs::read_to_string(container.join("cpu.stat")).unwrap_or_default();
            let count = |key| text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0);
            Periods {
                all: sum.all.saturating_add(count("nr_periods ")),
                throttled: sum.throttled.saturating_add(count("nr_throttled ")),
            }
        };
        self.pods()
            .into_iter()
            .map(|(uid, pod)| (uid, children(&pod).fold(Periods::default(), add)))
            .collect()
    }
}
