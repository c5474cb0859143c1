//! Drives `examples/victim/`.

use std::{collections::BTreeMap, fs, process::Command};

use landfall_protocol::{CallEffect, CallSelection, Fault, Target};
use landfall_testkit::process::{LineProcess, context_switches, state};
use tempfile::TempDir;

pub struct Victim {
    pub program: LineProcess,
    folder: TempDir,
}

/// What a victim saw for itself.
#[derive(Debug, PartialEq)]
pub struct Seen {
    pub ok: u64,
    pub eio: u64,
}

impl Victim {
    pub fn start() -> Self {
        Self::from(&mut Command::new(super::example("victim")))
    }

    pub fn from(command: &mut Command) -> Self {
        let program = LineProcess::spawn(command);
        // In memory, so that the calls come as fast as they can.
        let mut victim = Self { program, folder: TempDir::new_in("/dev/shm").unwrap() };
        assert_eq!(victim.sync("here", 1, 1, "warm-up"), Seen { ok: 1, eio: 0 });
        victim
    }

    pub fn pid(&self) -> u32 {
        self.program.process.id()
    }

    pub fn target(&self) -> Target {
        Target::Process(self.pid())
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.path().join(file).display().to_string()
    }

    pub fn size(&self, file: &str) -> u64 {
        fs::metadata(self.path(file)).unwrap().len()
    }

    pub fn begin_calls(&mut self, how: &str, threads: u64, times: u64, call: &str, file: &str) {
        self.program.send(&format!("{how} {threads} {times} {call} {}", self.path(file)));
    }

    /// How often each result came. An error is its negative number.
    pub fn results(&mut self) -> BTreeMap<i32, u64> {
        let answer = self.program.answer();
        let pairs = answer.split(' ').map(|word| word.split_once(':').unwrap());
        pairs.map(|(result, count)| (result.parse().unwrap(), count.parse().unwrap())).collect()
    }

    pub fn call(&mut self, times: u64, call: &str, file: &str) -> BTreeMap<i32, u64> {
        self.begin_calls("here", 1, times, call, file);
        self.results()
    }

    pub fn begin(&mut self, how: &str, threads: u64, times: u64, file: &str) {
        self.begin_calls(how, threads, times, "fdatasync", file);
    }

    pub fn finish(&mut self) -> Seen {
        let mut results = self.results();
        let [ok, eio] = [0, -libc::EIO].map(|result| results.remove(&result).unwrap_or(0));
        assert!(results.is_empty(), "calls failed with another error than EIO: {results:?}");
        Seen { ok, eio }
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
        context_switches(self.pid()).unwrap() > times
    }

    /// Returns an end that can be written to.
    pub fn make_pipe(&self, file: &str) -> fs::File {
        nix::unistd::mkfifo(self.path(file).as_str(), nix::sys::stat::Mode::S_IRWXU).unwrap();
        fs::File::options().read(true).write(true).open(self.path(file)).unwrap()
    }

    pub fn threads(&self) -> impl Iterator<Item = u32> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        tasks.map(|task| task.unwrap().file_name().to_str().unwrap().parse().unwrap())
    }

    /// The number and the arguments of each call in which a thread sleeps.
    pub fn waiting_calls(&self) -> impl Iterator<Item = Vec<String>> {
        let asleep = self.threads().filter(|tid| state(*tid) == Some('S'));
        let calls = asleep.flat_map(|tid| fs::read_to_string(format!("/proc/{tid}/syscall")));
        let calls = calls.map(|call| Vec::from_iter(call.split(' ').map(String::from)));
        calls.filter(|words| words.len() > 6)
    }

    pub fn kill(&mut self) {
        self.program.process.kill().and_then(|()| self.program.process.wait()).unwrap();
    }
}

pub fn calls(syscall: &str) -> CallSelection {
    CallSelection { seed: 1, ..CallSelection::every(syscall) }
}

pub fn calls_on(syscall: &str, path: &str) -> CallSelection {
    CallSelection { path: Some(path.into()), ..calls(syscall) }
}

pub fn fail(calls: CallSelection) -> Fault {
    CallEffect::fail("EIO").on(calls)
}
