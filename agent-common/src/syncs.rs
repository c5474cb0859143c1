//! Who has synced a whole filesystem. FUSE tells a filesystem nothing of `sync` and `syncfs`.

/// What the program looks for.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Setup {
    /// For 64-bit programs, and for 32-bit ones.
    pub conventions: [Convention; 2],
    /// `dentry.d_sb`.
    pub superblock: u32,
    /// `super_block.s_dev`.
    pub device_field: u32,
    /// The filesystem's device, as the kernel numbers it.
    pub device: u32,
}

/// How one kind of program makes the two calls.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Convention {
    /// The number of `sync`.
    pub sync: u32,
    /// The number of `syncfs`.
    pub syncfs: u32,
    /// `pt_regs`: the first argument.
    pub descriptor: u32,
}

/// The calls that have returned.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Tally {
    /// Those of the target.
    pub own: u64,
    /// Those of other processes.
    pub strangers: u64,
    /// The name of the last such process.
    pub stranger: [u8; 16],
}
