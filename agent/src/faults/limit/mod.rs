//! Limits a target's CPU, memory or IO through the cgroup that holds it alone. It lands when the
//! kernel's counters show that the target ran into the limit.

mod device;
mod meter;
mod scope;
pub mod settings;

use std::{fs::File, path::Path, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use landfall_agent_common::lease::SLICES;
use landfall_protocol::{self as protocol, Evidence, Resource, Target, monotonic_now};

use self::{meter::Meter, scope::Scope, settings::Settings};
use super::Injector;
use crate::{
    conversation::Helper,
    hierarchy::Hierarchy,
    journal::{self, Entry},
    keeper,
    lab::Node,
    launch,
    lease::{Lease, LeaseMap},
    processes::Processes,
    undo::Undo,
    worker::{Bell, Task},
};

const TICK: Duration = Duration::from_millis(20);
/// Listing a process tree is slow.
const TICKS_BETWEEN_ROLL_CALLS: u64 = 25;

pub struct Limit {
    scope: Scope,
    limit: protocol::Limit,
    /// A disk, and the path that led to it.
    device: Option<(String, PathBuf)>,
    lease: Arc<Lease>,
    watching: Option<Task<Result<Evidence>>>,
    keeper: Helper,
    // Fields drop in this order: the old values are back before another fault can take them.
    entry: Entry,
    settings: Settings,
}

impl Limit {
    /// `data` is a lab node's data folder.
    pub fn new(
        target: &Target,
        members: Processes,
        data: Option<&Path>,
        limit: protocol::Limit,
    ) -> Result<Self> {
        limit.check()?;
        let path = limit.path.as_deref().or(data);
        let device = limit.resource.is_of_a_device().then(|| device::disk_of(path)).transpose()?;
        let scope = Scope::find(target, members, limit.resource)?;
        let settings = Settings::take(&scope, &limit, device.as_deref())?;
        let device = device.zip(path.map(Into::into));
        let undo = Undo::Settings(settings.old_values());
        let (lease, lease_map) = LeaseMap::single()?;
        let (entry, keeper) = (journal::record(undo.clone())?, keeper::start(&undo, lease_map)?);
        Ok(Self { scope, limit, device, lease, watching: None, keeper, entry, settings })
    }
}

impl Injector for Limit {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn strike(&mut self) -> Result<()> {
        self.scope.require_alone()?;
        // The write of a memory limit can itself kill, so counting starts before it.
        let meter =
            Meter::start(&self.scope, &self.limit, self.device.clone().map(|(disk, _)| disk))?;
        self.settings.apply()?;
        let watch = Watch {
            meter,
            scope: self.scope.clone(),
            device: self.device.clone(),
            shown: self.settings.shown()?,
            lease: self.lease.clone(),
        };
        let undo = Undo::Settings(self.settings.old_values());
        self.watching = Some(Task::start("limit", move |bell| {
            let evidence = watch.run(&bell);
            // A limit that nobody watches is lifted at once. Healing tries again, and reads back.
            _ = undo.apply();
            evidence
        })?);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let Self { watching, keeper, mut entry, settings, .. } = *self;
        let watched = watching.map(Task::finish);
        drop(keeper);
        entry.undo()?;
        let mut evidence = watched.transpose()?.transpose()?.unwrap_or_default();
        evidence.gaps.extend(settings.unrestored());
        Ok(evidence)
    }
}

/// The name of the file through which a lab node can be limited.
pub fn writable_file(node: &Node, resource: Resource) -> Result<&'static str> {
    let name = settings::files(Hierarchy::of(resource)?.version, resource)[0];
    let mut cgroups = node.v1_cgroups.iter().chain([&node.cgroup]);
    let found = cgroups.any(|cgroup| File::options().write(true).open(cgroup.0.join(name)).is_ok());
    found.then_some(name).with_context(|| format!("a node's cgroup has no writable {name}"))
}

struct Watch {
    meter: Meter,
    scope: Scope,
    device: Option<(String, PathBuf)>,
    shown: Vec<settings::Setting>,
    lease: Arc<Lease>,
}

impl Watch {
    fn run(mut self, bell: &Bell) -> Result<Evidence> {
        let (mut evidence, record) = (Evidence::default(), self.lease.record());
        evidence.series.landed = vec![0; SLICES as usize];
        let identity = launch::identity(&self.scope.cgroup.0).ok();
        for tick in 1.. {
            let goes_on = bell.wait(None, Some(TICK));
            let call_roll = tick % TICKS_BETWEEN_ROLL_CALLS == 0;
            let looked = self.meter.new_hits().and_then(|hits| Ok((hits, self.flaw(call_roll)?)));
            if launch::identity(&self.scope.cgroup.0).ok() != identity {
                evidence
                    .caveats
                    .push("Its processes ended, and the limit with their cgroup.".into());
                break;
            }
            let ((hits, flaw), now) = (looked?, monotonic_now().min(record.end));
            if hits > 0 {
                evidence.landed += hits;
                evidence.series.landed[record.slice(now) as usize] += hits;
                evidence.first_hit_at.get_or_insert(now);
                evidence.last_hit_at = Some(now);
            }
            let is_last = !goes_on || !self.lease.is_live();
            if (call_roll || is_last)
                && let Some(absentee) = self.scope.absentee()?
            {
                evidence.gaps.push(format!("{absentee} left the cgroup that was limited"));
                break;
            }
            // Looked at after the settings, which the keeper restores when the lease is over.
            if is_last {
                break;
            }
            if let Some(flaw) = flaw {
                evidence.gaps.push(flaw);
                break;
            }
        }
        evidence.matched = evidence.landed;
        evidence.read_back = self.shown.iter().map(ToString::to_string).collect();
        self.meter.complete(&mut evidence);
        Ok(evidence)
    }

    fn flaw(&self, call_roll: bool) -> Result<Option<String>> {
        if let Some(changed) = self.shown.iter().find(|setting| !setting.is_shown()) {
            return Ok(Some(format!("somebody else changed {}", changed.file.display())));
        }
        if let Some((disk, path)) = self.device.as_ref().filter(|_| call_roll)
            && device::disk_of(Some(path)).ok().as_ref() != Some(disk)
        {
            return Ok(Some(format!("{} left the disk that was limited", path.display())));
        }
        let stranger = if call_roll { self.scope.stranger()? } else { None };
        Ok(stranger
            .map(|stranger| format!("{stranger} entered the cgroup, so the limit was lifted")))
    }
}
