//! Installs the packages and servers that the tests need. It compiles nothing.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cross, folders, vm};

/// Commands and their packages.
const FOR_REAL_TIER: &str = "ip:iproute2 nft:nftables unshare:util-linux setpriv:util-linux
    losetup:mount mkfs.ext4:e2fsprogs mkfs.xfs:xfsprogs go:golang-go python3:python3
    jsonschema:python3-jsonschema chromium:chromium ssh:openssh-client systemctl:systemd
    dpkg-parsechangelog:dpkg-dev docker:docker.io docker-compose:docker-compose openssl:openssl";

pub fn run(shell: &Shell) -> Result<()> {
    for_real_tier(shell)?;
    cross::install_tools(shell)?;
    vm::download(shell)
}

/// Also puts the servers on the shell's PATH.
pub fn for_real_tier(shell: &Shell) -> Result<()> {
    cmd!(shell, "scripts/need").args(FOR_REAL_TIER.split_whitespace()).run()?;
    cmd!(shell, "scripts/get-servers sshd").ignore_stdout().run()?;
    folders::add_servers(
        shell,
        "etcd mariadb mongodb nats postgres rabbitmq redis valkey zookeeper",
    )
}
