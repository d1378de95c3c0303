//! On plain files laid out as the kernel lays out cgroups. The tests with kubelets use real ones.

use tempfile::TempDir;

use super::*;

const UID: &str = "0f3a1c52-7b1e-4c0d-9a55-2d6f8e9b1a34";
const V2_POD: &str = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0f3a1c52_7b1e_4c0d_9a55_2d6f8e9b1a34.slice";

struct Tree(TempDir);

impl Tree {
    fn set(&self, file: &str, value: &str) {
        let file = self.0.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, format!("{value}\n")).unwrap();
    }

    fn get(&self, file: &str) -> String {
        read(&self.0.path().join(file)).unwrap()
    }

    fn v2() -> Self {
        let tree = Self(TempDir::new().unwrap());
        tree.set("cgroup.controllers", "cpu memory");
        tree.set(&format!("{V2_POD}/cpu.max"), "200000 100000");
        tree.set(&format!("{V2_POD}/memory.high"), "max");
        tree
    }

    fn v2_values(&self) -> [String; 2] {
        [V2_QUOTA, V2_MEMORY].map(|file| self.get(&format!("{V2_POD}/{file}")))
    }

    fn agent(&self) -> Throttles {
        Throttles::recover(&self.0.path().join("state"), "n1").unwrap()
    }

    fn cap(&self, agent: &mut Throttles, cores: f64) -> Result<(), String> {
        let throttle = Throttle { pod_uid: UID.into(), cpu_cores: Some(cores), memory_high_bytes: Some(1e6) };
        agent.apply(&Hierarchy::find(self.0.path()).unwrap(), &[throttle])
    }
}

#[test]
fn version_two_is_capped_never_raised_and_restored_after_a_crash() {
    let tree = Tree::v2();
    let mut agent = tree.agent();
    for (cores, quota) in
        [(0.5, "50000 100000"), (3.0, "200000 100000"), (f64::NAN, "200000 100000"), (1e-9, "1000 100000")]
    {
        tree.cap(&mut agent, cores).unwrap();
        assert_eq!(tree.v2_values(), [quota, "1048576"], "{cores}");
    }
    tree.agent();
    assert_eq!(tree.v2_values(), ["200000 100000", "max"]);
}

#[test]
fn a_limit_that_the_kubelet_changed_meanwhile_stands() {
    let tree = Tree::v2();
    let mut agent = tree.agent();
    tree.cap(&mut agent, 0.5).unwrap();
    tree.set(&format!("{V2_POD}/cpu.max"), "400000 100000");
    agent.lift().unwrap();
    assert_eq!(tree.v2_values(), ["400000 100000", "max"]);
}

#[test]
fn nothing_is_capped_that_could_not_be_restored() {
    let tree = Tree::v2();
    let mut agent = tree.agent();
    tree.set("state", "a file in place of the folder");
    assert!(tree.cap(&mut agent, 0.5).unwrap_err().starts_with("--state-dir"));
    assert_eq!(tree.v2_values(), ["200000 100000", "max"]);
}

#[test]
fn version_one_caps_the_pod_unless_its_containers_have_limits() {
    for (before, capped) in [
        (["-1", "-1", "-1"], ["40000", "-1", "-1"]),
        (["400000", "300000", "100000"], ["400000", "30000", "10000"]),
    ] {
        let tree = Tree(TempDir::new().unwrap());
        tree.set("cpu,cpuacct/cpu.cfs_period_us", "100000");
        let groups =
            ["", "/a", "/b"].map(|container| format!("cpu,cpuacct/kubepods/burstable/pod{UID}{container}"));
        for (group, quota) in groups.iter().zip(before) {
            tree.set(&format!("{group}/cpu.cfs_period_us"), "100000");
            tree.set(&format!("{group}/{V1_QUOTA}"), quota);
        }
        let mut agent = tree.agent();
        let quotas = || groups.clone().map(|group| tree.get(&format!("{group}/{V1_QUOTA}")));
        tree.cap(&mut agent, 0.2).unwrap();
        tree.cap(&mut agent, 0.4).unwrap();
        assert_eq!(quotas(), capped);
        agent.lift().unwrap();
        assert_eq!(quotas(), before);
    }
}

#[test]
fn throttled_periods_are_summed_over_a_pods_containers() {
    let tree = Tree::v2();
    let periods = |counts: [(u64, u64); 2]| {
        for (container, (all, throttled)) in ["a", "b"].into_iter().zip(counts) {
            tree.set(
                &format!("{V2_POD}/{container}/cpu.stat"),
                &format!("usage_usec 9\nnr_periods {all}\nnr_throttled {throttled}"),
            );
        }
        Hierarchy::find(tree.0.path()).unwrap().periods()[UID]
    };
    let first = periods([(100, 10), (100, 0)]);
    let second = periods([(200, 60), (200, 0)]);
    assert_eq!((second.share_since(&first), first.share_since(&second)), (Some(0.25), None));
}

#[test]
fn a_released_journal_is_lifted_and_a_newer_one_is_kept_and_not_acted_on() {
    let tree = Tree::v2();
    let quota = tree.0.path().join(V2_POD).join(V2_QUOTA);
    let journal = |version: u32| {
        let change = r#"{"original":"max 100000","ours":["200000 100000","200000 100000"]}"#;
        format!(r#"{{"version":{version},"files":{{{quota:?}:{change}}}}}"#)
    };
    for newer in [journal(2), r#"{"version":2,"files":[]}"#.into()] {
        tree.set("state/throttles-n1.json", &newer);
        let error = Throttles::recover(&tree.0.path().join("state"), "n1").err().unwrap();
        assert!(error.contains("format version 2"), "{error}");
        assert_eq!(tree.get("state/throttles-n1.json"), newer);
        assert_eq!(tree.v2_values()[0], "200000 100000");
    }
    tree.set("state/throttles-n1.json", &journal(1));
    tree.agent();
    assert_eq!(tree.v2_values()[0], "max 100000");
}
