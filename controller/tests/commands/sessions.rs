//! Stored sessions: those of earlier releases, and those that have lost something.
//!
//! `format-1.tar.gz` holds a plan with its programs, and a `run` and a `sweep` of it, as release
//! 0.1.0 recorded them. It is never to be recorded again: a new format gets an archive of its own.

use std::{fs, path::Path, process::Command};

use landfall_testkit::eventually;
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Finished, LANDFALL, Running, TestDir, assert_refused, files_in, landfall};

const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/commands/format-1.tar.gz");

pub fn unpack(folder: &Path) {
    assert!(
        Command::new("tar").args(["-xzf", ARCHIVE, "-C"]).arg(folder).status().unwrap().success()
    );
}

fn report(session: &Path) -> Finished {
    landfall(&["report", session.to_str().unwrap(), "--json"])
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// Scenarios and arms.
fn scenarios(report: &Value) -> impl Iterator<Item = &Value> {
    items(&report["scenarios"]).flat_map(|it| [it].into_iter().chain(items(&it["arms"])))
}

fn verdicts(report: &Value) -> Vec<&str> {
    scenarios(report).map(|scenario| scenario["verdict"].as_str().unwrap()).collect()
}

/// What can be left of a file: nothing, no bytes, its first line, all but its last line, and half.
fn remains(whole: &[u8]) -> Vec<Option<&[u8]>> {
    let ends = Vec::from_iter((1..whole.len()).filter(|end| whole[end - 1] == b'\n'));
    let mut lengths = Vec::from_iter([ends.first(), ends.last()].into_iter().flatten().copied());
    lengths.extend([0, whole.len() / 2]);
    lengths.sort();
    lengths.dedup();
    lengths.into_iter().map(|length| Some(&whole[..length])).chain([None]).collect()
}

/// Damages one file at a time. `is_listed` says that the session has an inventory.
fn assert_no_loss_improves(session: &Path, is_listed: bool) {
    let last_report = session.join("findings/report.json");
    let reported = fs::read(&last_report).unwrap();
    let before: Value = serde_json::from_slice(&reported).unwrap();
    let mut files = files_in(session);
    files.sort();
    assert!(files.len() > 20, "{files:?}");
    for (number, path) in files.into_iter().enumerate() {
        let (whole, name) =
            (fs::read(&path).unwrap(), path.strip_prefix(session).unwrap().to_str().unwrap());
        let is_fact =
            name.contains("/run-") && !name.ends_with("requests.jsonl") && !whole.is_empty();
        let mut all = remains(&whole);
        // To save time, reports and reruns take turns at the ways.
        if name.starts_with("findings") || (name.contains("/run-") && !name.contains("/run-1/")) {
            all = vec![all[number % all.len()]];
        }
        for left in all {
            left.map_or_else(|| fs::remove_file(&path), |left| fs::write(&path, left)).unwrap();
            let (judged, case) =
                (report(session), format!("{name}, {:?} bytes", left.map(<[u8]>::len)));
            if judged.code == Some(2) {
                assert!(judged.stderr.contains(name), "{case}: {}", judged.stderr);
                assert!(fs::read(&last_report).unwrap() == reported, "{case}");
            } else {
                let after = judged.json();
                assert!(!(is_listed && is_fact), "{case} went unnoticed");
                assert_eq!(verdicts(&after), verdicts(&before), "{case}");
                assert_eq!(after["status"], before["status"], "{case}");
            }
            fs::write(&path, &whole).unwrap();
            fs::write(&last_report, &reported).unwrap();
            if !is_listed {
                _ = fs::remove_file(session.join("inventory.json"));
            }
        }
    }
}

#[test]
fn sessions_of_format_1_open_whole() {
    let folder = TempDir::new().unwrap();
    unpack(folder.path());
    let runs = |report: &Value| {
        let facts = |run: &Value| {
            let landed = Vec::from_iter(items(&run["faults"]).map(|it| it["landed"].clone()));
            let checked = Vec::from_iter(items(&run["checks"]).map(|it| it["recorded"].clone()));
            (["name", "seed", "purpose", "operations"].map(|key| run[key].clone()), landed, checked)
        };
        Vec::from_iter(scenarios(report).flat_map(|it| items(&it["runs"])).map(facts))
    };
    for session in ["run", "sweep"].map(|name| folder.path().join(name)) {
        let stored = fs::read(session.join("findings/report.json")).unwrap();
        let before: Value = serde_json::from_slice(&stored).unwrap();
        // The second time, it has an inventory.
        for after in [report(&session).json(), report(&session).json()] {
            assert_eq!(verdicts(&after), verdicts(&before));
            assert_eq!(runs(&after), runs(&before));
            assert_eq!(
                (&after["status"], &after["format"]),
                (&before["status"], &before["format"])
            );
            assert_eq!(after["sweep"]["found"], before["sweep"]["found"]);
        }
    }
}

#[test]
fn no_loss_improves_a_session_of_format_1() {
    let folder = TempDir::new().unwrap();
    unpack(folder.path());
    assert_no_loss_improves(&folder.path().join("run"), false);
    assert_no_loss_improves(&folder.path().join("sweep"), false);
}

#[test]
fn other_line_ends_are_no_loss_but_a_lost_run_is_and_a_later_format_is_refused() {
    let folder = TempDir::new().unwrap();
    unpack(folder.path());
    let session = &folder.path().join("run");
    let before = report(session).json();
    for path in files_in(session) {
        fs::write(&path, fs::read_to_string(&path).unwrap().replace('\n', "\r\n")).unwrap();
    }
    assert_eq!(verdicts(&report(session).json()), verdicts(&before));

    for part in ["artifacts", "logs"] {
        fs::remove_dir_all(session.join(part).join("S2")).unwrap();
    }
    assert_refused(&report(session), "logs/S2/run-3/n2.log is gone", "put the files back");
    fs::remove_file(session.join("inventory.json")).unwrap();
    assert_refused(&report(session), "S2/run-1/events.jsonl is gone", "put the files back");
    fs::write(session.join("session.json"), r#"{"format": 99}"#).unwrap();
    assert_refused(&report(session), "not 99", "use a release");
}

#[test]
fn a_log_that_is_emptied_during_its_run_or_after_a_kill_is_missed() {
    let plan = r#"format = 1
        claim = [{ id = "C1", category = "safety", text = "It holds." }]
        [[scenario]]
        id = "S1"
        name = "it_holds"
        falsifies = ["C1"]
        budget.smoke.duration = "1s"
        command.run = ["sh", "-c", "echo BUG; echo so; until [ -e go ]; do sleep 0.01; done; echo ran 1"]
        command.checked = '^ran (\d+)'
        command.violation.broken = '^BUG'"#;
    for is_killed in [false, true] {
        let folder = TempDir::new().unwrap();
        let (path, log) = (|name| folder.path().join(name), "out/logs/S1/run-1/command.log");
        fs::write(path("plan.toml"), plan).unwrap();
        let running = Running::start(Command::new(LANDFALL).current_dir(&folder).args([
            "run",
            "plan.toml",
            "--out=out",
        ]));
        eventually("two lines", || fs::read_to_string(path(log)).is_ok_and(|it| it.contains("so")));
        let told = if is_killed {
            running.signal(Signal::SIGKILL);
            running.finish();
            fs::write(path(log), "").unwrap();
            report(&path("out"))
        } else {
            fs::write(path(log), "").unwrap();
            fs::write(path("go"), "").unwrap();
            running.finish()
        };
        assert!(told.code > Some(1) && told.stderr.contains(&format!("{log} has ")), "{told:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn no_loss_improves_a_new_run_or_sweep() {
    let dir = TestDir::new();
    unpack(dir.folder.path());
    let start = |words: &str| {
        Running::start(Command::new(LANDFALL).current_dir(&dir.folder).args(words.split(' ')))
    };
    assert_eq!(start("run plan.toml --scenario=S2 --out=new").finish().code, Some(1));
    let mut sweep = start("sweep plan.toml --scenario=S1 --jobs=1 --out=swept");
    sweep.await_line(" P1 ");
    sweep.signal(Signal::SIGINT);
    sweep.finish();
    assert_no_loss_improves(&dir.path("new"), true);
    assert_no_loss_improves(&dir.path("swept"), true);
}
