//! Thin wrappers of ptrace and its kin. They use libc because nix cannot name real-time signals,
//! which a tracer has to pass on.
#![expect(unsafe_code, reason = "raw syscalls")]

use std::{mem::MaybeUninit, ptr::without_provenance_mut};

use libc::{c_int, c_uint};
use nix::{errno::Errno, sys::ptrace, unistd::Pid};

const STEP: c_int = libc::SIGTRAP | 0x80;

/// What `waitpid` reports of a traced thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Stopped by the kernel program.
    Trapped,
    /// At the start or the end of a call, while it is stepped.
    Stepped,
    /// About to receive somebody else's signal.
    Signalled(c_int),
    /// Stopped with its whole process.
    Paused,
    /// Newly created, interrupted by the tracer, or its process was sent SIGCONT.
    Woken,
    Forked,
    Executed {
        former_tid: u32,
    },
    Died,
}

/// A request whose data is a plain number.
fn request(request: c_uint, tid: u32, data: c_int) -> Result<(), Errno> {
    // SAFETY: none of the requests made through here reads or writes the tracer's memory.
    Errno::result(unsafe { libc::ptrace(request, tid, 0usize, data as usize) }).map(drop)
}

/// # Safety
/// `request` must fill in a whole `T`.
pub unsafe fn fetch<T>(request: c_uint, tid: u32) -> Result<T, Errno> {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the buffer has the type that the caller promised, and is filled on success.
    unsafe {
        Errno::result(libc::ptrace(request, tid, 0usize, value.as_mut_ptr()))?;
        Ok(value.assume_init())
    }
}

/// Attaches without stopping the thread, and to all that it starts.
pub fn seize(tid: u32) -> Result<(), Errno> {
    let follow = libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC;
    // Without this, a step's stop is a SIGTRAP, which kills the thread if the tracer dies.
    request(libc::PTRACE_SEIZE, tid, follow | libc::PTRACE_O_TRACESYSGOOD)
}

pub fn interrupt(tid: u32) -> Result<(), Errno> {
    request(libc::PTRACE_INTERRUPT, tid, 0)
}

/// Resumes with a signal, or with none for 0. A failure means death, which is reported next.
pub fn resume(tid: u32, signal: c_int, stepping: bool) {
    _ = request(if stepping { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT }, tid, signal);
}

/// Leaves a thread in the stop that somebody else asked for.
pub fn stay_paused(tid: u32) {
    _ = request(libc::PTRACE_LISTEN, tid, 0);
}

/// The next change that is waiting, if any.
pub fn next_change() -> Option<(u32, Change)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let tid = unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL | libc::WNOHANG) };
    let tid = u32::try_from(tid).ok().filter(|tid| *tid != 0)?;
    let change = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Change::Died,
        (0, libc::SIGSTOP) if !sent_by_a_process(tid) => Change::Trapped,
        (0, STEP) => Change::Stepped,
        (0, signal) => Change::Signalled(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Change::Woken,
        (libc::PTRACE_EVENT_STOP, _) => Change::Paused,
        (libc::PTRACE_EVENT_EXEC, _) => {
            // SAFETY: the request fills in an unsigned long.
            let former = unsafe { fetch::<libc::c_ulong>(libc::PTRACE_GETEVENTMSG, tid) };
            Change::Executed { former_tid: former.map_or(tid, |former| former as u32) }
        }
        _ => Change::Forked,
    };
    Some((tid, change))
}

/// If the thread has stopped, whether that is at the start or the end of a call. The stop is left
/// for [`next_change`].
pub fn peek_at_stop(tid: u32) -> Result<Option<bool>, Errno> {
    let options = libc::WSTOPPED | libc::WEXITED | libc::__WALL | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeroes are a `siginfo_t`, which outlives the call, and `waitid` sets those
    // fields.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(libc::P_PID, tid, &raw mut info, options))?;
        Ok((info.si_pid() != 0)
            .then(|| info.si_code == libc::CLD_TRAPPED && info.si_status() == STEP))
    }
}

/// Where a thread describes its restartable sequences, if it has told the kernel.
pub fn rseq_area(tid: u32) -> Option<u64> {
    const GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
    let mut found = [0_u64; 3];
    // SAFETY: the request writes at most the given size.
    unsafe { libc::ptrace(GET_RSEQ_CONFIGURATION, tid, size_of_val(&found), &raw mut found) };
    Some(found[0]).filter(|area| *area != 0)
}

pub fn share_memory(one: u32, other: u32) -> bool {
    const KCMP_VM: c_int = 1;
    // SAFETY: the call takes plain numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0, 0) == 0 }
}

fn sent_by_a_process(tid: u32) -> bool {
    // SAFETY: the request fills in a `siginfo_t`.
    let info = unsafe { fetch::<libc::siginfo_t>(libc::PTRACE_GETSIGINFO, tid) };
    info.is_ok_and(|info| info.si_code != libc::SI_KERNEL)
}

/// Calls fsync with the cookie as its first argument, which tells the kernel program who
/// the tracer is.
pub fn announce(cookie: u64) {
    // SAFETY: the call takes a plain number, and a cookie is no descriptor.
    unsafe { libc::syscall(libc::SYS_fsync, cookie) };
}

/// Reads from the memory of a stopped thread.
pub fn read_words(tid: u32, address: u64, words: u64) -> Option<Vec<i64>> {
    let thread = Pid::from_raw(tid.cast_signed());
    let word = |index| ptrace::read(thread, word_at(address, index)).ok();
    (address != 0).then(|| (0..words).map(word).collect())?
}

pub fn write_words(tid: u32, address: u64, words: &[i64]) -> Result<(), Errno> {
    let thread = Pid::from_raw(tid.cast_signed());
    (0..)
        .zip(words)
        .try_for_each(|(index, word)| ptrace::write(thread, word_at(address, index), *word))
}

fn word_at(address: u64, index: u64) -> ptrace::AddressType {
    without_provenance_mut(address.wrapping_add(8 * index) as usize)
}
