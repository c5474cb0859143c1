//! Programs that something other than Landfall runs: systemd units and containers.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{LabNode, Refusal};

const LONGEST_NAME: usize = 200;

/// A program that is known by name, whichever processes it has at the time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    /// A systemd service, with or without `.service`.
    Unit(String),
    /// A Docker container, by name or id.
    Container(String),
    /// The one container of a Compose service.
    Compose {
        /// Needed only if several projects have such a service.
        project: Option<String>,
        /// The service.
        service: String,
    },
}

impl Service {
    /// Refuses a name that could pass for an option, a pattern or a path.
    pub fn check(&self) -> Result<(), Refusal> {
        let (names, marks) = match self {
            Self::Unit(name) => (vec![name], "_.-:@\\"),
            Self::Container(name) => (vec![name], "_.-"),
            Self::Compose { project, service } => {
                (project.iter().chain([service]).collect(), "_.-")
            }
        };
        let is_plain = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.len() <= LONGEST_NAME
                && name.chars().all(|one| one.is_ascii_alphanumeric() || marks.contains(one))
        };
        match names.into_iter().find(|name| !is_plain(name)) {
            None => Ok(()),
            Some(name) => Err(Refusal::bad_request(
                format!("{:?} cannot name a unit, a container or a service", format!("{name:.80}")),
                format!("use up to {LONGEST_NAME} letters and digits, and after the first {marks}"),
            )),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit(name) => write!(formatter, "unit {name}"),
            Self::Container(name) => write!(formatter, "container {name}"),
            Self::Compose { project: None, service } => write!(formatter, "service {service}"),
            Self::Compose { project: Some(project), service } => {
                write!(formatter, "service {project}/{service}")
            }
        }
    }
}

/// Makes a running service a node of the connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adoption {
    /// The node's name.
    pub node: String,
    /// What it is.
    pub service: Service,
    /// Its data folder, as it sees it.
    #[serde(default)]
    pub data: Option<PathBuf>,
    /// A file that it logs to besides its output, in that folder or below `/var/log`.
    #[serde(default)]
    pub log: Option<PathBuf>,
}

/// A service that has become a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adopted {
    /// Its addresses and its data folder.
    pub node: LabNode,
    /// What its main process runs.
    pub program: Option<Executable>,
    /// Why its files cannot be faulted, if they cannot.
    pub no_files: Option<String>,
    /// Whether its data folder is one of the agent's volumes.
    pub on_volume: bool,
    /// The inode of its network namespace.
    pub netns: u64,
}

/// A program's file on an agent's host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Executable {
    /// Where it is.
    pub path: PathBuf,
    /// Its digest, in hexadecimal.
    pub sha256: String,
}

/// What an agent says of itself and its host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostInfo {
    /// The agent's release.
    pub release: String,
    /// The kernel's.
    pub kernel: String,
    /// The agent's `PATH`.
    pub search_path: String,
    /// Who started the agent through sudo, unless that was root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invoker: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_pass() {
        for name in ["etcd", "postgresql@15-main.service", "a\\x2db"] {
            Service::Unit(name.into()).check().unwrap();
        }
        for name in ["", "-H", "../x", "etc*", "a b", "a;b", "a\n", &"a".repeat(201)] {
            assert!(Service::Unit(name.into()).check().is_err(), "{name}");
            assert!(Service::Container(name.into()).check().is_err(), "{name}");
            let project = Some(name.into());
            assert!(Service::Compose { project, service: "a".into() }.check().is_err(), "{name}");
        }
    }
}
