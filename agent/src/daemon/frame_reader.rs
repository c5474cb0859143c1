//! The thread that reads a controller's frames. It only reads and renews, so that a slow request
//! cannot make a lease lapse.

use std::{
    io::{self, BufRead, BufReader, ErrorKind},
    sync::{Arc, mpsc::SyncSender},
    time::{Duration, Instant},
};

use humantime::format_duration;
use landfall_protocol::{Nanos, Refusal, Request, ToAgent, Tunnels, VERSION, frame};

use super::timed_stream::{Input, TimedStream};
use crate::{nodes::Pods, safety::Leases};

const GREETING_LIMIT: Duration = Duration::from_secs(10);
/// From a frame's first byte to its last.
const FRAME_LIMIT: Duration = Duration::from_secs(30);

pub struct FrameReader {
    pub stream: Arc<TimedStream>,
    pub leases: Arc<Leases>,
    pub requests: SyncSender<Request>,
    pub pings: SyncSender<Nanos>,
    pub tunnels: Tunnels,
    pub pods: Pods,
}

/// What the controller did to lose its connection.
pub enum Violation {
    Unreadable(io::Error),
    Late(Refusal),
}

impl FrameReader {
    /// Returns when no more requests will come, with the leases disarmed.
    pub fn run(self) -> Result<(), Violation> {
        let ending = self.read_frames();
        self.leases.disarm_all();
        self.tunnels.close_all();
        match &ending {
            _ if self.stream.close_reason().is_some() => return Ok(()),
            // Behind a dead network, writes are blocked too.
            Err(Violation::Late(refusal)) => self.stream.close(&refusal.cause),
            _ => {}
        }
        ending
    }

    fn read_frames(&self) -> Result<(), Violation> {
        let silence = self.stream.silence_limit;
        let (to_greet, for_a_frame) = (GREETING_LIMIT.min(silence), FRAME_LIMIT.min(silence));
        let no_greeting = || late("no greeting within", to_greet, "send `hello` first");
        let mut greet_by = Some(Instant::now() + to_greet);
        let mut input =
            BufReader::new(Input { stream: self.stream.clone(), deadline: Instant::now() });
        loop {
            input.get_mut().deadline = greet_by.unwrap_or_else(|| Instant::now() + silence);
            match input.fill_buf().map_err(|error| error.kind()) {
                Err(ErrorKind::TimedOut) if greet_by.is_some() => return Err(no_greeting()),
                Err(ErrorKind::TimedOut) => {
                    return Err(late("the controller was silent for", silence, "send heartbeats"));
                }
                Ok([]) | Err(_) => return Ok(()),
                Ok(_) => input.get_mut().deadline = Instant::now() + for_a_frame,
            }
            match frame::read(&mut input) {
                Ok(Some(ToAgent::Heartbeat)) => self.leases.renew_all(),
                Ok(Some(ToAgent::Ping(sent))) => _ = self.pings.try_send(sent),
                Ok(Some(ToAgent::Tunnel(frame))) => {
                    let pods = self.pods.clone();
                    self.tunnels.receive(frame, move |node, port| pods.connect(node, port));
                }
                Ok(Some(ToAgent::Request(request))) => {
                    greet_by
                        .take_if(|_| matches!(request, Request::Hello { version: 1..=VERSION }));
                    if self.requests.send(request).is_err() {
                        return Ok(());
                    }
                }
                Ok(None) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    return Err(late("a frame was unfinished after", for_a_frame, "send it whole"));
                }
                Err(error) => return Err(Violation::Unreadable(error)),
            }
            if greet_by.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(no_greeting());
            }
        }
    }
}

fn late(what: &str, limit: Duration, help: &str) -> Violation {
    Violation::Late(Refusal::bad_request(format!("{what} {}", format_duration(limit)), help))
}
