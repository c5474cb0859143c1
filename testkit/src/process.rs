//! Child processes that end with their test, and what /proc says of a process.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
};

use landfall_protocol::Target;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::process::{Process, all_processes};

/// A child process that is killed and reaped when dropped.
pub struct KillOnDrop(Child);

impl KillOnDrop {
    /// Starts the command.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    /// Starts the command with pipes for its stdin and stdout.
    #[track_caller]
    pub fn piped(command: &mut Command) -> Self {
        Self::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
    }

    /// The process, as the target of a fault.
    pub fn target(&self) -> Target {
        Target::Process(self.id())
    }
}

impl Deref for KillOnDrop {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for KillOnDrop {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A program that takes commands as lines on stdin, and answers with lines on stdout.
pub struct LineProcess {
    /// The program.
    pub process: KillOnDrop,
    /// Its lines. The channel closes when its stdout does.
    pub answers: mpsc::Receiver<String>,
}

impl LineProcess {
    /// Starts the command.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = KillOnDrop::piped(command);
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, answers }
    }

    /// Sends a line, in one write.
    pub fn send(&self, line: &str) {
        self.process.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// The next line, however long the program works on it.
    #[track_caller]
    pub fn answer(&self) -> String {
        self.answers.recv().expect("the program has died")
    }

    /// Sends a line, and returns the answer.
    #[track_caller]
    pub fn ask(&self, line: &str) -> String {
        self.send(line);
        self.answer()
    }
}

/// The processes whose parent this is, zombies included.
pub fn children(parent: u32) -> Vec<u32> {
    let stats = all_processes().unwrap().filter_map(|process| process.ok()?.stat().ok());
    stats.filter(|stat| stat.ppid as u32 == parent).map(|stat| stat.pid as u32).collect()
}

/// The state letter of `ps`, or `None` for a process that is gone or a zombie.
pub fn state(pid: u32) -> Option<char> {
    let stat = Process::new(pid.cast_signed()).ok()?.stat().ok()?;
    Some(stat.state).filter(|state| !matches!(state, 'Z' | 'X'))
}

/// How often the main thread has slept or been stopped, or `None` for a process that is gone.
pub fn context_switches(pid: u32) -> Option<u64> {
    Process::new(pid.cast_signed()).ok()?.status().ok()?.voluntary_ctxt_switches
}

/// Sends a signal to a process that has to exist.
#[track_caller]
pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// The folder of the process's version 2 cgroup.
pub fn cgroup_of(pid: u32) -> PathBuf {
    let mounts = Process::myself().unwrap().mountinfo().unwrap();
    let root = mounts.into_iter().find(|mount| mount.fs_type == "cgroup2").unwrap().mount_point;
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    root.join(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap())
}
