//! The cluster's long-running processes. They end with its PID namespace.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use xshell::Cmd;

/// Far more than any step takes, even on a busy host.
const PATIENCE: Duration = Duration::from_mins(15);
const POLL: Duration = Duration::from_secs(2);

pub struct Daemons {
    logs: PathBuf,
    running: Vec<(&'static str, Child)>,
    started: Instant,
}

impl Daemons {
    pub fn new(logs: &Path) -> Self {
        Self { logs: logs.into(), running: Vec::new(), started: Instant::now() }
    }

    pub fn start(&mut self, name: &'static str, command: Cmd) -> Result<()> {
        let log = File::create(self.logs.join(format!("{name}.log")))?;
        let child = Command::from(command)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn();
        self.running.push((name, child.with_context(|| format!("cannot start {name}"))?));
        Ok(())
    }

    pub fn kill_last(&mut self) -> Result<()> {
        let (_, mut child) = self.running.pop().context("none is running")?;
        child.kill()?;
        Ok(child.wait().map(drop)?)
    }

    /// Repeats a command until it succeeds.
    pub fn wait_for(&mut self, what: &str, probe: Cmd) -> Result<()> {
        let (probe, deadline) = (probe.ignore_status(), Instant::now() + PATIENCE);
        loop {
            let output = probe.output()?;
            if output.status.success() {
                eprintln!("After {} s, {what} is ready.", self.started.elapsed().as_secs());
                return Ok(());
            }
            self.check()?;
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(Instant::now() < deadline, "{what} did not get ready: `{probe}` says: {said}");
            thread::sleep(POLL);
        }
    }

    /// Returns only when one has ended.
    pub fn watch(&mut self) -> Result<()> {
        loop {
            self.check()?;
            thread::sleep(POLL);
        }
    }

    pub fn check(&mut self) -> Result<()> {
        for (name, child) in &mut self.running {
            if let Some(status) = child.try_wait()? {
                bail!("{name} ended with {status}: see {}/{name}.log", self.logs.display());
            }
        }
        Ok(())
    }
}
