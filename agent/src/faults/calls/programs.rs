//! One fault's copy of the programs on syscalls.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
use aya::{
    Btf,
    programs::{FExit, ProgramError, RawTracePoint, links::FdLink},
};
use landfall_agent_common::{
    calls::{Operands, Rule, SyscallSet},
    files::FileRecord,
};
use landfall_protocol::{
    CallFault, Evidence, ParsedCalls,
    syscall::{self, Selection, Syscall, names},
};

use super::bypass::{Bypasses, Files};
use crate::{
    arch::{
        kernel_names::{COMPAT_SYSCALL_FUNCTION, syscall_function},
        syscalls,
    },
    bpf::{Loaded, btf, offsets, program},
    faults::counted,
    safety::Lease,
    target::Processes,
    tracer::{self, stats},
};

/// Set to `tracepoint` to do without security hooks and fexit on a kernel that has them.
const HOOK_VARIABLE: &str = "LANDFALL_CALL_HOOK";
const LISTED_FILES: u32 = 64;
const LISTED_BYPASSES: usize = 8;
/// Each fexit program takes a while to attach.
const MAX_FEXITS: usize = 12;

/// The kernel's policy does not change, and asking means parsing its types.
static TRAMPOLINES_REFUSED: AtomicBool = AtomicBool::new(false);

pub struct Programs {
    /// Dropping them detaches the programs.
    pub links: Vec<FdLink>,
    pub loaded: Loaded,
    pub lease: Arc<Lease>,
    pub rule: Rule,
    pub bypasses: Bypasses,
    /// The calls that the user has named, and then all that are selected.
    named: Vec<Syscall>,
    selected: Vec<Syscall>,
    /// The programs whose skipped runs would be a gap.
    pub attached: Vec<OwnedFd>,
}

fn set<'a>(calls: impl IntoIterator<Item = &'a Syscall>) -> SyscallSet {
    syscalls::numbered(calls).map(|(_, number)| number).collect()
}

fn operands(selection: &Selection, call: Syscall) -> Result<Operands> {
    let (operands, registers) = (selection.operands(call), offsets::get()?.layout.arguments);
    let [file, source] =
        [operands.file, operands.source].map(|position| position.map_or(0, |at| registers[at]));
    let (only_synced, is_copy) =
        (operands.only_synced.into(), syscall::COPY.contains(&call).into());
    Ok(Operands { file, source, only_synced, is_copy })
}

impl Programs {
    pub fn load(target: &Processes, fault: Option<(&CallFault, &ParsedCalls)>) -> Result<Self> {
        let mut loaded =
            Loaded::new(program::CALLS, |it| _ = it.map_max_entries("FILES", LISTED_FILES))?;
        loaded.aim_at(target)?;
        // The lower half is no descriptor.
        let mut rule = Rule { cookie: fastrand::u64(..) | 1 << 31, ..Rule::default() };
        let (mut selection, mut selected, mut files) = (&Selection::default(), vec![], Files::Any);
        if let Some((fault, parsed @ ParsedCalls { before, after, errno, path, .. })) = fault {
            (selection, selected) = (&parsed.selection, [&before[..], after].concat());
            (rule.before, rule.after, rule.choice) =
                (set(before), set(after), tracer::choice(fault));
            rule.errno = errno.map_or(0, |errno| errno as u64);
            files = path.as_ref().map_or(Files::Any, Files::Matching);
        }
        let bypasses = Bypasses::watch(&mut loaded, target, (selection, &selected), files)?;
        if matches!(files, Files::Matching(_)) && bypasses.filters_in_kernel {
            rule.filtered = set(selected.iter().filter(|it| syscall::descriptor(**it).is_some()));
        }
        for (call, number) in syscalls::numbered(&selected) {
            loaded.set("OPERANDS", number, &operands(selection, call)?)?;
        }
        let named = selection.named.iter().copied().filter(|it| selected.contains(it)).collect();
        let (lease, links, attached) = (Lease::in_map(loaded.lease_map()?, 0)?, vec![], vec![]);
        let mut programs = Self { links, loaded, lease, rule, bypasses, named, selected, attached };
        programs.rule.noted = set(&programs.noted());
        programs.loaded.set("RULE", 0, &programs.rule)?;
        Ok(programs)
    }

    /// The tracer names itself with an fsync.
    fn noted(&self) -> Vec<Syscall> {
        let mut noted = Vec::from_iter(syscall::relatives(&self.selected).chain([names::fsync]));
        noted.extend(self.selected.iter().copied().chain(self.bypasses.calls()));
        noted.retain(|call| syscalls::number(*call).is_some());
        noted.sort_unstable();
        noted.dedup();
        noted
    }

    /// Runs `attach`, for programs that go by the kernel's types. If the kernel does not take them,
    /// it leaves none attached and says so.
    pub fn try_trampolines(&mut self, attach: impl FnOnce(&mut Self, &Btf) -> Result<()>) -> bool {
        let attempt = || {
            let is_unwanted = std::env::var_os(HOOK_VARIABLE).is_some_and(|it| it == "tracepoint");
            ensure!(!is_unwanted && !TRAMPOLINES_REFUSED.load(Ordering::Relaxed), "not on offer");
            attach(self, &*btf::parsed_types()?)
        };
        let Err(error) = attempt() else { return true };
        tracing::debug!("no security hook or fexit: {error:#}");
        if let Some(ProgramError::LoadError { io_error, .. }) = error.downcast_ref() {
            TRAMPOLINES_REFUSED
                .fetch_or(io_error.raw_os_error() == Some(libc::EPERM), Ordering::Relaxed);
        }
        self.links.clear();
        false
    }

    /// Sees the noted calls as they return, and names the way. With `cheapest`, a program on each
    /// of them is tried first, which spares all other calls of the host.
    pub fn attach_to_exits(&mut self, cheapest: bool) -> Result<&'static str> {
        let noted = self.noted();
        let on_each = |programs: &mut Self, types: &Btf| {
            let functions = noted.iter().map(|call| ("landfall_fexit", syscall_function(call)));
            let compat = ("landfall_compat", COMPAT_SYSCALL_FUNCTION.into());
            for (name, function) in functions.chain([compat]) {
                let program: &mut FExit = programs.loaded.program(name)?;
                program.load(&function, types)?;
                let link = program.attach()?;
                programs.links.push(program.take_link(link)?.into());
                programs.attached.push(program.fd()?.as_fd().try_clone_to_owned()?);
                program.unload()?;
            }
            Ok(())
        };
        if cheapest && noted.len() <= MAX_FEXITS && self.try_trampolines(on_each) {
            return Ok("fexit");
        }
        let program: &mut RawTracePoint = self.loaded.program("landfall_trap")?;
        program.load().context("the kernel refused the trap program")?;
        let link = program.attach("sys_exit").context("cannot attach to the syscall tracepoint")?;
        self.links.push(program.take_link(link)?.into());
        self.attached.push(program.fd()?.as_fd().try_clone_to_owned()?);
        Ok("tracepoint")
    }

    /// Adds what got past the fault: the work that went round the syscalls, and skipped runs.
    pub fn add_escapes(&mut self, evidence: &mut Evidence) -> Result<()> {
        let missed = self.attached.iter().map(program::missed_runs).sum::<Result<u64>>()?
            + self.bypasses.missed_runs()?;
        if missed > 0 {
            evidence.gaps.push(format!("the kernel skipped the fault {}", counted(missed, "time")));
        }
        let was_armed = self.lease.was_armed();
        let bypasses = if was_armed { self.bypasses.finish(&mut self.loaded)? } else { Vec::new() };
        evidence.add_escaped(bypasses.iter().map(|bypass| bypass.count).sum());
        let listed = bypasses.iter().take(LISTED_BYPASSES);
        evidence.gaps.extend(listed.map(|bypass| format!("{bypass} went round the fault")));
        Ok(())
    }

    /// The selected calls, then those that were made instead, then the files that did not match.
    pub fn describe_calls(&mut self, mut files: BTreeMap<String, u64>) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        let (named, relatives) = (&self.named, Vec::from_iter(syscall::relatives(&self.named)));
        for (syscall, number) in syscalls::numbered(named.iter().chain(&relatives)) {
            let calls = self.loaded.get("SEEN", number)?;
            if calls > 0 || named.contains(&syscall) {
                lines.push(counted(calls, &format!("{syscall} call")));
            }
        }
        for (_, path, counts) in self.loaded.files()? {
            let calls = Some(counts[FileRecord::RULED_OUT]).filter(|calls| *calls > 0);
            calls.into_iter().for_each(|calls| stats::add(&mut files, &path, calls));
        }
        lines.extend(files.iter().map(|(file, calls)| format!("{calls} on {file}")));
        Ok(lines)
    }
}
