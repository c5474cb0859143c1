//! Which pods an agent on a Kubernetes node may touch.

use std::{fs::File, path::PathBuf, sync::OnceLock};

use anyhow::{Context, Result, bail, ensure};
use landfall_protocol::{Pod, Refusal};
use nix::sched::{CloneFlags, setns};

use crate::safety::journal;

const SYSTEM_NAMESPACE: &str = "kube-system";

static SCOPE: OnceLock<PodScope> = OnceLock::new();

/// The options that make an agent one for pods, and for nothing else.
#[derive(clap::Args)]
pub struct PodScope {
    /// Fault only pods, and only those of this Kubernetes namespace; can be repeated
    #[arg(long = "pods-in", value_name = "NAMESPACE", value_parser = namespace)]
    namespaces: Vec<String>,
    /// The socket of the container runtime that runs those pods
    #[arg(id = "cri", long, value_name = "PATH", requires = "namespaces")]
    #[arg(default_value = "/run/containerd/containerd.sock")]
    pub(super) socket: PathBuf,
}

fn namespace(name: &str) -> Result<String> {
    ensure!(name != SYSTEM_NAMESPACE, "the cluster's own pods are never faulted");
    Ok(name.into())
}

impl PodScope {
    /// Call it before any thread starts, since a namespace belongs to a thread.
    pub(crate) fn adopt(self) -> Result<()> {
        if self.namespaces.is_empty() {
            return Ok(());
        }
        // From inside a container's own, the paths of other pods' cgroups would lead nowhere.
        let of_node = File::open("/proc/1/ns/cgroup").map_err(anyhow::Error::from);
        of_node.and_then(|file| Ok(setns(file, CloneFlags::CLONE_NEWCGROUP)?)).context(
            "cannot join the node's cgroup namespace, which takes hostPID, SYS_ADMIN and SYS_PTRACE",
        )?;
        journal::keep_watchdog_apart();
        SCOPE.get_or_init(|| self);
        Ok(())
    }

    pub(crate) fn is_in_force() -> bool {
        SCOPE.get().is_some()
    }

    pub(super) fn admitting(pod: &Pod) -> Result<&'static Self> {
        let help = "add the namespace to the chart's `namespaces`, which is the agent's --pods-in";
        match SCOPE.get().filter(|scope| scope.namespaces.contains(&pod.namespace)) {
            Some(scope) => Ok(scope),
            None if pod.namespace == SYSTEM_NAMESPACE => bail!(Refusal::bad_request(
                format!("pod {pod} is one of the cluster's own, which are never faulted"),
                "aim at a pod of the system under test"
            )),
            None => bail!(Refusal::bad_request(
                format!("the namespace {} has not been opted in", pod.namespace),
                help
            )),
        }
    }
}
