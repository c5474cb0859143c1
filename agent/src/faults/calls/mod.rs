//! Faults on the syscalls of a running program, by the cheapest mechanism that this kernel has.
//!
//! - A journalled volume fails a request for one of its files.
//! - A security hook fails a call in the kernel, but only some calls have a fitting hook.
//! - A trap stops a thread for the tracer once a selected call has run. Other calls stay in the kernel.
//! - Stepping stops a thread at every call, and is the only other way to keep one from running.

mod automaton;
mod bypass;
mod files;
mod function;
mod hooked;
mod observe;
mod probe;
mod programs;
mod traced;

use anyhow::Result;
use landfall_protocol::{CallEffect, CallFault, Evidence, Fault, FunctionCall, Target};

use self::{hooked::Hooked, programs::Programs, traced::Traced};
use super::{Family, FaultContext, Injector, Mechanism, OnRestart, OnVolume, process_locks};
use crate::{arch::syscalls, nodes::Nodes, safety::LockSet};

pub const FAMILY: Family = Family {
    mechanism: |fault| match fault {
        Fault::Calls(options) => Some(Box::new(options)),
        Fault::Function(options) => Some(Box::new(options)),
        Fault::Observe => Some(Box::new(observe::ObserveCalls)),
        _ => None,
    },
    probes: probe::PROBES,
    undo_kinds: &[],
    helpers: &[],
};

impl Mechanism for CallFault {
    fn locks(&self, nodes: &Nodes, target: &Target) -> Result<LockSet> {
        process_locks(nodes, target)
    }

    fn on_restart(&self) -> OnRestart {
        // A trigger fires only once.
        if matches!(self.effect, CallEffect::Hold { .. }) {
            OnRestart::Ignore
        } else {
            OnRestart::REARM
        }
    }

    /// `nth` and `count` go on counting across a restart.
    fn carry_over(&mut self, before: &Evidence) {
        let calls = &mut self.calls;
        calls.count = calls.most().map(|most| most.saturating_sub(before.landed));
        calls.nth = calls.nth.map(|nth| nth.saturating_sub(before.matched).max(1));
    }

    fn is_used_up(&self) -> bool {
        self.calls.count == Some(0)
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let (target, parsed) = (context.processes()?, self.parse_for(syscalls::in_place_of)?);
        if let Some(volume) = context.nodes.journalled(context.target)
            && let Some(fault) = files::for_volume((self, &parsed), volume, &target)?
        {
            return OnVolume::boxed(volume, fault);
        }
        let mut programs = Programs::load(&target, Some((self, &parsed)))?;

        if hooked::attach(&mut programs, &target, self, &parsed) {
            return Ok(Box::new(Hooked::new(programs)?));
        }
        Ok(Box::new(Traced::calls(programs, target, self, &parsed, context)?))
    }
}

impl Mechanism for FunctionCall {
    fn locks(&self, nodes: &Nodes, target: &Target) -> Result<LockSet> {
        process_locks(nodes, target)
    }

    fn on_restart(&self) -> OnRestart {
        OnRestart::Ignore
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let target = context.processes()?;
        self.check()?;
        Ok(Box::new(Traced::function(target, self, context)?))
    }
}
