//! One controller's connection: requests in, answers and events out, and all of it on record.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use landfall_protocol::{
    CrashRequest, FromAgent, Refusal, Reply, Request, Tunnels, VERSION, VolumeRequest,
    monotonic_now, receive_eagerly,
};

use super::{
    audit::{ConnectionLog, Entry, Redacted},
    frame_reader::{FrameReader, Violation},
    session::{self, Session},
    timed_stream::TimedStream,
};
use crate::{
    faults::FaultTable,
    nodes::Nodes,
    safety::{shortened, to_refusal},
    sys::warn,
};

/// Requests that a controller may send ahead of their answers.
const QUEUED_REQUESTS: usize = 64;

type Handler = fn(&mut Session, Request) -> Result<Reply>;
type Reading = JoinHandle<Result<(), Violation>>;

struct Server<'a> {
    stream: &'a Arc<TimedStream>,
    audit: &'a ConnectionLog,
    handler: Handler,
    session: Session,
    is_greeted: bool,
}

/// Serves until the controller goes away or the stream is closed, then heals its faults and removes
/// its lab. No panic gets out.
pub fn serve(stream: &Arc<TimedStream>, audit: &ConnectionLog) {
    serve_with(session::carry_out, stream, audit);
}

fn serve_with(handler: Handler, stream: &Arc<TimedStream>, audit: &ConnectionLog) {
    audit.note(&Entry::Admitted);
    let events = stream.clone();
    let send_event = Arc::new(move |event| _ = events.send(&FromAgent::Event(event)));
    let session =
        Session { faults: FaultTable::default(), nodes: Nodes::new(audit.peer.pid, send_event) };
    let mut server = Server { stream, audit, handler, session, is_greeted: false };
    let cause = catch_panics(|| server.serve_requests()).flatten().unwrap_or_else(|error| {
        let cause = format!("{error:#}");
        stream.close(&cause);
        _ = stream.send(&FromAgent::Refusal(to_refusal(&error)));
        cause
    });
    // Not while unwinding, where a second panic would abort every connection.
    if let Err(error) = catch_panics(|| drop(server)) {
        warn(format_args!("{error:#}; run `landfall cleanup`"));
    }
    audit.note(&Entry::Ended { cause: &cause });
}

impl Server<'_> {
    /// Returns why the connection ended.
    fn serve_requests(&mut self) -> Result<String> {
        let (requests, reading) = self.start_threads().context("cannot start a thread")?;
        while self.stream.close_reason().is_none() {
            let maintain_in = self.session.faults.maintain(&self.session.nodes);
            match receive_eagerly(&requests, maintain_in.unwrap_or(Duration::MAX)) {
                Ok(request) => self.answer(request),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        drop(requests);
        let (refusal, cause) = match reading.join().map_err(|_| anyhow!("the reader panicked"))? {
            Ok(()) => {
                return Ok(self.stream.close_reason().unwrap_or("the controller left").into());
            }
            Err(Violation::Late(refusal)) => (refusal.clone(), refusal.cause),
            Err(Violation::Unreadable(error)) => {
                self.audit.note(&Entry::unreadable(&error));
                let cause = shortened(format!("unreadable frame: {error}"));
                let help = format!("speak protocol version {VERSION}");
                (Refusal::bad_request(cause, help), "an unreadable frame".into())
            }
        };
        _ = self.stream.send(&FromAgent::Refusal(refusal));
        Ok(cause)
    }

    fn start_threads(&self) -> Result<(Receiver<Request>, Reading)> {
        // The answer to a ping can block, which the reading thread must not.
        let ((pings, pinged), stream) = (mpsc::sync_channel(1), self.stream.clone());
        thread::Builder::new().name("pongs".into()).spawn(move || {
            pinged
                .iter()
                .try_for_each(|sent| stream.send(&FromAgent::Pong { sent, at: monotonic_now() }))
        })?;
        let (requests, queue) = mpsc::sync_channel(QUEUED_REQUESTS);
        let stream = self.stream.clone();
        let reader = FrameReader {
            tunnels: Tunnels::new(move |frame| _ = stream.send(&FromAgent::Tunnel(frame))),
            pods: self.session.nodes.pods.clone(),
            stream: self.stream.clone(),
            leases: self.session.faults.state.leases.clone(),
            requests,
            pings,
        };
        Ok((queue, thread::Builder::new().name("reader".into()).spawn(|| reader.run())?))
    }

    fn answer(&mut self, request: Request) {
        let redacted = self.audit.redact(&request);
        let sent = self.carry_out(request, &redacted).and_then(|reply| {
            let sent = self.stream.send(&FromAgent::Reply(reply));
            sent.context("the request was carried out, but its reply cannot be sent")
        });
        if let Err(error) = sent {
            let refusal = to_refusal(&error);
            self.audit.note(&Entry::Refused { request: &redacted, refusal: &refusal });
            _ = self.stream.send(&FromAgent::Refusal(refusal));
        }
    }

    fn carry_out(&mut self, request: Request, redacted: &Redacted) -> Result<Reply> {
        let entry = Entry::Request { request: redacted };
        match request {
            // These change nothing, and come by the thousand.
            Request::Crashes { request: CrashRequest::Look { .. }, .. } => {}
            _ if may_go_unrecorded(&request) => self.audit.note(&entry),
            _ => self.audit.write(&entry)?,
        }
        match request {
            Request::Hello { version } => greet(version).inspect(|_| self.is_greeted = true),
            _ if !self.is_greeted => {
                bail!(Refusal::bad_request("no greeting", "send `hello` first"))
            }
            // After a panic, nothing more can be built on the session.
            _ => catch_panics(|| (self.handler)(&mut self.session, request))
                .inspect_err(|panic| self.stream.close(panic.to_string()))?,
        }
    }
}

/// A full disk must not keep a fault or a lab in place.
fn may_go_unrecorded(request: &Request) -> bool {
    matches!(
        request,
        Request::Hello { .. }
            | Request::Heal(_)
            | Request::Strays(_)
            | Request::DestroyLab
            | Request::Cleanup
            | Request::Volumes(VolumeRequest::Remove(_))
    )
}

fn greet(version: u32) -> Result<Reply> {
    if !(1..=VERSION).contains(&version) {
        let release = env!("CARGO_PKG_VERSION");
        let cause = format!(
            "the controller speaks protocol version {version}, and this agent, of release \
             {release}, version {VERSION}"
        );
        bail!(Refusal::bad_request(cause, "install the same release on both"));
    }
    Ok(Reply::Done)
}

fn catch_panics<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref::<&str>().copied());
        anyhow!("the agent panicked: {}", message.unwrap_or("for no given reason"))
    })
}

#[cfg(test)]
mod tests {
    use std::{
        fs::File,
        os::{fd::OwnedFd, unix::net::UnixStream},
    };

    use landfall_protocol::{Cleanup, Connection, ConnectionError, frame};

    use super::*;
    use crate::daemon::admission::Peer;

    /// No real request is known to panic.
    fn flawed(_: &mut Session, request: Request) -> Result<Reply> {
        let too_much = "x".repeat(frame::MAX_LENGTH);
        match request {
            Request::Clock => Ok(Reply::Time(0)),
            Request::Cleanup => {
                Ok(Reply::Cleanup(Cleanup { removed: vec![too_much], ..Cleanup::default() }))
            }
            Request::Heal(_) => bail!(too_much),
            _ => panic!("a flaw"),
        }
    }

    fn connect() -> (Connection, JoinHandle<()>) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let theirs = Arc::new(File::from(OwnedFd::from(theirs)));
        let stream =
            Arc::new(TimedStream::new(theirs.clone(), theirs, Duration::from_mins(5)).unwrap());
        let audit = ConnectionLog { log: None, connection: 1, peer: Peer { uid: 0, pid: 1 } };
        let server = thread::spawn(move || serve_with(flawed, &stream, &audit));
        (Connection::open(ours.try_clone().unwrap(), ours, drop).unwrap(), server)
    }

    fn cause<T: std::fmt::Debug>(answer: Result<T, ConnectionError>) -> String {
        let Err(ConnectionError::Refused(refusal)) = answer else { panic!("{answer:?}") };
        refusal.cause
    }

    #[test]
    fn an_answer_that_fits_no_frame_becomes_a_refusal_and_the_connection_lives_on() {
        let (connection, _) = connect();
        assert!(cause(connection.cleanup()).contains("over the limit of 1048576"));
        assert!(cause(connection.heal(&[])).ends_with("xxx..."));
        connection.measure_clock().unwrap();
    }

    #[test]
    fn a_panic_is_reported_and_ends_only_its_own_connection() {
        let ((connection, server), (other, _)) = (connect(), connect());
        assert_eq!(cause(connection.destroy_lab()), "the agent panicked: a flaw");
        server.join().unwrap();
        assert!(matches!(connection.measure_clock(), Err(ConnectionError::Lost(_))));
        other.measure_clock().unwrap();
    }
}
