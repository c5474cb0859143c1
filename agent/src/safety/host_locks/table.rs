//! Locks by name, for every agent on the host: each name is a byte of one empty file. The kernel
//! releases the locks however their holder ends, and the last holder removes the file.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::{self, File},
    hash::Hasher,
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
};

use anyhow::{Context, Result};
use fnv::FnvHasher;
use landfall_protocol::LEASE;
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
};

use crate::sys::wait_for;

const FILE: &str = "/run/.landfall-claims";
/// The byte that all who have the file open lock as shared.
const PRESENCE: i64 = 0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// One holder's locks, which never stand in each other's way.
#[derive(Default)]
pub struct Table {
    file: Option<File>,
    held: HashMap<i64, Vec<LockMode>>,
}

impl Table {
    /// False if another holder is in the way.
    pub fn take(&mut self, name: &str, mode: LockMode) -> Result<bool> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(open().with_context(|| format!("cannot use {FILE}"))?),
        };
        let byte = byte_of(name);
        let strongest = self.held.get(&byte).into_iter().flatten().copied().chain([mode]).max();
        let is_taken = set(file, byte, strongest)?;
        if is_taken {
            self.held.entry(byte).or_default().push(mode);
        }
        self.close_if_empty();
        Ok(is_taken)
    }

    pub fn release(&mut self, name: &str, mode: LockMode) {
        let byte = byte_of(name);
        let (Some(file), Entry::Occupied(mut modes)) = (&self.file, self.held.entry(byte)) else {
            return;
        };
        modes.get_mut().extract_if(.., |held| *held == mode).next();
        // Weakening a lock meets no resistance.
        _ = set(file, byte, modes.get().iter().copied().max());
        if modes.get().is_empty() {
            modes.remove();
        }
        self.close_if_empty();
    }

    fn close_if_empty(&mut self) {
        let Some(file) = self.file.take_if(|_| self.held.is_empty()) else { return };
        // Letting go first, so that of two who leave together one finds itself alone.
        let alone = set(&file, PRESENCE, None)
            .and_then(|_| set(&file, PRESENCE, Some(LockMode::Exclusive)));
        if alone.unwrap_or(false) && is_in_place(&file) {
            _ = fs::remove_file(FILE);
        }
        // Closing would not do it while another thread's child has yet to exec.
        _ = set(&file, PRESENCE, None);
    }
}

/// Removes the file if its last holder was killed.
pub fn remove_unused_file() {
    if fs::exists(FILE).unwrap_or(false) {
        Table { file: open().ok(), ..Table::default() }.close_if_empty();
    }
}

fn open() -> Result<File> {
    let attempt = || -> io::Result<Option<File>> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let file = options.open(FILE)?;
        // The last holder may be removing the file.
        Ok((set(&file, PRESENCE, Some(LockMode::Shared))? && is_in_place(&file)).then_some(file))
    };
    wait_for(LEASE, attempt)?.context("a frozen agent holds it")
}

fn is_in_place(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
}

/// The same in every release, unlike std's hash.
fn byte_of(name: &str) -> i64 {
    let mut hasher = FnvHasher::default();
    hasher.write(name.as_bytes());
    PRESENCE + 1 + (hasher.finish() >> 2).cast_signed()
}

/// These locks belong to the open file, so they also separate two connections of one agent.
fn set(file: &File, byte: i64, mode: Option<LockMode>) -> io::Result<bool> {
    let kind = match mode {
        None => libc::F_UNLCK,
        Some(LockMode::Shared) => libc::F_RDLCK,
        Some(LockMode::Exclusive) => libc::F_WRLCK,
    };
    let (l_type, l_whence) = (kind as libc::c_short, libc::SEEK_SET as libc::c_short);
    let range = libc::flock { l_type, l_whence, l_start: byte, l_len: 1, l_pid: 0 };
    match fcntl(file, FcntlArg::F_OFD_SETLK(&range)) {
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        result => Ok(result.map(|_| true)?),
    }
}
