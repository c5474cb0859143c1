//! Changes are written down before they are made, so that they are undone even if the agent dies.
//!
//! An agent's journal is a folder with a file per change, locked while the agent lives. Its
//! watchdog undoes it when the agent dies; if both die, the next agent does.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::{Child, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Context, Result, ensure};
use landfall_protocol::Cleanup;
use parking_lot::Mutex;

use super::{
    helper, host_locks,
    undo::{Undo, Undoable},
};
use crate::sys::{Cgroup, entries, signal, unless_gone, warn};

const JOURNALS: &str = "/run/landfall";

/// Exists while there is something to undo.
static OPEN: Mutex<Option<Journal>> = Mutex::new(None);

static IS_IN_A_POD: AtomicBool = AtomicBool::new(false);

/// The end of a pod kills all that is in its cgroup, so the watchdog is to be in that of PID 1.
pub fn keep_watchdog_apart() {
    IS_IN_A_POD.store(true, Relaxed);
}

struct Journal {
    folder: PathBuf,
    lock: File,
    watchdog: Child,
    written: u64,
    pending: u64,
}

/// A journalled change. Dropping it undoes the change.
pub struct JournalEntry(Option<(Undo, PathBuf)>);

/// Writes down a change that is about to be made.
pub fn record(change: &impl Undoable) -> Result<JournalEntry> {
    let undo = Undo::of(change)?;
    let mut open = OPEN.lock();
    let journal = match &mut *open {
        Some(journal) => journal,
        None => open.insert(Journal::open().context("cannot start a journal in /run/landfall")?),
    };
    journal.written += 1;
    let path = journal.folder.join(format!("{:010}.json", journal.written));
    let unfinished = path.with_extension("new");
    fs::write(&unfinished, serde_json::to_vec(&undo)?)?;
    fs::rename(unfinished, &path)?;
    journal.pending += 1;
    Ok(JournalEntry(Some((undo, path))))
}

impl JournalEntry {
    /// Undoes the change. If that fails, it stays in the journal for the watchdog.
    pub fn undo(&mut self) -> Result<()> {
        let Some((undo, path)) = self.0.take() else { return Ok(()) };
        undo.apply()?;
        Self::remove_record(&path)
    }

    /// Leaves the change in place for good.
    pub fn keep(mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |(_, path)| Self::remove_record(&path))
    }

    fn remove_record(path: &Path) -> Result<()> {
        fs::remove_file(path)?;
        let mut open = OPEN.lock();
        let finished = open.take_if(|journal| {
            journal.pending -= 1;
            journal.pending == 0
        });
        finished.map_or(Ok(()), Journal::close)
    }
}

impl Drop for JournalEntry {
    fn drop(&mut self) {
        if let Err(error) = self.undo() {
            warn(format_args!("{error:#}"));
        }
    }
}

impl Journal {
    fn open() -> Result<Self> {
        for undone in recover()?.removed {
            tracing::info!("removed {undone}, left by an earlier agent");
        }
        let (folder, lock) = loop {
            let folder = Path::new(JOURNALS).join(format!("{:016x}", fastrand::u64(..)));
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
            match made.and_then(|()| lock(&folder)) {
                // Another agent can take the folder for an abandoned one until it is locked.
                Ok(lock) if folder.exists() => break (folder, lock),
                // Another agent can make or remove the folder of all journals at any moment.
                Err(error)
                    if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) =>
                {
                    return Err(error.into());
                }
                _ => {}
            }
        };
        let mut watchdog = helper::command(&["watchdog"]);
        let watchdog = watchdog.arg(&folder).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        if IS_IN_A_POD.load(Relaxed) {
            Cgroup::of(1).context("PID 1 has no cgroup")?.admit(watchdog.id())?;
        }
        Ok(Self { folder, lock, watchdog, written: 0, pending: 0 })
    }

    fn close(mut self) -> Result<()> {
        remove(&self.folder)?;
        drop(self.lock);
        self.watchdog.wait()?;
        Ok(())
    }
}

/// The watchdog. Its stdin ends when the agent closes the journal or dies.
pub fn watch(folder: &Path) -> Result<()> {
    signal::block_termination()?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let Some(_lock) = unless_gone(lock(folder).map(Some))? else { return Ok(()) };
    let mut cleanup = Cleanup::default();
    replay(folder, &mut cleanup)?;
    host_locks::remove_unused_file();
    ensure!(cleanup.failed.is_empty(), "{}; run `landfall cleanup`", cleanup.failed.join("; "));
    Ok(())
}

/// Undoes the journals of agents that are gone.
pub fn recover() -> Result<Cleanup> {
    host_locks::remove_unused_file();
    let mut cleanup = Cleanup::default();
    for folder in list(Path::new(JOURNALS))? {
        let Some(lock) = unless_gone(File::open(&folder).map(Some))? else { continue };
        match lock.try_lock() {
            Ok(()) => replay(&folder, &mut cleanup)?,
            Err(TryLockError::WouldBlock) => cleanup.in_use += 1,
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    Ok(cleanup)
}

/// Newest first: a lab's processes must be gone before their data folder can be.
fn replay(folder: &Path, cleanup: &mut Cleanup) -> Result<()> {
    let failed_before = cleanup.failed.len();
    for path in list(folder)?.iter().rev().filter(|path| path.extension() == Some("json".as_ref()))
    {
        let undone = parse(&fs::read(path)?)
            .with_context(|| format!("{} is unreadable", path.display()))
            .and_then(|undo| undo.apply())
            .and_then(|what| Ok(fs::remove_file(path).map(|()| what)?));
        match undone {
            Ok(what) => cleanup.removed.push(what),
            Err(error) => cleanup.failed.push(format!("{error:#}")),
        }
    }
    if cleanup.failed.len() == failed_before {
        remove(folder)?;
    }
    Ok(())
}

fn parse(record: &[u8]) -> Result<Undo> {
    let undo: Undo = serde_json::from_slice(record)?;
    undo.describe().map(|_| undo)
}

fn lock(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    file.lock()?;
    Ok(file)
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths: Vec<_> = entries(folder)?.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

fn remove(folder: &Path) -> io::Result<()> {
    unless_gone(fs::remove_dir_all(folder))?;
    // Fails while other agents have journals, and then should.
    _ = fs::remove_dir(JOURNALS);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::safety::undo::CreatedFolder;

    #[test]
    fn a_panic_with_the_journal_locked_keeps_no_other_change_from_being_undone() {
        let flawed = std::thread::spawn(|| {
            let _open = OPEN.lock();
            panic!("a flaw");
        });
        assert!(flawed.join().is_err());
        let folder = tempfile::tempdir().unwrap();
        let (made, record) = (folder.path().join("made"), folder.path().join("record"));
        fs::create_dir(&made).and_then(|()| fs::write(&record, "")).unwrap();
        JournalEntry(Some((Undo::of(&CreatedFolder(made.clone())).unwrap(), record.clone())))
            .undo()
            .unwrap();
        assert!(!made.exists() && !record.exists());
    }
}
