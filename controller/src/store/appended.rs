//! A file of facts that is still being written, and so is not yet in the inventory.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::folder::RunFiles;

/// Ends the name of a file in `under-way/` that holds another's length.
const NOTE: &str = ".length";

/// Threads can append to it without waiting for one another.
pub struct Appended {
    path: PathBuf,
    file: File,
    length: AtomicU64,
    /// Outlasts a kill. It is written second, so it never says too much.
    note: File,
}

impl Appended {
    pub fn create(files: &RunFiles, path: PathBuf) -> io::Result<Self> {
        let file = files.access.replace(&path)?;
        let name = format!("{}{NOTE}", path.file_name().unwrap_or_default().display());
        Ok(Self { path, file, length: 0.into(), note: files.create_under_way(&name)? })
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).write_all(bytes)?;
        let length = self.length.fetch_add(bytes.len() as u64, Relaxed) + bytes.len() as u64;
        self.note.write_all_at(&length.to_le_bytes(), 0)
    }

    /// Says so if something else has removed or shortened it.
    pub fn loss(&self) -> Option<String> {
        loss(&self.path, self.length.load(Relaxed))
    }

    /// The same for all files of a run that was killed.
    pub fn losses(files: &RunFiles) -> impl Iterator<Item = String> {
        fs::read_dir(files.under_way()).into_iter().flatten().flatten().filter_map(|note| {
            let name = note.file_name().into_string().ok()?;
            let name = name.strip_suffix(NOTE)?;
            let path =
                name.strip_suffix(".log").map_or_else(|| files.artifact(name), |it| files.log(it));
            loss(&path, u64::from_le_bytes(fs::read(note.path()).ok()?.try_into().ok()?))
        })
    }
}

fn loss(path: &Path, written: u64) -> Option<String> {
    let found = path.metadata().map_or(0, |about| about.len());
    (found < written).then(|| format!("{} has {found} of its {written} bytes", path.display()))
}
