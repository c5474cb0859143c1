//! A lab keeps its volumes in a mount namespace, which the agent and the controller both enter.

use std::{env, fs::File, io, os::unix::fs::chroot, path::Path};

use nix::{
    sched::{CloneFlags, setns, unshare},
    unistd::fchdir,
};

/// The files as one thread sees them: its mount namespace, and its root there.
pub struct MountView {
    namespace: File,
    root: File,
}

impl MountView {
    /// `thread` is a folder in `/proc`.
    pub fn of(thread: &Path) -> io::Result<Self> {
        let [namespace, root] = ["ns/mnt", "root"].map(|link| File::open(thread.join(link)));
        Ok(Self { namespace: namespace?, root: root? })
    }

    /// Moves the calling thread, and so those that it starts from here on.
    pub fn enter(&self) -> io::Result<()> {
        let folder = env::current_dir();
        // Threads share their root and working folder, and entering resets both.
        unshare(CloneFlags::CLONE_FS)?;
        setns(&self.namespace, CloneFlags::CLONE_NEWNS)?;
        fchdir(&self.root)?;
        chroot(".")?;
        // One that is deleted has no name, and nothing in it to find.
        folder.map_or(Ok(()), env::set_current_dir)
    }
}
