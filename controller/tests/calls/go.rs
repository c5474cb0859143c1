//! A stripped Go program that is already running. It is static, unless a test links it otherwise.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::Command,
    time::UNIX_EPOCH,
};

use landfall_testkit::process::LineProcess;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    during, ended, started,
    support::{inject, shared_folder},
};

/// Each is a build mode and a linker.
const BUILDS: [(&str, &str); 3] = [("exe", "internal"), ("exe", "external"), ("pie", "external")];

fn program(mode: &str, linker: &str) -> PathBuf {
    let folder = shared_folder("go-victims", |folder| {
        for (mode, linker) in BUILDS {
            let (mut go, flags) =
                (Command::new("go"), format!("-ldflags=-s -w -linkmode={linker}"));
            go.args(["build", "-buildmode", mode, &flags, "-o"]);
            go.arg(folder.join(format!("{mode}-{linker}"))).arg("tests/calls/victim.go");
            go.env("GOCACHE", folder.with_file_name("go-cache"));
            go.env("CGO_ENABLED", if linker == "external" { "1" } else { "0" });
            assert!(go.status().unwrap().success());
        }
    });
    folder.join(format!("{mode}-{linker}"))
}

struct Victim {
    program: LineProcess,
    folder: TempDir,
}

impl Victim {
    fn start() -> Self {
        let victim = Self::of(&program("exe", "internal"));
        let maps = fs::read_to_string(format!("/proc/{}/maps", victim.pid())).unwrap();
        assert!(!maps.contains(".so"), "{maps}");
        victim
    }

    fn of(program: &Path) -> Self {
        let folder = TempDir::new_in("/dev/shm").unwrap();
        let program = LineProcess::spawn(Command::new(program).arg(folder.path().join("log")));
        let mut victim = Self { program, folder };
        assert_eq!(victim.commit(1, 0), Some(0));
        victim
    }

    fn pid(&self) -> u32 {
        self.program.process.id()
    }

    /// How many syncs failed, unless it died.
    fn commit(&mut self, routines: u64, times: u64) -> Option<u64> {
        self.program.send(&format!("{routines} {times}"));
        self.program.answers.recv().ok()?.parse().ok()
    }

    fn log(&self) -> String {
        self.folder.path().join("log").display().to_string()
    }

    fn commits(&self) -> u64 {
        fs::metadata(self.log()).unwrap().len()
    }
}

#[test]
#[ignore = "needs root and Go"]
fn landed_equals_the_errors_that_goroutines_saw() {
    let mut victim = Victim::start();
    for how in ["--run", "--skip"] {
        let pid = victim.pid();
        let fault = format!("fail --pid {pid} --syscall sync --errno EIO --probability 0.5 {how}");
        let mut failed = None;
        let evidence = during(&fault, || failed = victim.commit(8, 1_000));
        assert_eq!((&evidence["matched"], &evidence["landed"]), (&json!(8_000), &json!(failed)));
        assert_eq!(evidence["by_file"], json!({ victim.log(): failed }));
    }
    assert_eq!(victim.commit(8, 10), Some(0));
}

#[test]
#[ignore = "needs root and Go"]
fn a_kill_lands_at_the_very_call_that_triggers_it() {
    for (trigger, commits) in [
        ("--when-syscall fsync --when-path log --when-nth 3", 3),
        ("--when-syscall write --when-path log --when-nth 3 --when-before", 2),
        ("--when-function main.commit", 0),
    ] {
        let mut victim = Victim::start();
        let words = format!("inject kill --pid {} {trigger}", victim.pid());
        let running = started(&words, "waiting");
        assert_eq!(victim.commit(1, 1_000), None);
        assert_eq!(victim.program.process.wait().unwrap().signal(), Some(9));
        assert_eq!((running.finish().code, victim.commits()), (Some(0), commits), "{trigger}");
    }
}

#[test]
#[ignore = "needs root and Go"]
fn a_function_is_found_in_a_program_that_was_linked_externally() {
    for mode in ["exe", "pie"] {
        let mut victim = Victim::of(&program(mode, "external"));
        let pid = victim.pid();
        let words = format!("inject kill --pid {pid} --when-function main.commit --when-nth 4");
        let running = started(&words, "waiting");
        assert_eq!(victim.commit(1, 1_000), None);
        assert_eq!(victim.program.process.wait().unwrap().signal(), Some(9));
        assert_eq!((running.finish().code, victim.commits()), (Some(0), 3), "{mode}");
    }
}

#[test]
#[ignore = "needs root and Go"]
fn a_fault_is_live_for_the_call_after_its_trigger() {
    let mut victim = Victim::start();
    let words = format!(
        "inject fail --pid {} --syscall sync --errno EIO --for 2m --when-syscall fsync --when-nth 10",
        victim.pid()
    );
    let running = started(&words, "waiting");
    assert_eq!(victim.commit(1, 25), Some(15));
    assert_eq!(ended(running)["landed"], 15);
}

#[test]
#[ignore = "needs root and Go"]
fn a_log_line_triggers_a_fault_and_one_that_never_comes_is_inconclusive() {
    let mut victim = Victim::start();
    victim.commit(1, 5);
    let (pid, log) = (victim.pid(), victim.log());
    let words = format!("kill --pid {pid} --when-log ... --log-file {log}");
    let unfired = inject(&format!("{words} --within 200ms --json"));
    assert_eq!(unfired.code, Some(3));
    assert_eq!(unfired.json()["doubts"], json!(["the trigger did not fire within 200ms"]));

    let running = started(&format!("inject {words}"), "waiting");
    victim.commit(1, 3);
    assert_eq!(running.finish().code, Some(0));
    assert_eq!(victim.program.process.wait().unwrap().signal(), Some(9));
}

#[test]
#[ignore = "needs root and Go"]
fn observe_shows_what_the_program_did() {
    let mut victim = Victim::start();
    let running = started(&format!("observe --pid {} --for 2m", victim.pid()), "observing");
    assert_eq!(victim.commit(4, 50), Some(0));
    let seen = ended(running);
    let fsync = seen["syscalls"].as_array().unwrap().iter().find(|one| one["name"] == "fsync");
    assert_eq!(fsync.unwrap()["calls"], 200);
    let file = &seen["files"][0];
    let counts = ["path", "writes", "bytes", "syncs"].map(|field| file[field].clone());
    assert_eq!(json!(counts), json!([victim.log(), 200, 200, 200]));
    assert_eq!(seen["peers"], json!([]));
}

#[test]
#[ignore = "needs root and Go"]
fn a_busy_program_without_libc_gets_the_wrong_time() {
    let mut victim = Victim::start();
    let pid = victim.pid();
    let hours_ahead = |victim: &mut Victim| {
        (victim.commit(0, 0).unwrap() + 60 - UNIX_EPOCH.elapsed().unwrap().as_secs()) / 3_600
    };
    for clocks in ["", " --clock both --rate 0.5"].repeat(5) {
        let offset = if clocks.is_empty() { 5 } else { 0 };
        during(&format!("clock --pid {pid} --offset {offset}h{clocks}"), || {
            assert_eq!((victim.commit(8, 500), hours_ahead(&mut victim)), (Some(0), offset));
        });
        assert_eq!(hours_ahead(&mut victim), 0);
    }
}
