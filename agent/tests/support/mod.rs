#![allow(dead_code, reason = "each test file uses a part")]

pub mod network;
pub mod victim;

use std::{
    fs,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use landfall_protocol::{
    Connection, ConnectionError, Event, Evidence, Fault, FaultId, LabNetwork, Launch, RefusalKind,
    Target, VolumeInfo, monotonic_now, nanos,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

pub const AGENT: &str = env!("CARGO_BIN_EXE_landfall-agent");

/// A private agent and a connection to it.
pub struct Agent {
    pub connection: Connection,
    pub events: mpsc::Receiver<Event>,
    pub process: Reaped,
}

/// Waits for the process when dropped, so that its clean-up is over before the next test.
pub struct Reaped(pub Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            signal(self.0.id(), Signal::SIGCONT);
            self.0.wait().unwrap();
        }
    }
}

impl Agent {
    pub fn start() -> Self {
        Self::from(Command::new(AGENT).arg("stdio"))
    }

    /// With classic tc filters, as on a kernel without tcx.
    pub fn classic() -> Self {
        Self::from(Command::new(AGENT).arg("stdio").env("LANDFALL_PACKET_HOOK", "clsact"))
    }

    /// As on a kernel that refuses security hooks and fexit.
    pub fn with_tracepoints() -> Self {
        Self::from(Command::new(AGENT).arg("stdio").env("LANDFALL_CALL_HOOK", "tracepoint"))
    }

    pub fn from(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, events) = mpsc::channel();
        let (reader, writer) = (process.stdout.take().unwrap(), process.stdin.take().unwrap());
        let connection = Connection::open(reader, writer, move |event| _ = sender.send(event));
        Self { connection: connection.unwrap(), events, process: Reaped(process) }
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub fn arm_for(&self, target: Target, fault: Fault, span: Duration) -> FaultId {
        let fault = self.connection.prepare(target, fault).unwrap();
        self.connection.arm(&[fault], monotonic_now() + nanos(span)).unwrap();
        fault
    }

    pub fn arm(&self, target: Target, fault: Fault) -> FaultId {
        self.arm_for(target, fault, Duration::from_secs(120))
    }

    pub fn heal(&self, fault: FaultId) -> Evidence {
        let evidence = self.connection.heal(&[fault]).unwrap().remove(0);
        assert_eq!(
            evidence.matched,
            evidence.landed + evidence.spared + evidence.escaped.unwrap_or(0)
        );
        evidence
    }

    /// Why the agent refuses to prepare a fault.
    pub fn refusal(&self, target: Target, fault: Fault) -> String {
        match self.connection.prepare(target, fault) {
            Err(ConnectionError::Refused(refusal)) if refusal.kind == RefusalKind::BadRequest => {
                assert!(refusal.cure.is_some());
                refusal.cause
            }
            other => panic!("expected a refusal, got {other:?}"),
        }
    }

    /// They are a lab's, which is removed with all that is below it.
    pub fn two_cgroups(&self) -> [PathBuf; 2] {
        self.connection.create_lab(vec!["n1".into()], LabNetwork::Bridge).unwrap();
        let (arguments, environment) = (vec!["60".into()], Default::default());
        let sleep = Launch { program: "/usr/bin/sleep".into(), arguments, environment };
        self.connection.start_node("n1", Some(sleep)).unwrap();
        let Ok(Event::Started { pid: node, .. }) = self.events.recv() else { panic!("no start") };
        let mounts = procfs::process::Process::myself().unwrap().mountinfo().unwrap();
        let top = mounts.into_iter().find(|mount| mount.fs_type == "cgroup2").unwrap().mount_point;
        let groups = fs::read_to_string(format!("/proc/{node}/cgroup")).unwrap();
        let inside = top.join(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap());
        let outside = inside.with_file_name("outside");
        fs::create_dir(&outside).unwrap();
        [inside, outside]
    }

    /// The agent's helper process in this mode.
    pub fn helper(&self, mode: &str) -> u32 {
        let has_mode = |pid: &u32| {
            let command_line = fs::read_to_string(format!("/proc/{pid}/cmdline"));
            command_line.unwrap_or_default().split('\0').any(|word| word == mode)
        };
        children(self.pid()).into_iter().find(has_mode).unwrap()
    }
}

/// Under emulation, where a test of many trials makes do with fewer.
pub fn in_guest() -> bool {
    std::env::var_os("LANDFALL_GUEST").is_some()
}

pub fn children(parent: u32) -> Vec<u32> {
    let stats = procfs::process::all_processes().unwrap().filter_map(|p| p.ok()?.stat().ok());
    stats.filter(|stat| stat.ppid as u32 == parent).map(|stat| stat.pid as u32).collect()
}

/// The state letter of `ps`, or `None` for a process that is gone or a zombie.
pub fn state(pid: u32) -> Option<char> {
    let stat = procfs::process::Process::new(pid as i32).ok()?.stat().ok()?;
    Some(stat.state).filter(|state| !matches!(state, 'Z' | 'X'))
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn assert_proven(evidence: &Evidence) {
    assert!(evidence.doubts().is_empty(), "{:?} in {evidence:?}", evidence.doubts());
}

/// A path to a node's volume that works outside the lab's mount namespace.
pub fn as_its_lab_sees(volume: &VolumeInfo) -> PathBuf {
    volume.seen_by.as_ref().unwrap().join("root").join(volume.folder.strip_prefix("/").unwrap())
}
