//! A serving agent with a socket and a log of its own, and ways to talk to it.

use std::{
    fmt::Debug,
    fs::{self, Permissions},
    io::{Read, Write},
    os::unix::{fs::PermissionsExt, net::UnixStream},
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use landfall_protocol::{
    Connection, ConnectionError, FromAgent, LabNetwork, Reply, Request, Resource, ToAgent, VERSION,
    frame,
};
use landfall_testkit::{
    eventually,
    process::{signal, state},
};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{AGENT, Agent, shell};

pub const HELLO: Request = Request::Hello { version: VERSION };

pub struct Daemon {
    pub process: Child,
    pub socket: PathBuf,
    pub log: PathBuf,
    _folder: TempDir,
}

impl Daemon {
    pub fn start(options: &[&str]) -> Self {
        Self::from(Command::new(AGENT), options)
    }

    pub fn from(mut command: Command, options: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let [socket, log] = ["agent.sock", "audit.jsonl"].map(|name| folder.path().join(name));
        command.args(["serve", "--socket"]).arg(&socket).arg("--audit-log").arg(&log);
        let process = command.args(options).spawn().unwrap();
        let daemon = Self { process, socket, log, _folder: folder };
        eventually("the socket", || UnixStream::connect(&daemon.socket).is_ok());
        daemon.await_ends(1);
        daemon
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn bridge(&self) -> Agent {
        Agent::from(Command::new(AGENT).args(["bridge", "--socket"]).arg(&self.socket))
    }

    pub fn dial(&self) -> UnixStream {
        let stream = UnixStream::connect(&self.socket).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    /// With no thread and no heartbeat.
    pub fn greeted(&self) -> UnixStream {
        let mut stream = self.dial();
        ask(&mut stream, HELLO).unwrap();
        stream
    }

    pub fn entries(&self) -> Vec<Value> {
        entries(&fs::read_to_string(&self.log).unwrap())
    }

    pub fn await_ends(&self, count: usize) {
        let ends = || fs::read_to_string(&self.log).unwrap().matches(r#""ended""#).count();
        eventually("the connection's end", || ends() >= count);
    }

    pub fn stop(&mut self) -> ExitStatus {
        if self.process.try_wait().unwrap().is_none() {
            signal(self.pid(), Signal::SIGTERM);
        }
        self.process.wait().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A last line that is still being written is left out.
pub fn entries(log: &str) -> Vec<Value> {
    let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn send(stream: &mut impl Write, request: Request) {
    frame::write(stream, &ToAgent::Request(request)).unwrap();
}

/// The next reply, or the cause of the next refusal.
pub fn answer(stream: &mut impl Read) -> Result<Reply, String> {
    loop {
        match frame::read(stream).unwrap().expect("the connection has ended") {
            FromAgent::Reply(reply) => return Ok(reply),
            FromAgent::Refusal(refusal) => return Err(refusal.cause),
            _ => {}
        }
    }
}

pub fn ask(stream: &mut UnixStream, request: Request) -> Result<Reply, String> {
    send(stream, request);
    answer(stream)
}

#[track_caller]
pub fn cause<T: Debug>(answer: Result<T, ConnectionError>) -> String {
    let Err(ConnectionError::Refused(refusal)) = answer else { panic!("{answer:?}") };
    refusal.cause
}

pub fn create_lab(connection: &Connection, limits: &[Resource]) -> PathBuf {
    let lab =
        connection.create_limitable_lab(vec!["a".into()], LabNetwork::Loopback, limits.into());
    lab.unwrap().nodes.remove(0).data
}

/// A lab whose node `a` sleeps.
pub struct Lab {
    pub data: PathBuf,
    pub pid: u32,
}

impl Lab {
    pub fn start(agent: &Agent, limits: &[Resource]) -> Self {
        let data = create_lab(&agent.connection, limits);
        agent.connection.start_node("a", Some(shell("exec sleep 600"))).unwrap();
        let pid = agent.await_start();
        Self { data, pid }
    }

    pub fn is_gone(&self) -> bool {
        !self.data.parent().unwrap().exists() && state(self.pid).is_none()
    }
}
