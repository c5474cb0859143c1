//! Thin wrappers of ptrace and its kin. They use libc because nix cannot name real-time signals,
//! which a tracer has to pass on.
#![expect(unsafe_code, reason = "raw syscalls")]

use std::{
    mem::MaybeUninit,
    os::fd::{AsRawFd, OwnedFd},
};

use landfall_protocol::syscall::Sysno;
use libc::{c_int, c_uint};
use nix::errno::Errno;

const STEP: c_int = libc::SIGTRAP | 0x80;

/// What `waitpid` reports of a held thread.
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
    // SAFETY: all zeroes are a `siginfo_t`, which outlives the call, and `waitid` sets those fields.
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

#[derive(Clone, Copy)]
pub struct Call {
    pub syscall: Sysno,
    pub arguments: [u64; 6],
}

/// Where a kernel program's stop has found a thread.
pub enum Trap {
    /// The call's result has not reached the program yet.
    Returning(Call),
    /// Another signal came first.
    InHandler,
    Function,
}

/// Each has the index of its word in x86-64's `user_regs_struct`. No other architecture gets this
/// far: the kernel programs are refused where `pt_regs` lacks these registers.
#[derive(Clone, Copy)]
pub enum Register {
    /// `syscall` leaves the flags here.
    SavedFlags = 6,
    FourthArgument = 7,
    SixthArgument = 8,
    FifthArgument = 9,
    Result = 10,
    /// `syscall` leaves its return address here.
    Return = 11,
    ThirdArgument = 12,
    SecondArgument = 13,
    FirstArgument = 14,
    Syscall = 15,
    Instruction = 16,
    Stack = 19,
}

impl Register {
    pub const ARGUMENTS: [Self; 6] = [
        Self::FirstArgument,
        Self::SecondArgument,
        Self::ThirdArgument,
        Self::FourthArgument,
        Self::FifthArgument,
        Self::SixthArgument,
    ];
}

#[derive(Clone)]
pub struct Registers([u64; 27]);

impl Registers {
    pub fn of(tid: u32) -> Result<Self, Errno> {
        const GET_REGISTERS: c_uint = 12;
        // SAFETY: the request fills in a `user_regs_struct`, which is this many words.
        unsafe { fetch(GET_REGISTERS, tid).map(Self) }
    }

    pub fn store(&self, tid: u32) -> Result<(), Errno> {
        const SET_REGISTERS: c_uint = 13;
        // SAFETY: the request reads a `user_regs_struct`, which is this many words.
        Errno::result(unsafe { libc::ptrace(SET_REGISTERS, tid, 0usize, self.0.as_ptr()) })
            .map(drop)
    }

    pub fn get(&self, register: Register) -> u64 {
        self.0[register as usize]
    }

    pub fn put(&mut self, register: Register, value: u64) {
        self.0[register as usize] = value;
    }

    /// The number of the call that the kernel would have the thread make again.
    pub fn call_to_restart(&self) -> Option<u64> {
        let number =
            Some(self.get(Register::Syscall)).filter(|number| number.cast_signed() >= 0)?;
        match -self.get(Register::Result).cast_signed().max(-1_000) {
            512..=514 => Some(number),
            516 => Some(libc::SYS_restart_syscall as u64),
            _ => None,
        }
    }

    fn call(&self) -> Option<Call> {
        let syscall = Sysno::new(self.get(Register::Syscall) as usize)?;
        Some(Call { syscall, arguments: Register::ARGUMENTS.map(|register| self.get(register)) })
    }
}

/// Fails if the thread has died.
pub fn trap(tid: u32) -> Result<Trap, Errno> {
    let registers = Registers::of(tid)?;
    let is_returning = registers.get(Register::Return) == registers.get(Register::Instruction);
    Ok(match registers.call() {
        Some(call) if is_returning => Trap::Returning(call),
        Some(_) => Trap::InHandler,
        None => Trap::Function,
    })
}

/// The 64-bit call that a stepped thread is about to make, if it is.
pub fn entering_call(tid: u32) -> Option<Call> {
    const GET_SYSCALL_INFO: c_uint = 0x420e;
    const ENTRY_ON_X86_64: u64 = 0xc000_003e << 32 | 1;
    // The kind of stop and the architecture, two pointers, the call's number and its arguments.
    let mut info = [0_u64; 10];
    // SAFETY: the request writes at most the given size.
    let filled = unsafe { libc::ptrace(GET_SYSCALL_INFO, tid, size_of_val(&info), &raw mut info) };
    let [kind, _, _, number, arguments @ ..] = info;
    let is_entry = filled > 0 && kind & 0xffff_ffff_0000_00ff == ENTRY_ON_X86_64;
    Some(Call { syscall: Sysno::new(number as usize).filter(|_| is_entry)?, arguments })
}

pub fn result(tid: u32) -> Result<i64, Errno> {
    Ok(Registers::of(tid)?.get(Register::Result).cast_signed())
}

pub fn set(tid: u32, register: Register, value: u64) -> Result<(), Errno> {
    let offset = register as usize * size_of::<u64>();
    // SAFETY: the request takes an offset and a value, and touches none of the tracer's memory.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_POKEUSER, tid, offset, value) }).map(drop)
}

/// A few calls, such as `epoll_wait`, answer any stop with EINTR. This has them made again, as
/// the others are, unless a signal's handler is due anyway.
pub fn hide_interruption(tid: u32) {
    const RESTART_UNLESS_HANDLED: i64 = -514;
    let Ok(registers) = Registers::of(tid) else { return };
    let can_repeat = registers.call().is_some_and(|call| call.syscall != Sysno::close);
    if can_repeat && registers.get(Register::Result).cast_signed() == -i64::from(libc::EINTR) {
        _ = set(tid, Register::Result, RESTART_UNLESS_HANDLED.cast_unsigned());
    }
}
