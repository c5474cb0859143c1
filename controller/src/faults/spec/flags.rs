//! What `landfall inject` makes of a kind's flags, and the flags that several kinds take.

use std::{
    io,
    net::IpAddr,
    path::{Path, PathBuf, absolute},
    time::Duration,
};

use anyhow::Result;
use clap::{ArgGroup, Args};
use landfall_protocol::{Fault, Pod, Service, Target};

use super::{
    action::{Effect, Layout},
    kind::Kind,
};
use crate::{
    base::parse_duration,
    cluster::{Member, SshEnds},
};

const NAMED_NAMESPACES: &str = "/run/netns";

/// The host on which a fault is injected. Its agent starts with the first question that needs it.
pub trait InjectHost {
    fn is_remote(&self) -> bool;

    /// The addresses of the control connection, if it is ssh's.
    fn ssh(&self) -> Result<Option<SshEnds>>;

    fn addresses(&self, target: &Target) -> Result<Vec<IpAddr>>;

    /// Whether the processes of one target include another's. The outer one's effects would take
    /// the inner one's packets for its own.
    fn holds(&self, outer: &Target, inner: &Target) -> bool;
}

pub struct Injection {
    pub kind: Kind,
    pub layout: Layout,
    pub lasts: Duration,
    /// Those of a partition.
    pub members: Vec<Member>,
    pub caveat: Option<String>,
}

impl Injection {
    /// One effect on one target.
    pub fn single(kind: Kind, target: Target, fault: Fault, lasts: Duration) -> Result<Self> {
        let effects = vec![Effect { node: target.to_string().into(), target, fault }];
        let layout = Layout { effects, ..Layout::default() };
        Ok(Self { kind, layout, lasts, members: Vec::new(), caveat: None })
    }
}

#[derive(Args)]
pub struct Length {
    /// How long, such as 5s. Ctrl-C heals sooner
    #[arg(long = "for", value_parser = parse_duration, value_name = "TIME")]
    pub lasts: Duration,
}

#[derive(Args)]
pub struct Seed {
    /// Decides whatever is left to chance
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub seed: u64,
}

#[derive(Args, Clone)]
#[group(skip)]
#[command(group = ArgGroup::new("processes").required(true))]
pub struct Processes {
    /// This process and its descendants
    #[arg(long, group = "processes")]
    pid: Option<u32>,
    /// Every process in this cgroup v2 folder
    #[arg(long, group = "processes", value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// A systemd service, through its restarts
    #[arg(long, group = "processes", value_name = "NAME")]
    unit: Option<String>,
    /// A Docker container, through its restarts
    #[arg(long, group = "processes", value_name = "NAME")]
    container: Option<String>,
    /// The container of a Compose service
    #[arg(long, group = "processes", value_name = "[PROJECT/]NAME")]
    service: Option<String>,
    /// A Kubernetes pod, through its restarts and its replacement
    #[arg(long, group = "processes", value_name = "NAMESPACE/NAME[/CONTAINER]")]
    pod: Option<Pod>,
}

impl Processes {
    pub fn target(self) -> io::Result<Target> {
        let Self { pid, cgroup: folder, unit, container, service, pod } = self;
        let named = unit.map(Service::Unit).or(container.map(Service::Container));
        let named = named.or(pod.map(Service::Pod));
        let named = named.or(service.as_deref().map(compose)).map(Target::Service);
        named.or(pid.map(Target::Process)).map_or_else(|| cgroup(&folder.unwrap_or_default()), Ok)
    }
}

pub fn compose(name: &str) -> Service {
    let (project, service) =
        name.split_once('/').map_or((None, name), |(a, b)| (Some(a.into()), b));
    Service::Compose { project, service: service.into() }
}

pub fn cgroup(path: &Path) -> io::Result<Target> {
    absolute(path).map(Target::Cgroup)
}

/// From a name that `ip netns` knows, or a path.
pub fn netns(name: &str) -> io::Result<Target> {
    let folder = if name.contains('/') { "." } else { NAMED_NAMESPACES };
    absolute(Path::new(folder).join(name)).map(Target::Netns)
}

#[derive(Args)]
pub struct Owner {
    /// A whole namespace: a name from `ip netns`, or a path such as /proc/PID/ns/net
    #[arg(long, group = "processes", value_name = "NAME")]
    netns: Option<String>,
    #[command(flatten)]
    processes: Processes,
}

impl Owner {
    pub fn target(&self) -> io::Result<Target> {
        self.netns.as_deref().map_or_else(|| self.processes.clone().target(), netns)
    }
}
