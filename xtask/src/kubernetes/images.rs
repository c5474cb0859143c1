//! The container images that the node has.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

/// Arguments of `packaging/image/build`. With none, it makes the chart's image.
const IMAGES: [&[&str]; 5] = [
    &[],
    &["--name", "pause:test", "--command", "sleep 2147483647", "busybox"],
    &["--name", "etcd:test", "etcd", "etcdctl", "busybox"],
    &["--name", "victim:test", "victim", "clock_reader", "busybox"],
    &["--name", "sweep:test", "landfall", "redis-server", "redis-check-aof", "busybox"],
];

pub fn build(shell: &Shell, folder: &Path) -> Result<()> {
    shell.create_dir(folder)?;
    for (index, arguments) in IMAGES.into_iter().enumerate() {
        let out = folder.join(format!("{index}.tar"));
        cmd!(shell, "packaging/image/build --out {out} {arguments...}").quiet().run()?;
    }
    Ok(())
}
