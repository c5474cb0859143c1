//! Starts a program inside a network namespace and cgroups.

use std::{
    fs::{self, File},
    io::{self, PipeReader, Write},
    os::unix::{
        fs::fchown,
        process::{CommandExt, ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use landfall_protocol::{Account, Exit, Launch, Refusal};
use nix::{
    sys::{
        ptrace,
        signal::{SigHandler, Signal, signal},
        wait::{WaitStatus, waitpid},
    },
    unistd::{AccessFlags, Pid, access},
};
use rustix::fs::{Mode, OFlags};

use super::{cgroup::Cgroup, files::identity, netns::Netns, wait::wait_until};

const TRACER_TIMEOUT: Duration = Duration::from_millis(500);

/// Where a program runs.
pub struct Placement<'a> {
    pub netns: &'a Netns,
    pub cgroups: Vec<&'a Cgroup>,
    pub folder: &'a Path,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StartMode {
    Plain,
    /// With its [`Image`].
    ReadBack,
    /// The program starts only once a tracer has attached, or has had ample time to.
    Traced,
}

pub struct Started {
    pub child: Child,
    /// The program's stdout and stderr.
    pub output: PipeReader,
    pub image: Option<Image>,
}

/// What `/proc` shows of a program before its first instruction.
pub struct Image {
    pub executable: PathBuf,
    /// The executable's device and inode.
    pub identity: (u64, u64),
    pub command_line: Vec<String>,
    /// Each as `NAME=value`.
    pub environment: Vec<String>,
}

impl Placement<'_> {
    pub fn start(&self, launch: &Launch, mode: StartMode) -> Result<Started> {
        let (output, output_writer) = io::pipe()?;
        let mut command = Command::new(&launch.program);
        command.args(&launch.arguments).args(&launch.first_arguments);
        command.env_clear().envs(&launch.environment);
        command.current_dir(self.folder).process_group(0);
        command.stdin(Stdio::null()).stdout(output_writer.try_clone()?).stderr(output_writer);
        before_exec(&mut command, &self.cgroups, mode)?;
        let account = launch.user.as_deref().map(Account::named).transpose()?;
        if let Some(account) = &account {
            // Only a pipe's owner can open it again as /dev/stdout.
            fchown(&output, Some(account.uid), Some(account.gid))?;
            account.set_ids(&mut command);
        }
        let spawn = move || {
            let child = command.spawn().map_err(|error| {
                anyhow!("{error}{}", account.map(|it| it.advice(&error)).unwrap_or_default())
            })?;
            let image =
                (mode == StartMode::ReadBack).then(|| Image::at_exec(child.id())).transpose()?;
            Ok(Started { child, output, image })
        };
        self.netns
            .enter(spawn)
            .with_context(|| format!("cannot start {}", launch.program.display()))
    }
}

impl Image {
    /// Later would be a race: servers overwrite their arguments, and wrappers run other programs.
    fn at_exec(pid: u32) -> Result<Self> {
        let (id, folder) = (Pid::from_raw(pid.cast_signed()), format!("/proc/{pid}"));
        let stop = waitpid(id, None)?;
        ensure!(stop == WaitStatus::Stopped(id, Signal::SIGTRAP), "it did not stop at its start");
        let words = |file: &str| -> io::Result<Vec<String>> {
            let bytes = fs::read(format!("{folder}/{file}"))?;
            Ok(String::from_utf8_lossy(&bytes).split_terminator('\0').map(Into::into).collect())
        };
        let read = || -> io::Result<Self> {
            let link = format!("{folder}/exe");
            Ok(Self {
                executable: fs::read_link(&link)?,
                identity: identity(link.as_ref())?,
                command_line: words("cmdline")?,
                environment: words("environ")?,
            })
        };
        let image = read();
        ptrace::detach(id, None)?;
        Ok(image?)
    }
}

pub fn require_program(Launch { program, .. }: &Launch) -> Result<()> {
    if !program.is_absolute() || !program.is_file() || access(program, AccessFlags::X_OK).is_err() {
        let cause = format!("{} is not an executable file", program.display());
        bail!(Refusal::bad_request(cause, "give the absolute path of one"));
    }
    Ok(())
}

pub fn exit_of(status: ExitStatus) -> Option<Exit> {
    status.signal().map(Exit::Signal).or(status.code().map(Exit::Code))
}

/// The program is inside the cgroups from its first instruction, so none of its forks can miss
/// them.
#[expect(unsafe_code, reason = "std has no safe way to act between fork and exec")]
fn before_exec(command: &mut Command, cgroups: &[&Cgroup], mode: StartMode) -> io::Result<()> {
    let open = |cgroup: &&Cgroup| File::options().write(true).open(cgroup.0.join("cgroup.procs"));
    let mut lists = cgroups.iter().map(open).collect::<io::Result<Vec<_>>>()?;
    let prepare = move || {
        lists.iter_mut().try_for_each(|members| members.write_all(b"0"))?;
        // `nohup` and a shell's `&` have these ignored, which a program would inherit.
        for inherited in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM] {
            // SAFETY: the default action runs no code of ours.
            unsafe { signal(inherited, SigHandler::SigDfl) }?;
        }
        match mode {
            StartMode::Plain => {}
            StartMode::ReadBack => ptrace::traceme()?,
            StartMode::Traced => _ = wait_until(TRACER_TIMEOUT, is_traced),
        }
        Ok(())
    };
    // SAFETY: the closure makes only plain syscalls, allocates nothing and takes no lock.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}

/// Fit for use between fork and exec.
fn is_traced() -> bool {
    const UNTRACED: &[u8] = b"\nTracerPid:\t0\n";
    let mut status = [0; 512];
    let file =
        rustix::fs::open(c"/proc/self/status", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    _ = file.and_then(|file| rustix::io::read(file, &mut status));
    !status.windows(UNTRACED.len()).any(|line| line == UNTRACED)
}
