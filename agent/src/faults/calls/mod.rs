//! Faults on the syscalls of a running program, by the cheapest mechanism that this kernel has.
//!
//! - A security hook fails a call in the kernel, but only some calls have a fitting hook.
//! - A trap stops a thread for the tracer once a selected call has run. Other calls stay in the kernel.
//! - Stepping stops a thread at every call, and is the only other way to keep one from running.

mod automaton;
pub mod bypass;
mod function;
mod hooked;
mod programs;
mod traced;

use anyhow::Result;
use landfall_protocol::{CallEffect, CallFault, FunctionCall, ParsedCalls, syscall};

pub use self::programs::forget_kernel_types;
use self::{hooked::Hooked, programs::Programs, traced::Traced};
use super::Injector;
use crate::{
    lab::Node,
    processes::Processes,
    tracer::{OnFire, Tracers},
};

pub fn prepare(
    target: Processes,
    node: Option<&Node>,
    fault: &CallFault,
    tracers: &mut Tracers,
    on_fire: OnFire,
) -> Result<Box<dyn Injector>> {
    let parsed = fault.parse()?;
    let mut programs = Programs::load(&target, Some((fault, &parsed)))?;
    let caveats = caveats(fault, &parsed);
    if hooked::attach(&mut programs, &target, fault, &parsed) {
        return Ok(Box::new(Hooked::new(programs, caveats)?));
    }
    let traced = Traced::calls(programs, target, fault, &parsed, caveats, tracers, on_fire)?;
    Ok(Box::new(traced.covering_starts_of(node)))
}

pub fn prepare_function(
    target: Processes,
    call: &FunctionCall,
    tracers: &mut Tracers,
    on_fire: OnFire,
) -> Result<Box<dyn Injector>> {
    call.check()?;
    Ok(Box::new(Traced::function(target, call, tracers, on_fire)?))
}

fn caveats(fault: &CallFault, ParsedCalls { after, .. }: &ParsedCalls) -> Vec<String> {
    let syncs = |calls: &[_]| calls.iter().any(|call| syscall::SYNC.contains(call));
    let fails = matches!(fault.effect, CallEffect::Fail { .. });
    let ran = (fails && !after.is_empty()).then(|| match syncs(after) {
        true => "Each failed call really ran, so this tests error handling, not durability.",
        false => "Each failed call really ran.",
    });
    ran.into_iter().map(Into::into).collect()
}
