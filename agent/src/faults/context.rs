//! What a mechanism is given to prepare a fault with.

use std::{any::Any, sync::Arc, time::Duration};

use anyhow::Result;
use landfall_protocol::Target;

use crate::{
    nodes::{Node, Nodes},
    safety::Leases,
    target::Processes,
    tracer::{OnFire, Tracers},
};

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
    pub families: Vec<Box<dyn FamilyState>>,
    pub leases: Arc<Leases>,
    pub tracers: Tracers,
}

/// What one family keeps from one fault of a connection to the next.
pub trait FamilyState: Any {
    /// Releases what has been idle for long enough, and says when to call again.
    fn release_idle(&mut self) -> Option<Duration>;

    /// Called before the lab is destroyed.
    fn forget_lab(&mut self);
}

impl ConnectionState {
    /// A family's state, which is made on first use.
    pub fn family<T: FamilyState + Default>(&mut self) -> &mut T {
        if !self.families.iter().any(|state| (&**state as &dyn Any).is::<T>()) {
            self.families.push(Box::new(T::default()));
        }
        let mut all = self.families.iter_mut();
        all.find_map(|state| (&mut **state as &mut dyn Any).downcast_mut()).expect("it was added")
    }
}
