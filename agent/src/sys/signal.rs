//! Sending and blocking signals.

use nix::{
    sys::signal::{SigSet, Signal, kill},
    unistd::Pid,
};

/// Ignores failure, which means that the process has ended.
pub fn send(pid: u32, signal: Signal) {
    _ = kill(Pid::from_raw(pid.cast_signed()), signal);
}

/// Has this very thread start the stop of its process.
#[expect(unsafe_code, reason = "neither nix nor rustix can signal another process's thread")]
pub fn stop_thread(pid: i32, tid: i32) {
    // SAFETY: the call takes plain numbers. If it fails, the thread is gone.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, libc::SIGSTOP) };
}

/// For a helper that has to clean up: whoever asks the agent to end likely asks its helpers too.
pub fn block_termination() -> nix::Result<()> {
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()
}
