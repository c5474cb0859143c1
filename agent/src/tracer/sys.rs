//! Thin wrappers of ptrace and its kin. They use libc because nix cannot name real-time signals,
//! which a tracer has to pass on.
#![expect(unsafe_code, reason = "raw syscalls")]

use std::{
    mem::MaybeUninit,
    os::fd::{AsRawFd, OwnedFd},
};

use libc::{c_int, c_uint};
use nix::errno::Errno;
use syscalls::Sysno;

/// What `waitpid` reports of a held thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Stopped by the kernel program.
    Trapped,
    /// About to receive somebody else's signal.
    Signalled(c_int),
    /// Stopped with its whole process.
    Paused,
    /// Newly created, or its process was sent SIGCONT.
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
unsafe fn fetch<T>(request: c_uint, tid: u32) -> Result<T, Errno> {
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
    request(libc::PTRACE_SEIZE, tid, follow)
}

/// Resumes with a signal, or with none for 0. A failure means death, which is reported next.
pub fn resume(tid: u32, signal: c_int) {
    _ = request(libc::PTRACE_CONT, tid, signal);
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

fn sent_by_a_process(tid: u32) -> bool {
    // SAFETY: the request fills in a `siginfo_t`.
    let info = unsafe { fetch::<libc::siginfo_t>(libc::PTRACE_GETSIGINFO, tid) };
    info.is_ok_and(|info| info.si_code != libc::SI_KERNEL)
}

/// Makes a syscall with the cookie as its first argument, which tells the kernel program who
/// the tracer is.
pub fn announce(cookie: u64) {
    // SAFETY: `getpid` ignores its arguments.
    unsafe { libc::syscall(libc::SYS_getpid, cookie) };
}

/// Makes a descriptor's asynchronous notifications a SIGCONT to `pid`.
pub fn direct_sigcont(fd: &OwnedFd, pid: u32) -> Result<(), Errno> {
    const F_SETSIG: c_int = 10;
    for (command, value) in [(F_SETSIG, libc::SIGCONT), (libc::F_SETOWN, pid.cast_signed())] {
        // SAFETY: both commands take a plain number.
        match Errno::result(unsafe { libc::fcntl(fd.as_raw_fd(), command, value) }) {
            // A process that is gone needs no resuming.
            Ok(_) | Err(Errno::ESRCH) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// A syscall whose result has not reached the program yet.
pub struct Call {
    pub syscall: Sysno,
    pub first_argument: u64,
}

/// The call that a stopped thread is returning from, if it is. Fails if the thread has died.
#[cfg(target_arch = "x86_64")]
pub fn returning_call(tid: u32) -> Result<Option<Call>, Errno> {
    // SAFETY: the request fills in a `user_regs_struct`.
    let registers = unsafe { fetch::<libc::user_regs_struct>(libc::PTRACE_GETREGS, tid)? };
    // `syscall` leaves its return address in rcx. Entering a signal handler moves rip away.
    let returning = registers.rcx == registers.rip;
    let syscall = Sysno::new(registers.orig_rax as usize).filter(|_| returning);
    Ok(syscall.map(|syscall| Call { syscall, first_argument: registers.rdi }))
}

/// Replaces the result of the call that a stopped thread is returning from.
#[cfg(target_arch = "x86_64")]
pub fn fail_call(tid: u32, errno: Errno) -> Result<(), Errno> {
    let rax = std::mem::offset_of!(libc::user_regs_struct, rax);
    // SAFETY: the request takes an offset and a value, and touches none of the tracer's memory.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_POKEUSER, tid, rax, -(errno as i64)) })
        .map(drop)
}

// Never reached elsewhere: the trap is refused when the kernel lacks x86-64's registers.
#[cfg(not(target_arch = "x86_64"))]
pub fn returning_call(_: u32) -> Result<Option<Call>, Errno> {
    Ok(None)
}

#[cfg(not(target_arch = "x86_64"))]
pub fn fail_call(_: u32, _: Errno) -> Result<(), Errno> {
    Err(Errno::ENOSYS)
}
