//! The controller's end of a connection to an agent, over any pair of streams.

use std::{
    io::{BufReader, Read, Write},
    net::IpAddr,
    sync::{
        Arc, Mutex, Weak,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    Adopted, Adoption, Capability, Cleanup, ClockMap, Event, Evidence, Executable, Fault, FaultId,
    FromAgent, HEARTBEAT, HostInfo, Lab, LabNetwork, Launch, Nanos, Probe, Refusal, Reply, Request,
    Resource, Stray, Target, ToAgent, VERSION, VolumeInfo, VolumeRequest, frame, monotonic_now,
};

/// An agent that takes longer than this over one request counts as lost.
const PATIENCE: Duration = Duration::from_secs(30);
const EAGERNESS: Duration = Duration::from_micros(500);
const CLOCK_SAMPLES: usize = 8;

type Writer = Mutex<Box<dyn Write + Send>>;
type Answer = Result<Reply, ConnectionError>;

/// Why a request gave no result.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The agent answered no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The agent is gone, frozen or unintelligible.
    #[error("the agent was lost: {0}")]
    Lost(String),
}

/// A live connection. It sends heartbeats until it is dropped, which closes the writing stream and
/// so makes the agent heal every fault and remove the lab.
pub struct Connection {
    writer: Arc<Writer>,
    pulse: Arc<Mutex<Pulse>>,
    /// The error once the agent is lost: a late answer must not be taken for the next request's.
    answers: Mutex<Result<Receiver<Answer>, ConnectionError>>,
}

/// Signs of an agent's life.
#[derive(Clone, Copy, Default)]
pub struct Pulse {
    /// Whether its stream has ended.
    pub has_stopped: bool,
    /// Pings since the latest answer to one.
    pub unanswered: u32,
    /// What that answer says of its clock.
    pub clock: Option<ClockMap>,
}

/// Sends a request and unwraps the kind of reply that belongs to it.
macro_rules! call {
    ($connection:expr, $request:expr, $reply:pat => $value:expr) => {
        match $connection.call($request)? {
            $reply => Ok($value),
            other => Err(ConnectionError::Lost(format!("it sent the unexpected reply {other:?}"))),
        }
    };
}

impl Connection {
    /// Greets the agent. `on_event` runs on the reading thread, in order with the answers.
    pub fn open(
        reader: impl Read + Send + 'static,
        writer: impl Write + Send + 'static,
        on_event: impl FnMut(Event) + Send + 'static,
    ) -> Result<Self, ConnectionError> {
        let (sender, answers) = mpsc::channel();
        let writer: Arc<Writer> = Arc::new(Mutex::new(Box::new(writer)));
        let pulse = Arc::<Mutex<Pulse>>::default();
        let connection = Self { writer, pulse: pulse.clone(), answers: Mutex::new(Ok(answers)) };
        thread::spawn(move || {
            read_frames(reader, &sender, &pulse, on_event);
            pulse.lock().expect("no holder panics").has_stopped = true;
        });
        connection.call(Request::Hello { version: VERSION })?;
        let writer = Arc::downgrade(&connection.writer);
        thread::spawn(move || send_heartbeats(&writer));
        Ok(connection)
    }

    /// Relates the agent's clock to [`monotonic_now`] by the quickest of a few exchanges.
    pub fn measure_clock(&self) -> Result<ClockMap, ConnectionError> {
        let sample = || -> Result<ClockMap, ConnectionError> {
            let sent = monotonic_now();
            call!(self, Request::Clock, Reply::Time(at) => ClockMap::measured(sent, at, monotonic_now()))
        };
        (1..CLOCK_SAMPLES).try_fold(sample()?, |best, _| {
            Ok(std::cmp::min_by_key(best, sample()?, |map| map.error))
        })
    }

    /// Asks for a sign of life, which comes even while the agent is busy with a request.
    pub fn ping(&self) {
        self.pulse.lock().expect("no holder panics").unanswered += 1;
        // If this fails, so does the reading.
        _ = send(&self.writer, &ToAgent::Ping(monotonic_now()));
    }

    /// Those that there have been.
    pub fn pulse(&self) -> Pulse {
        *self.pulse.lock().expect("no holder panics")
    }

    /// See [`Request::Describe`].
    pub fn describe(&self) -> Result<HostInfo, ConnectionError> {
        call!(self, Request::Describe, Reply::Host(host) => host)
    }

    /// See [`Request::FindProgram`].
    pub fn find_program(
        &self,
        name: &str,
        search_path: &str,
    ) -> Result<Option<Executable>, ConnectionError> {
        let request = Request::FindProgram { name: name.into(), search_path: search_path.into() };
        call!(self, request, Reply::Program(found) => found)
    }

    /// See [`Request::Adopt`].
    pub fn adopt(&self, adoption: Adoption) -> Result<Adopted, ConnectionError> {
        call!(self, Request::Adopt(adoption), Reply::Adopted(adopted) => adopted)
    }

    /// See [`Request::Probe`].
    pub fn probe(&self, capability: Capability) -> Result<Probe, ConnectionError> {
        call!(self, Request::Probe(capability), Reply::Probe(probe) => probe)
    }

    /// See [`Request::Cleanup`].
    pub fn cleanup(&self) -> Result<Cleanup, ConnectionError> {
        call!(self, Request::Cleanup, Reply::Cleanup(cleanup) => cleanup)
    }

    /// See [`Request::CreateLab`].
    pub fn create_lab(
        &self,
        nodes: Vec<String>,
        network: LabNetwork,
    ) -> Result<Lab, ConnectionError> {
        self.create_limitable_lab(nodes, network, Vec::new())
    }

    /// See [`Request::CreateLab`].
    pub fn create_limitable_lab(
        &self,
        nodes: Vec<String>,
        network: LabNetwork,
        limits: Vec<Resource>,
    ) -> Result<Lab, ConnectionError> {
        call!(self, Request::CreateLab { nodes, network, limits }, Reply::Lab(lab) => lab)
    }

    /// See [`Request::Addresses`].
    pub fn addresses(&self, target: Target) -> Result<Vec<IpAddr>, ConnectionError> {
        call!(self, Request::Addresses(target), Reply::Addresses(addresses) => addresses)
    }

    /// See [`Request::Volumes`].
    pub fn volumes(&self, request: VolumeRequest) -> Result<Vec<VolumeInfo>, ConnectionError> {
        call!(self, Request::Volumes(request), Reply::Volumes(volumes) => volumes)
    }

    /// See [`Request::StartNode`].
    pub fn start_node(&self, node: &str, launch: Option<Launch>) -> Result<(), ConnectionError> {
        call!(self, Request::StartNode { node: node.into(), launch }, Reply::Done => ())
    }

    /// See [`Request::DestroyLab`].
    pub fn destroy_lab(&self) -> Result<(), ConnectionError> {
        call!(self, Request::DestroyLab, Reply::Done => ())
    }

    /// See [`Request::Prepare`].
    pub fn prepare(&self, target: Target, fault: Fault) -> Result<FaultId, ConnectionError> {
        call!(self, Request::Prepare { target, fault }, Reply::Prepared(id) => id)
    }

    /// See [`Request::Arm`].
    pub fn arm(&self, faults: &[FaultId], until: Nanos) -> Result<Nanos, ConnectionError> {
        self.arm_at(faults, until, None)
    }

    /// See [`Request::Arm`].
    pub fn arm_at(
        &self,
        faults: &[FaultId],
        until: Nanos,
        at: Option<Nanos>,
    ) -> Result<Nanos, ConnectionError> {
        call!(self, Request::Arm { faults: faults.to_vec(), until, at }, Reply::Time(at) => at)
    }

    /// See [`Request::Over`].
    pub fn are_over(&self, faults: &[FaultId]) -> Result<bool, ConnectionError> {
        call!(self, Request::Over(faults.to_vec()), Reply::Over(over) => over)
    }

    /// See [`Request::Heal`].
    pub fn heal(&self, faults: &[FaultId]) -> Result<Vec<Evidence>, ConnectionError> {
        call!(self, Request::Heal(faults.to_vec()), Reply::Evidence(evidence) => evidence)
    }

    /// Every page of [`Request::Strays`].
    pub fn strays(&self, traces: &[u64]) -> Result<Vec<Stray>, ConnectionError> {
        let next_page = || -> Result<Vec<Stray>, ConnectionError> {
            call!(self, Request::Strays(traces.to_vec()), Reply::Strays(page) => page)
        };
        let mut all = Vec::new();
        loop {
            let page = next_page()?;
            let is_last = page.len() < Stray::PAGE;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
    }

    fn call(&self, request: Request) -> Answer {
        let mut answers = self.answers.lock().expect("no holder panics");
        let receiver = answers.as_ref().map_err(Clone::clone)?;
        let answer = send(&self.writer, &ToAgent::Request(request)).and_then(|()| {
            receive_eagerly(receiver, PATIENCE).unwrap_or_else(|error| {
                Err(ConnectionError::Lost(match error {
                    RecvTimeoutError::Timeout => format!("no answer in {} s", PATIENCE.as_secs()),
                    RecvTimeoutError::Disconnected => "it closed the connection".into(),
                }))
            })
        });
        if let Err(lost @ ConnectionError::Lost(_)) = &answer {
            *answers = Err(lost.clone());
        }
        answer
    }
}

/// Waits for a message, at first without sleeping. Requests come in quick runs, and waking an idle
/// CPU takes longer than most of them do.
pub fn receive_eagerly<T>(
    channel: &Receiver<T>,
    patience: Duration,
) -> Result<T, RecvTimeoutError> {
    let began = Instant::now();
    while began.elapsed() < EAGERNESS {
        if let Ok(message) = channel.try_recv() {
            return Ok(message);
        }
        thread::yield_now();
    }
    channel.recv_timeout(patience)
}

fn send(writer: &Writer, message: &ToAgent) -> Result<(), ConnectionError> {
    frame::write(&mut *writer.lock().expect("no holder panics"), message)
        .map_err(|error| ConnectionError::Lost(error.to_string()))
}

fn send_heartbeats(writer: &Weak<Writer>) {
    while writer.upgrade().is_some_and(|writer| send(&writer, &ToAgent::Heartbeat).is_ok()) {
        thread::sleep(HEARTBEAT);
    }
}

fn read_frames(
    reader: impl Read,
    answers: &Sender<Answer>,
    pulse: &Mutex<Pulse>,
    mut on_event: impl FnMut(Event),
) {
    let mut reader = BufReader::new(reader);
    // Reading goes on after the connection is dropped, to take the lab's last events.
    loop {
        match frame::read(&mut reader) {
            Ok(Some(FromAgent::Event(event))) => on_event(event),
            Ok(Some(FromAgent::Reply(reply))) => _ = answers.send(Ok(reply)),
            Ok(Some(FromAgent::Refusal(refusal))) => _ = answers.send(Err(refusal.into())),
            Ok(Some(FromAgent::Pong { sent, at })) => {
                let now = monotonic_now();
                let clock = Some(ClockMap::measured(sent.min(now), at, now));
                *pulse.lock().expect("no holder panics") = Pulse { clock, ..Pulse::default() };
            }
            Ok(None) => return,
            Err(error) => {
                _ = answers.send(Err(ConnectionError::Lost(error.to_string())));
                return;
            }
        }
    }
}
