//! A process that undoes a change when its lease is over. The kernel ends its own programs' faults,
//! and the watchdog acts on the agent's death, but neither would help with a frozen agent.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use landfall_protocol::{LEASE, Nanos, monotonic_now};

use super::{
    helper::{Helper, HelperEnd, HelperProgram},
    journal::{self, JournalEntry},
    lease::{Lease, LeaseView},
    undo::{Undo, Undoable},
};
use crate::sys::Worker;

const TICK: Duration = Duration::from_millis(10);

/// Drop the result before the change is undone, so that it cannot undo a later fault's change.
pub fn start(change: &impl Undoable, lease: &Lease) -> Result<Helper> {
    Helper::start(UNDO_HELPER, &([Undo::of(change)?], lease.map_id))
}

/// A change that is undone when a lease is over, when the agent dies, or on drop.
pub struct LeasedChange {
    // Fields drop in this order, as `start` asks.
    helper: Helper,
    entry: JournalEntry,
}

impl LeasedChange {
    /// Call it before the change is made.
    pub fn record(change: &impl Undoable, lease: &Lease) -> Result<Self> {
        Ok(Self { entry: journal::record(change)?, helper: start(change, lease)? })
    }

    pub fn undo(mut self) -> Result<()> {
        drop(self.helper);
        self.entry.undo()
    }
}

/// An undo helper for work that the agent does in one go. It acts only if the agent freezes
/// meanwhile.
pub struct FreezeGuard {
    lease: Arc<Lease>,
    _helper: Helper,
    _renewing: Worker,
}

impl FreezeGuard {
    /// The changes are undone in the order given.
    pub fn start(changes: &[Undo]) -> Result<Self> {
        let lease = Lease::standalone()?;
        let (helper, renewed) =
            (Helper::start(UNDO_HELPER, &(changes, lease.map_id))?, lease.clone());
        lease.arm(monotonic_now(), Nanos::MAX)?;
        let renewing = Worker::start("freeze guard", move |wakeup| {
            while wakeup.wait(None, Some(LEASE / 10)) {
                renewed.renew();
            }
        })?;
        Ok(Self { lease, _helper: helper, _renewing: renewing })
    }

    pub fn has_acted(&self) -> bool {
        !self.lease.is_live()
    }
}

pub const UNDO_HELPER: HelperProgram = HelperProgram { name: "undo-helper", run };

fn run() -> Result<()> {
    let (mut agent, (changes, lease_map)) = HelperEnd::open::<(Vec<Undo>, u32)>()?;
    let lease = LeaseView::open(lease_map)?;
    agent.answer(Ok(()));
    let mut was_live = false;
    while !agent.has_input(TICK) {
        let is_live = lease.is_live();
        was_live |= is_live;
        if lease.has_run_out() || (was_live && !is_live) {
            return changes.iter().try_for_each(|change| change.apply().map(drop));
        }
    }
    // The agent is dead, and its watchdog undoes the journal.
    Ok(())
}
