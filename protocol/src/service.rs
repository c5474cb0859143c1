//! Programs that something other than Landfall runs: systemd units, containers and pods.

use std::{fmt, net::IpAddr, path::PathBuf, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{LabNode, Refusal};

const LONGEST_NAME: usize = 253;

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
    /// One container of a Kubernetes pod, or of the pod that replaces it on the same host.
    Pod(Pod),
}

/// A pod, written as `NAMESPACE/NAME` or `NAMESPACE/NAME/CONTAINER`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Needed only if several containers run in it.
    pub container: Option<String>,
}

impl FromStr for Pod {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let mut words = text.splitn(3, '/').map(String::from);
        let Some((namespace, name)) = words.next().zip(words.next()) else {
            let cause = format!("{:?} is not NAMESPACE/NAME", format!("{text:.80}"));
            return Err(Refusal::bad_request(cause, "put the pod's namespace before its name"));
        };
        let pod = Self { namespace, name, container: words.next() };
        Service::Pod(pod.clone()).check().map(|()| pod)
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)?;
        self.container.iter().try_for_each(|container| write!(formatter, "/{container}"))
    }
}

/// An address that a node had at first, and the one that a replaced pod has in its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The node.
    pub node: String,
    /// The address by which faults go on naming it.
    pub first: IpAddr,
    /// Where it is now.
    pub now: IpAddr,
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
            Self::Pod(Pod { namespace, name, container }) => {
                ([namespace, name].into_iter().chain(container).collect(), ".-")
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
                format!("{:?} cannot name a unit, a container or a pod", format!("{name:.80}")),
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
            Self::Pod(pod) => write!(formatter, "pod {pod}"),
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
        for name in ["", "-H", "../x", "etc*", "a b", "a;b", "a\n", &"a".repeat(254)] {
            assert!(Service::Unit(name.into()).check().is_err(), "{name}");
            assert!(Service::Container(name.into()).check().is_err(), "{name}");
            let project = Some(name.into());
            assert!(Service::Compose { project, service: "a".into() }.check().is_err(), "{name}");
            assert!(format!("a/{name}").parse::<Pod>().is_err(), "{name}");
        }
    }

    #[test]
    fn a_pod_is_shown_as_it_is_written() {
        for text in ["db/etcd-0", "db/etcd-0/server"] {
            assert_eq!(text.parse::<Pod>().unwrap().to_string(), text);
        }
        for text in ["etcd-0", "db/", "a/b/c/d"] {
            assert!(text.parse::<Pod>().is_err(), "{text}");
        }
    }
}
