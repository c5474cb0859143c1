//! The files of one folder. No `..`, symbolic link or mount leads out of it.

use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use landfall_protocol::Refusal;
use rustix::{
    fs::{CWD, Dir, Mode, OFlags, ResolveFlags, openat2},
    io::Errno,
};

pub struct Folder {
    path: PathBuf,
    root: File,
}

/// A regular file, as it was when it was listed.
#[derive(Clone)]
pub struct Listed {
    /// Within the folder.
    pub path: PathBuf,
    pub metadata: Metadata,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let refuse = |cause| Refusal::bad_request(cause, "give the data folder of a program");
        ensure!(path.parent().is_some(), refuse("/ holds the whole host".into()));
        let is_kernels = path.starts_with("/proc") || path.starts_with("/sys");
        ensure!(!is_kernels, refuse(format!("{} holds the kernel's settings", path.display())));
        // The path was real when it was checked. A link that has entered it since leads elsewhere.
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        let root = root.map_err(|error| refuse(format!("{}: {error}", path.display())))?;
        Ok(Self { path: path.into(), root: root.into() })
    }

    /// The files here and below, in the order of their paths.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            let opened = self.beneath(&Path::new(".").join(&folder), OFlags::DIRECTORY)?;
            for entry in opened.map(Dir::new).transpose()?.into_iter().flatten() {
                let entry = entry?;
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                if name == "." || name == ".." {
                    continue;
                }
                let path = folder.join(name);
                let Some(place) = self.beneath(&path, OFlags::PATH)? else { continue };
                let metadata = place.metadata()?;
                if metadata.is_dir() {
                    folders.push(path);
                } else if metadata.is_file() {
                    files.push(Listed { path, metadata });
                }
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// `None` if the file has been removed or replaced since it was listed.
    pub fn reopen(&self, listed: &Listed, flags: OFlags) -> Result<Option<File>> {
        let opened = self.beneath(&listed.path, flags | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let is_same = |now: Metadata| now.is_file() && now.ino() == listed.metadata.ino();
        Ok(opened.filter(|file| file.metadata().is_ok_and(is_same)))
    }

    /// What evidence calls a file.
    pub fn name(&self, path: &Path) -> String {
        self.path.join(path).display().to_string()
    }

    fn beneath(&self, path: &Path, flags: OFlags) -> Result<Option<File>> {
        let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        match openat2(&self.root, path, flags | OFlags::CLOEXEC, Mode::empty(), inside) {
            Ok(file) => Ok(Some(file.into())),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => Ok(None),
            Err(error) => Err(io::Error::from(error))
                .with_context(|| format!("cannot open {}", self.name(path))),
        }
    }
}
