//! Where the kernel itself could cut a write. To cut it elsewhere would be a fault that no program
//! has to expect.

use std::{
    fs::{self, Metadata},
    os::unix::fs::{FileTypeExt, MetadataExt},
};

use nix::sys::statfs::{self, FsType};

use super::files;

/// Filesystems on which each write is a command or a value.
const CONTROLS: [FsType; 7] = [
    statfs::PROC_SUPER_MAGIC,
    statfs::SYSFS_MAGIC,
    statfs::CGROUP_SUPER_MAGIC,
    statfs::CGROUP2_SUPER_MAGIC,
    statfs::DEBUGFS_MAGIC,
    statfs::TRACEFS_MAGIC,
    statfs::SECURITYFS_MAGIC,
];

/// A write of `length` bytes can stop at any multiple of this. `None` if it goes whole or not at
/// all, as a datagram or an eventfd's number does.
pub fn unit(tid: u32, descriptor: u64, length: u64) -> Option<u64> {
    let link = format!("/proc/{tid}/fd/{}", descriptor as i32);
    let file = fs::metadata(&link).ok()?;
    let is_direct = files::open_flags(tid, descriptor)? & libc::O_DIRECT as u32 != 0;
    match file.file_type() {
        // O_DIRECT makes each write to a pipe a packet.
        kind if kind.is_fifo() => (length > libc::PIPE_BUF as u64 && !is_direct).then_some(1),
        kind if kind.is_socket() => is_stream(&link).then_some(1),
        kind if kind.is_char_device() => is_terminal(&file).then_some(1),
        kind if kind.is_file() || kind.is_block_device() => {
            let filesystem = statfs::statfs(link.as_str()).ok()?.filesystem_type();
            (!CONTROLS.contains(&filesystem)).then(|| if is_direct { file.blksize() } else { 1 })
        }
        _ => None,
    }
}

fn is_stream(socket: &str) -> bool {
    let mut protocol = [0; 32];
    _ = rustix::fs::getxattr(socket, "system.sockprotoname", &mut protocol);
    [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM"].iter().any(|name| protocol.starts_with(name))
}

/// Other devices, such as a TUN or the kernel's log, take each write as one message.
fn is_terminal(device: &Metadata) -> bool {
    matches!(libc::major(device.rdev()), 4 | 5 | 136..=143)
}
