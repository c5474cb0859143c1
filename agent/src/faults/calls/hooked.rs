//! Fails calls in a security hook. Nothing leaves the kernel, and nothing is traced.

use std::{collections::BTreeMap, ffi::CStr, os::fd::AsFd, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use aya::programs::Lsm;
use landfall_agent_common::{
    calls::{Tally, ThreadKey},
    files::FileRecord,
};
use landfall_protocol::{
    CallEffect, CallFault, Evidence, ParsedCalls,
    syscall::{COPY, READ, Syscall, WRITE, names},
};

use super::programs::Programs;
use crate::{
    faults::Injector,
    safety::Lease,
    sys::{proc, wait_until},
    target::Processes,
    tracer::stats,
};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Hooked(Programs);

/// The program and the hook that see a call once, before it has done anything. The hook on opening
/// would not do: by then a new file has been made.
fn hook_for(syscall: &Syscall) -> Option<(&'static str, &'static str)> {
    if [READ, WRITE, COPY, &[names::fallocate]].concat().contains(syscall) {
        return Some(("landfall_file", "file_permission"));
    }
    (*syscall == names::connect).then_some(("landfall_connect", "socket_connect"))
}

/// False if the fault needs the tracer.
pub fn attach(
    programs: &mut Programs,
    target: &Processes,
    fault: &CallFault,
    parsed: &ParsedCalls,
) -> bool {
    let Some(mut hooks) = parsed.before.iter().map(hook_for).collect::<Option<Vec<_>>>() else {
        return false;
    };
    // Reading a file shows whether the kernel runs such hooks: it takes them even if it does not.
    hooks.extend(hook_for(&names::read));
    hooks.sort_unstable();
    hooks.dedup();
    matches!(fault.effect, CallEffect::Fail { .. })
        && parsed.after.is_empty()
        && programs.bypasses.filters_in_kernel
        && target.require_kernel_ids().is_ok()
        && programs.try_trampolines(|programs, types| {
            for (name, hook) in hooks {
                let program: &mut Lsm = programs.loaded.program(name)?;
                program.load(hook, types)?;
                let link = program.attach()?;
                programs.links.push(program.take_link(link)?.into());
                programs.attached.push(program.fd()?.as_fd().try_clone_to_owned()?);
            }
            std::fs::read("/proc/self/comm")?;
            let runs = programs.loaded.get::<Tally>("TALLY", 0)?.hook_runs;
            ensure!(runs > 0, "bpf is not among the kernel's security modules");
            Ok(())
        })
}

impl Hooked {
    /// For programs that [`attach`] has hooked. What the hook cannot see shows as calls return.
    pub fn new(mut programs: Programs) -> Result<Self> {
        programs.rule.is_hooked = 1;
        programs.loaded.set("RULE", 0, &programs.rule)?;
        programs.attach_to_exits(false)?;
        Ok(Self(programs))
    }
}

impl Injector for Hooked {
    fn apply(&mut self) -> Result<()> {
        self.0.bypasses.look_at_mappings()
    }

    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.0.lease)
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let Self(mut programs) = *self;
        programs.links.clear();
        let mut read = || programs.loaded.get::<Tally>("TALLY", 0);
        let is_settled = || read().is_ok_and(|tally| tally.entered == tally.left);
        ensure!(wait_until(TIMEOUT, is_settled), "a call is still being counted");
        let tally = read()?;

        let landed = tally.candidates.min(programs.rule.choice.most);
        let mut evidence = Evidence {
            first_hit_at: (landed > 0).then_some(tally.first_hit),
            last_hit_at: (landed > 0).then_some(tally.last_hit),
            ..Evidence::counted("security hook", landed, tally.matched - landed, tally.escaped)
        };
        evidence.series.landed = tally.series.into();
        for (_, path, counts) in programs.loaded.files()? {
            let hits = Some(counts[FileRecord::HITS]).filter(|hits| *hits > 0);
            hits.into_iter().for_each(|hits| stats::add(&mut evidence.by_file, &path, hits));
        }
        for (ThreadKey { tid, pid, name }, hits) in programs.loaded.entries("THREADS")? {
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
            stats::add(&mut evidence.by_thread, &format!("{name} ({tid})"), hits);
            stats::add(&mut evidence.by_process, &proc::label(pid), hits);
        }
        programs.add_escapes(&mut evidence)?;
        if evidence.matched == 0 {
            evidence.seen_instead = programs.describe_calls(BTreeMap::new())?;
        }
        Ok(evidence)
    }
}
