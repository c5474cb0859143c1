//! The system's service manager, through `systemctl`. No shell is involved.

mod journald;

use std::{
    collections::HashMap,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use landfall_protocol::{Exit, Refusal, Service};

use super::{
    logs::LogSink,
    service::{Names, ServiceManager, Status},
};
use crate::sys::Worker;

const PROPERTIES: &str = "--property=Id,LoadState,ActiveState,MainPID,ExecMainCode,ExecMainStatus,\
     ExecMainStartTimestampMonotonic,NRestarts,Transient";
/// Otherwise the units that require this one would be stopped with it.
const ALONE: &str = "--job-mode=ignore-requirements";

pub struct Systemd;

impl ServiceManager for Systemd {
    fn names(&self) -> Names {
        Names { kind: "systemd", noun: "unit", list_command: "systemctl list-units --type=service" }
    }

    fn resolve(&self, service: &Service) -> Result<Option<String>> {
        let Service::Unit(name) = service else { return Ok(None) };
        Ok(Some(self.status(name)?.id))
    }

    fn find(&self, unit: &str) -> Result<Option<Status>> {
        let shown = systemctl(&["show", PROPERTIES], unit)?;
        let properties: HashMap<_, _> = shown.lines().filter_map(|it| it.split_once('=')).collect();
        let text = |name: &str| properties.get(name).copied().unwrap_or_default();
        let number = |name: &str| text(name).parse::<i32>().unwrap_or(0);
        if text("LoadState") == "not-found" {
            return Ok(None);
        }
        let pid = Some(number("MainPID").cast_unsigned()).filter(|pid| *pid != 0);
        let last_exit = match number("ExecMainCode") {
            libc::CLD_EXITED => Some(Exit::Code(number("ExecMainStatus"))),
            libc::CLD_KILLED | libc::CLD_DUMPED => Some(Exit::Signal(number("ExecMainStatus"))),
            // systemd forgets a unit that has ended well, unless another one refers to it.
            _ => (text("ActiveState") == "inactive").then_some(Exit::Code(0)),
        };
        Ok(Some(Status {
            id: text("Id").into(),
            pid,
            last_exit: last_exit.filter(|_| pid.is_none()),
            is_transient: text("Transient") == "yes",
            started_at: text("ExecMainStartTimestampMonotonic").trim_start_matches('0').into(),
            restarts: number("NRestarts").cast_unsigned(),
            owns_network: false,
            mounts: None,
            pod: None,
        }))
    }

    /// Does not wait, since a unit may count as started only once its peers are.
    fn start(&self, unit: &str) -> Result<()> {
        // Kills count towards its limit on starts. A unit that is not loaded has nothing to reset.
        _ = systemctl(&["reset-failed"], unit);
        systemctl(&["start", "--no-block"], unit).map(drop)
    }

    fn hold_down(&self, unit: &str, read_exit: &dyn Fn() -> Exit) -> Exit {
        // First, since systemd may forget a unit that has been stopped.
        let exit = read_exit();
        // This calls off the restart that `Restart=` has planned.
        _ = systemctl(&["stop", "--no-block", ALONE], unit);
        exit
    }

    fn follow_logs(&self, unit: &str, sink: LogSink) -> Result<Worker> {
        journald::follow(unit, sink)
    }
}

fn systemctl(words: &[&str], unit: &str) -> Result<String> {
    let mut command = Command::new("systemctl");
    command.args(["--system", "--no-ask-password"]).args(words).args(["--", unit]);
    let output = command.stdin(Stdio::null()).output().map_err(|error| {
        let cause = format!("cannot run systemctl: {error}");
        Refusal::bad_request(cause, "a unit needs a host that runs systemd")
    })?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "systemctl {} {unit}: {}", words[0], stderr.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
