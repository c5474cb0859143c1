//! A private agent to give faults to, and what the test binaries share around it.
#![allow(dead_code, reason = "each test file uses a part")]

pub mod network;
pub mod victim;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use landfall_protocol::{
    Connection, ConnectionError, Event, Evidence, Fault, FaultId, LabNetwork, Launch, RefusalKind,
    Target, VolumeInfo, monotonic_now, nanos,
};
use landfall_testkit::{
    TIMEOUT,
    process::{cgroup_of, children, signal},
};
use nix::sys::signal::Signal;

pub const AGENT: &str = env!("CARGO_BIN_EXE_landfall-agent");

/// A private agent and a connection to it.
pub struct Agent {
    pub connection: Connection,
    pub events: mpsc::Receiver<Event>,
    pub process: WaitOnDrop,
}

/// Waits for the process when dropped, so that its clean-up is over before the next test.
pub struct WaitOnDrop(pub Child);

impl Drop for WaitOnDrop {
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

    /// With a /run of its own, so that no other test's agent undoes its journal.
    pub fn with_private_journals() -> Self {
        let script = r#"mount -t tmpfs tmpfs /run && exec "$0" stdio"#;
        Self::from(Command::new("unshare").args(["--mount", "sh", "-c", script, AGENT]))
    }

    /// The agent's program, among the same mounts and so with the same journals.
    pub fn command_beside(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.pid().to_string(), AGENT]);
        command
    }

    pub fn from(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, events) = mpsc::channel();
        let (reader, writer) = (process.stdout.take().unwrap(), process.stdin.take().unwrap());
        let connection = Connection::open(reader, writer, move |event| _ = sender.send(event));
        Self { connection: connection.unwrap(), events, process: WaitOnDrop(process) }
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    #[track_caller]
    pub fn next_event(&self) -> Event {
        self.events.recv_timeout(TIMEOUT).expect("the agent sent no event")
    }

    /// The process of the node whose start is the next event.
    #[track_caller]
    pub fn await_start(&self) -> u32 {
        match self.next_event() {
            Event::Started { pid, .. } => pid,
            other => panic!("expected a start, got {other:?}"),
        }
    }

    /// Returns once the tracer has dealt with each stop so far, since it answers only after those.
    pub fn await_tracer(&self, target: Target) {
        self.heal(self.arm(target, victim::fail(victim::calls("fsync"))));
    }

    pub fn arm_for(&self, target: Target, fault: Fault, span: Duration) -> FaultId {
        let fault = self.connection.prepare(target, fault).unwrap();
        self.connection.arm(&[fault], monotonic_now() + nanos(span)).unwrap();
        fault
    }

    pub fn arm(&self, target: Target, fault: Fault) -> FaultId {
        self.arm_for(target, fault, Duration::from_secs(120))
    }

    #[track_caller]
    pub fn heal(&self, fault: FaultId) -> Evidence {
        let evidence = self.connection.heal(&[fault]).unwrap().remove(0);
        assert_eq!(
            evidence.matched,
            evidence.landed + evidence.spared + evidence.escaped.unwrap_or(0),
            "{evidence:?}"
        );
        evidence
    }

    /// Why the agent refuses to prepare a fault.
    pub fn refusal(&self, target: Target, fault: Fault) -> String {
        match self.connection.prepare(target, fault) {
            Err(ConnectionError::Refused(refusal)) if refusal.kind == RefusalKind::BadRequest => {
                assert!(refusal.help.is_some(), "no help in {refusal:?}");
                refusal.cause
            }
            other => panic!("expected a refusal, got {other:?}"),
        }
    }

    /// They are a lab's, which is removed with all that is below it.
    pub fn two_cgroups(&self) -> [PathBuf; 2] {
        self.connection.create_lab(vec!["n1".into()], LabNetwork::Bridge).unwrap();
        self.connection.start_node("n1", Some(shell("exec sleep 600"))).unwrap();
        let inside = cgroup_of(self.await_start());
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
        children(self.pid()).into_iter().find(has_mode).unwrap_or_else(|| panic!("no {mode} runs"))
    }
}

/// Under emulation, where a test of many trials makes do with fewer.
pub fn in_guest() -> bool {
    std::env::var_os("LANDFALL_GUEST").is_some()
}

/// A program of `agent/examples/`.
pub fn example(name: &str) -> PathBuf {
    let program = Path::new(AGENT).with_file_name("examples").join(name);
    assert!(program.exists(), "build it first: cargo build --example {name}");
    program
}

/// A node or a command that runs this script.
pub fn shell(script: &str) -> Launch {
    let environment = [("PATH".into(), std::env::var("PATH").unwrap())].into();
    Launch {
        program: "/bin/sh".into(),
        arguments: vec!["-c".into(), script.into()],
        environment,
        ..Launch::default()
    }
}

/// The node of a lab that has only one.
pub fn node() -> Target {
    Target::Node("a".into())
}

#[track_caller]
pub fn assert_proven(evidence: &Evidence) {
    assert!(evidence.doubts().is_empty(), "{:?} in {evidence:?}", evidence.doubts());
}

/// A path to a node's volume that works outside the lab's mount namespace.
pub fn as_its_lab_sees(volume: &VolumeInfo) -> PathBuf {
    volume.seen_by.as_ref().unwrap().join("root").join(volume.folder.strip_prefix("/").unwrap())
}
