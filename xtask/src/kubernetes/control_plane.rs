//! The API server and what belongs to it.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{credentials::Credentials, daemons::Daemons};

/// Where a QEMU guest finds its host.
pub const ADDRESS: &str = "10.0.2.2";

pub fn start(
    shell: &Shell,
    daemons: &mut Daemons,
    credentials: &Credentials,
    state: &Path,
) -> Result<()> {
    let Credentials { key, certificate, tokens, admin, .. } = credentials;
    // Not on etcd's usual ports, which a test may forward to a pod.
    let (store, peers) = ("http://127.0.0.1:6379", "http://127.0.0.1:6380");
    let etcd = cmd!(
        shell,
        "etcd --data-dir {state}/etcd --listen-peer-urls {peers}
         --listen-client-urls {store} --advertise-client-urls {store}"
    );
    daemons.start("etcd", etcd)?;
    let api_server = cmd!(
        shell,
        "kube-apiserver --etcd-servers {store} --advertise-address {ADDRESS}
         --tls-cert-file {certificate} --tls-private-key-file {key}
         --authorization-mode RBAC --token-auth-file {tokens} --allow-privileged
         --service-account-issuer https://{ADDRESS}:6443 --service-account-key-file {key}
         --service-account-signing-key-file {key} --service-cluster-ip-range 10.96.0.0/24
         --kubelet-client-certificate {certificate} --kubelet-client-key {key}
         --kubelet-preferred-address-types InternalIP --kubelet-timeout 1m"
    );
    daemons.start("kube-apiserver", api_server)?;
    daemons.wait_for("the API server", cmd!(shell, "kubectl get --raw /readyz"))?;

    let alone = ["--leader-elect=false", "--secure-port=0"];
    // A starved node is not a lost one.
    let controllers = cmd!(
        shell,
        "kube-controller-manager --kubeconfig {admin} {alone...} --root-ca-file {certificate}
         --node-monitor-grace-period 1h --flex-volume-plugin-dir {state}/plugins"
    );
    daemons.start("kube-controller-manager", controllers)?;
    daemons.start("kube-scheduler", cmd!(shell, "kube-scheduler --kubeconfig {admin} {alone...}"))
}
