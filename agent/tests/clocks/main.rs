//! Clock faults, against a program that counts for itself.

mod cgroups;
mod effects;
mod safety;
#[path = "../support/mod.rs"]
mod support;
mod waits;

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Lines, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use landfall_protocol::{ClockFault, Evidence, Fault, Target};
use serde::Deserialize;

const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3_600 * SECOND;
const WALL: &str = "0";
const MONOTONIC: &str = "1";

/// Drives `examples/timekeeper.rs`.
struct Timekeeper {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

#[derive(Debug, Deserialize)]
struct Seen {
    reads: u64,
    wrong: u64,
    backwards: u64,
    shift: [i64; 2],
}

impl Timekeeper {
    fn program() -> PathBuf {
        Path::new(support::AGENT).with_file_name("examples/timekeeper")
    }

    fn start() -> Self {
        Self::of(&mut Command::new(Self::program()))
    }

    fn of(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut started = Self { process, answers };
        assert!(started.is_off_by(WALL, 0));
        started
    }

    fn pid(&self) -> u32 {
        self.process.id()
    }

    fn target(&self) -> Target {
        Target::Process(self.pid())
    }

    fn ask(&mut self, command: &str) -> String {
        self.tell(command);
        self.answer()
    }

    fn tell(&self, command: &str) {
        self.process.stdin.as_ref().unwrap().write_all(format!("{command}\n").as_bytes()).unwrap();
    }

    fn answer(&mut self) -> String {
        self.answers.next().expect("it has died").unwrap()
    }

    fn read(&mut self, how: &str, threads: u64, times: u64, clock: &str) -> Seen {
        serde_json::from_str(&self.ask(&format!("{how} {threads} {times} {clock}"))).unwrap()
    }

    fn is_off_by(&mut self, clock: &str, shift: i64) -> bool {
        self.read("here", 1, 1, clock).is_off_by(shift)
    }

    fn begin(&mut self, how: &str, threads: u64, clock: &str) {
        assert_eq!(self.ask(&format!("{how} {threads} 0 {clock}")), "reading");
    }

    fn finish(&mut self) -> Seen {
        serde_json::from_str(&self.ask("")).unwrap()
    }

    /// Its vDSO without the unused end, once it is seen to have no more than one shared page.
    fn traces(&self) -> Vec<u8> {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid())).unwrap();
        let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
        let mut bounds = line.split(['-', ' ']).map(|word| u64::from_str_radix(word, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut vdso = vec![0; (end - start) as usize - 768];
        File::open(format!("/proc/{}/mem", self.pid()))
            .unwrap()
            .read_exact_at(&mut vdso, start)
            .unwrap();
        assert!(maps.matches(" rw-s ").count() <= 1, "{maps}");
        vdso
    }
}

impl Drop for Timekeeper {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Seen {
    fn is_off_by(&self, shift: i64) -> bool {
        (self.shift[0]..=self.shift[1]).contains(&shift)
    }
}

/// The timekeeper's own syscalls for the true time escape, and nothing else may be in doubt.
#[track_caller]
fn assert_landed(evidence: &Evidence) {
    assert!(evidence.landed > 0 && evidence.lapsed_at.is_none(), "{evidence:?}");
    assert_eq!(other_gaps(evidence), [""; 0]);
}

fn other_gaps(evidence: &Evidence) -> Vec<&str> {
    evidence.gaps.iter().map(String::as_str).filter(|gap| !gap.contains("direct syscall")).collect()
}

fn ahead(offset: i64) -> ClockFault {
    ClockFault { offset, ..ClockFault::default() }
}

fn an_hour_ahead() -> Fault {
    Fault::Clock(ahead(HOUR))
}
