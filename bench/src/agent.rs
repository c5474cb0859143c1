//! A private `landfall-agent serve`, and a connection to its socket.

use std::{
    fs,
    net::Shutdown,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use landfall_protocol::{Connection, Evidence, Fault, FaultId, Target, monotonic_now, nanos};
use landfall_testkit::{eventually, process::KillOnDrop, wait_for};
use tempfile::TempDir;

/// Longer than any case.
const WINDOW: Duration = Duration::from_secs(600);

pub struct Agent {
    pub connection: Connection,
    stream: UnixStream,
    socket: PathBuf,
    daemon: KillOnDrop,
    _folder: TempDir,
}

impl Agent {
    pub fn start(program: &Path) -> Result<Self> {
        let folder = TempDir::new()?;
        let socket = folder.path().join("agent.sock");
        let mut command = Command::new(program);
        command.args(["serve", "--socket"]).arg(&socket);
        let daemon =
            KillOnDrop::spawn(command.arg("--audit-log").arg(folder.path().join("audit.jsonl")));
        let (connection, stream) = connect(&socket)?;
        Ok(Self { connection, stream, socket, daemon, _folder: folder })
    }

    pub fn pid(&self) -> u32 {
        self.daemon.id()
    }

    /// Returns when the agent has cleaned up, and is down to one thread.
    pub fn disconnect(&self) -> Result<()> {
        self.stream.shutdown(Shutdown::Write)?;
        let threads = format!("/proc/{}/task", self.pid());
        eventually("the connection's end", || fs::read_dir(&threads).unwrap().count() == 1);
        Ok(())
    }

    pub fn reconnect(&mut self) -> Result<()> {
        (self.connection, self.stream) = connect(&self.socket)?;
        Ok(())
    }

    pub fn arm_on(&self, target: Target, fault: Fault) -> Result<FaultId> {
        let fault = self.connection.prepare(target, fault)?;
        self.connection.arm(&[fault], monotonic_now() + nanos(WINDOW))?;
        Ok(fault)
    }

    pub fn heal(&self, fault: FaultId) -> Result<Evidence> {
        let evidence = self.connection.heal(&[fault])?.pop().context("no evidence")?;
        ensure!(evidence.lapsed_at.is_none(), "the fault's lease lapsed while it was measured");
        Ok(evidence)
    }
}

fn connect(socket: &Path) -> Result<(Connection, UnixStream)> {
    let stream = wait_for("the agent's socket", || UnixStream::connect(socket).ok());
    Ok((Connection::open(stream.try_clone()?, stream.try_clone()?, drop)?, stream))
}
