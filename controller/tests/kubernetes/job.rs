//! The example's Indexed Job, which sweeps Redis in two shards.

use std::process::Command;

use serde_json::json;

use crate::{
    cluster::{apply, kubectl},
    support::{LANDFALL, Running, TestDir, number},
};

const EXAMPLE: &str = "../examples/kubernetes/sweep-job.yaml";

/// Dropping it removes the Job, which would starve the tests that follow.
struct Job;

impl Job {
    fn start() -> Self {
        // The test cluster makes no volumes by itself.
        let folder = format!("/var/lib/sweep-results-{:x}", fastrand::u64(..));
        apply(&json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": "sweep-results"},
            "spec": {
                "accessModes": ["ReadWriteMany"],
                "capacity": {"storage": "1Gi"},
                "claimRef": {"namespace": "sweep", "name": "results"},
                "hostPath": {"path": folder, "type": "DirectoryOrCreate"},
            },
        }));
        let job = Self;
        kubectl(&format!("apply -f {EXAMPLE}"));
        job
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let all = ["delete", "namespace/sweep", "persistentvolume/sweep-results", "--timeout=3m"];
        _ = Command::new("kubectl").args(all).output();
    }
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn each_shard_of_the_job_covers_points_and_none_is_missing() {
    let _job = Job::start();
    // A Job gets its first condition when it has ended, in either way.
    kubectl("-n sweep wait job/sweep --for=jsonpath={.status.conditions[0].type} --timeout=30m");
    eprintln!("{}", kubectl("-n sweep logs -l job-name=sweep --prefix --tail=-1"));
    assert_eq!(kubectl("-n sweep get job/sweep -o jsonpath={.status.completedIndexes}"), "0,1");

    let dir = TestDir::new();
    kubectl(&format!("-n sweep cp results:/results {}", dir.path("shards").display()));
    let mut merge = Command::new(LANDFALL);
    merge.current_dir(&dir.folder).args(["report", "shards/1", "shards/2", "--out", "out"]);
    let merged = Running::start(&mut merge).finish();
    // The budget ends before the points do, and this Redis loses no write.
    assert_eq!(merged.code, Some(3), "{merged:?}");

    let report = dir.report();
    let shards = report["sweep"]["shards"].as_array().unwrap();
    assert_eq!(Vec::from_iter(shards.iter().map(|it| &it["shard"])), ["1/2", "2/2"]);
    for shard in shards {
        assert!(shard["state"] == "finished" && number(&shard["covered"]) > 0, "{shard}");
    }
    assert_eq!(report["status"], "DONE_WITH_CONCERNS");
}
