//! Socket options that neither nix nor rustix has.

#![expect(unsafe_code, reason = "raw getsockopt")]

use std::os::fd::AsRawFd;

use nix::errno::Errno;

/// The kernel's `NGROUPS_MAX`.
const MAX_GROUPS: usize = 65_536;

pub fn peer_groups(socket: &impl AsRawFd) -> Result<Vec<libc::gid_t>, Errno> {
    let mut groups = vec![0; MAX_GROUPS];
    let mut size = size_of_val(&groups[..]) as libc::socklen_t;
    let (socket, into) = (socket.as_raw_fd(), groups.as_mut_ptr().cast());
    // SAFETY: the call writes at most `size` bytes.
    Errno::result(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERGROUPS, into, &raw mut size)
    })?;
    groups.truncate(size as usize / size_of::<libc::gid_t>());
    Ok(groups)
}

/// What kernel programs know the socket's network namespace by.
pub fn namespace_cookie(socket: &impl AsRawFd) -> Result<u64, Errno> {
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let (mut cookie, mut size) = (0_u64, size_of::<u64>() as libc::socklen_t);
    let (socket, into) = (socket.as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: the call writes at most `size` bytes.
    Errno::result(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, SO_NETNS_COOKIE, into, &raw mut size)
    })?;
    Ok(cookie)
}
