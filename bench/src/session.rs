//! Starts `landfall run`, and reads the session folder that the run leaves.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

/// A temporary folder for one session of one scenario.
pub struct Session {
    pub folder: TempDir,
    scenario: String,
}

impl Session {
    pub fn new(scenario: &str) -> Result<Self> {
        Ok(Self { folder: TempDir::with_prefix("bench-")?, scenario: scenario.into() })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("out").join(name)
    }

    pub fn artifact(&self, name: &str) -> PathBuf {
        self.path(&format!("artifacts/{}/run-1/{name}", self.scenario))
    }

    fn command(&self, landfall: &Path, plan: &Path) -> Command {
        let mut command = Command::new(landfall);
        command.arg("run").arg(plan).arg("--out").arg(self.folder.path().join("out"));
        command
    }

    /// Writes a plan with one scenario, and returns the command that runs the plan.
    pub fn command_for(&self, landfall: &Path, cluster: &str, keys: &str) -> Result<Command> {
        let (plan, id) = (self.folder.path().join("plan.toml"), &self.scenario);
        let text = format!(
            r#"
            format = 1
            cluster = {{ {cluster} }}
            claim = [{{ id = "C1", category = "safety", text = "None." }}]
            [[scenario]]
            id = "{id}"
            name = "benchmark"
            falsifies = ["C1"]
            {keys}"#
        );
        fs::write(&plan, text)?;
        Ok(self.command(landfall, &plan))
    }

    /// Runs the scenario, and interrupts the session when its reruns begin.
    pub fn run_once(&self, landfall: &Path, plan: &Path, seed: u64) -> Result<()> {
        let mut command = self.command(landfall, plan);
        command.args(["--scenario", &self.scenario, "--seed", &seed.to_string()]);
        interrupt_when(&mut command, |line| line.contains("to see if the violation recurs"))
    }

    /// The scenario's part of `report.json`.
    pub fn report(&self) -> Result<Value> {
        let report = fs::read(self.path("findings/report.json"));
        let report = report.with_context(|| format!("{} left no report", self.scenario))?;
        Ok(serde_json::from_slice::<Value>(&report)?["scenarios"][0].clone())
    }

    pub fn page_megabytes(&self) -> Result<f64> {
        Ok(fs::metadata(self.path("findings/report.html"))?.len() as f64 / 1e6)
    }

    /// From the start of the first run to its last event.
    pub fn seconds(&self) -> Result<f64> {
        let events = fs::read_to_string(self.artifact("events.jsonl"))?;
        let last: Value = serde_json::from_str(events.lines().last().context("no event")?)?;
        Ok(last["at"].as_f64().context("no time")? / 1e9)
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The anomalies that the checks of a run found.
pub fn anomalies(run: &Value) -> Vec<String> {
    let names = items(&run["checks"]).iter().flat_map(|check| items(&check["anomalies"]));
    names.filter_map(Value::as_str).map(String::from).collect()
}

/// Runs a command to its end, or until it has printed enough on stderr.
pub fn interrupt_when(
    command: &mut Command,
    mut is_enough: impl FnMut(&str) -> bool,
) -> Result<()> {
    let mut session = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut is_interrupted = false;
    for line in BufReader::new(session.stderr.take().context("no pipe")?).lines() {
        if is_enough(&line?) && !std::mem::replace(&mut is_interrupted, true) {
            kill(Pid::from_raw(session.id().cast_signed()), Signal::SIGINT)?;
        }
    }
    session.wait()?;
    Ok(())
}
