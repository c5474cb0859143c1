//! Faults that stop and limit processes, and the one that runs a command.

use std::{path::PathBuf, time::Duration};

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::{Capability, Launch, Nanos, Refusal};

/// Asks a target's main process to end, and waits for all its processes to do so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    /// Such as `SIGTERM` or `TERM`.
    pub signal: String,
    /// How long they may take.
    pub grace: Nanos,
}

impl Stop {
    /// The signal, unless another is given.
    pub const SIGNAL: &str = "SIGTERM";
    /// The grace, unless another is given.
    pub const GRACE: Duration = Duration::from_secs(10);

    /// The signal, if it is one that can ask a process to end.
    pub fn parse_signal(&self) -> Result<Signal, Refusal> {
        use Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU};
        let name = self.signal.to_uppercase();
        match format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse() {
            Ok(signal @ (SIGKILL | SIGSTOP | SIGCONT | SIGTSTP | SIGTTIN | SIGTTOU)) => {
                let cause = format!("{signal} does not ask a process to end");
                Err(Refusal::bad_request(cause, "use the fault `kill` or `pause`").about("signal"))
            }
            Ok(signal) => Ok(signal),
            Err(_) => {
                let cause = format!("there is no signal {:?}", self.signal);
                Err(Refusal::bad_request(cause, "give a name such as SIGTERM or SIGINT")
                    .about("signal"))
            }
        }
    }
}

/// What a cgroup can be kept short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Resource {
    /// In microseconds a second.
    Cpu,
    /// In bytes.
    Memory,
    /// In bytes a second, for reads and for writes.
    Io,
    /// In operations a second, for reads and for writes.
    Iops,
}

impl Resource {
    /// The option that limits it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether a limit on it applies to one block device.
    pub fn is_of_a_device(self) -> bool {
        matches!(self, Self::Io | Self::Iops)
    }

    /// What a host needs to limit it.
    pub fn needs(self) -> &'static [Capability] {
        match self {
            Self::Cpu => &[Capability::LimitCpu],
            Self::Memory => &[Capability::LimitMemory],
            Self::Io | Self::Iops => &[Capability::LimitIo],
        }
    }
}

/// A limit on the cgroup that holds a target and nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// What is limited.
    pub resource: Resource,
    /// To how much, in the resource's unit.
    pub amount: u64,
    /// For IO, a block device or a file on one. By default a lab node's data folder.
    pub path: Option<PathBuf>,
}

impl Limit {
    /// Refuses an amount that the kernel would refuse, or take for no limit.
    pub fn check(&self) -> Result<(), Refusal> {
        let (range, help) = match self.resource {
            Resource::Cpu => (10_000..=10_000_000_000, "give from 1% to 1000000% of one CPU"),
            Resource::Memory => (1 << 20..=1 << 60, "give from 1MiB to 1EiB"),
            Resource::Io => (1_000..=1 << 60, "give from 1kB/s to 1EiB/s"),
            Resource::Iops => (2..=1_000_000_000, "give from 2 to 1000000000"),
        };
        let name = self.resource.name();
        let cause = format!("the {name} limit is out of range");
        Refusal::unless(range.contains(&self.amount), name, cause, help)?;
        let fits = self.path.is_none() || self.resource.is_of_a_device();
        Refusal::unless(fits, "path", format!("a {name} limit has no path"), "leave it out")
    }
}

/// A program that is run once, beside a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// What to run.
    pub launch: Launch,
    /// In the node's network namespace, rather than the clients'.
    pub on_node: bool,
    /// Stands in for a node's name in the `log` events of its output.
    pub log: String,
    /// Where it runs, beside a lab node. Beside any other it runs in `/`.
    #[serde(default)]
    pub folder: CommandFolder,
}

/// A command's working folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandFolder {
    /// The one that holds the nodes' data folders.
    #[default]
    Lab,
    /// The node's data folder. A command that stands in it bars a power loss meanwhile.
    Data,
    /// One beside that, in which the command's user can write.
    Scratch,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_signal_that_asks_for_an_end_is_taken() {
        let parsed = |signal: &str| Stop { signal: signal.into(), grace: 1 }.parse_signal().ok();
        assert_eq!(["SIGINT", "INT", "int"].map(parsed), [Some(Signal::SIGINT); 3]);
        assert_eq!(["KILL", "SIGSTOP", "SIGSIGINT", "15", ""].map(parsed), [None; 5]);
    }
}
