//! A data folder as a `.tar.gz` file, for those who want to start a server on a crash state.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};

/// Holes stay holes. Sockets, pipes and devices are left out.
pub fn of(folder: &Path) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.follow_symlinks(false);
    let mut paths = vec![PathBuf::from(".")];
    while let Some(path) = paths.pop() {
        let whole = folder.join(&path);
        let kind = fs::symlink_metadata(&whole)?.file_type();
        if kind.is_dir() {
            for entry in fs::read_dir(&whole)? {
                paths.push(path.join(entry?.file_name()));
            }
        }
        if kind.is_dir() || kind.is_file() || kind.is_symlink() {
            archive.append_path_with_name(whole, path)?;
        }
    }
    Ok(archive.into_inner()?.finish()?)
}
