//! The pods of a Kubernetes node, as its container runtime shows them. The agent needs no API
//! server for that, so it has no rights there and heals without one.

mod api;
mod lineage;
mod logs;
mod scope;

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use landfall_protocol::{Exit, Nanos, Pod, Refusal, Service, monotonic_now};
use serde::Deserialize;

pub use self::scope::PodScope;
use super::{
    logs::LogSink,
    service::{Names, ServiceManager, Status},
};
use crate::sys::{Cgroup, Netns, Worker};

/// The kubelet notes it on each container, in seconds.
const GRACE_PERIOD: &str = "io.kubernetes.pod.terminationGracePeriod";

pub struct Cri;

/// The pod that a service is in now.
#[derive(Clone)]
pub struct PodStatus {
    pub pod: Pod,
    /// The id of what its containers share. A replacement has another.
    pub sandbox: String,
    /// When the runtime let the container's program run. Its process can be far older.
    pub running_since: Option<Nanos>,
    uid: String,
}

#[derive(Deserialize)]
struct RuntimeInfo {
    pid: u32,
}

impl ServiceManager for Cri {
    fn names(&self) -> Names {
        Names { kind: "cri", noun: "pod", list_command: "kubectl get pods -o wide" }
    }

    fn resolve(&self, service: &Service) -> Result<Option<String>> {
        let Service::Pod(pod) = service else { return Ok(None) };
        let socket = &PodScope::admitting(pod)?.socket;
        let is_named = |it: &api::Sandbox| {
            (&it.metadata.namespace, &it.metadata.name) == (&pod.namespace, &pod.name)
        };
        let sandbox = api::ready_sandboxes(socket)?.into_iter().find(is_named);
        let sandbox = sandbox.ok_or_else(|| self.missing(&format!("{pod} on this host")))?;
        let containers = api::containers(socket, &sandbox)?;
        let grace =
            containers.iter().find_map(|it| it.annotations.get(GRACE_PERIOD)?.parse::<u32>().ok());
        let container = Some(choose_container(pod, containers)?);
        let name = Pod { container, ..pod.clone() }.to_string();
        lineage::begin(&name, sandbox, Duration::from_secs(grace.unwrap_or(0).into()));
        Ok(Some(name))
    }

    /// Between two pods or two containers, there is a status without a process.
    fn find(&self, name: &str) -> Result<Option<Status>> {
        let pod: Pod = name.parse()?;
        let socket = &PodScope::admitting(&pod)?.socket;
        let mut status = Status { last_exit: Some(Exit::Unknown), ..Status::default() };
        let Some(sandbox) = lineage::advance(name, &api::ready_sandboxes(socket)?) else {
            return Ok(Some(status));
        };
        let has_started = |it: &api::Container| {
            Some(&it.metadata.name) == pod.container.as_ref()
                && [api::RUNNING, api::EXITED].contains(&it.state)
        };
        let started = api::containers(socket, &sandbox)?.into_iter().filter(has_started);
        let latest = started.max_by_key(|container| container.metadata.attempt);
        let api::SandboxMetadata { name, uid, .. } = sandbox.metadata;
        let (pod, sandbox) = (Pod { name, ..pod }, sandbox.id);
        let in_pod = status.pod.insert(PodStatus { pod, sandbox, running_since: None, uid });
        let Some(container) = latest else { return Ok(Some(status)) };
        let Some(details) = api::details(socket, &container)? else { return Ok(Some(status)) };

        if details.status.state == api::RUNNING {
            let info = details.verbose.get("info").context("the runtime gives no process id")?;
            let RuntimeInfo { pid } = serde_json::from_str(info)?;
            let age = lineage::runtime_time(SystemTime::now()) - details.status.started_at;
            in_pod.running_since = Some(monotonic_now().saturating_sub(age.max(0).cast_unsigned()));
            (status.pid, status.last_exit) = (Some(pid).filter(|pid| *pid != 0), None);
        } else {
            status.last_exit = Some(Exit::of_container(details.status.exit_code));
        }
        let paths = |it: api::Mount| (PathBuf::from(it.container_path), it.host_path.into());
        Ok(Some(Status {
            started_at: container.id.clone(),
            id: container.id,
            restarts: container.metadata.attempt,
            mounts: Some(details.status.mounts.into_iter().map(paths).collect()),
            ..status
        }))
    }

    /// The kubelet starts containers unasked.
    fn start(&self, _: &str) -> Result<()> {
        Ok(())
    }

    /// Nor can it be told not to, so [`LivePod::cgroup`] is frozen in its way.
    fn hold_down(&self, _: &str, read_exit: &dyn Fn() -> Exit) -> Exit {
        read_exit()
    }

    fn follow_logs(&self, name: &str, sink: LogSink) -> Result<Worker> {
        logs::follow(name.into(), sink)
    }
}

fn choose_container(pod: &Pod, containers: Vec<api::Container>) -> Result<String> {
    let running = containers.into_iter().filter(|container| container.state == api::RUNNING);
    let mut names = Vec::from_iter(running.map(|container| container.metadata.name));
    names.sort();
    match (&pod.container, &names[..]) {
        (Some(name), _) if names.contains(name) => Ok(name.clone()),
        (None, [only]) => Ok(only.clone()),
        (_, []) => bail!(Refusal::bad_request(format!("nothing runs in pod {pod}"), "wait for it")),
        _ => bail!(Refusal::bad_request(
            format!("pod {}/{} runs the containers {}", pod.namespace, pod.name, names.join(", ")),
            "name one of them"
        )),
    }
}

/// A pod that has passed the guards.
#[derive(Clone)]
pub struct LivePod {
    pub status: PodStatus,
    /// It holds all of the pod's containers. While it is frozen, none of them can start.
    pub cgroup: Cgroup,
}

impl PodStatus {
    /// `container` and `netns` are those of its main process.
    pub fn guard(&self, container: Option<&Cgroup>, netns: &Netns) -> Result<LivePod> {
        let refuse = |why, help| Refusal::bad_request(format!("pod {} {why}", self.pod), help);
        if netns.holds(1) || netns.holds(std::process::id()) {
            let why = "uses the network of its node or of the agent";
            bail!(refuse(why, "aim at a pod without `hostNetwork`"));
        }
        // The systemd driver writes the id with underscores.
        let is_the_pods = |folder: &&std::path::Path| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            name.replace('_', "-").contains(&self.uid)
        };
        let folder = container.and_then(|it| it.0.parent()).filter(is_the_pods);
        let help = "use a node with cgroup v2, and a runtime that runs pods as plain processes";
        let folder = folder.ok_or_else(|| refuse("has no cgroup of its own", help))?;
        Ok(LivePod { status: self.clone(), cgroup: Cgroup(folder.into()) })
    }
}
