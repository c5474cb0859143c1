//! The ways in which a program can do a syscall's work without making that call.

/// An io_uring request. Its opcode is added.
pub const RING: u32 = 0x200;
/// A request of the kernel's asynchronous I/O. Its opcode is added.
pub const AIO: u32 = 0x300;
/// Such a request that could not be read.
pub const UNREAD_AIO: u32 = 0x3ff;
/// A shared mapping of a file that can be written.
pub const WRITABLE_MAPPING: u32 = 0x400;
/// Any other shared mapping.
pub const SHARED_MAPPING: u32 = 0x401;
/// A mapping whose changes do not reach the file.
pub const PRIVATE_MAPPING: u32 = 0x402;
/// A sync of all filesystems.
pub const SYNC_ALL: u32 = 0x403;
/// A sync of one, which reaches other files than the one that it is given.
pub const SYNC_FILESYSTEM: u32 = 0x404;
/// Any call of a 32-bit program, which goes by other numbers.
pub const CALL_OF_32_BITS: u32 = 0x405;
/// An `ioctl` that gives a file another's blocks.
pub const CLONE: u32 = 0x406;
/// The numbers of the ways are below this. No syscall has one of them.
pub const WAYS: u32 = 0x407;

/// The way that a mapping is.
#[inline(always)]
pub fn mapping(is_shared: bool, is_writable: bool) -> u32 {
    match (is_shared, is_writable) {
        (true, true) => WRITABLE_MAPPING,
        (true, false) => SHARED_MAPPING,
        (false, _) => PRIVATE_MAPPING,
    }
}

/// Whether a write is also a sync, by the flags that its file was opened with and its own.
#[inline(always)]
pub fn is_synced(open_flags: u32, write_flags: u32) -> bool {
    // O_SYNC includes this bit.
    const O_DSYNC: u32 = 0o10000;
    open_flags & O_DSYNC != 0 || write_flags & SYNCING_WRITE != 0
}

/// `RWF_DSYNC` and `RWF_SYNC`.
pub const SYNCING_WRITE: u32 = 0x2 | 0x4;

/// Which uses of one way are counted.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Interest {
    /// One of this type's constants, or zero for none.
    pub files: u32,
    /// Non-zero if only the writes that are also syncs count.
    pub only_synced: u32,
    /// The uses that were counted without a path.
    pub unlisted: u64,
}

impl Interest {
    /// Every use, since its file cannot be told.
    pub const UNKNOWN: u32 = 1;
    /// Every use, also on a socket or pipe.
    pub const ANY: u32 = 2;
    /// Those on a file that has a path. If there is no room to list it, one that the glob accepts
    /// is left out.
    pub const PATHS: u32 = 3;
    /// Those whose path the glob accepts.
    pub const MATCHING: u32 = 4;
    /// Those whose path it does not.
    pub const NOT_MATCHING: u32 = 5;
}

/// Where the running kernel keeps the way from a call, a mapping or a request to its file.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Layout {
    /// `pt_regs`: a syscall's arguments.
    pub arguments: [u32; 6],
    /// `file.f_flags`.
    pub open_flags: u32,
    /// `vm_area_struct.vm_file`.
    pub mapped_file: u32,
    /// `vm_area_struct.vm_flags`.
    pub mapping_flags: u32,
    /// All zero in a kernel without io_uring.
    pub request: RequestLayout,
    /// They differ by CPU.
    pub numbers: Numbers,
}

/// The numbers of the syscalls that the programs tell apart by themselves.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[expect(missing_docs, reason = "each is the name of a syscall")]
pub struct Numbers {
    pub mmap: u32,
    pub mprotect: u32,
    pub pkey_mprotect: u32,
    pub ioctl: u32,
    pub sync: u32,
    pub syncfs: u32,
    pub io_submit: u32,
    pub pwritev2: u32,
    pub rt_sigreturn: u32,
}

/// The fields of io_uring's `io_kiocb`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct RequestLayout {
    /// `opcode`.
    pub opcode: u32,
    /// `flags`.
    pub flags: u32,
    /// `cqe.fd`, until the request is issued.
    pub descriptor: u32,
    /// `file`, from then on.
    pub file: u32,
    /// `io_rw.flags`, for a read or write.
    pub write_flags: u32,
}
