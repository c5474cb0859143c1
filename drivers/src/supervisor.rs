//! Starts programs that cannot outlive this process, however it ends.
//!
//! A parent-death signal reaches one process, and a process group misses the processes that leave
//! it. So each program gets a supervisor as its parent, which adopts the program's orphans. The
//! supervisor is this executable again, whose `main` has to begin with [`serve_if_asked`].

use std::{
    env,
    ffi::{CStr, CString},
    fs,
    io::{self, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{self, Child, Command, ExitStatus},
    ptr,
    time::Duration,
};

use landfall_protocol::Account;
use nix::{
    errno::Errno,
    libc,
    sys::{
        prctl,
        signal::{SigSet, Signal, kill, killpg},
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::{ForkResult, Pid, alarm, fork, getppid, setpgid},
};

/// Lacks Landfall's name, so that supervisors survive `pkill -f landfall` and can clean up.
const NAME: &CStr = c"run-supervisor";
/// Asks a supervisor to kill its program.
const KILL_REQUEST: Signal = Signal::SIGUSR1;
/// For processes that left the program's group, such as the watchdog of a fault that it injected.
const CLEANUP_SECONDS: u32 = 5;

/// What a supervisor kills, and when.
#[derive(Clone, Copy, Default)]
pub struct KillPolicy {
    /// How long the program has to end by itself once this process is gone, in whole seconds.
    pub grace: Duration,
    /// Whether to kill only the program's process group.
    pub spares_other_groups: bool,
}

/// A program in a process group of its own. All that it started is killed when it ends, when this is
/// dropped, and when this process dies.
pub struct Supervised {
    /// Has the program's pipes, and exits as the program did once no other process is left. Never
    /// kill the supervisor itself.
    pub supervisor: Child,
}

impl Supervised {
    /// With no grace, and sparing nothing. The supervisor stays this process's user.
    pub fn start(command: Command, user: Option<&Account>) -> io::Result<Self> {
        let adjust = |command: &mut _| user.iter().for_each(|user| user.impersonate_in(command));
        Self::start_with(command, KillPolicy::default(), adjust).map_err(|error| {
            let advice = user.map(|user| user.advice(&error)).unwrap_or_default();
            io::Error::new(error.kind(), format!("{error}{advice}"))
        })
    }

    /// A `pre_exec` that `adjust` adds applies to the program and not to its supervisor.
    #[allow(unsafe_code, reason = "`Command` cannot put a process between itself and its program")]
    pub fn start_with(
        mut command: Command,
        policy: KillPolicy,
        adjust: impl FnOnce(&mut Command),
    ) -> io::Result<Self> {
        let (grace, spares) = (policy.grace.as_secs(), u8::from(policy.spares_other_groups));
        let settings = CString::new(format!("{} {grace} {spares}", process::id()))?;
        // SAFETY: it runs between fork and exec, and neither allocates nor takes a lock.
        unsafe { command.process_group(0).pre_exec(move || fork_supervisor(&settings)) };
        adjust(&mut command);
        // In case the supervisor is killed. This comes last, as a change of user clears the signal.
        // SAFETY: it makes one system call.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        Ok(Self { supervisor: command.spawn()? })
    }

    /// Sends SIGTERM to the program's group.
    pub fn terminate(&mut self) {
        self.send(Signal::SIGTERM);
    }

    /// Has the program killed, and does not wait for it.
    pub fn kill(&mut self) {
        self.send(KILL_REQUEST);
    }

    fn send(&mut self, signal: Signal) {
        // Once the supervisor has been waited for, another process may have its id.
        if matches!(self.supervisor.try_wait(), Ok(None)) {
            _ = kill(Pid::from_raw(self.supervisor.id().cast_signed()), signal);
        }
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.kill();
        _ = self.supervisor.wait();
    }
}

/// Forks. The child returns to become the program, and the parent becomes its supervisor.
#[allow(unsafe_code, reason = "nix's `execve` allocates, which a forked child must not")]
fn fork_supervisor(settings: &CStr) -> io::Result<()> {
    // No signal may end the supervisor, or be lost before it listens.
    SigSet::all().thread_block()?;
    prctl::set_child_subreaper(true)?;
    // SAFETY: this process has one thread, and both halves go on to an exec.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        return Ok(SigSet::empty().thread_set_mask()?);
    };
    let mut id = [0; 12];
    write!(&mut id[..], "{child}")?;
    let arguments = [NAME.as_ptr(), settings.as_ptr(), id.as_ptr().cast(), ptr::null()];
    // SAFETY: each string ends with a NUL, each list with a null, and nothing here uses the pipes.
    unsafe {
        // The program's pipes have to end when the program closes them.
        (0..=2).for_each(|pipe| _ = libc::close(pipe));
        libc::execve(c"/proc/self/exe".as_ptr(), arguments.as_ptr(), [ptr::null()].as_ptr());
    }
    let error = io::Error::last_os_error();
    _ = kill(child, Signal::SIGKILL);
    Err(error)
}

/// Returns only if this process was not started as a supervisor.
pub fn serve_if_asked() {
    if env::args_os().next().is_none_or(|name| name.as_encoded_bytes() != NAME.to_bytes()) {
        return;
    }
    let settings = Vec::from_iter(env::args().skip(1)).join(" ");
    let numbers = Vec::from_iter(settings.split(' ').map_while(|word| word.parse::<i32>().ok()));
    let [owner, grace, spares, program] = numbers[..] else { return };
    _ = prctl::set_name(NAME);
    let (owner, program) = (Pid::from_raw(owner), Pid::from_raw(program));
    let mut status = watch(owner, program, grace.cast_unsigned());
    // A group's id is not given to another while it has members.
    _ = killpg(program, Signal::SIGKILL);
    // Only direct children can be killed for certain. Each death makes the next generation direct.
    let is_due = |child: &Pid| spares == 0 || *child == program;
    let mut for_others = Signal::SIGTERM;
    alarm::set(CLEANUP_SECONDS);
    while reap(program, &mut status) {
        let end =
            |child: Pid| kill(child, if child == program { Signal::SIGKILL } else { for_others });
        if children().into_iter().filter(is_due).filter(|child| end(*child).is_ok()).count() == 0 {
            break;
        }
        if SigSet::from_iter([Signal::SIGCHLD, Signal::SIGALRM]).wait() == Ok(Signal::SIGALRM) {
            for_others = Signal::SIGKILL;
        }
    }
    exit_like(status.unwrap_or(ExitStatus::from_raw(libc::SIGKILL)));
}

/// Until the program ends, with its status, or is to be killed.
fn watch(owner: Pid, program: Pid, grace: u32) -> Option<ExitStatus> {
    // The signal also comes when only the starting thread ends, so the loop checks the parent.
    _ = prctl::set_pdeathsig(Signal::SIGCHLD);
    let signals =
        SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGALRM, KILL_REQUEST]);
    let (mut status, mut is_orphan) = (None, false);
    while reap(program, &mut status) && status.is_none() {
        if !is_orphan && getppid() != owner {
            if grace == 0 {
                break;
            }
            is_orphan = true;
            alarm::set(grace);
        }
        match signals.wait() {
            Ok(Signal::SIGCHLD) => {}
            Ok(Signal::SIGTERM) => _ = killpg(program, Signal::SIGTERM),
            _ => break,
        }
    }
    status
}

/// Waits for the children that have ended, and says whether any are left.
#[allow(unsafe_code, reason = "nix's `waitpid` loses a child that a real-time signal ended")]
fn reap(program: Pid, status: &mut Option<ExitStatus>) -> bool {
    loop {
        let mut raw = 0;
        // SAFETY: it writes to `raw` alone.
        match unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG) } {
            none @ (-1 | 0) => return none == 0,
            child if child == program.as_raw() => *status = Some(ExitStatus::from_raw(raw)),
            _ => {}
        }
    }
}

fn children() -> Vec<Pid> {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let entries = fs::read_dir("/proc").into_iter().flatten();
    let all = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.map(Pid::from_raw).filter(|id| waitid(Id::Pid(*id), peek) != Err(Errno::ECHILD)).collect()
}

#[allow(unsafe_code, reason = "nix has no real-time signals")]
fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // A core dump of the supervisor would replace the program's.
        _ = prctl::set_dumpable(false);
        // SAFETY: the default action is no handler, and this process has nothing left to do.
        unsafe {
            let mut only = *SigSet::empty().as_ref();
            libc::sigaddset(&mut only, signal);
            libc::signal(signal, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
            libc::raise(signal);
        }
    }
    process::exit(status.code().unwrap_or(1))
}
