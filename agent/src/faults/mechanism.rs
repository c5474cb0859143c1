//! All that the rest of the agent knows of a family of faults, and what it gives a mechanism.

use std::sync::Arc;

use anyhow::Result;
use landfall_protocol::{Evidence, Fault, Move, Peer, Target};

use super::{injector::Injector, network::Engines, probe::CapabilityProbe};
use crate::{
    nodes::{Node, Nodes},
    safety::{HelperProgram, Leases, LockSet, UndoKind},
    target::Processes,
    tracer::{OnFire, Tracers},
};

/// A family's entry in [`FAMILIES`](super::FAMILIES).
pub struct Family {
    /// The mechanism of a fault, if the fault is of this family.
    pub mechanism: fn(Fault) -> Option<Box<dyn Mechanism>>,
    pub probes: &'static [CapabilityProbe],
    /// The kinds of change that the family writes to the journal.
    pub undo_kinds: &'static [UndoKind],
    /// The helper processes that only this family starts.
    pub helpers: &'static [HelperProgram],
}

/// A kind of fault, implemented on the type that holds its options.
pub trait Mechanism {
    /// The targets that the options name, apart from the fault's own.
    fn other_targets(&mut self) -> &mut [Target] {
        &mut []
    }

    /// The addresses that the options name.
    fn peers(&self) -> &[Peer] {
        &[]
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
        /// The fault is on the namespace, and stays in force through a restart that keeps that.
        is_on_network: bool,
    },
    /// The fault ends the processes, and the manager is kept from starting others.
    HoldDown {
        /// The processes are sure to end once arming has begun.
        is_certain: bool,
    },
}

impl OnRestart {
    /// For a fault whose earlier copy ends with its processes.
    pub const REARM: Self = Self::Rearm { kept: 0, only_watches: false, is_on_network: false };
}

/// The locks of a fault that a SIGCONT to the target, or a second tracer, would end.
pub fn process_locks(nodes: &Nodes, target: &Target) -> Result<LockSet> {
    let mut locks = LockSet::default();
    nodes.processes(target)?.add_locks(&mut locks)?;
    Ok(locks)
}

pub struct FaultContext<'a> {
    pub nodes: &'a Nodes,
    pub target: &'a Target,
    pub state: &'a mut ConnectionState,
    pub on_fire: OnFire,
}

impl<'a> FaultContext<'a> {
    /// The target's processes, once the guards have passed them.
    pub fn processes(&self) -> Result<Processes> {
        self.nodes.processes(self.target)
    }

    pub fn lab_node(&self) -> Option<&'a Arc<Node>> {
        self.nodes.lab_node(self.target).ok().map(|(_, node)| node)
    }
}

/// What one connection's faults share.
#[derive(Default)]
pub struct ConnectionState {
    pub network: Engines,
    pub leases: Arc<Leases>,
    pub tracers: Tracers,
    /// Where replaced pods are now, oldest first.
    pub moves: Vec<Move>,
}
