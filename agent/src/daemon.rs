//! The ways in: a root-only Unix socket, a bridge to it, or stdio. Never a network port.

use std::{
    fs::{self, File, Permissions},
    io,
    net::Shutdown,
    os::{
        fd::AsFd,
        unix::{
            fs::{FileTypeExt, PermissionsExt},
            net::{UnixListener, UnixStream},
            process::parent_id,
        },
    },
    path::Path,
    thread,
};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::server;

pub fn serve_stdio() -> Result<()> {
    server::serve(unbuffered(io::stdin())?, unbuffered(io::stdout())?, parent_id());
    Ok(())
}

pub fn serve(socket: &Path) -> Result<()> {
    if fs::symlink_metadata(socket).is_ok_and(|found| found.file_type().is_socket()) {
        let name = socket.display();
        ensure!(UnixStream::connect(socket).is_err(), "an agent already listens on {name}");
        fs::remove_file(socket)?;
    }
    let listener = UnixListener::bind(socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    fs::set_permissions(socket, Permissions::from_mode(0o600))?;
    for stream in listener.incoming() {
        if let Err(error) = stream.map_err(Into::into).and_then(admit) {
            eprintln!("landfall-agent: turned a connection away: {error:#}");
        }
    }
    Ok(())
}

fn admit(stream: UnixStream) -> Result<()> {
    // The socket's mode is set after it is bound, so the mode alone would leave a gap.
    let peer = getsockopt(&stream, PeerCredentials)?;
    ensure!(peer.uid() == 0, "user {} is not root", peer.uid());
    let reader = stream.try_clone()?;
    thread::spawn(move || server::serve(reader, stream, peer.pid().cast_unsigned()));
    Ok(())
}

pub fn bridge(socket: &Path) -> Result<()> {
    let mut from_agent = UnixStream::connect(socket).with_context(|| {
        format!("no agent on {}: start `landfall-agent serve`", socket.display())
    })?;
    let (mut input, mut to_agent) = (unbuffered(io::stdin())?, from_agent.try_clone()?);
    thread::spawn(move || {
        _ = relay(&mut input, &mut to_agent);
        _ = to_agent.shutdown(Shutdown::Write);
    });
    relay(&mut from_agent, &mut unbuffered(io::stdout())?)?;
    Ok(())
}

/// Given concrete types `io::copy` splices, and a splice that waits for input keeps the pipe locked
/// against its reader.
fn relay(from: &mut dyn io::Read, to: &mut dyn io::Write) -> io::Result<u64> {
    io::copy(from, to)
}

/// The standard streams buffer by line, which suits no frame.
pub fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}
