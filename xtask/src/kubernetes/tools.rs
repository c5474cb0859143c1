//! Gets Kubernetes, a container runtime and the servers, without installing any on the host.

use std::{env, os::unix::fs::symlink, path::Path};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    folders,
    vm::kernel::{Kernel, Series},
};

/// Commands and their packages.
const ON_HOST: &str = "qemu-system-x86_64:qemu-system-x86 busybox:busybox ip:iproute2 jq:jq
    mkfs.ext4:e2fsprogs modprobe:kmod nft:nftables openssl:openssl socat:socat strip:binutils
    unshare:util-linux";

/// Puts the programs on the shell's PATH, and links the node's kernel into `folder`.
pub fn install(shell: &Shell, folder: &Path) -> Result<()> {
    cmd!(shell, "scripts/need").args(ON_HOST.split_whitespace()).quiet().run()?;
    folders::add_servers(shell, "containerd etcd helm kubernetes redis")?;
    let kernel = Kernel::fetch(shell, Series::Linux6_12)?;
    symlink(kernel.program(), folder.join("kernel"))?;
    symlink(kernel.modules(), folder.join("modules"))?;

    let on_node = shell.current_dir().join("xtask/src/kubernetes/on-node");
    let bin = shell.create_dir(folder.join("bin"))?;
    symlink(on_node, bin.join("on-node"))?;
    let inherited = shell.var("PATH")?;
    shell.set_var("PATH", env::join_paths([bin].into_iter().chain(env::split_paths(&inherited)))?);
    Ok(())
}
