//! Reaches an agent on another host, and uploads one if there is none.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
    process::{ChildStderr, Command},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use landfall_protocol::{Connection, ConnectionError, Event};
use parking_lot::Mutex;

use super::{Agent, kubectl, process::Process};
use crate::{
    base::{
        UserError,
        text::{joined, shell_word},
    },
    cluster::{Host, Route, SshEnds, Upload},
    facts::Origin,
    runtime::{interrupt, note, poll_for},
};

const BOOTSTRAP: &str = include_str!("bootstrap.sh");
const AUDIT_LOG: &str = "/var/log/landfall-agent.jsonl";
/// For the login, and then for each step of an upload.
const TIMEOUT: Duration = Duration::from_secs(30);
/// What a login's own scripts may print.
const LONGEST_BANNER: u64 = 64 << 10;
const ERROR_LINES_KEPT: usize = 4;
const LONGEST_ERROR_LINE: u64 = 1_000;

/// The last lines on stderr, until the agent has answered. From then on they are shown.
type ErrorLines = Arc<Mutex<Option<VecDeque<String>>>>;

pub fn connect(
    host: &Host,
    verbose: bool,
    on_event: impl FnMut(Event) + Send + 'static,
) -> Result<Agent> {
    let command = command(host);
    let program = command.get_program().to_owned();
    let process = Process::carrier(command).map_err(|error| {
        let cause = format!("cannot run {} for {host}: {error}", program.display());
        UserError::new(cause, "install it, or correct the command")
    })?;
    let error_lines = Arc::new(Mutex::new(Some(VecDeque::new())));
    let (stderr, name, kept) = (process.stderr(), host.to_string(), error_lines.clone());
    let listener = thread::spawn(move || stderr.map(|stderr| relay(stderr, &name, &kept)));

    let (reader, mut writer) = process.pipes()?;
    let mut reader = BufReader::new(reader);
    // The agent's image has no shell, and its agent is always there.
    let opened = if matches!(host.route, Route::Kubernetes { .. }) {
        while_alive(&process, |_| {
            Ok((Connection::open(reader, writer, on_event)?, Origin::Serving, None))
        })
    } else {
        while_alive(&process, |alive| introduce(host, verbose, &mut reader, &mut writer, alive))
            .and_then(|(origin, ssh)| {
                Ok((Connection::open(reader, writer, on_event)?, origin, ssh))
            })
    };
    let error = match opened {
        Ok((connection, origin, ssh)) => {
            *error_lines.lock() = None;
            return Ok(Agent { connection, process: Some(process), origin, ssh });
        }
        Err(error) => error,
    };
    // A shared ssh connection can keep the pipe open.
    poll_for(Duration::from_secs(2), || listener.is_finished());
    process.kill();
    let said = error_lines.lock().take().unwrap_or_default();
    Err(explain(error, host, &joined(said, "; ")))
}

fn command(host: &Host) -> Command {
    let script = joined(BOOTSTRAP.lines().map(str::trim).filter(|it| !it.starts_with('#')), " ");
    let there = ["sh", "-c", &script, "sh", if host.sudo { "sudo -n" } else { "" }];
    let words = match &host.route {
        Route::Ssh { command, destination } => {
            // A prompt would hang, since the terminal is not ssh's. A shared connection that it
            // began would end with it, under the user's other sessions.
            let options =
                ["-T", "-o", "BatchMode=yes", "-o", "ControlMaster=no", "--", destination]
                    .map(String::from);
            [command, &options[..], &[joined(there.map(shell_word), " ")]].concat()
        }
        Route::Via(command) => [command, &there.map(String::from)[..]].concat(),
        Route::Kubernetes { access, agent, .. } => return kubectl::bridge(access, agent),
        Route::Local | Route::Socket(_) => there.map(String::from).into(),
    };
    command_in(host.folder.as_deref().unwrap_or(Path::new(".")), &words)
}

/// A relative path to the program starts at `folder` too.
pub fn command_in(folder: &Path, words: &[String]) -> Command {
    let program = if words[0].contains('/') { folder.join(&words[0]) } else { (&words[0]).into() };
    let mut command = Command::new(program);
    command.args(&words[1..]).current_dir(folder);
    command
}

/// Ends the process if `work` gives no sign of life in time, or the user interrupts.
fn while_alive<T>(process: &Process, work: impl FnOnce(&dyn Fn()) -> Result<T>) -> Result<T> {
    let (alive, signs) = mpsc::channel();
    thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let mut since = Instant::now();
            while since.elapsed() < TIMEOUT && !interrupt::requested() {
                match signs.recv_timeout(Duration::from_millis(100)) {
                    Ok(()) => since = Instant::now(),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return true,
                }
            }
            process.kill();
            false
        });
        let result = work(&move || _ = alive.send(()));
        let was_in_time = watcher.join().expect("it does not panic");
        interrupt::require_none()?;
        ensure!(was_in_time, "no answer in {} s", TIMEOUT.as_secs());
        result
    })
}

/// The other half of `bootstrap.sh`.
fn introduce(
    host: &Host,
    verbose: bool,
    reader: &mut impl BufRead,
    writer: &mut impl Write,
    alive: &dyn Fn(),
) -> Result<(Origin, Option<SshEnds>)> {
    let told = line_after("landfall-host ", reader)?;
    let told = Vec::from_iter(told.split_whitespace());
    let address = |position: usize| told.get(position)?.parse().ok();
    let ssh = address(2).zip(address(4)).map(|(client, server)| SshEnds { client, server });
    let own = format!("stdio --audit-log {AUDIT_LOG}{}", if verbose { " --verbose" } else { "" });
    let origin = match told[..] {
        ["serving", ..] => writeln!(writer, "0 bridge").map(|()| Origin::Serving)?,
        ["installed", ..] => writeln!(writer, "0 {own}").map(|()| Origin::Private)?,
        [_, machine, ..] => {
            let (mut program, prefix) = uploadable(host, machine)?;
            writeln!(writer, "{} {prefix} {own}", program.metadata()?.len())?;
            let mut upload_a_piece = || io::copy(&mut (&mut program).take(1 << 18), writer);
            while upload_a_piece().context("the upload broke off")? > 0 {
                alive();
            }
            Origin::Temporary
        }
        _ => bail!("it has no `uname`"),
    };
    line_after("landfall-ready", reader)?;
    Ok((origin, ssh.filter(|_| matches!(host.route, Route::Ssh { .. }))))
}

/// With the word that makes it an agent.
fn uploadable(host: &Host, machine: &str) -> Result<(File, &'static str)> {
    let absent = |why: &str| {
        let help =
            "run scripts/install-agent for it, or set `upload` to an agent that is built for it";
        UserError::new(format!("{host} has no agent, and {why}"), help)
    };
    match &host.upload {
        Upload::Never => bail!(absent("`upload` is false")),
        Upload::ThisProgram if machine != std::env::consts::ARCH => {
            bail!(absent(&format!("this program does not run on {machine}")))
        }
        Upload::ThisProgram => Ok((File::open("/proc/self/exe")?, "agent")),
        Upload::File(path) => {
            let is_program =
                |file: &File| file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
            let file = File::open(path).ok().filter(is_program);
            let file = file.ok_or_else(|| absent(&format!("{} is no program", path.display())))?;
            if let Some(other) = built_for(&file).filter(|other| *other != machine) {
                bail!(absent(&format!("{} is built for {other}, not {machine}", path.display())));
            }
            Ok((file, if path.ends_with("landfall") { "agent" } else { "" }))
        }
    }
}

/// A program's CPU, as `uname -m` names it, if that is one of the agent's.
fn built_for(program: &File) -> Option<&'static str> {
    let mut header = [0; 20];
    program.read_exact_at(&mut header, 0).ok()?;
    match header {
        [0x7f, b'E', b'L', b'F', .., 62, 0] => Some("x86_64"),
        [0x7f, b'E', b'L', b'F', .., 183, 0] => Some("aarch64"),
        _ => None,
    }
}

fn line_after(marker: &str, reader: &mut impl BufRead) -> Result<String> {
    for line in reader.take(LONGEST_BANNER).split(b'\n') {
        if let Some(rest) = line?.strip_prefix(marker.as_bytes()) {
            return Ok(String::from_utf8_lossy(rest).into());
        }
    }
    bail!("the connection ended")
}

fn relay(stderr: ChildStderr, host: &str, error_lines: &ErrorLines) {
    let (mut stderr, mut bytes) = (BufReader::new(stderr), Vec::new());
    while (&mut stderr).take(LONGEST_ERROR_LINE).read_until(b'\n', &mut bytes).is_ok_and(|n| n > 0)
    {
        let line = String::from_utf8_lossy(&std::mem::take(&mut bytes)).trim().to_owned();
        match &mut *error_lines.lock() {
            _ if line.is_empty() => {}
            Some(kept) => {
                kept.push_back(line);
                kept.drain(..kept.len().saturating_sub(ERROR_LINES_KEPT));
            }
            None => note(format!("{host}: {line}")),
        }
    }
}

fn explain(error: anyhow::Error, host: &Host, said: &str) -> anyhow::Error {
    let help = match (error.downcast_ref(), &host.route) {
        _ if error.is::<UserError>() => return error,
        (Some(ConnectionError::Refused(refusal)), _) => refusal.help.clone().unwrap_or_default(),
        (_, Route::Kubernetes { .. }) => kubectl::help_for(said).into(),
        (Some(ConnectionError::Lost(_)), _) => {
            "log in as root or as a member of the agent's group, or use `sudo` without a password"
                .into()
        }
        (None, Route::Ssh { command, destination }) => {
            format!("make `{} {destination} true` work without a prompt", joined(command, " "))
        }
        (None, _) => "the command has to run the words after it, with stdin and stdout".into(),
    };
    let cause = if said.is_empty() { format!("{error:#}") } else { said.into() };
    UserError::new(format!("cannot reach an agent on {host}: {cause}"), help).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_program_is_uploaded_to_a_host_with_another_cpu() {
        let own = std::env::consts::ARCH;
        let other = if own == "aarch64" { "x86_64" } else { "aarch64" };
        for (upload, why) in [
            (Upload::ThisProgram, format!("this program does not run on {other}")),
            (Upload::File("/bin/sh".into()), format!("/bin/sh is built for {own}, not {other}")),
        ] {
            let host = Host { upload, ..Host::default() };
            assert!(uploadable(&host, own).is_ok());
            let error = uploadable(&host, other).unwrap_err().to_string();
            assert!(error.contains(&why), "{error}");
        }
    }

    #[test]
    fn the_script_needs_no_quoting_that_login_shells_differ_on() {
        let route = Route::ssh(None, "me@db1").unwrap();
        let command = command(&Host { route, sudo: true, ..Host::default() });
        let words = Vec::from_iter(command.get_args().map(|word| word.to_str().unwrap()));
        assert_eq!(
            words[..7],
            ["-T", "-o", "BatchMode=yes", "-o", "ControlMaster=no", "--", "me@db1"]
        );
        assert!(!words[7].contains(['\n', '\\', '!']) && words[7].ends_with("' sh 'sudo -n'"));
        for name in ["", "-oProxyCommand=x", "a b", "a;b", "$(a)", "`a`", "a%h"] {
            assert!(Route::ssh(None, name).is_err(), "{name}");
        }
    }
}
