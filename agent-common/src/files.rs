//! How the kernel programs name a file, and match the name against a glob.

/// Longer paths are not named in the kernel.
pub const PATH_BYTES: usize = 512;

/// Where the running kernel keeps the way from a task to its files' names.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct FileOffsets {
    /// `task_struct.files`.
    pub files: u32,
    /// `files_struct.fdt`.
    pub table: u32,
    /// `fdtable.max_fds`.
    pub table_size: u32,
    /// `fdtable.fd`.
    pub table_entries: u32,
    /// `file.f_path.mnt`.
    pub file_mount: u32,
    /// `file.f_path.dentry`.
    pub file_dentry: u32,
    /// `dentry.d_parent`.
    pub parent: u32,
    /// `dentry.d_name.len`.
    pub name_length: u32,
    /// `dentry.d_name.name`.
    pub name: u32,
    /// `mount.mnt`, which is what a file points at.
    pub inner_mount: u32,
    /// `mount.mnt.mnt_root`.
    pub mount_root: u32,
    /// `mount.mnt_parent`.
    pub mount_parent: u32,
    /// `mount.mnt_mountpoint`.
    pub mount_point: u32,
}

/// A file's path, and what is counted for it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FileRecord {
    /// Indexed by this type's constants.
    pub counts: [u64; 4],
    /// Where the path starts. It is written from its end.
    pub start: u64,
    /// The path, up to the end.
    pub bytes: [u8; PATH_BYTES],
}

impl FileRecord {
    /// For a fault: calls that were hit.
    pub const HITS: usize = 0;
    /// For a fault: selected calls that the glob ruled out.
    pub const RULED_OUT: usize = 1;
    /// For an observation: calls, and then the bytes that they wrote or else the time that they took.
    pub const CALLS: usize = 0;
    /// Under the number of a way in [`crate::bypass`]: how often it was used.
    pub const BYPASSES: usize = 2;
    /// For an observation of a write: the calls that were also syncs, and then their time.
    pub const SYNCED: usize = 2;

    /// An observation keeps a record for each syscall on a path.
    pub fn key(hash: u64, syscall: u32) -> u64 {
        hash << 16 | u64::from(syscall as u16)
    }

    /// The syscall in such a key.
    pub fn syscall_of(key: u64) -> u32 {
        (key as u16).into()
    }

    /// The path.
    pub fn path(&self) -> &[u8] {
        self.bytes.get(self.start as usize..).unwrap_or_default()
    }
}

/// How an observation finds the file of a syscall.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct FileSource {
    /// One of this type's constants, or zero if its files are not listed.
    pub kind: u32,
    /// Where the registers hold the descriptor or address that leads to the file.
    pub register: u32,
}

impl FileSource {
    /// It writes to a descriptor.
    pub const WRITE: u32 = 1;
    /// It syncs one.
    pub const SYNC: u32 = 2;
    /// It is given a name.
    pub const NAME: u32 = 3;
    /// It syncs the file that is mapped at an address.
    pub const MAPPED: u32 = 4;
}

/// A glob as a state machine over a path's bytes. It starts in state zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Automaton {
    /// By state and byte, the next state.
    pub next: [[u8; 256]; 256],
    /// Non-zero for the states in which a matching path ends.
    pub accepts: [u8; 256],
}
