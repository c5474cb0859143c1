//! Whose a session's files are, and who else may read them.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown, lchown},
    path::Path,
};

/// Under sudo, each thing is handed to the user as it is made, since a killed run gets no later chance.
#[derive(Clone, Copy)]
pub struct Access {
    /// The user and the group that invoked sudo.
    owner: Option<(u32, u32)>,
    is_private: bool,
}

impl Access {
    /// What is private only its owner can read.
    pub fn new(is_private: bool) -> Self {
        let id = |variable| env::var(variable).ok()?.parse().ok();
        Self { owner: id("SUDO_UID").zip(id("SUDO_GID")), is_private }
    }

    /// With the missing ones above it.
    pub fn make_folder(self, path: &Path) -> io::Result<()> {
        if path.as_os_str().is_empty() || path.is_dir() {
            return Ok(());
        }
        path.parent().map_or(Ok(()), |parent| self.make_folder(parent))?;
        match DirBuilder::new().mode(self.mode(0o777)).create(path) {
            // Another lab was quicker, or the path ends in `..`.
            Err(_) if path.is_dir() => Ok(()),
            made => made.map(|()| self.give(path)),
        }
    }

    /// Opens a file for appending, and fails if it exists.
    pub fn create_new(self, path: &Path) -> io::Result<File> {
        let file =
            File::options().append(true).create_new(true).mode(self.mode(0o666)).open(path)?;
        _ = self.owner.map(|(user, group)| fchown(&file, Some(user), Some(group)));
        Ok(file)
    }

    /// The same, in place of any that exists. A symbolic link is replaced, and not followed.
    pub fn replace(self, path: &Path) -> io::Result<File> {
        _ = fs::remove_file(path);
        self.create_new(path)
    }

    /// Hands over what other programs have made in a folder as root.
    pub fn give_contents(self, folder: &Path) {
        let entries = self.owner.and_then(|_| fs::read_dir(folder).ok());
        for entry in entries.into_iter().flatten().flatten() {
            let Ok(about) = entry.metadata() else { continue };
            if about.is_dir() {
                self.give_contents(&entry.path());
            }
            // A file with a second name may be anywhere else too.
            if about.uid() == 0 && (about.is_dir() || about.nlink() == 1) {
                self.give(&entry.path());
            }
        }
    }

    /// Some filesystems have no owners, and a session can be written there all the same.
    pub fn give(self, path: &Path) {
        _ = self.owner.map(|(user, group)| lchown(path, Some(user), Some(group)));
    }

    fn mode(self, open: u32) -> u32 {
        if self.is_private { open & 0o700 } else { open }
    }
}
