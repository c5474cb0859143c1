//! Whether a power loss would hit all that its target writes, and nobody else.

use std::{collections::BTreeMap, fmt::Display, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use landfall_protocol::{Evidence, Refusal};

use crate::{
    sys::{proc, wait_until},
    target::Processes,
    volume::users,
};

const OUTSIDERS_LISTED: usize = 4;
const NO_FILES: &str = "the volume held no file, so the target keeps its data elsewhere";
const KEPT_ITS_DATA: &str = "was open for writing outside the volume, and kept what was not synced; \
                             put it on the volume, or below /var/log if it is a log";
/// How paths begin. Every JVM maps a file of counters in the last.
const NOT_FOR_DATA: [&str; 6] =
    ["/dev/", "/proc/", "/run/", "/sys/", "/var/log/", "/tmp/hsperfdata_"];
/// For a user of the volume that is only passing through.
const OUTSIDER_TIMEOUT: Duration = Duration::from_secs(1);

/// A target, and the volume that is to lose power under it.
pub struct Reach<'a> {
    pub target: &'a Processes,
    pub volume: &'a dyn Display,
    pub device: u64,
}

impl Reach<'_> {
    /// Says whether the target itself uses the volume.
    pub fn require_no_outsider(&self) -> Result<bool> {
        let Self { target, volume, device } = *self;
        if let Some(other) = users::other_mount(device)? {
            let cause = format!("the mount at {} holds on to {volume}", other.display());
            bail!(Refusal::bad_request(cause, "unmount it"));
        }
        let look = || -> Result<(Vec<u32>, Vec<u32>)> {
            let (users, members) = (users::of(device)?, target.list()?);
            Ok(users.into_iter().partition(|pid| members.contains(pid)))
        };
        let mut found = Ok(Default::default());
        wait_until(OUTSIDER_TIMEOUT, || {
            found = look();
            !found.as_ref().is_ok_and(|(_, outsiders)| !outsiders.is_empty())
        });
        let (members, outsiders) = found?;
        if let Some(pid) = outsiders.first() {
            bail!(Refusal::bad_request(
                format!("{} uses {volume} and is outside the target", proc::label(*pid)),
                "aim at all that uses the volume, and let other disk faults on it end first"
            ));
        }
        Ok(!members.is_empty())
    }

    /// For a target that is frozen. The evidence has only gaps and caveats.
    pub fn check(&self, has_files: bool) -> Result<Evidence> {
        // Again, since a trigger can have taken any time.
        let is_in_use = self.require_no_outsider()?;
        let [spared, others] = self.written_elsewhere()?;
        let mut caveats =
            line_for_each(&others, "was open for writing outside the volume, and lost nothing");
        caveats.extend((!is_in_use).then(|| "no process of the target used the volume".into()));
        let mut gaps = Vec::from_iter((!has_files).then(|| NO_FILES.into()));
        gaps.extend(line_for_each(&spared, KEPT_ITS_DATA));
        Ok(Evidence { gaps, caveats, ..Evidence::default() })
    }

    /// Files that the target writes and the power loss cannot touch: the files that a real power
    /// loss could have changed, and the others.
    fn written_elsewhere(&self) -> Result<[Vec<PathBuf>; 2]> {
        let members = self.target.list()?.into_iter();
        let files =
            BTreeMap::from_iter(members.flat_map(|it| users::written_elsewhere(it, self.device)));
        let (spared, others): (Vec<_>, _) = files.into_iter().partition(|(file, is_unsynced)| {
            *is_unsynced
                && !NOT_FOR_DATA.iter().any(|start| file.to_string_lossy().starts_with(start))
        });
        Ok([spared, others].map(|files| files.into_iter().map(|(file, _)| file).collect()))
    }
}

fn line_for_each(files: &[PathBuf], text: &str) -> Vec<String> {
    files.iter().take(OUTSIDERS_LISTED).map(|file| format!("{} {text}", file.display())).collect()
}
