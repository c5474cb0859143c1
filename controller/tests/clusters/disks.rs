//! Disk faults as a user meets them: on real etcd nodes, and by hand.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    process::{self, Command},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{
    LANDFALL, Running, TestDir, assert_refused, etcd_plan, inject, landfall, number,
};

const EXAMPLE: &str = include_str!("../../../examples/etcd/disk.toml");

#[test]
#[ignore = "needs root and etcd"]
fn etcd_survives_a_power_loss_a_failed_writeback_and_a_flipped_bit() {
    let dir = TestDir::new();
    let run = Running::start(&mut dir.command(EXAMPLE)).finish();
    assert_eq!(run.code, Some(0), "{}{}", run.stderr, run.stdout);
    let report = dir.report();
    let [outage, writeback, flip] = [0, 1, 2].map(|at| &report["scenarios"][at]["faults"][0]);
    assert_eq!((&outage["landed"], &outage["targets"]), (&json!(3), &json!(["n1", "n2", "n3"])));
    assert!(number(&writeback["landed"]) > 0 && flip["changes"][0]["offset"] == 40, "{report}");
    assert!(dir.read("findings/report.md").contains(".wal: bytes 40 to 40"));
    let (kept, lost) = fate_of_writes(&dir, outage);
    assert!(kept > 0 && lost == 0, "{kept} kept and {lost} lost");
}

#[test]
#[ignore = "needs root and etcd"]
fn etcd_without_fsync_is_caught_losing_writes_in_a_power_loss() {
    let dir = TestDir::new();
    let plan = EXAMPLE.replace("  \"etcd\",", "  \"etcd\", \"--unsafe-no-fsync\",");
    let run = Running::start(dir.command(&plan).arg("--scenario=S1")).finish();
    assert_eq!(run.code, Some(1), "{}{}", run.stderr, run.stdout);
    let scenario = &dir.report()["scenarios"][0];
    let outage = &scenario["runs"][0]["faults"][0];
    assert!(scenario["verdict"] == "FAIL-reproducible" && outage["proven"] == true, "{scenario}");
    assert!(outage["changes"].to_string().contains(".wal"), "{outage}");
    assert!(fate_of_writes(&dir, outage).1 > 0);
}

/// The clients' side, without the checker. Of the reads after the outage whose key had an
/// acknowledged write before it: how many found a value, and how many found none.
fn fate_of_writes(dir: &TestDir, outage: &Value) -> (usize, usize) {
    let (history, outage_at) =
        (dir.lines("artifacts/S1/run-1/history.jsonl"), number(&outage["ended_at"]));
    let done = |kind: &'static str| {
        history.iter().filter(move |op| op["op_type"] == kind && op["error"].is_null())
    };
    let before = done("write").filter(|op| number(&op["complete_ts"]) < outage_at);
    let written = Vec::from_iter(before.map(|op| &op["key"]));
    let after = done("read").filter(|op| number(&op["invoke_ts"]) > outage_at);
    let (lost, kept): (Vec<_>, Vec<_>) =
        after.filter(|op| written.contains(&&op["key"])).partition(|op| op["output"].is_null());
    (kept.len(), lost.len())
}

/// Removed also when the test fails.
struct Volume(String);

impl Drop for Volume {
    fn drop(&mut self) {
        landfall(&["volume", "remove", &self.0]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_volume_is_made_filled_damaged_and_cut_off_by_hand() {
    let dir = TestDir::new();
    let volume = Volume(dir.folder.path().display().to_string());
    let folder = volume.0.as_str();
    assert_refused(&landfall(&["volume", "create", folder, "--size=1KiB"]), "too few", "16MiB");
    assert_refused(&landfall(&["volume", "sync", folder]), "there is no volume", "volume list");
    let made = landfall(&["volume", "create", folder, "--size=16MiB", "--json"]).json();
    assert_eq!(made["volumes"][0]["filesystem"], "ext4");
    assert!(landfall(&["volume", "list"]).stdout.contains(folder));
    fs::write(dir.path("synced"), "abcdef").unwrap();
    assert_eq!(landfall(&["volume", "sync", folder]).code, Some(0));

    let mut file = File::create(dir.path("unsynced")).unwrap();
    let mut fill = Command::new(LANDFALL);
    let mut full =
        Running::start(fill.args(["inject", "disk-full", "--for=10m", "--volume", folder]));
    full.await_line("armed");
    assert_eq!(file.write_all(b"late").unwrap_err().kind(), ErrorKind::StorageFull);
    full.signal(Signal::SIGINT);
    assert_eq!(full.finish().code, Some(0));

    let cut = inject(&format!("truncate --folder {folder} --path synced --offset 4 --json"));
    let expected = json!({
        "file": dir.path("synced"), "change": "truncated", "offset": 4, "length": 2, "old": "6566"
    });
    assert_eq!((cut.code, &cut.json()["changes"]), (Some(0), &json!([expected])));
    let missed = inject(&format!("bit-flip --folder {folder} --path *.wal"));
    assert!(missed.code == Some(3) && missed.stdout.contains("2 other files"), "{missed:?}");

    file.write_all(b"unsynced").unwrap();
    let mut holder = Command::new("sleep").arg("60").stdin(file).spawn().unwrap();
    let outage = inject(&format!("power-loss --pid {} --volume {folder}", holder.id()));
    assert!(outage.code == Some(0) && outage.stdout.contains("from 8 to 0 bytes"), "{outage:?}");
    assert!(!holder.wait().unwrap().success());
    let left = ["synced", "unsynced"].map(|name| fs::read_to_string(dir.path(name)).unwrap());
    assert_eq!(left, ["abcd", ""]);
}

#[test]
#[ignore = "needs root and etcd"]
fn a_power_loss_inside_a_kill_leaves_the_node_down() {
    let dir = TestDir::new();
    let faults = r#"
        { kind = "kill", target = "follower", at = "300ms", for = "1500ms" },
        { kind = "power-loss", target = "stopped", at = "800ms", for = "100ms" }"#;
    let run = Running::start(&mut dir.command(&etcd_plan("3s", faults))).finish();
    assert_eq!(run.code, Some(0), "{}{}", run.stderr, run.stdout);
    let events = dir.lines("artifacts/S1/run-1/events.jsonl");
    let started = events.iter().rfind(|event| event["event"] == "node_started").unwrap();
    let killed_at = number(&dir.report()["scenarios"][0]["faults"][0]["armed_at"]);
    assert!(number(&started["at"]) > killed_at + 1_400_000_000);
}

#[test]
#[ignore = "needs root and etcd"]
fn an_oracles_command_finds_the_data_that_the_host_does_not_have_mounted() {
    let dir = TestDir::new();
    let loss = r#"{ kind = "power-loss", target = "all", at = "300ms", for = "100ms" }"#;
    let look = format!("test -d {{data}}/member && ! grep {{data}} /proc/{}/mounts", process::id());
    let oracle = format!("oracle = [{{ kind = 'final-state', run = ['sh', '-c', '{look}'] }}]");
    let plan = etcd_plan("2s", loss) + &oracle;
    let run = Running::start(&mut dir.command(&plan)).finish();
    assert_eq!(run.code, Some(0), "{}{}", run.stderr, run.stdout);
}
