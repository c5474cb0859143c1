//! Faults that the tracer carries out, with a kernel program to pick calls or count escapes.

use std::{os::fd::AsFd, sync::Arc};

use anyhow::{Context, Result};
use aya::programs::{
    UProbe,
    uprobe::{UProbeAttachLocation, UProbeScope},
};
use landfall_agent_common::calls::Tally;
use landfall_protocol::{CallEffect, CallFault, Evidence, FunctionCall, ParsedCalls, syscall};

use super::{
    function::{self, Site},
    programs::Programs,
};
use crate::{
    arch::syscalls,
    faults::{FaultContext, Injector},
    safety::Lease,
    target::Processes,
    tracer::{Assignment, JobHandle, Task},
};

const FUNCTION_CAVEAT: &str =
    "Calls that were inlined, and those of processes that start later, are not seen.";

const FILTER_CAVEAT: &str = "The target has a seccomp filter. Under one, only calls on a descriptor \
                             or a path can be kept from running, and others escape.";
const STEPPING_CAVEAT: &str = "Each thread was interrupted once at the start, which cuts a waiting \
                               write short and restarts a timeout.";

pub struct Traced {
    // Fields drop in this order: the traps stop before the tracer is let go.
    programs: Programs,
    job: JobHandle,
    mechanism: String,
    caveats: Vec<String>,
    is_slow: bool,
    /// For a trigger on a function.
    function: Option<String>,
    traced_starts: Option<Arc<()>>,
}

fn begin(
    programs: &Programs,
    target: Processes,
    task: Task,
    context: FaultContext,
) -> Result<JobHandle> {
    let (cookie, lease_map) = (programs.rule.cookie, programs.lease.map_id);
    let notes_map = Some(programs.loaded.map_id("NOTES")?);
    let assignment = Assignment { task, cookie, lease_map, notes_map };
    context.state.tracers.begin(target, &assignment, &programs.lease, context.on_fire)
}

impl Traced {
    pub fn calls(
        mut programs: Programs,
        target: Processes,
        fault: &CallFault,
        ParsedCalls { before, after, .. }: &ParsedCalls,
        context: FaultContext,
    ) -> Result<Self> {
        let hook = programs.attach_to_exits(before.is_empty())?;
        let mechanism = match (before.is_empty(), after.is_empty()) {
            (true, _) => format!("{hook} trap"),
            (false, true) => "stepping".into(),
            (false, false) => format!("stepping and {hook} trap"),
        };
        let mut caveats = Vec::new();
        if matches!(fault.effect, CallEffect::Fail { .. }) && !after.is_empty() {
            let syncs = after.iter().any(|call| syscall::SYNC.contains(call));
            let meaning = if syncs { ", so this tests error handling, not durability" } else { "" };
            caveats.push(format!("Each failed call really ran{meaning}."));
        }
        caveats.extend((!before.is_empty()).then(|| STEPPING_CAVEAT.into()));
        caveats.extend(syscalls::replaced(&syscall::named(&fault.calls.syscalls)?).map(
            |(named, hit)| format!("This CPU has no {named}, so each use of {hit} was selected."),
        ));
        let node = context.lab_node();
        let job = begin(&programs, target, Task::Calls(fault.clone()), context)?;
        let is_slow = matches!(fault.effect, CallEffect::Slow { .. });
        // Otherwise the first calls of a node that is started meanwhile would escape.
        let traced_starts = node.map(|node| node.start_only_when_traced());
        Ok(Self { programs, job, mechanism, caveats, is_slow, function: None, traced_starts })
    }

    pub fn function(target: Processes, call: &FunctionCall, context: FaultContext) -> Result<Self> {
        let sites = function::find(&target, &call.name)?;
        let mut programs = Programs::load(&target, None)?;
        // Only for the tracer to name itself.
        programs.attach_to_exits(false)?;
        let job = begin(&programs, target, Task::Function { nth: call.nth }, context)?;
        programs.links.clear();

        let program: &mut UProbe = programs.loaded.program("landfall_function")?;
        program.load().context("the kernel refused the program for functions")?;
        // Process by process, so that others which run the same file get no breakpoint.
        for Site { pid, file, offset } in sites {
            let at = UProbeAttachLocation::AbsoluteOffset(offset);
            let attached = program.attach(at, file, UProbeScope::OneProcess(pid));
            attached.with_context(|| format!("cannot probe {}", call.name))?;
        }
        programs.attached.push(program.fd()?.as_fd().try_clone_to_owned()?);
        let (caveats, function) = (vec![FUNCTION_CAVEAT.into()], Some(call.name.clone()));
        Ok(Self {
            programs,
            job,
            mechanism: "uprobe trap".into(),
            caveats,
            is_slow: false,
            function,
            traced_starts: None,
        })
    }
}

impl Injector for Traced {
    fn apply(&mut self) -> Result<()> {
        self.programs.bypasses.look_at_mappings()
    }

    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.programs.lease)
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let Self { mut programs, job, mechanism, mut caveats, is_slow, function, traced_starts } =
            *self;
        drop(traced_starts);
        programs.links.clear();
        let (stats, mut gaps) = job.finish();
        gaps.extend(stats.escape_reasons.iter().cloned());
        caveats.extend(stats.met_seccomp_filter.then(|| FILTER_CAVEAT.into()));
        if stats.shared_traps && stats.traps_were_lost {
            gaps.push("a signal may have beaten a trap that it shared with another fault".into());
        }
        let tally: Tally = programs.loaded.get("TALLY", 0)?;
        let (spared, escaped) = stats.settle(tally.trapped);
        let mut evidence = Evidence {
            mechanism,
            spared,
            gaps,
            caveats,
            total_hold: is_slow.then_some(stats.total_hold),
            longest_hold: is_slow.then_some(stats.longest_hold),
            ..stats.hits
        };
        evidence.matched += spared;
        evidence.add_escaped(escaped + tally.escaped);
        programs.add_escapes(&mut evidence)?;
        if evidence.matched == 0 {
            evidence.seen_instead = programs.describe_calls(stats.other_files)?;
            evidence.seen_instead.extend(function.map(|name| format!("no call of {name}")));
        }
        Ok(evidence)
    }
}
