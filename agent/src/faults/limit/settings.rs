//! The cgroup files that hold a limit: what to write, and what to write back.

use std::{
    fmt,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use landfall_protocol::{Limit, Refusal, Resource};
use serde::{Deserialize, Serialize};

use super::scope::Scope;
use crate::{
    safety::{Undoable, journal},
    sys::{
        Version::{self, V1, V2},
        unless_gone,
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setting {
    pub file: PathBuf,
    value: String,
}

impl Setting {
    fn read(file: PathBuf) -> io::Result<Self> {
        Ok(Self { value: fs::read_to_string(&file)?.trim().into(), file })
    }

    fn with(&self, value: String) -> Self {
        Self { file: self.file.clone(), value }
    }

    fn write(&self) -> io::Result<()> {
        File::options().write(true).open(&self.file)?.write_all(self.value.as_bytes())
    }

    /// A cgroup or a disk that is gone needs no restoring.
    fn restore(&self) -> io::Result<()> {
        match self.write() {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(()),
            written => unless_gone(written),
        }
    }

    pub fn is_shown(&self) -> bool {
        Self::read(self.file.clone()).is_ok_and(|now| now.value == self.value)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} is {}", self.file.display(), self.value.replace('\n', "; "))
    }
}

/// What the cgroup files held before a limit.
#[derive(Serialize, Deserialize)]
pub struct OldValues(Vec<Setting>);

impl Undoable for OldValues {
    const KIND: &str = "settings";

    fn describe(&self) -> String {
        let files = Vec::from_iter(self.0.iter().map(|old| old.file.to_string_lossy()));
        format!("the limit in {}", files.join(" and "))
    }

    fn undo(&self) -> Result<()> {
        Ok(self.0.iter().try_for_each(Setting::restore)?)
    }
}

pub struct Settings {
    changes: Vec<Change>,
    /// A second fault would take this one's limit for the value to restore.
    _lock: File,
}

struct Change {
    /// What the file showed, which for IO is not what has to be written to get that back.
    before: Setting,
    old: Setting,
    new: Setting,
}

pub fn files(version: Version, resource: Resource) -> &'static [&'static str] {
    match (version, resource) {
        (V1, Resource::Cpu) => &["cpu.cfs_quota_us"],
        (V1, Resource::Memory) => &["memory.limit_in_bytes"],
        (V1, Resource::Io) => {
            &["blkio.throttle.read_bps_device", "blkio.throttle.write_bps_device"]
        }
        (V1, Resource::Iops) => {
            &["blkio.throttle.read_iops_device", "blkio.throttle.write_iops_device"]
        }
        (V2, Resource::Cpu) => &["cpu.max"],
        (V2, Resource::Memory) => &["memory.max"],
        (V2, Resource::Io | Resource::Iops) => &["io.max"],
    }
}

impl Settings {
    pub fn take(scope: &Scope, limit: &Limit, device: Option<&str>) -> Result<Self> {
        let (folder, resource) = (&scope.cgroup.0, limit.resource);
        let paths: Vec<_> = files(scope.version, resource).iter().map(|f| folder.join(f)).collect();
        let lock = match File::open(&paths[0]) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(Refusal::bad_request(
                format!("{} cannot be given a {resource} limit", folder.display()),
                "turn the controller on in its parent's cgroup.subtree_control"
            )),
            opened => opened?,
        };
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(Refusal::bad_request(
                format!("{} is set by another fault", paths[0].display()),
                "wait for that one to end"
            )),
            locked => locked?,
        }
        // A dead agent's limit would be taken for the old value, and its undoing would lift ours.
        journal::recover()?;
        let change = |path| Change::new(Setting::read(path)?, scope, limit, device.unwrap_or(""));
        Ok(Self { changes: paths.into_iter().map(change).collect::<Result<_>>()?, _lock: lock })
    }

    pub fn old_values(&self) -> OldValues {
        OldValues(self.changes.iter().map(|change| change.old.clone()).collect())
    }

    pub fn apply(&self) -> Result<()> {
        self.changes.iter().try_for_each(|Change { new, .. }| match new.write() {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => bail!(Refusal::bad_request(
                "the target needs more memory than that already, and cgroup v1 refuses such a limit",
                "give a limit that it has yet to grow into"
            )),
            written => written
                .with_context(|| format!("cannot write {} to {}", new.value, new.file.display())),
        })
    }

    /// As the kernel shows them, which rounds some.
    pub fn shown(&self) -> io::Result<Vec<Setting>> {
        self.changes.iter().map(|change| Setting::read(change.new.file.clone())).collect()
    }

    pub fn unrestored(&self) -> impl Iterator<Item = String> {
        let before = self.changes.iter().map(|change| &change.before);
        let differing = before.filter(|before| before.file.exists() && !before.is_shown());
        differing.map(|before| format!("not healed: {} is not as it was", before.file.display()))
    }
}

impl Change {
    fn new(before: Setting, scope: &Scope, limit: &Limit, device: &str) -> Result<Self> {
        let mut lines = before.value.lines();
        let of_device = lines.find_map(|line| line.strip_prefix(device)?.strip_prefix(' '));
        let quota = |period: &str| -> Result<u64> {
            Ok(limit.amount * period.trim().parse::<u64>()? / 1_000_000)
        };
        // The amount in the file's unit, the limits that it replaces, and the old and the new text.
        let (amount, replaced, old, new) = match (scope.version, limit.resource) {
            (V1, Resource::Cpu) => {
                let quota = quota(&fs::read_to_string(scope.cgroup.0.join("cpu.cfs_period_us"))?)?;
                (quota, vec![&*before.value], before.value.clone(), quota.to_string())
            }
            (V2, Resource::Cpu) => {
                let (old, period) =
                    before.value.split_once(' ').context("cpu.max has no period")?;
                let quota = quota(period)?;
                (quota, vec![old], before.value.clone(), quota.to_string())
            }
            (_, Resource::Memory) => {
                (limit.amount, vec![&*before.value], before.value.clone(), limit.amount.to_string())
            }
            (V1, Resource::Io | Resource::Iops) => {
                let old = format!("{device} {}", of_device.unwrap_or("0"));
                (limit.amount, Vec::from_iter(of_device), old, format!("{device} {}", limit.amount))
            }
            (V2, Resource::Io | Resource::Iops) => {
                let unit = if limit.resource == Resource::Io { "bps" } else { "iops" };
                let [read, write] = ['r', 'w'].map(|direction| {
                    let (key, mut pairs) =
                        (format!("{direction}{unit}="), of_device.unwrap_or("").split(' '));
                    pairs.find_map(|pair| pair.strip_prefix(&key)).unwrap_or("max")
                });
                let old = format!("{device} r{unit}={read} w{unit}={write}");
                let new = format!("{device} r{unit}={0} w{unit}={0}", limit.amount);
                (limit.amount, vec![read, write], old, new)
            }
        };
        // No limit is written as `max` or `-1`.
        if replaced.iter().any(|old| old.parse().is_ok_and(|old: u64| old <= amount)) {
            bail!(Refusal::bad_request(format!("{before} already"), "give a lower limit"));
        }
        Ok(Self { old: before.with(old), new: before.with(new), before })
    }
}
