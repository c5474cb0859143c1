//! The ioctls that set up a TAP device, given as an open `/dev/net/tun`.

#![expect(unsafe_code, reason = "raw ioctls")]

use std::{fs::File, io, os::fd::AsRawFd};

use anyhow::Result;
use nix::errno::Errno;

/// Makes the device, and returns the name that the kernel gave it.
pub fn create(file: &File, prefix: &str) -> Result<String> {
    #[repr(C)]
    struct Request([u8; libc::IFNAMSIZ], libc::c_short, [u8; 22]);
    let flags = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR;
    let (mut request, pattern) = (Request([0; _], flags as _, [0; _]), format!("{prefix}%d"));
    request.0[..pattern.len()].copy_from_slice(pattern.as_bytes());
    // SAFETY: the request takes an `ifreq`, whose size and first two fields this has.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
    Ok(std::ffi::CStr::from_bytes_until_nul(&request.0)?.to_str()?.into())
}

pub fn set_offloads(file: &File, on: bool) -> io::Result<()> {
    let all = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 | libc::TUN_F_TSO_ECN;
    let flags = libc::c_ulong::from(if on { all } else { 0 });
    // SAFETY: the request takes a plain number.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETOFFLOAD, flags) })?;
    Ok(())
}
