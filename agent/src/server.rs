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
    FromAgent, Refusal, RefusalKind, Reply, Request, VERSION, VolumeRequest, monotonic_now,
    receive_eagerly,
};

use crate::{
    audit::{Entry, Shown, Trail},
    complain,
    line::Line,
    reception::{Breach, Reception},
    requests,
    session::Session,
};

/// Requests that a controller may send ahead of their answers.
const QUEUED_REQUESTS: usize = 64;
/// A cause can quote its request, and has to fit a frame.
const LONGEST_CAUSE: usize = 16 * 1024;

type Handler = fn(&mut Session, Request) -> Result<Reply>;
type Reading = JoinHandle<Result<(), Breach>>;

struct Server<'a> {
    line: &'a Arc<Line>,
    trail: &'a Trail,
    handler: Handler,
    session: Session,
    is_greeted: bool,
}

/// Serves until the controller goes away or the line is cut, then heals its faults and removes
/// its lab. No panic gets out.
pub fn serve(line: &Arc<Line>, trail: &Trail) {
    serve_with(requests::carry_out, line, trail);
}

fn serve_with(handler: Handler, line: &Arc<Line>, trail: &Trail) {
    trail.note(&Entry::Admitted);
    let events = line.clone();
    let send_event = Arc::new(move |event| _ = events.send(&FromAgent::Event(event)));
    let session = Session::new(trail.peer.pid, send_event);
    let mut server = Server { line, trail, handler, session, is_greeted: false };
    let cause = surviving_panics(|| server.converse()).flatten().unwrap_or_else(|error| {
        let cause = format!("{error:#}");
        line.cut(&cause);
        _ = line.send(&FromAgent::Refusal(refusal(&error)));
        cause
    });
    // Not while unwinding, where a second panic would abort every connection.
    if let Err(error) = surviving_panics(|| drop(server)) {
        complain(format_args!("{error:#}; run `landfall cleanup`"));
    }
    trail.note(&Entry::Ended { cause: &cause });
}

impl Server<'_> {
    /// Returns why the connection ended.
    fn converse(&mut self) -> Result<String> {
        let (requests, reading) = self.start_threads().context("cannot start a thread")?;
        while self.line.why_cut().is_none() {
            match receive_eagerly(&requests, self.session.tidy().unwrap_or(Duration::MAX)) {
                Ok(request) => self.answer(request),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        drop(requests);
        let (refusal, cause) = match reading.join().map_err(|_| anyhow!("the reader panicked"))? {
            Ok(()) => return Ok(self.line.why_cut().unwrap_or("the controller left").into()),
            Err(Breach::Late(refusal)) => (refusal.clone(), refusal.cause),
            Err(Breach::Unreadable(error)) => {
                self.trail.note(&Entry::unreadable(&error));
                let cause = shortened(format!("unreadable frame: {error}"));
                let cure = format!("speak protocol version {VERSION}");
                (Refusal::bad_request(cause, cure), "an unreadable frame".into())
            }
        };
        _ = self.line.send(&FromAgent::Refusal(refusal));
        Ok(cause)
    }

    fn start_threads(&self) -> Result<(Receiver<Request>, Reading)> {
        // The answer to a ping can block, which the reading thread must not.
        let ((pings, pinged), line) = (mpsc::sync_channel(1), self.line.clone());
        thread::Builder::new().name("pongs".into()).spawn(move || {
            pinged
                .iter()
                .try_for_each(|sent| line.send(&FromAgent::Pong { sent, at: monotonic_now() }))
        })?;
        let (requests, queue) = mpsc::sync_channel(QUEUED_REQUESTS);
        let reception =
            Reception { line: self.line.clone(), leases: self.session.leases(), requests, pings };
        Ok((queue, thread::Builder::new().name("reception".into()).spawn(|| reception.run())?))
    }

    fn answer(&mut self, request: Request) {
        let shown = self.trail.show(&request);
        let sent = self.carry_out(request, &shown).and_then(|reply| {
            let sent = self.line.send(&FromAgent::Reply(reply));
            sent.context("the request was carried out, but its reply cannot be sent")
        });
        if let Err(error) = sent {
            let refusal = refusal(&error);
            self.trail.note(&Entry::Refused { request: &shown, refusal: &refusal });
            _ = self.line.send(&FromAgent::Refusal(refusal));
        }
    }

    fn carry_out(&mut self, request: Request, shown: &Shown) -> Result<Reply> {
        let entry = Entry::Request { request: shown };
        if may_go_unrecorded(&request) {
            self.trail.note(&entry);
        } else {
            self.trail.write(&entry)?;
        }
        match request {
            Request::Hello { version } => greet(version).inspect(|_| self.is_greeted = true),
            _ if !self.is_greeted => {
                bail!(Refusal::bad_request("no greeting", "send `hello` first"))
            }
            // After a panic, nothing more can be built on the session.
            _ => surviving_panics(|| (self.handler)(&mut self.session, request))
                .inspect_err(|panic| self.line.cut(panic.to_string()))?,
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
    if version != VERSION {
        let release = env!("CARGO_PKG_VERSION");
        let cause = format!(
            "the controller speaks protocol version {version}, and this agent, of release \
             {release}, version {VERSION}"
        );
        bail!(Refusal::bad_request(cause, "install the same release on both"));
    }
    Ok(Reply::Done)
}

fn surviving_panics<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref::<&str>().copied());
        anyhow!("the agent panicked: {}", message.unwrap_or("for no given reason"))
    })
}

/// An error is the host's failure unless it was raised as a refusal.
pub fn refusal(error: &anyhow::Error) -> Refusal {
    let raised = error.downcast_ref::<Refusal>();
    Refusal {
        kind: raised.map_or(RefusalKind::Failed, |raised| raised.kind),
        cause: shortened(format!("{error:#}")),
        cure: raised.and_then(|raised| raised.cure.clone()),
    }
}

fn shortened(mut cause: String) -> String {
    if cause.len() > LONGEST_CAUSE {
        cause.replace_range(cause.floor_char_boundary(LONGEST_CAUSE).., "...");
    }
    cause
}

#[cfg(test)]
mod tests {
    use std::{
        fs::File,
        os::{fd::OwnedFd, unix::net::UnixStream},
    };

    use landfall_protocol::{Cleanup, Connection, ConnectionError, frame};

    use super::*;
    use crate::admission::Peer;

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
        let line = Arc::new(Line::new(theirs.clone(), theirs, Duration::from_mins(5)).unwrap());
        let trail = Trail { log: None, connection: 1, peer: Peer { uid: 0, pid: 1 } };
        let server = thread::spawn(move || serve_with(flawed, &line, &trail));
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
