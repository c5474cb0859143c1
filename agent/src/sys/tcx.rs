//! tcx links, for Linux 6.6 and later. They are made here because aya finds an interface by a name,
//! which can change meanwhile and need not be UTF-8.
#![expect(unsafe_code, reason = "raw bpf syscalls")]

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use nix::errno::Errno;

const OBJECT_INFO: libc::c_int = 15;
const LINK_CREATE: libc::c_int = 28;
const TCX_INGRESS: u32 = 46;
const TCX_EGRESS: u32 = 47;
const BEFORE_ALL: u32 = 1 << 3;

/// The kernel detaches it when it is dropped, or the agent dies.
pub struct Link(OwnedFd);

/// # Safety
/// `attributes` must be what `command` expects, and all that it points to must be valid.
unsafe fn bpf<T>(command: libc::c_int, attributes: &mut T) -> io::Result<libc::c_long> {
    // SAFETY: the kernel uses no more of `attributes` than its size.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) };
    Ok(Errno::result(result)?)
}

impl Link {
    /// Attaches in the calling thread's namespace. First in line, so that no other program can
    /// end a packet's way before it is seen.
    pub fn attach(program: BorrowedFd, interface: u32, outbound: bool) -> io::Result<Self> {
        let side = if outbound { TCX_EGRESS } else { TCX_INGRESS };
        let mut attributes = [program.as_raw_fd().cast_unsigned(), interface, side, BEFORE_ALL];
        // SAFETY: the command takes these four numbers, and returns a new descriptor.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(bpf(LINK_CREATE, &mut attributes)? as i32) }))
    }

    pub fn is_attached(&self) -> bool {
        #[repr(C)]
        struct Query(i32, u32, u64);
        // The type, two ids, padding, and the interface's index, which is zero once detached.
        let mut info = [0_u32; 6];
        let (size, address) = (size_of_val(&info) as u32, info.as_mut_ptr() as u64);
        // SAFETY: the command takes a descriptor, and the size and address of a buffer.
        let asked = unsafe { bpf(OBJECT_INFO, &mut Query(self.0.as_raw_fd(), size, address)) };
        asked.is_ok() && info[4] != 0
    }
}
