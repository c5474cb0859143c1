//! Carries stdin and stdout to a serving agent. It needs no rights but to open the socket.

use std::{
    fs,
    io::{self, ErrorKind, IsTerminal},
    net::Shutdown,
    os::unix::{fs::MetadataExt, net::UnixStream},
    path::Path,
    thread,
};

use anyhow::{Context, Result, bail};
use landfall_protocol::{FromAgent, Refusal, frame};
use nix::unistd::geteuid;

use super::socket::LINGER;
use crate::sys::{unbuffered, wait_readable};

pub fn bridge(socket: &Path) -> Result<()> {
    let (mut input, mut output) = (unbuffered(io::stdin())?, unbuffered(io::stdout())?);
    let mut from_agent = match UnixStream::connect(socket) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            // The socket's mode keeps the agent from saying so itself.
            let refusal = not_admitted(socket);
            if !output.is_terminal() {
                wait_readable(&input, LINGER);
                _ = frame::write(&mut output, &FromAgent::Refusal(refusal.clone()));
            }
            bail!(refusal);
        }
        connected => connected.with_context(|| {
            format!("no agent on {}: start `landfall-agent serve`", socket.display())
        })?,
    };
    let mut to_agent = from_agent.try_clone()?;
    thread::spawn(move || {
        _ = relay(&mut input, &mut to_agent);
        _ = to_agent.shutdown(Shutdown::Write);
    });
    relay(&mut from_agent, &mut output)?;
    Ok(())
}

fn not_admitted(socket: &Path) -> Refusal {
    let admitted = match fs::metadata(socket) {
        Ok(metadata) if metadata.mode() & 0o060 != 0 => {
            format!("admits root and group {}", metadata.gid())
        }
        Ok(_) => "admits only root".into(),
        Err(_) => "is in a folder that is closed to that user".into(),
    };
    Refusal::bad_request(
        format!("user {} may not use {}, which {admitted}", geteuid(), socket.display()),
        "use sudo, or join the group that the agent's --group names and log in again",
    )
}

/// Given concrete types `io::copy` splices, and a splice that waits for input keeps the pipe locked
/// against its reader.
fn relay(from: &mut dyn io::Read, to: &mut dyn io::Write) -> io::Result<u64> {
    io::copy(from, to)
}
