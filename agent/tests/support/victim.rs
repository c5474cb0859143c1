//! Drives `examples/victim.rs`.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use landfall_protocol::{CallSelection, Target};
use tempfile::TempDir;

pub struct Victim {
    pub process: Child,
    answers: Lines<BufReader<ChildStdout>>,
    folder: TempDir,
}

/// What a victim saw for itself.
#[derive(Debug, PartialEq)]
pub struct Seen {
    pub ok: u64,
    pub eio: u64,
}

pub fn program() -> PathBuf {
    let program = Path::new(super::AGENT).with_file_name("examples/victim");
    assert!(program.exists(), "build it first: cargo build --example victim");
    program
}

impl Victim {
    pub fn start() -> Self {
        let mut command = Command::new(program());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap()).lines();
        // In memory, so that the calls come as fast as they can.
        let mut victim = Self { process, answers, folder: TempDir::new_in("/dev/shm").unwrap() };
        assert_eq!(victim.sync("here", 1, 1, "warm-up"), Seen { ok: 1, eio: 0 });
        victim
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn target(&self) -> Target {
        Target::Process(self.pid())
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.path().join(file).display().to_string()
    }

    pub fn begin(&mut self, how: &str, threads: u64, calls: u64, file: &str) {
        let command = format!("{how} {threads} {calls} {}\n", self.path(file));
        self.process.stdin.as_ref().unwrap().write_all(command.as_bytes()).unwrap();
    }

    pub fn finish(&mut self) -> Seen {
        let answer = self.answers.next().unwrap().unwrap();
        let counts: Vec<u64> = answer.split(' ').map(|count| count.parse().unwrap()).collect();
        assert_eq!(counts[2], 0, "calls failed with another error than EIO");
        Seen { ok: counts[0], eio: counts[1] }
    }

    pub fn sync(&mut self, how: &str, threads: u64, calls: u64, file: &str) -> Seen {
        self.begin(how, threads, calls, file);
        self.finish()
    }

    /// Whether every thread is neither traced nor stopped.
    pub fn is_free(&self) -> bool {
        let tasks = procfs::process::Process::new(self.pid() as i32).unwrap().tasks().unwrap();
        let mut statuses = tasks.filter_map(|task| task.ok()?.status().ok());
        statuses.all(|status| status.tracerpid == 0 && !status.state.starts_with(['T', 't']))
    }

    /// Whether the tracer has resumed a trapped thread yet: nothing else makes a busy victim sleep.
    pub fn has_slept(&self, times: u64) -> bool {
        let status = procfs::process::Process::new(self.pid() as i32).unwrap().status().unwrap();
        status.voluntary_ctxt_switches.unwrap() > times
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

pub fn calls(syscall: &str) -> CallSelection {
    CallSelection { seed: 1, ..CallSelection::every(vec![syscall.into()], "EIO") }
}
