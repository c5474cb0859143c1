//! `store.py`, which is correct unless it is given a mistake.

use std::{fs, path::Path, process::Command};

use landfall_testkit::process::{children, signal};
use nix::sys::signal::Signal;

use crate::{
    HERE, assert_passes, failing_state, plan, run, states_of,
    support::{Running, TestDir, assert_refused, landfall},
};

/// By states, since the default budget is also one of time, and the tests share the machine.
const USUAL_COUNT: &str = "crash_states.count = 200";

/// The reduced finding has to hold these words. `on_ext4` is what it says of that model.
fn assert_found(mistake: &str, words: &str, on_ext4: &[&str]) -> TestDir {
    let dir = TestDir::new();
    let session = run(&dir, &plan("store.py", &[mistake], USUAL_COUNT));
    let state = failing_state(&dir, &session, words);
    assert_eq!(dir.report()["scenarios"][0]["verdict"], "FAIL-reproducible");
    assert!(state["is_minimal"] == true, "{state}");
    assert!(on_ext4.iter().any(|result| state["ext4"]["result"] == *result), "{state}");
    assert!(
        session.stdout.contains(words)
            && dir.read("findings/report.html").contains("landfall state")
    );
    dir
}

#[test]
#[ignore = "needs root"]
fn a_segment_whose_folder_is_not_synced_is_lost_but_not_on_ext4() {
    assert_found("no-sync-after-create", "the creation of `log-", &["not-shown"]);
    let keys = "cluster.volume.persistence = 'ext4'\ncrash_states.count = 50";
    assert_passes(&TestDir::new(), &plan("store.py", &["no-sync-after-create"], keys), 50);
}

#[test]
#[ignore = "needs root"]
fn a_rename_whose_folder_is_not_synced_is_overtaken() {
    let words =
        "the rename of `snap.tmp` to `snap` was lost; no sync of the data folder follows it";
    assert_found("no-sync-after-rename", words, &["not-shown"]);
}

#[test]
#[ignore = "needs root"]
fn a_snapshot_that_is_not_synced_gives_a_folder_that_fails_without_landfall() {
    let words = "the rename of `snap.tmp` to `snap` was kept, its data was not";
    let dir = assert_found("no-sync-of-snapshot", words, &["shown"]);
    let violations = states_of(&dir)["violations"].as_array().unwrap().len();
    assert!(violations <= 2, "one flaw, after one crash and perhaps after two: {violations}");
    let [session, to] = ["out", "a state"].map(|name| dir.path(name).display().to_string());
    let before = dir.report();
    assert_eq!((landfall(&["report", &session]).code, dir.report()), (Some(1), before));

    assert_refused(&landfall(&["state", &session, "--scenario=S2", "--to", &to]), "which", "S1");
    assert_eq!(landfall(&["state", &session, "--to", &to]).code, Some(0));
    assert_refused(&landfall(&["state", &session, "--to", &to]), "not empty", "new folder");
    let mut server = Command::new("/usr/bin/python3");
    // No host has this address, so a server that got as far as listening would end too.
    server.args(["-B", &format!("{HERE}/store.py"), "192.0.2.1", "none"]);
    let ended = server.current_dir(Path::new(&to).join("n1")).output().unwrap();
    assert!(String::from_utf8_lossy(&ended.stderr).contains("JSONDecodeError"), "{ended:?}");
}

#[test]
#[ignore = "needs root"]
fn a_commit_marker_in_the_same_write_as_its_data_proves_nothing() {
    assert_found("marker-with-data", "a write was torn", &["shown", "not-shown"]);
}

#[test]
#[ignore = "needs root"]
fn one_mistake_does_not_hide_another() {
    let (dir, mistakes) = (TestDir::new(), ["no-sync-after-create", "no-sync-of-snapshot"]);
    let session = run(&dir, &plan("store.py", &mistakes, USUAL_COUNT));
    let numbers = ["the creation of `log-", "was kept, its data was not"]
        .map(|words| failing_state(&dir, &session, words)["number"].clone());
    assert!(numbers[0] != numbers[1] && session.stdout.contains("--number 2"), "{session:?}");
    let [session, to] = ["out", "second"].map(|name| dir.path(name).display().to_string());
    assert_eq!(landfall(&["state", &session, "--number=2", "--to", &to]).code, Some(0));
    assert!(dir.path("second/n1").is_dir());
}

#[test]
#[ignore = "needs root"]
fn a_log_without_checksums_is_misread() {
    assert_found("no-checksum", "a write was torn", &["shown", "not-shown"]);
}

#[test]
#[ignore = "needs root"]
fn a_store_that_never_syncs_is_not_saved_by_a_stranger() {
    let stranger = r#"{ kind = "command", target = "n1", at = "1s", for = "150ms", witness.log = "synced",
        run = ["sh", "-c", "sync -f {data} && sync {data} {data}/* 2>&1; echo synced"], witness.on = "command" }, {"#;
    let (dir, plan) = (TestDir::new(), plan("store.py", &["no-sync"], USUAL_COUNT));
    let session = run(&dir, &plan.replace("fault = [{", &format!("fault = [{stranger}")));
    assert!(failing_state(&dir, &session, "no sync of")["lost"].as_u64() > Some(0));
    assert!(
        dir.report()["scenarios"][0]["faults"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["proven"] == true)
    );
}

#[test]
#[ignore = "needs root"]
fn the_correct_store_passes_a_thousand_states() {
    let dir = TestDir::new();
    // A shorter run does not have that many different ones.
    let plan = plan("store.py", &["none"], "crash_states.count = 1000").replace("1500ms", "10s");
    assert_passes(&dir, &plan, 1_000);
    let trials = dir.lines("artifacts/S1/run-1/states.jsonl");
    let lossy = trials.iter().filter(|trial| trial["recoveries"][0]["lost"] != 0);
    assert!(lossy.count() > 500 && trials[1..].iter().all(|it| it["recoveries"][1].is_object()));
    let session = dir.path("out").display().to_string();
    assert_refused(
        &landfall(&["state", &session, "--to", "/nonexistent"]),
        "no failing",
        "power loss",
    );
}

#[test]
#[ignore = "needs root"]
fn a_store_that_keeps_its_data_elsewhere_gets_no_fail_from_states_that_it_never_had() {
    let dir = TestDir::new();
    fs::create_dir(dir.path("elsewhere")).unwrap();
    let moves = r#"["sh", "-c", 'touch marker && cd {folder}/elsewhere && exec "$@"', "sh", "/usr"#;
    let plan = plan("store.py", &["none"], "").replacen(r#"["/usr"#, moves, 1);
    let session = run(&dir, &plan);
    assert!(session.code == Some(3) && session.stdout.contains("outside"), "{session:?}");
}

#[test]
#[ignore = "needs root"]
fn a_store_that_cannot_restart_before_its_first_write_still_gets_the_later_states() {
    let dir = TestDir::new();
    let session = run(&dir, &plan("store.py", &["no-early-restart"], "crash_states.count = 10"));
    assert!(session.code == Some(3) && session.stdout.contains("only later states"), "{session:?}");
    assert_eq!(states_of(&dir)["checked"], 10);
}

#[test]
#[ignore = "needs root"]
fn a_journal_past_its_bound_is_inconclusive_and_one_that_is_compacted_is_not() {
    let keys = "cluster.volume.journal = '1MiB'\ncrash_states.count = 20";
    let beside = |script: &str| {
        let start = format!(r#"["sh", "-c", '(sleep 0.7; {script}) & exec "$@"', "sh", "/usr"#);
        plan("store.py", &["none"], keys).replacen(r#"["/usr"#, &start, 1)
    };
    let write = "dd if=/dev/zero of=big bs=64k count=64 status=none";
    assert_passes(&TestDir::new(), &beside(&format!("{write} oflag=dsync")), 20);
    let session = run(&TestDir::new(), &beside(write));
    assert!(session.code == Some(3) && session.stdout.contains("bound of 1 MiB"), "{session:?}");
}

#[test]
#[ignore = "needs root"]
fn the_loss_of_the_volumes_process_is_inconclusive() {
    for moment in ["workload started", "recovering other crash states"] {
        let oracle = "crash_states.count = 100000\noracle = [{ kind = 'log', forbid = ['Error'] }]";
        let dir = TestDir::new();
        let mut running = Running::start(&mut dir.command(&plan("store.py", &["none"], oracle)));
        running.await_line(moment);
        let is_server = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|it| it.contains("volume-server"))
        };
        let helpers = children(running.pid()).into_iter().flat_map(children);
        signal(helpers.into_iter().find(is_server).unwrap(), Signal::SIGSTOP);
        let session = running.finish();
        assert!(session.code == Some(3) && session.stdout.contains("INCONCLUSIVE"), "{session:?}");
        assert!(session.stderr.contains("the volume of n1 was lost"), "{session:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_example_server_survives_even_a_crash_in_its_first_start() {
    let example =
        include_str!("../../../examples/stdio/plan.toml").split("# A control").next().unwrap();
    let plan = example.replace("[cluster]", "folder = 'FOLDER'\n[cluster]\nsync_setup = false");
    let plan = plan.replace("FOLDER", &format!("{HERE}/../../../examples/stdio"));
    let plan = plan
        .replace("\"python3\"", "\"/usr/bin/python3\"")
        .replace("checkers =", "crash_states.count = 60\ncheckers =");
    let dir = TestDir::new();
    assert_passes(&dir, &plan, 60);
    assert_eq!(states_of(&dir)["summary"], "60 of 60 states under the posix model recovered twice");
}

#[test]
#[ignore = "needs root"]
fn the_power_is_not_cut_while_a_sync_lies() {
    // The lie outlasts the restart, so that operations succeed during it.
    let lie = r#"{ kind = "lie", target = "n1", path = "{data}/*", at = "1300ms", for = "1s" }, {"#;
    let plan = plan("store.py", &["none"], "crash_states.count = 40").replace("1500ms", "3s");
    assert_passes(&TestDir::new(), &plan.replace("fault = [{", &format!("fault = [{lie}")), 40);
}
