//! All that the rest of the agent knows of one kind of fault.

use anyhow::Result;
use landfall_protocol::{Capability, Evidence, Fault, Probe, Target};

use super::{context::FaultContext, injector::Injector};
use crate::{
    nodes::Nodes,
    safety::{HelperProgram, LockSet, UndoKind},
};

/// A kind of fault, implemented on the type that holds its options.
pub trait Mechanism {
    /// The options of `fault`, if it is of this kind.
    fn from_fault(fault: &Fault) -> Option<Self>
    where
        Self: Sized;

    /// Tries `capability` on this host, if this mechanism provides it.
    fn probe(_capability: Capability) -> Option<Probe>
    where
        Self: Sized,
    {
        None
    }

    /// The kinds of change that the mechanism writes to the journal.
    fn undo_kinds() -> Vec<UndoKind>
    where
        Self: Sized,
    {
        Vec::new()
    }

    /// The helper processes that only this mechanism starts.
    fn helpers() -> Vec<HelperProgram>
    where
        Self: Sized,
    {
        Vec::new()
    }

    /// The targets that the options name, apart from the fault's own.
    fn other_targets(&mut self) -> &mut [Target] {
        &mut []
    }

    /// What to lock on the host, if another controller's fault could end this one by a side effect.
    fn locks(&self, _nodes: &Nodes, _target: &Target) -> Result<LockSet> {
        Ok(LockSet::default())
    }

    fn on_restart(&self) -> OnRestart;

    /// Under [`OnRestart::Rearm`], takes note of what the fault did before a restart.
    fn carry_over(&mut self, _before: &Evidence) {}

    /// Under [`OnRestart::Rearm`], whether the fault has nothing left to do.
    fn is_used_up(&self) -> bool {
        false
    }

    /// Does the slow work for the processes and the namespace that the target has now. The fault
    /// has no effect until it is armed.
    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>>;
}

/// What becomes of a fault on a service that its manager restarts.
#[derive(Clone, Copy)]
pub enum OnRestart {
    /// Nothing is done about a restart.
    Ignore,
    /// The fault is prepared and armed again for the new processes.
    Rearm {
        /// How many earlier copies of the fault stay in force beside the new copy.
        kept: usize,
        /// The fault changes nothing, so the time that it misses is no gap.
        only_watches: bool,
    },
    /// The fault ends the processes, and the manager is kept from starting others.
    HoldDown {
        /// The processes are sure to end once arming has begun.
        is_certain: bool,
    },
}

impl OnRestart {
    /// For a fault whose earlier copy ends with its processes.
    pub const REARM: Self = Self::Rearm { kept: 0, only_watches: false };
}

/// A mechanism's entry in its family's `MECHANISMS`.
pub struct Registration {
    pub from_fault: fn(&Fault) -> Option<Box<dyn Mechanism>>,
    pub probe: fn(Capability) -> Option<Probe>,
    pub undo_kinds: fn() -> Vec<UndoKind>,
    pub helpers: fn() -> Vec<HelperProgram>,
}

impl Registration {
    pub const fn of<M: Mechanism + 'static>() -> Self {
        Self {
            from_fault: |fault| Some(Box::new(M::from_fault(fault)?)),
            probe: M::probe,
            undo_kinds: M::undo_kinds,
            helpers: M::helpers,
        }
    }
}

/// The locks of a fault that a SIGCONT to the target, or a second tracer, would end.
pub fn process_locks(nodes: &Nodes, target: &Target) -> Result<LockSet> {
    let mut locks = LockSet::default();
    nodes.processes(target)?.add_locks(&mut locks)?;
    Ok(locks)
}
