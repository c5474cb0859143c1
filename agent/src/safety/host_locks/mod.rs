//! Keeps one controller from ending another's fault by a side effect.
//!
//! Any SIGCONT ends a pause and discards a trap, and a volume has one gate. So such a fault locks
//! its processes or its folder for its connection. It also takes a shared lock on all that contains
//! them, which conflicts with an exclusive lock on a parent, a cgroup or a folder above.

mod table;

use std::{collections::BTreeMap, fmt::Display, path::Path, sync::Arc};

use anyhow::{Result, bail};
use landfall_protocol::{LEASE, Refusal, Target};
use parking_lot::Mutex;

use self::table::Table;
pub use self::table::{LockMode, remove_unused_file};
use crate::sys::wait_for;

/// One connection's locks.
#[derive(Default)]
pub struct HostLocks {
    table: Arc<Mutex<Table>>,
}

/// Dropping it unlocks.
pub struct HostLock {
    table: Arc<Mutex<Table>>,
    held: Vec<(String, LockMode)>,
}

/// The names to lock.
#[derive(Default)]
pub struct LockSet(BTreeMap<String, LockMode>);

/// For a few steps that no other agent may come between. A frozen agent is not waited for.
pub fn lock_briefly(name: &str) -> Result<HostLock> {
    let mut lock = HostLocks::default().empty_lock();
    wait_for(LEASE, || lock.add(name, LockMode::Exclusive).map(|is_taken| is_taken.then_some(())))?;
    Ok(lock)
}

impl HostLocks {
    pub fn on_folder(&self, folder: &Path) -> Result<HostLock> {
        let mut names = LockSet::default();
        names.add_folder(folder);
        self.take(names, &Target::Folder(folder.into()))
    }

    /// Two controllers would start each other's killed nodes.
    pub fn on_service(&self, service: &impl Display) -> Result<HostLock> {
        let mut names = LockSet::default();
        names.add(service.to_string(), LockMode::Exclusive);
        self.take(names, service)
    }

    pub fn take(&self, names: LockSet, target: &impl Display) -> Result<HostLock> {
        let mut lock = self.empty_lock();
        for (name, mode) in names.0 {
            if !lock.add(&name, mode)? {
                bail!(Refusal::bad_request(
                    format!("{target} is in use by another controller's fault, lab or run"),
                    "wait for that to end, or put both faults in one plan"
                ));
            }
        }
        Ok(lock)
    }

    fn empty_lock(&self) -> HostLock {
        HostLock { table: self.table.clone(), held: Vec::new() }
    }
}

impl HostLock {
    fn add(&mut self, name: &str, mode: LockMode) -> Result<bool> {
        let is_taken = self.table.lock().take(name, mode)?;
        self.held.extend(is_taken.then(|| (name.into(), mode)));
        Ok(is_taken)
    }
}

impl Drop for HostLock {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        self.held.iter().for_each(|(name, mode)| table.release(name, *mode));
    }
}

impl LockSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Says whether the name is new.
    pub fn add(&mut self, name: String, mode: LockMode) -> bool {
        let before = self.0.get(&name).copied();
        self.0.insert(name, before.map_or(mode, |before| before.max(mode)));
        before.is_none()
    }

    pub fn add_folder(&mut self, folder: &Path) {
        let real = folder.canonicalize().unwrap_or_else(|_| folder.into());
        self.add_path(&real, LockMode::Exclusive);
    }

    pub fn add_path(&mut self, path: &Path, mode: LockMode) {
        self.add(path.display().to_string(), mode);
        for above in path.ancestors().skip(1) {
            self.add(above.display().to_string(), LockMode::Shared);
        }
    }
}
