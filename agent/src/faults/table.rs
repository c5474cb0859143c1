//! One connection's faults, from `prepare` to `heal`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use landfall_protocol::{Event, Evidence, FaultId, Nanos, Refusal, Target, monotonic_now};

use super::{
    factory,
    injector::{self, Injector},
    mechanism::{ConnectionState, FaultContext, Mechanism},
};
use crate::{
    nodes::Nodes,
    safety::{HostLock, journal},
};

const MAX_FAULTS: usize = 1_024;
/// How soon a service's restart is noticed, for the faults that follow it.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(2);

/// Dropping it heals every fault.
#[derive(Default)]
pub struct FaultTable {
    faults: BTreeMap<FaultId, Prepared>,
    pub state: ConnectionState,
    last_fault: FaultId,
}

struct Prepared {
    injector: Box<dyn Injector>,
    armed: bool,
    _lock: HostLock,
}

impl FaultTable {
    pub fn prepare(
        &mut self,
        nodes: &mut Nodes,
        target: &Target,
        mut mechanism: Box<dyn Mechanism>,
    ) -> Result<FaultId> {
        if self.faults.len() >= MAX_FAULTS {
            bail!(Refusal::bad_request(format!("{MAX_FAULTS} faults at once"), "heal some first"));
        }
        let target = &nodes.name(target)?;
        for other in mechanism.other_targets() {
            *other = nodes.name(other)?;
        }
        // A helper that has acted on a lapse is gone.
        nodes.ensure_undo_helpers(&self.state.leases)?;
        let wanted = mechanism.locks(nodes, target)?;
        let is_locking = !wanted.is_empty();
        let _lock = nodes.locks.take(wanted, target)?;
        if is_locking {
            // Or a later `cleanup` would undo a dead agent's fault here, and this one with it.
            journal::recover()?;
        }
        let (events, id) = (nodes.events.clone(), self.last_fault + 1);
        let on_fire = Box::new(move |at| events(Event::Triggered { fault: id, at }));
        let context = FaultContext { nodes, target, state: &mut self.state, on_fire };
        let injector = factory::prepare(mechanism, context)?;
        self.last_fault = id;
        self.faults.insert(id, Prepared { injector, armed: false, _lock });
        Ok(id)
    }

    pub fn arm(&mut self, nodes: &Nodes, ids: &[FaultId], until: Nanos) -> Result<Nanos> {
        self.require(ids, "arm prepared faults, once each", |fault| !fault.armed)?;
        let now = monotonic_now();
        let lasts = Duration::from_nanos(until.saturating_sub(now));
        for id in ids {
            self.faults.get_mut(id).map_or(Ok(()), |fault| fault.injector.pre_arm(lasts))?;
        }
        for id in ids {
            let Some(fault) = self.faults.get_mut(id) else { continue };
            fault.armed = true;
            if let Some(lease) = fault.injector.lease() {
                lease.arm(now, until)?;
                self.state.leases.add(lease);
            }
            fault.injector.apply()?;
            // The next start of a service may take long.
            self.follow_restarts(nodes);
        }
        Ok(now)
    }

    pub fn are_over(&self, ids: &[FaultId]) -> Result<bool> {
        self.require(ids, "ask about armed faults, once each", |fault| fault.armed)?;
        Ok(ids.iter().all(|id| self.faults[id].injector.is_over()))
    }

    pub fn heal(&mut self, ids: &[FaultId]) -> Result<Vec<Evidence>> {
        self.require(ids, "heal prepared faults, once each", |_| true)?;
        let healed: Vec<_> = ids.iter().filter_map(|id| self.faults.remove(id)).collect();
        // Finishing is slow, so every fault stops before the first is finished.
        healed.iter().for_each(|fault| fault.injector.disarm());
        Ok(healed.into_iter().map(|fault| injector::finish(fault.injector)).collect())
    }

    fn require(&self, ids: &[FaultId], help: &str, fits: fn(&Prepared) -> bool) -> Result<()> {
        for (position, id) in ids.iter().enumerate() {
            if !self.faults.get(id).is_some_and(fits) || ids[..position].contains(id) {
                bail!(Refusal::bad_request(format!("fault {id} is unknown or used up"), help));
            }
        }
        Ok(())
    }

    /// Follows restarts, releases what is no longer in use, and says when to call again.
    pub fn maintain(&mut self, nodes: &Nodes) -> Option<Duration> {
        let follow_in = self.follow_restarts(nodes).then_some(FOLLOW_INTERVAL);
        follow_in.into_iter().chain(self.state.network.release_idle()).min()
    }

    /// Says whether any fault follows restarts.
    fn follow_restarts(&mut self, nodes: &Nodes) -> bool {
        let all = self.faults.values_mut();
        all.fold(false, |any, fault| fault.injector.follow_restart(nodes, &mut self.state) | any)
    }
}

impl Drop for FaultTable {
    fn drop(&mut self) {
        // It refuses only ids that are not in the table.
        _ = self.heal(&Vec::from_iter(self.faults.keys().copied()));
        self.state.network.forget_lab();
    }
}
