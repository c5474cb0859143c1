//! Finds the pods that a plan or a command names, and the agent on the Kubernetes node of each.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use landfall_protocol::{Pod, Service};

use super::kubectl::{self, Listed};
use crate::{
    base::{NodeId, UserError, text::list},
    cluster::{Cluster, Host, Kubernetes, Pods, Route},
    runtime::{Clock, SystemClock},
};

const AGENT_LABEL: &str = "app.kubernetes.io/name=landfall-agent";
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The agents that run now.
pub struct AgentPods<'a>(&'a Kubernetes, Vec<Listed>);

impl<'a> AgentPods<'a> {
    pub fn find(access: &'a Kubernetes) -> Result<Self> {
        Ok(Self(access, kubectl::list(access, &access.agent_namespace, AGENT_LABEL)?))
    }

    pub fn on_node(&self, node: &str) -> Result<Host> {
        let Self(access, agents) = self;
        let Some(agent) = agents.iter().find(|it| it.spec.node_name == node && it.is_running())
        else {
            let namespace = &access.agent_namespace;
            let cause =
                format!("no agent runs on Kubernetes node {node}, in namespace {namespace}");
            bail!(UserError::new(
                cause,
                "install the chart, with a toleration for each taint of that node"
            ));
        };
        let (access, agent) = ((*access).clone(), agent.metadata.name.clone());
        Ok(Host {
            route: Route::Kubernetes { access, node: node.into(), agent },
            ..Host::default()
        })
    }

    pub fn beside(&self, pod: &Pod) -> Result<Host> {
        let listed = kubectl::get(self.0, pod)?;
        // The agent would take the one container that runs, which may be a sidecar.
        let is_in_doubt = pod.container.is_none() && !listed.is_running();
        if is_in_doubt || listed.has_ended() || listed.spec.node_name.is_empty() {
            bail!(UserError::new(
                format!("pod {pod} is not running"),
                "see `kubectl describe pod`, or name one of its containers that runs"
            ));
        }
        self.on_node(&listed.spec.node_name)
    }
}

/// Gives each node of a cluster of pods its pod and its host, as they are now.
pub fn locate(cluster: &mut Cluster) -> Result<()> {
    let Some(pods) = cluster.sites.values().find_map(|site| site.pods.clone()) else {
        return Ok(());
    };
    let running = await_running(&pods, cluster.nodes.len(), cluster.ready_within)?;
    let agents = AgentPods::find(&pods.access)?;
    for (site, listed) in cluster.sites.values_mut().zip(running) {
        let mut ports = if pods.ports.is_empty() { listed.tcp_ports() } else { pods.ports.clone() };
        ports.sort_unstable();
        ports.dedup();
        let (namespace, name) = (listed.metadata.namespace, listed.metadata.name);
        if ports.is_empty() {
            let cause = format!("pod {namespace}/{name} declares no TCP port");
            bail!(UserError::new(cause, "list the clients' ports in cluster.pods.ports"));
        }
        site.host = agents.on_node(&listed.spec.node_name)?;
        site.service =
            Some(Service::Pod(Pod { namespace, name, container: pods.container.clone() }));
        site.pods = Some(Pods { ports, ..pods.clone() });
    }
    Ok(())
}

/// An earlier run may have left one that is still being restarted.
fn await_running(pods: &Pods, wanted: usize, timeout: Duration) -> Result<Vec<Listed>> {
    let (Pods { access, namespace, selector, .. }, began) = (pods, Instant::now());
    loop {
        let mut found = kubectl::list(access, namespace, selector)?;
        found.retain(|pod| !pod.has_ended());
        // So that db-10 comes after db-9.
        found.sort_by_key(|pod| NodeId::from(&pod.metadata.name));
        if found.len() == wanted && found.iter().all(Listed::is_running) {
            return Ok(found);
        }
        if found.is_empty() || began.elapsed() >= timeout || !SystemClock.pause(POLL_INTERVAL) {
            let mark = |pod: &Listed| if pod.is_running() { "" } else { " (not running)" };
            let names = list(found.iter().map(|pod| format!("{}{}", pod.metadata.name, mark(pod))));
            let names = if found.is_empty() { "no pod".into() } else { names };
            let cause = format!(
                "the plan has {wanted} nodes, and {selector} in {namespace} selects {names}"
            );
            bail!(UserError::new(
                cause,
                "correct `nodes` or the selector, or see `kubectl describe pods`"
            ));
        }
    }
}
