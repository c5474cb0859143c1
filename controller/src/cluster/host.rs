//! How to get to a host's agent.

use std::{fmt, net::IpAddr, path::PathBuf};

use landfall_protocol::secrets::hide_in_arguments;

use crate::base::text::cut;

const LONGEST_DESTINATION: usize = 255;

/// By default, this one.
#[derive(Clone, Default, PartialEq)]
pub struct Host {
    pub route: Route,
    /// Whether the agent is run through `sudo -n` there.
    pub sudo: bool,
    pub upload: Upload,
    /// Where the route's command runs, if not here.
    pub folder: Option<PathBuf>,
    /// Where a private agent on this host records its requests.
    pub audit_log: Option<PathBuf>,
}

#[derive(Clone, Default, PartialEq)]
pub enum Route {
    #[default]
    Local,
    /// To a daemon on this host.
    Socket(PathBuf),
    /// `command` is `ssh` with the user's options.
    Ssh { command: Vec<String>, destination: String },
    /// A command that runs the words after it on the host, with its stdin and stdout.
    Via(Vec<String>),
    /// Through the API server, into the `agent` pod of a Kubernetes `node`.
    Kubernetes { access: Kubernetes, node: String, agent: String },
}

/// How to get to the agents of a Kubernetes cluster.
#[derive(Clone, PartialEq)]
pub struct Kubernetes {
    /// With the user's options.
    pub kubectl: Vec<String>,
    /// Where the chart is installed.
    pub agent_namespace: String,
    /// Where the command runs.
    pub folder: PathBuf,
}

impl Kubernetes {
    pub fn new(
        kubectl: Option<Vec<String>>,
        agent_namespace: Option<String>,
        folder: PathBuf,
    ) -> Self {
        Self {
            kubectl: kubectl.unwrap_or_else(|| vec!["kubectl".into()]),
            agent_namespace: agent_namespace.unwrap_or_else(|| "landfall".into()),
            folder,
        }
    }
}

/// What to do where no agent is installed.
#[derive(Clone, Default, PartialEq)]
pub enum Upload {
    #[default]
    ThisProgram,
    File(PathBuf),
    Never,
}

impl Route {
    /// ssh would take a leading `-` for an option, and hands the name to a shell if it has a proxy.
    pub fn ssh(command: Option<Vec<String>>, destination: &str) -> Result<Self, String> {
        let is_plain = |one: char| one.is_ascii_alphanumeric() || "_.-@:/[]".contains(one);
        if destination.starts_with('-')
            || !(1..=LONGEST_DESTINATION).contains(&destination.len())
            || !destination.chars().all(is_plain)
        {
            return Err(format!("{:?} cannot name a host", cut(destination, 80)));
        }
        let command = command.unwrap_or_else(|| vec!["ssh".into()]);
        Ok(Self::Ssh { command, destination: destination.into() })
    }
}

impl Host {
    pub fn is_remote(&self) -> bool {
        matches!(self.route, Route::Ssh { .. } | Route::Via(_) | Route::Kubernetes { .. })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.route {
            Route::Local | Route::Socket(_) => formatter.write_str("this host"),
            Route::Ssh { destination, .. } => destination.fmt(formatter),
            Route::Via(words) => write!(formatter, "`{}`", hide_in_arguments(words).join(" ")),
            Route::Kubernetes { node, .. } => write!(formatter, "Kubernetes node {node}"),
        }
    }
}

/// The addresses of the control connection, as its host sees them.
#[derive(Clone, Copy)]
pub struct SshEnds {
    pub client: IpAddr,
    pub server: IpAddr,
}
