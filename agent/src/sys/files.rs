//! Files and folders that others can remove or replace at any time.

use std::{
    fs::{self, DirEntry, File},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use landfall_protocol::Executable;
use sha2::{Digest, Sha256};

/// Treats "not found" as an empty result.
pub fn unless_gone<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}

/// A folder that is gone has no entries.
pub fn entries(folder: &Path) -> io::Result<impl Iterator<Item = io::Result<DirEntry>> + use<>> {
    Ok(unless_gone(fs::read_dir(folder).map(Some))?.into_iter().flatten())
}

/// A file's device and inode.
pub fn identity(file: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(file).map(|found| (found.dev(), found.ino()))
}

/// Identifies a program by its path and digest.
pub fn executable(path: &Path) -> io::Result<Executable> {
    let (mut file, mut digest, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
    while let length @ 1.. = file.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    let path = path.read_link().unwrap_or_else(|_| path.into());
    Ok(Executable { path, sha256: hex::encode(digest.finalize()) })
}
