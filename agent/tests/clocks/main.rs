//! Clock faults, against a program that counts for itself.

mod cgroups;
mod effects;
mod safety;
#[path = "../support/mod.rs"]
mod support;
mod waits;

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Command,
};

use landfall_protocol::{ClockFault, Evidence, Fault, Target};
use landfall_testkit::{process::LineProcess, wait_for};
use serde::Deserialize;
use support::example;

const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3_600 * SECOND;
const WALL: &str = "0";
const MONOTONIC: &str = "1";

/// Drives `examples/clock_reader.rs`.
struct ClockReader(LineProcess);

#[derive(Debug, Deserialize)]
struct Seen {
    reads: u64,
    wrong: u64,
    backwards: u64,
    shift: [i64; 2],
}

impl ClockReader {
    fn start() -> Self {
        Self::of(&mut Command::new(example("clock_reader")))
    }

    fn of(command: &mut Command) -> Self {
        let mut started = Self(LineProcess::spawn(command));
        assert!(started.is_off_by(WALL, 0));
        started
    }

    fn pid(&self) -> u32 {
        self.0.process.id()
    }

    fn target(&self) -> Target {
        Target::Process(self.pid())
    }

    fn read(&mut self, how: &str, threads: u64, times: u64, clock: &str) -> Seen {
        serde_json::from_str(&self.0.ask(&format!("{how} {threads} {times} {clock}"))).unwrap()
    }

    fn is_off_by(&mut self, clock: &str, shift: i64) -> bool {
        self.read("here", 1, 1, clock).is_off_by(shift)
    }

    fn begin(&mut self, how: &str, threads: u64, clock: &str) {
        assert_eq!(self.0.ask(&format!("{how} {threads} 0 {clock}")), "reading");
    }

    /// Waits until what the first of the reading threads has seen meets the condition.
    #[track_caller]
    fn await_seen(&self, what: &str, holds: impl Fn(&Seen) -> bool) -> Seen {
        wait_for(what, || Some(serde_json::from_str(&self.0.ask("?")).unwrap()).filter(&holds))
    }

    /// The last read of the first thread begins after this call.
    fn finish(&mut self) -> Seen {
        let before = self.await_seen("an answer", |_| true).reads;
        self.await_seen("further reads", |seen| seen.reads >= before + 2);
        serde_json::from_str(&self.0.ask("")).unwrap()
    }

    /// Its vDSO without the unused end, once it is seen to have no more than one shared page.
    fn vdso(&self) -> Vec<u8> {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid())).unwrap();
        let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
        let mut bounds = line.split(['-', ' ']).map(|word| u64::from_str_radix(word, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let stub = if cfg!(target_arch = "aarch64") { 1_488 } else { 768 };
        let mut vdso = vec![0; (end - start) as usize - stub];
        File::open(format!("/proc/{}/mem", self.pid()))
            .unwrap()
            .read_exact_at(&mut vdso, start)
            .unwrap();
        assert!(maps.matches(" rw-s ").count() <= 1, "{maps}");
        vdso
    }
}

impl Seen {
    fn is_off_by(&self, shift: i64) -> bool {
        (self.shift[0]..=self.shift[1]).contains(&shift)
    }
}

/// The reader's own syscalls for the true time escape, and nothing else may be in doubt.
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
