//! Picks syscalls for a fault. It stops their threads for the tracer, counts those that get past
//! the tracer, or fails them by itself in a security hook.
#![no_std]
#![no_main]

#[path = "../bypass.rs"]
mod bypass;

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_NOEXIST,
    helpers::{
        bpf_get_current_comm, bpf_get_current_task_btf, bpf_send_signal_thread, bpf_task_pt_regs,
    },
    macros::{fexit, lsm, map, raw_tracepoint, uprobe},
    maps::{Array, HashMap, LruHashMap},
    programs::{FExitContext, LsmContext, ProbeContext, RawTracePointContext},
};
use aya_log_ebpf::{debug, warn};
use landfall_agent_common::{
    bypass::{CALL_OF_32_BITS, Interest},
    calls::{Note, Operands, Rule, SYSCALLS, Tally, ThreadKey, is_restart},
    files::FileRecord,
    lease::{Lease, Phase},
    lineage::GENERATIONS,
};
use landfall_agent_ebpf::{
    LOGGED_EVENTS, add, field,
    files::{Path, Unnamed},
    lease, next_number, now,
    scope::Task,
};

use self::bypass::{GLOB, LEFT_OUT, TOO_LONG, file_in, landfall_list_file};

#[map]
static RULE: Array<Rule> = Array::with_max_entries(1, 0);
#[map]
static OPERANDS: Array<Operands> = Array::with_max_entries(SYSCALLS, 0);
/// The kernel's id for the tracer, once it has named itself.
#[map]
static TRACER: Array<u32> = Array::with_max_entries(1, 0);
#[map]
static TALLY: Array<Tally> = Array::with_max_entries(1, 0);
/// The noted calls that the target made, by syscall number.
#[map]
static SEEN: Array<u64> = Array::with_max_entries(SYSCALLS, 0);
#[map]
static THREADS: HashMap<ThreadKey, u64> = HashMap::with_max_entries(1024, 0);
/// The threads that are in a copy on which the security hook has decided.
#[map]
static DECIDED: LruHashMap<u32, u32> = LruHashMap::with_max_entries(4096, 0);
/// By the thread's id as the tracer knows it.
#[map]
static NOTES: LruHashMap<u32, Note> = LruHashMap::with_max_entries(4096, 0);

const SIGCONT: u32 = 18;
const SIGSTOP: u32 = 19;
const PF_EXITING: u32 = 0x4;

/// Adds one to a field of the tally, and gives what it was.
macro_rules! count {
    ($field:ident) => {
        match TALLY.get_ptr_mut(0) {
            // SAFETY: the pointer is into a map value.
            Some(tally) => unsafe { add(&raw mut (*tally).$field, 1) },
            None => 0,
        }
    };
}

/// Sees every syscall of the host.
#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn landfall_trap(context: RawTracePointContext) -> i32 {
    on_exit(&context, context.arg(0), context.arg(1));
    0
}

/// Loaded once for each noted syscall, so that no other pays.
#[fexit]
pub fn landfall_fexit(context: FExitContext) -> i32 {
    // On arm64, calls of 32-bit programs pass here too. The next program counts those.
    if Task::current().is_some_and(|task| !task.is_in_32_bit_call()) {
        on_exit(&context, context.arg(0), context.arg(1));
    }
    0
}

/// Goes with those, on the function that all calls of 32-bit programs pass through.
#[fexit]
pub fn landfall_compat(_context: FExitContext) -> i32 {
    Task::current().and_then(on_32_bit_call);
    0
}

#[raw_tracepoint]
pub fn landfall_submit(context: RawTracePointContext) -> i32 {
    bypass::on_ring_request(context.arg(0), false, is_watched);
    0
}

#[raw_tracepoint]
pub fn landfall_finish(context: RawTracePointContext) -> i32 {
    bypass::on_ring_request(context.arg(1), true, is_watched);
    0
}

#[uprobe]
pub fn landfall_function(context: ProbeContext) -> u32 {
    on_function(&context);
    0
}

#[inline(always)]
fn on_exit(context: &impl EbpfContext, registers: u64, result: i64) -> Option<()> {
    let (rule, task) = (RULE.get(0)?, Task::current()?);
    let number = task.syscall(registers)?;
    if task.is_in_32_bit_call() {
        return on_32_bit_call(task);
    }
    if !rule.noted.holds(number) || is_restart(result) {
        return None;
    }
    let tracer = *TRACER.get(0)?;
    if tracer == 0 && task.first_argument(registers)? == rule.cookie {
        return TRACER.set(0, context.tgid(), 0).ok();
    }
    let (phase, held) = standing(task, tracer)?;
    next_number(&SEEN, number as u32);
    bypass::on_call(task, registers, number, result);
    let operands = OPERANDS.get(number as u32)?;
    // The hook or the tracer has seen this call on its way in.
    let was_met = match rule.is_hooked {
        0 => held && phase == Phase::Live && rule.before.holds(number),
        _ => operands.is_copy == 0 || DECIDED.remove(context.pid()).is_ok() || result <= 0,
    };
    if was_met || !(rule.before.holds(number) || rule.after.holds(number)) {
        return None;
    }
    let [file, source] = selected_files(task, registers, number);
    let is_selected = match rule.filtered.holds(number) {
        true => may_match(file) || may_match(source),
        false => operands.only_synced == 0 || file | source != 0,
    };
    is_selected.then(|| trap(context, task, held && phase == Phase::Live))?;
    // The thread does not stop before this program has ended.
    let note = Note { at: now(), first_argument: task.first_argument(registers)? };
    NOTES.insert(task.id_for_tracer().filter(|_| held)?, note, 0).ok()
}

#[inline(always)]
fn on_32_bit_call(task: Task) -> Option<()> {
    is_watched(task).then(|| bypass::count_unlisted(CALL_OF_32_BITS))?
}

/// The file that a call works on and the one that it copies from, each if the fault is about it,
/// and else zero.
#[inline(always)]
fn selected_files(task: Task, registers: u64, number: u64) -> [u64; 2] {
    let Some(operands) = OPERANDS.get(number as u32) else { return [0; 2] };
    let at = |register| if register == 0 { 0 } else { file_in(task, registers, register) };
    let file = at(operands.file);
    let counts = operands.only_synced == 0 || bypass::is_synced_call(registers, number, file);
    [if counts { file } else { 0 }, at(operands.source)]
}

/// A file that the glob rules out is counted as such.
#[inline(always)]
fn may_match(file: u64) -> bool {
    // The tracer can read a path of any length.
    file != 0 && matches!(landfall_list_file(file, Interest::NOT_MATCHING, 0), LEFT_OUT | TOO_LONG)
}

#[inline(always)]
fn is_watched(task: Task) -> bool {
    TRACER.get(0).is_some_and(|tracer| standing(task, *tracer).is_some())
}

#[inline(always)]
fn on_function(context: &ProbeContext) -> Option<()> {
    let task = Task::current()?;
    let (phase, held) = standing(task, *TRACER.get(0)?)?;
    trap(context, task, held && phase == Phase::Live);
    Some(())
}

/// For a task of the target in the fault's window: the lease's phase, and whether the tracer holds
/// the task.
#[inline(always)]
fn standing(task: Task, tracer: u32) -> Option<(Phase, bool)> {
    let (lease, in_cgroup) = (lease(0)?, task.is_in_cgroup());
    if in_cgroup == Some(false) {
        return None;
    }
    let held = is_held(task, task.address, tracer);
    let in_target = match RULE.get(0)?.is_hooked {
        _ if in_cgroup.is_some() || held => true,
        0 => has_held_ancestor(task, tracer)?,
        _ => task.is_in_tree(),
    };
    Some((lease.phase(now()), held)).filter(|(phase, _)| in_target && *phase != Phase::Off)
}

/// Nobody would resume a thread that the tracer does not hold, or that it is about to let go.
#[inline(always)]
fn trap(context: &impl EbpfContext, task: Task, can_be_resumed: bool) {
    let is_being_let_go = || {
        let flags = field(task.address, task.scope.parent)
            .and_then(|it| field::<u32>(it, task.scope.flags));
        flags.is_none_or(|flags| flags & PF_EXITING != 0)
    };
    let trapped = can_be_resumed && !is_being_let_go() && signal(SIGSTOP);
    // A virtual CPU can stand still between the look and the stop, for as long as the tracer takes
    // to die. Its dead-man pipe has then fired too early.
    if trapped && (is_being_let_go() || field::<u32>(task.address, task.scope.ptrace) == Some(0)) {
        signal(SIGCONT);
    }
    if trapped && count!(trapped) < LOGGED_EVENTS {
        debug!(context, "trapped a call of thread {}", context.pid());
    } else if !trapped && count!(escaped) < LOGGED_EVENTS {
        warn!(context, "could not trap a call of thread {}", context.pid());
    }
}

#[inline(always)]
fn signal(number: u32) -> bool {
    // SAFETY: the helper takes a plain number.
    unsafe { bpf_send_signal_thread(number) == 0 }
}

#[inline(always)]
fn is_held(Task { scope, .. }: Task, thread: u64, tracer: u32) -> bool {
    let parent = || field::<u32>(field(thread, scope.parent)?, scope.lineage.tgid);
    field::<u32>(thread, scope.ptrace).is_some_and(|flags| flags != 0) && parent() == Some(tracer)
}

#[inline(always)]
fn has_held_ancestor(task: Task, tracer: u32) -> Option<bool> {
    let lineage = &task.scope.lineage;
    let mut ancestor = field(task.address, lineage.group_leader)?;
    for _ in 0..GENERATIONS {
        if is_held(task, ancestor, tracer) {
            return Some(true);
        }
        ancestor = field(ancestor, lineage.real_parent).filter(|parent| *parent != ancestor)?;
    }
    Some(false)
}

#[lsm]
pub fn landfall_file(context: LsmContext) -> i32 {
    deny(&context, Some(context.arg(0))).unwrap_or(0)
}

#[lsm]
pub fn landfall_connect(context: LsmContext) -> i32 {
    deny(&context, None).unwrap_or(0)
}

/// The error for a call that is hit.
#[inline(always)]
fn deny(context: &LsmContext, file: Option<u64>) -> Option<i32> {
    if TALLY.get(0)?.hook_runs == 0 {
        count!(hook_runs);
    }
    let (rule, task, _) = (RULE.get(0)?, Task::current()?, lease(0)?);
    // SAFETY: the helpers take no arguments, and the task that the first returns.
    let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64;
    let number = task.syscall(registers)?;
    let is_targets = rule.before.holds(number)
        && !task.is_in_32_bit_call()
        && task.is_in_cgroup().unwrap_or_else(|| task.is_in_tree())
        // A stacked filesystem asks again, about the file underneath.
        && file.is_none_or(|file| selected_files(task, registers, number).contains(&file));
    if !is_targets {
        return None;
    }
    // Either the agent sees this count after disarming, or this task sees the lease disarmed.
    count!(entered);
    let is_hit =
        lease(0).and_then(|lease| choose(context, task, number, file.unwrap_or(0), &lease));
    count!(left);
    // Newer verifiers want proof that a hook returns an error's number, and cannot follow a negation.
    is_hit.map(|()| core::hint::black_box(-(rule.errno as i32)) | -256)
}

#[inline(always)]
fn choose(context: &LsmContext, task: Task, number: u64, file: u64, lease: &Lease) -> Option<()> {
    let (rule, now) = (RULE.get(0)?, now());
    let phase = Some(lease.phase(now)).filter(|phase| *phase != Phase::Off)?;
    let is_copy = OPERANDS.get(number as u32)?.is_copy != 0;
    let path = Path::of(file, &task.scope.files, Some(GLOB.get(0)?));
    let can_tell = match &path {
        _ if !rule.filtered.holds(number) => true,
        // That is counted as the call returns.
        Ok(path) if !path.matches && is_copy => return None,
        Ok(path) if !path.matches => return path.count(FileRecord::RULED_OUT, [1]).and(None),
        Ok(_) => true,
        Err(Unnamed::NoPath) => return None,
        Err(Unnamed::TooLong) => false,
    };
    if is_copy {
        DECIDED.insert(context.pid(), 0, u64::from(BPF_NOEXIST)).ok()?;
    }
    if phase == Phase::Lapsed || !can_tell {
        count!(escaped);
        return None;
    }
    rule.choice.hits(count!(matched) + 1, || count!(candidates)).then_some(())?;
    if let Ok(path) = &path {
        path.count(FileRecord::HITS, [1]);
    }
    count_hit(context, lease, now);
    Some(())
}

#[inline(always)]
fn count_hit(context: &LsmContext, lease: &Lease, now: u64) -> Option<()> {
    let slice = core::hint::black_box(lease.slice(now) as usize);
    // SAFETY: the pointer is to a map value. Of two tasks' times, either will do.
    let tally = unsafe { &mut *TALLY.get_ptr_mut(0)? };
    // SAFETY: the pointer is into that value.
    unsafe { add(tally.series.get_mut(slice)?, 1) };
    if tally.first_hit == 0 {
        tally.first_hit = now;
    }
    tally.last_hit = now;
    let thread =
        ThreadKey { tid: context.pid(), pid: context.tgid(), name: bpf_get_current_comm().ok()? };
    let _ = THREADS.insert(thread, 0, u64::from(BPF_NOEXIST));
    // SAFETY: the pointer is to a map value.
    unsafe { add(THREADS.get_ptr_mut(thread)?, 1) };
    Some(())
}
