//! The container images that the node has.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::daemons::Daemons;

/// Arguments of `packaging/image/build`. With none, it makes the chart's image.
const IMAGES: [&[&str]; 5] = [
    &[],
    &["--name", "pause:test", "--command", "sleep 2147483647", "busybox"],
    &["--name", "etcd:test", "etcd", "etcdctl", "busybox"],
    &["--name", "victim:test", "victim", "clock_reader", "socat", "busybox"],
    &["--name", "sweep:test", "landfall", "redis-server", "redis-check-aof", "busybox"],
];

/// The plugins that would reach beyond the store, by making folders or loading modules.
const STORE_ONLY: &str = r#"
version = 2
disabled_plugins = [
    "io.containerd.grpc.v1.cri",
    "io.containerd.internal.v1.opt",
    "io.containerd.snapshotter.v1.aufs",
]
"#;

/// Makes `store` a containerd's root folder that has them. In the guest, that would take minutes.
pub fn load(shell: &Shell, daemons: &mut Daemons, store: &Path, state: &Path) -> Result<()> {
    let (config, socket) = (state.join("importer.toml"), state.join("importer.sock"));
    shell.write_file(&config, STORE_ONLY)?;
    let importer = cmd!(
        shell,
        "containerd --config {config} --root {store} --state {state}/importer --address {socket}"
    );
    daemons.start("importer", importer)?;
    let ctr = || cmd!(shell, "ctr --address {socket} --namespace k8s.io").quiet();
    daemons.wait_for("the store of images", ctr().arg("version"))?;

    let tarball = state.join("image.tar");
    for arguments in IMAGES {
        cmd!(shell, "packaging/image/build --out {tarball} {arguments...}").quiet().run()?;
        ctr().args(["images", "import"]).arg(&tarball).ignore_stdout().run()?;
    }
    shell.remove_path(tarball)?;
    daemons.kill_last()
}
