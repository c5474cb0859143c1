//! The ways in: a Unix socket, or stdio. Never a network port.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, ErrorKind},
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::parent_id},
    },
    path::Path,
    sync::Arc,
    thread::{self, Scope},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use landfall_protocol::Refusal;
use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::{
    admission::{self, Group, Peer},
    audit::{ConnectionLog, Entry, Log},
    server,
    socket::Socket,
    timed_stream::TimedStream,
};
use crate::{
    bpf::btf,
    safety::{journal, to_refusal},
    sys::{memory, unbuffered, warn},
};

const MAX_CONNECTIONS: usize = 64;
/// Keeps a failing `accept` from spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Daemon {
    group: Option<Group>,
    log: Log,
    silence_limit: Duration,
    streams: Mutex<BTreeMap<u64, Arc<TimedStream>>>,
}

pub fn serve_stdio(audit_log: Option<&Path>, silence_limit: Duration) -> Result<()> {
    let (input, output) = (unbuffered(io::stdin())?, unbuffered(io::stdout())?);
    let timed = Arc::new(TimedStream::new(input.into(), output.into(), silence_limit)?);
    let uid = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok()).unwrap_or(0);
    let (log, peer) = (audit_log.map(Log::at).transpose()?, Peer { uid, pid: parent_id() });
    server::serve(&timed, &ConnectionLog { log, connection: 1, peer });
    Ok(())
}

/// Returns after SIGTERM or SIGINT, when every connection's faults and lab are gone.
pub fn serve(
    socket: &Path,
    group: Option<&str>,
    audit_log: &Path,
    silence_limit: Duration,
) -> Result<()> {
    memory::keep_heaps_small();
    let (group, log) = (group.map(Group::find).transpose()?, Log::at(audit_log)?);
    // With a handler, since nodes would inherit a blocked signal.
    let (stop, signalled) = UnixStream::pair()?;
    for signal in [SIGTERM, SIGINT] {
        signal_hook::low_level::pipe::register(signal, signalled.try_clone()?)?;
    }
    let mut socket = Socket::open(socket, group.as_ref().map(|group| group.id))?;
    undo_dead_journals();

    let daemon = &Daemon { group, log, silence_limit, streams: Mutex::default() };
    thread::scope(|scope| {
        let (mut number, mut spare) = (0, stop.try_clone().ok());
        while socket.await_connection(stop.as_fd()) {
            spare = spare.or_else(|| stop.try_clone().ok());
            number += 1;
            if let Err(error) = daemon.accept(&mut socket, &mut spare, number, scope) {
                warn(format_args!("cannot accept a connection: {error:#}"));
                thread::sleep(ACCEPT_PAUSE);
            }
        }
        drop(socket);
        daemon.streams.lock().values().for_each(|timed| timed.close("the agent was told to stop"));
    });
    Ok(())
}

/// What cannot be undone is no reason not to serve.
fn undo_dead_journals() {
    match journal::recover() {
        Ok(cleanup) => {
            for what in cleanup.removed {
                warn(format_args!("removed {what}, left by an earlier agent"));
            }
            cleanup.failed.iter().for_each(warn);
        }
        Err(error) => warn(format_args!("cannot undo what earlier agents left: {error:#}")),
    }
}

impl Daemon {
    /// Out of descriptors, it gives up the `spare` one to tell the caller so.
    fn accept<'a>(
        &'a self,
        socket: &mut Socket,
        spare: &mut Option<UnixStream>,
        connection: u64,
        scope: &'a Scope<'a, '_>,
    ) -> Result<()> {
        let stream = match socket.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(_) if spare.take().is_some() => socket.accept()?,
            accepted => accepted?,
        };
        let peer = Peer::of(&stream)?;
        let audit = || ConnectionLog { log: Some(self.log.clone()), connection, peer };
        let admitted = admission::check(&stream, peer, self.group.as_ref());
        if let Err(error) = admitted.and_then(|()| self.start(&stream, audit(), scope)) {
            let refusal = to_refusal(&error);
            audit().note(&Entry::TurnedAway { refusal: &refusal });
            socket.turn_away(stream, refusal);
        }
        Ok(())
    }

    fn start<'a>(
        &'a self,
        stream: &UnixStream,
        audit: ConnectionLog,
        scope: &'a Scope<'a, '_>,
    ) -> Result<()> {
        let mut streams = self.streams.lock();
        if streams.len() >= MAX_CONNECTIONS {
            let cause = format!("the agent has {MAX_CONNECTIONS} connections, which is its limit");
            bail!(Refusal::failed(cause, "try again when one has ended"));
        }
        let connection = audit.connection;
        let start = || -> io::Result<Arc<TimedStream>> {
            let both_ways = Arc::new(File::from(OwnedFd::from(stream.try_clone()?)));
            let timed =
                Arc::new(TimedStream::new(both_ways.clone(), both_ways, self.silence_limit)?);
            let (served, stream) = (timed.clone(), stream.try_clone()?);
            thread::Builder::new().name("connection".into()).spawn_scoped(scope, move || {
                server::serve(&served, &audit);
                self.forget(connection);
                // Only now, since the end tells a bridge that all is undone.
                _ = stream.shutdown(Shutdown::Both);
            })?;
            Ok(timed)
        };
        streams.insert(connection, start().context("the agent has no room for a connection")?);
        Ok(())
    }

    fn forget(&self, connection: u64) {
        let mut streams = self.streams.lock();
        streams.remove(&connection);
        if streams.is_empty() {
            btf::forget_parsed_types();
            memory::trim_heaps();
        }
    }
}
