//! The cluster's node: a QEMU guest with containerd, the kubelet and kube-proxy. The folder `node`
//! beside this file has its first process and its settings.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{credentials::Credentials, daemons::Daemons, images};

/// What QEMU gives its guest.
pub const ADDRESS: &str = "10.0.2.15";

/// Busybox supplies the rest.
const PROGRAMS: &str = "kubelet kube-proxy containerd containerd-shim-runc-v2 ctr runc
    bridge host-local loopback busybox ip modprobe mount nft nsenter tc umount";
/// The kernel has the NVMe driver built in, so it needs no initramfs. A starved guest would take
/// the disk for dead, and the fast clock for unsteady. Hardening and huge pages are slow to emulate.
const KERNEL_OPTIONS: &str = "root=/dev/nvme0n1 rw rootwait init=/init console=ttyS0 quiet \
    oops=panic panic=-1 nvme_core.io_timeout=600 tsc=reliable \
    mitigations=off init_on_alloc=0 transparent_hugepage=never";

/// `folder` has the kernel and its modules.
pub fn start(
    shell: &Shell,
    daemons: &mut Daemons,
    credentials: &Credentials,
    folder: &Path,
    state: &Path,
) -> Result<()> {
    let disk = make_disk(shell, daemons, credentials, folder, state)?;
    // The kubelet's port, and that of `on-node`.
    let forwards =
        [10250, 23].map(|port| format!("hostfwd=tcp:{ADDRESS}:{port}-:{port}")).join(",");
    let qemu = cmd!(
        shell,
        "qemu-system-x86_64 -accel tcg -smp 1 -m 3072 -no-reboot -nodefaults -display none
         -serial stdio -kernel {folder}/kernel -append {KERNEL_OPTIONS}
         -drive file={disk},format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=0
         -netdev user,id=net,ipv6=off,{forwards} -device virtio-net-pci,netdev=net,romfile="
    );
    daemons.start("node", qemu)
}

fn make_disk(
    shell: &Shell,
    daemons: &mut Daemons,
    credentials: &Credentials,
    folder: &Path,
    state: &Path,
) -> Result<PathBuf> {
    let (root, disk) = (state.join("root"), state.join("disk"));
    cmd!(shell, "packaging/image/gather {root}").args(PROGRAMS.split_whitespace()).quiet().run()?;
    cmd!(shell, "cp -R xtask/src/kubernetes/node/. {root}").quiet().run()?;
    let modules = folder.join("modules").canonicalize()?;
    let copies = shell.create_dir(root.join("usr/lib/modules"))?;
    cmd!(shell, "cp -R {modules} {copies}").quiet().run()?;
    let settings = root.join("etc/kubernetes");
    shell.copy_file(&credentials.key, &settings)?;
    shell.copy_file(&credentials.certificate, &settings)?;
    shell.copy_file(&credentials.admin, settings.join("kubeconfig"))?;
    images::load(shell, daemons, &root.join("var/lib/containerd"), state)?;

    cmd!(shell, "mkfs.ext4 -q -E lazy_itable_init=0 -d {root} {disk} 8G").quiet().read()?;
    shell.remove_path(root)?;
    Ok(disk)
}
