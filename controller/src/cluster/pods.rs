//! `[cluster.pods]`: nodes that are Kubernetes pods. Which pods those are is asked before each run.

use std::path::{Path, PathBuf};

use landfall_protocol::{Pod, Service};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    host::{Host, Kubernetes, Route},
    sites::{Site, require_command, require_whole_path},
};
use crate::syntax::{PlanError, Spanned, require};

#[derive(Clone, PartialEq)]
pub struct Pods {
    pub access: Kubernetes,
    pub namespace: String,
    pub selector: String,
    pub container: Option<String>,
    /// Those that clients can reach. Without any, those that the pod declares.
    pub ports: Vec<u16>,
}

/// # Pods
///
/// `pods` makes the running pods that match a selector the nodes, in the order of their names.
/// `nodes`, or the roles, say how many there have to be. They run already, as a unit or a container
/// of `node` does. The agent has to be installed in the cluster.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { namespace = \"db\", selector = \"app=etcd\" }"
)]
#[schemars(rename = "pods")]
pub struct RawPods {
    /// Their namespace, which the agent's chart has to list.
    namespace: Spanned<String>,
    /// A label selector, as for `kubectl get pods --selector`.
    selector: Spanned<String>,
    /// The container of the system under test, if several run in a pod.
    container: Option<Spanned<String>>,
    /// The TCP ports that clients use. By default every `containerPort` of the pod.
    ports: Option<Spanned<Vec<u16>>>,
    /// The data folder, as the container sees it.
    data: Option<Spanned<PathBuf>>,
    /// A file that the container logs to, in its data folder or below `/var/log`.
    log: Option<Spanned<PathBuf>>,
    /// The kubectl command with its options, such as `["kubectl", "--context", "test"]`.
    kubectl: Option<Spanned<Vec<String>>>,
    /// The namespace of the agent's pods. By default `landfall`.
    agent_namespace: Option<Spanned<String>>,
}

impl RawPods {
    /// What each node is, until a run has found its pod.
    pub fn site(&self, folder: &Path) -> Result<Site, PlanError> {
        let Self { namespace, selector, container, ports, data, log, kubectl, agent_namespace } =
            self.clone();
        for name in [&namespace].into_iter().chain(&container).chain(&agent_namespace) {
            let word = name.get_ref().clone();
            name.blame(
                Service::Pod(Pod { namespace: word.clone(), name: word, container: None }).check(),
            )?;
        }
        let (has_labels, cause) = (!selector.get_ref().trim().is_empty(), "this selects every pod");
        require(has_labels, &selector, cause, "name a label, such as \"app=etcd\"")?;
        if let Some(ports) = &ports {
            let fits = !ports.get_ref().is_empty() && !ports.get_ref().contains(&0);
            require(fits, ports, "this names no port, or port 0", "list the ports of clients")?;
        }
        data.iter().chain(&log).try_for_each(require_whole_path)?;
        kubectl.iter().try_for_each(require_command)?;

        let agent_namespace = agent_namespace.map(Spanned::into_inner);
        let access =
            Kubernetes::new(kubectl.map(Spanned::into_inner), agent_namespace, folder.into());
        let (node, agent) = Default::default();
        let route = Route::Kubernetes { access: access.clone(), node, agent };
        let pods = Pods {
            access,
            namespace: namespace.into_inner(),
            selector: selector.into_inner(),
            container: container.map(Spanned::into_inner),
            ports: ports.map(Spanned::into_inner).unwrap_or_default(),
        };
        let [data, log] = [data, log].map(|path| path.map(Spanned::into_inner));
        let host = Host { route, ..Host::default() };
        Ok(Site { host, address: None, service: None, pods: Some(pods), data, log })
    }
}

#[cfg(test)]
mod tests {
    use super::super::sites::tests::on;

    const PODS: &str = "nodes = 3\npods = { namespace = 'db', selector = 'app=etcd' }";

    #[test]
    fn pods_that_cannot_be_are_a_mistake() {
        assert_eq!(on(PODS, "").unwrap().cluster.sites.len(), 3);
        for (from, to, cause) in [
            ("nodes = 3", "", "how many pods"),
            ("nodes = 3", "nodes = 3\nstart = ['etcd']", "`start` cannot apply"),
            ("nodes = 3", "node = [{ unit = 'a' }]", "both `node` and `pods`"),
            ("'db'", "'--all'", "cannot name"),
            ("'app=etcd'", "' '", "selects every pod"),
            (" }", ", ports = [] }", "names no port"),
            (" }", ", data = 'data' }", "is relative"),
        ] {
            let error = on(&PODS.replace(from, to), "").err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }
}
