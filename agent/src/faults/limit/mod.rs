//! Limits a target's CPU, memory or IO through the cgroup that holds it alone. It lands when the
//! kernel's counters show that the target ran into the limit.

mod device;
mod meter;
mod scope;
mod settings;

use std::{fs::File, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use landfall_agent_common::lease::SLICES;
use landfall_protocol::{Capability, Evidence, Fault, LabNetwork, Limit, Resource, monotonic_now};

use self::{
    meter::Meter,
    scope::Scope,
    settings::{OldValues, Settings},
};
use super::{Family, FaultContext, Injector, Mechanism, OnRestart, ProbeLab};
use crate::{
    safety::{Lease, LeasedChange, UndoKind, Undoable},
    sys::{Hierarchy, Wakeup, Worker, identity},
    tracer::stats,
};

pub const FAMILY: Family = Family {
    mechanism: |fault| match fault {
        Fault::Limit(options) => Some(Box::new(options)),
        _ => None,
    },
    probes: &[
        (Capability::LimitCpu, |lab| probe(lab, Resource::Cpu), PROBE_HELP),
        (Capability::LimitMemory, |lab| probe(lab, Resource::Memory), PROBE_HELP),
        (Capability::LimitIo, |lab| probe(lab, Resource::Io), PROBE_HELP),
    ],
    undo_kinds: &[UndoKind::of::<OldValues>()],
    helpers: &[],
};

const TICK: Duration = Duration::from_millis(20);
/// Listing a process tree is slow.
const TICKS_BETWEEN_MEMBER_CHECKS: u64 = 25;
const CGROUP_GONE: &str = "Its processes ended, and the limit with their cgroup.";
const PROBE_HELP: &str = "mount the controller's version 1 hierarchy, or list it in the \
    cgroup.subtree_control of a cgroup above the agent's";

impl Mechanism for Limit {
    fn on_restart(&self) -> OnRestart {
        OnRestart::REARM
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let (members, data) = (context.processes()?, context.nodes.folder(context.target).ok());
        self.check()?;
        let path = self.path.clone().or(data);
        let device =
            self.resource.is_of_a_device().then(|| device::disk_of(path.as_deref())).transpose()?;
        let scope = Scope::find(context.target, members, self.resource)?;
        let settings = Settings::take(&scope, self, device.as_deref())?;
        let lease = Lease::standalone()?;
        let change = LeasedChange::record(&settings.old_values(), &lease)?;
        let (limit, device) = (self.clone(), device.zip(path));
        Ok(Box::new(Limited { scope, limit, device, lease, watching: None, change, settings }))
    }
}

struct Limited {
    scope: Scope,
    limit: Limit,
    /// A disk, and the path that led to it.
    device: Option<(String, PathBuf)>,
    lease: Arc<Lease>,
    watching: Option<Worker<Result<Evidence>>>,
    // Fields drop in this order: the old values are back before another fault can take them.
    change: LeasedChange,
    settings: Settings,
}

impl Injector for Limited {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn apply(&mut self) -> Result<()> {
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
        let old = self.settings.old_values();
        self.watching = Some(Worker::start("limit", move |wakeup| {
            let evidence = watch.run(&wakeup);
            // A limit that nobody watches is lifted at once. Healing tries again, and reads back.
            _ = old.undo();
            evidence
        })?);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let Self { watching, change, settings, .. } = *self;
        let watched = watching.map(Worker::finish);
        change.undo()?;
        let mut evidence = watched.transpose()?.transpose()?.unwrap_or_default();
        evidence.gaps.extend(settings.unrestored());
        Ok(evidence)
    }
}

fn probe(lab: &mut ProbeLab, resource: Resource) -> Result<String> {
    lab.recreate(LabNetwork::Loopback, &[resource])?;
    let (node, name) =
        (lab.node()?, settings::files(Hierarchy::of(resource)?.version, resource)[0]);
    let mut cgroups = node.v1_cgroups.iter().chain([&node.cgroup]);
    let found = cgroups.any(|cgroup| File::options().write(true).open(cgroup.0.join(name)).is_ok());
    ensure!(found, "a node's cgroup has no writable {name}");
    Ok(format!("a node has a cgroup of its own, with a writable {name}"))
}

struct Watch {
    meter: Meter,
    scope: Scope,
    device: Option<(String, PathBuf)>,
    shown: Vec<settings::Setting>,
    lease: Arc<Lease>,
}

impl Watch {
    fn run(mut self, wakeup: &Wakeup) -> Result<Evidence> {
        let (mut evidence, record) = (Evidence::default(), self.lease.record());
        evidence.series.landed = vec![0; SLICES as usize];
        let cgroup_id = identity(&self.scope.cgroup.0).ok();
        for tick in 1.. {
            // Known before the counters are read, so that their last reading is from after the end.
            let is_last = !wakeup.wait(None, Some(TICK)) || !self.lease.is_live();
            let check_members = tick % TICKS_BETWEEN_MEMBER_CHECKS == 0;
            let looked =
                self.meter.new_hits().and_then(|hits| Ok((hits, self.problem(check_members)?)));
            if identity(&self.scope.cgroup.0).ok() != cgroup_id {
                evidence.caveats.push(CGROUP_GONE.into());
                break;
            }
            let ((hits, problem), now) = (looked?, monotonic_now().min(record.end));
            stats::add_hits(&mut evidence, &record, now, hits);
            if (check_members || is_last)
                && let Some(escapee) = self.scope.escapee()?
            {
                evidence.gaps.push(format!("{escapee} left the cgroup that was limited"));
                break;
            }
            if is_last {
                break;
            }
            // Looked at after the settings, which the helper restores when the lease is over.
            if let Some(problem) = problem.filter(|_| self.lease.is_live()) {
                evidence.gaps.push(problem);
                break;
            }
        }
        evidence.read_back = self.shown.iter().map(ToString::to_string).collect();
        self.meter.complete(&mut evidence);
        Ok(evidence)
    }

    fn problem(&self, check_members: bool) -> Result<Option<String>> {
        if let Some(changed) = self.shown.iter().find(|setting| !setting.is_shown()) {
            return Ok(Some(format!("somebody else changed {}", changed.file.display())));
        }
        if let Some((disk, path)) = self.device.as_ref().filter(|_| check_members)
            && device::disk_of(Some(path)).ok().as_ref() != Some(disk)
        {
            return Ok(Some(format!("{} left the disk that was limited", path.display())));
        }
        let outsider = if check_members { self.scope.outsider()? } else { None };
        Ok(outsider
            .map(|outsider| format!("{outsider} entered the cgroup, so the limit was lifted")))
    }
}
