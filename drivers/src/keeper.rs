//! Starts programs that cannot outlive this process, however it ends.
//!
//! A parent-death signal reaches one process, and a process group misses those that leave it. So each
//! program gets a parent of its own, its keeper, which adopts whatever the program leaves behind. The
//! keeper is this executable again: its `main` has to begin with [`serve_if_asked`].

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

/// Without Landfall's name in it, so that `pkill -f landfall` leaves the keepers to do their work.
const NAME: &CStr = c"process-keeper";
/// Has a keeper kill what it keeps.
const END: Signal = Signal::SIGUSR1;
/// For what has left the program's group, such as the watchdog of a fault that it injected.
const SECONDS_TO_TIDY_UP: u32 = 5;

/// What a keeper kills, and when.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// How long the program has to end by itself once this process is gone, in whole seconds.
    pub grace: Duration,
    /// Whether to kill only the program's process group.
    pub spares_other_groups: bool,
}

/// A program in a process group of its own. All that it started is killed when it ends, when this is
/// dropped, and when this process dies.
pub struct Kept {
    /// It has the program's pipes, and ends as the program did once nothing else is left. It is
    /// not to be killed.
    pub keeper: Child,
}

impl Kept {
    /// With no grace, and sparing nothing.
    pub fn start(command: Command) -> io::Result<Self> {
        Self::start_with(command, Terms::default(), |_| {})
    }

    /// A `pre_exec` that `adjust` adds applies to the program and not to its keeper.
    #[allow(unsafe_code, reason = "`Command` cannot put a process between itself and its program")]
    pub fn start_with(
        mut command: Command,
        terms: Terms,
        adjust: impl FnOnce(&mut Command),
    ) -> io::Result<Self> {
        let (grace, spares) = (terms.grace.as_secs(), u8::from(terms.spares_other_groups));
        let told = CString::new(format!("{} {grace} {spares}", process::id()))?;
        // SAFETY: it runs between fork and exec, and neither allocates nor takes a lock.
        unsafe { command.process_group(0).pre_exec(move || split(&told)) };
        adjust(&mut command);
        // For a keeper that is killed all the same. It comes last, as a change of user clears it.
        // SAFETY: it makes one system call.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        Ok(Self { keeper: command.spawn()? })
    }

    /// Sends SIGTERM to the program's group.
    pub fn terminate(&mut self) {
        self.tell(Signal::SIGTERM);
    }

    /// Has the program killed, and does not wait for it.
    pub fn kill(&mut self) {
        self.tell(END);
    }

    fn tell(&mut self, signal: Signal) {
        // Only until it has been waited for is its id sure to be its own.
        if matches!(self.keeper.try_wait(), Ok(None)) {
            _ = kill(Pid::from_raw(self.keeper.id().cast_signed()), signal);
        }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.kill();
        _ = self.keeper.wait();
    }
}

/// Forks. The child returns to become the program, and the parent becomes its keeper.
#[allow(unsafe_code, reason = "nix's `execve` allocates, which a forked child must not")]
fn split(told: &CStr) -> io::Result<()> {
    // No signal may end the keeper, or be lost before it listens.
    SigSet::all().thread_block()?;
    prctl::set_child_subreaper(true)?;
    // SAFETY: this process has one thread, and both halves go on to an exec.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        return Ok(SigSet::empty().thread_set_mask()?);
    };
    let mut id = [0; 12];
    write!(&mut id[..], "{child}")?;
    let arguments = [NAME.as_ptr(), told.as_ptr(), id.as_ptr().cast(), ptr::null()];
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

/// Returns only if this process was not started as a keeper.
pub fn serve_if_asked() {
    if env::args_os().next().is_none_or(|name| name.as_encoded_bytes() != NAME.to_bytes()) {
        return;
    }
    let told = Vec::from_iter(env::args().skip(1)).join(" ");
    let numbers = Vec::from_iter(told.split(' ').map_while(|word| word.parse::<i32>().ok()));
    let [owner, grace, spares, program] = numbers[..] else { return };
    _ = prctl::set_name(NAME);
    let (owner, program) = (Pid::from_raw(owner), Pid::from_raw(program));
    let mut status = watch(owner, program, grace.cast_unsigned());
    // A group's id is not given to another while it has members.
    _ = killpg(program, Signal::SIGKILL);
    // A keeper can kill only its own children for certain, and each death hands it the next ones.
    let is_due = |child: &Pid| spares == 0 || *child == program;
    let mut for_others = Signal::SIGTERM;
    alarm::set(SECONDS_TO_TIDY_UP);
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
    end_as(status.unwrap_or(ExitStatus::from_raw(libc::SIGKILL)));
}

/// Until the program ends, with its status, or is to be killed.
fn watch(owner: Pid, program: Pid, grace: u32) -> Option<ExitStatus> {
    // It also comes when only the thread that started the keeper ends, so it is just a reason to look.
    _ = prctl::set_pdeathsig(Signal::SIGCHLD);
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGALRM, END]);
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
fn end_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // A core of the keeper's would replace the program's.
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
