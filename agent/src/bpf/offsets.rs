//! Where the running kernel keeps the fields that the programs read.

use std::{fs, sync::OnceLock};

use anyhow::{Context, Result};
use landfall_agent_common::{
    bypass::{Layout, Numbers, RequestLayout},
    calls::{Scope, ThreadIds},
    files::FileOffsets,
    lineage::Lineage,
    packet::{TrackingOffsets, owners::SocketOffsets},
    syncs::{self, Convention},
};
use landfall_protocol::syscall::names;

use super::btf::Btf;
use crate::arch::{
    kernel_names::{COMPAT_FLAG, COMPAT_SYNCS, SYSCALL_ARGUMENTS, SYSCALL_NUMBER},
    syscalls,
};

const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";

pub struct Offsets {
    /// It has no target yet.
    pub scope: Scope,
    /// The way from a syscall's arguments, a mapping or a request to its file.
    pub layout: Layout,
    /// The ways from a packet to its socket and to its tracked connection.
    pub sockets: SocketOffsets,
    pub tracking: TrackingOffsets,
    /// It has no device yet.
    pub syncs: syncs::Setup,
}

pub fn get() -> Result<&'static Offsets> {
    static FOUND: OnceLock<Offsets> = OnceLock::new();
    if let Some(found) = FOUND.get() {
        return Ok(found);
    }
    let bytes = fs::read(KERNEL_TYPES).with_context(|| {
        format!("cannot read {KERNEL_TYPES}, which needs CONFIG_DEBUG_INFO_BTF")
    })?;
    let btf = Btf::parse(&bytes).with_context(|| format!("cannot read {KERNEL_TYPES}"))?;
    let offset = |structure: &str, field: &str| -> Result<u32> {
        let found = btf.offset(structure, field);
        found.with_context(|| format!("this kernel's {structure} has no field {field}"))
    };
    let task = |field| offset("task_struct", field);
    let register = |(field, word): (&str, u32)| offset("pt_regs", field).map(|at| at + 8 * word);
    let number = |call| syscalls::number(call).with_context(|| format!("this CPU has no {call}"));
    let (path, name) = (offset("file", "f_path")?, offset("dentry", "d_name")?);
    let scope = Scope {
        root: 0,
        syscall_number: offset("pt_regs", SYSCALL_NUMBER)?,
        first_argument: register(SYSCALL_ARGUMENTS[0])?,
        flags: task("flags")?,
        ptrace: task("ptrace")?,
        parent: task("parent")?,
        thread_status: task("thread_info")? + offset("thread_info", COMPAT_FLAG.0)?,
        compat_bit: COMPAT_FLAG.1,
        ids: ThreadIds {
            pid: task("thread_pid")?,
            level: offset("pid", "level")?,
            first_id: offset("pid", "numbers")? + offset("upid", "nr")?,
            // An id is followed by the pointer to its namespace.
            stride: offset("upid", "ns")? + 8,
        },
        lineage: Lineage {
            tgid: task("tgid")?,
            group_leader: task("group_leader")?,
            real_parent: task("real_parent")?,
            start_boottime: task("start_boottime")?,
        },
        files: FileOffsets {
            files: task("files")?,
            table: offset("files_struct", "fdt")?,
            table_size: offset("fdtable", "max_fds")?,
            table_entries: offset("fdtable", "fd")?,
            file_mount: path + offset("path", "mnt")?,
            file_dentry: path + offset("path", "dentry")?,
            parent: offset("dentry", "d_parent")?,
            name_length: name + offset("qstr", "len")?,
            name: name + offset("qstr", "name")?,
            inner_mount: offset("mount", "mnt")?,
            mount_root: offset("mount", "mnt")? + offset("vfsmount", "mnt_root")?,
            mount_parent: offset("mount", "mnt_parent")?,
            mount_point: offset("mount", "mnt_mountpoint")?,
        },
    };
    let mut layout = Layout {
        open_flags: offset("file", "f_flags")?,
        mapped_file: offset("vm_area_struct", "vm_file")?,
        mapping_flags: offset("vm_area_struct", "vm_flags")?,
        numbers: Numbers {
            mmap: number(names::mmap)?,
            mprotect: number(names::mprotect)?,
            pkey_mprotect: number(names::pkey_mprotect)?,
            ioctl: number(names::ioctl)?,
            sync: number(names::sync)?,
            syncfs: number(names::syncfs)?,
            io_submit: number(names::io_submit)?,
            pwritev2: number(names::pwritev2)?,
            rt_sigreturn: number(names::rt_sigreturn)?,
        },
        ..Layout::default()
    };
    for (argument, place) in layout.arguments.iter_mut().zip(SYSCALL_ARGUMENTS) {
        *argument = register(place)?;
    }
    // A task has this field if the kernel has io_uring.
    if task("io_uring").is_ok() {
        layout.request = RequestLayout {
            opcode: offset("io_kiocb", "opcode")?,
            flags: offset("io_kiocb", "flags")?,
            descriptor: offset("io_kiocb", "cqe")? + offset("io_cqe", "fd")?,
            file: offset("io_kiocb", "file")?,
            write_flags: offset("io_kiocb", "cmd")? + offset("io_rw", "flags")?,
        };
    }
    let common = offset("sock", "__sk_common")?;
    let sockets = SocketOffsets {
        sock: offset("sk_buff", "sk")?,
        kind: offset("sock", "sk_type")?,
        port: common + offset("sock_common", "skc_num")?,
        netns: common + offset("sock_common", "skc_net")?,
        netns_cookie: offset("net", "net_cookie")?,
        socket: offset("sock", "sk_socket")?,
        inode: offset("socket_alloc", "vfs_inode")? - offset("socket_alloc", "socket")?,
        inode_number: offset("inode", "i_ino")?,
    };
    // A kernel has these if it can track connections.
    let tracking = match (offset("sk_buff", "_nfct"), offset("nf_conn", "status")) {
        (Ok(connection), Ok(status)) => {
            TrackingOffsets { connection: connection.try_into()?, status: status.try_into()? }
        }
        _ => TrackingOffsets::default(),
    };
    let convention = |(sync, syncfs, place)| {
        register(place).map(|descriptor| Convention { sync, syncfs, descriptor })
    };
    let native = (layout.numbers.sync, layout.numbers.syncfs, SYSCALL_ARGUMENTS[0]);
    let syncs = syncs::Setup {
        conventions: [convention(native)?, convention(COMPAT_SYNCS)?],
        superblock: offset("dentry", "d_sb")?,
        device_field: offset("super_block", "s_dev")?,
        device: 0,
    };
    Ok(FOUND.get_or_init(|| Offsets { scope, layout, sockets, tracking, syncs }))
}
