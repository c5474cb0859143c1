//! A link to an agent over any pair of byte streams.

use std::{
    io::{BufReader, Read, Write},
    net::TcpStream,
    sync::{
        Arc, Weak,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    AgentLink, ClockMap, ConnectionError, Event, FromAgent, HEARTBEAT, LEASE, Liveness, Reply,
    Request, ToAgent, Tunnels, VERSION, connection::Answer, frame, monotonic_now,
};

/// An agent that takes longer than this over one request counts as lost, unless it answers pings.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A busy host can take this long to load a kernel program.
const SLOW_ANSWER_TIMEOUT: Duration = Duration::from_mins(2);
const MOST_UNANSWERED_PINGS: u32 = 8;
const SPIN_TIME: Duration = Duration::from_micros(500);
const CLOCK_SAMPLES: usize = 8;
type Writer = Mutex<Box<dyn Write + Send>>;

/// It sends heartbeats until it is dropped, which closes the writing stream and
/// so makes the agent heal every fault and remove the lab.
pub struct StreamLink {
    writer: Arc<Writer>,
    liveness: Arc<Mutex<Liveness>>,
    tunnels: Tunnels,
    /// Another thread writes them, so that whoever counts the unanswered ones never blocks.
    pings: Sender<()>,
    /// The error once the agent is lost: a late answer must not be taken for the next request's.
    answers: Mutex<Result<Receiver<Answer>, ConnectionError>>,
}

impl StreamLink {
    pub fn open(
        reader: impl Read + Send + 'static,
        writer: impl Write + Send + 'static,
        on_event: impl FnMut(Event) + Send + 'static,
    ) -> Answer<Self> {
        let (sender, answers) = mpsc::channel();
        let writer: Arc<Writer> = Arc::new(Mutex::new(Box::new(writer)));
        let liveness = Arc::<Mutex<Liveness>>::default();
        let while_open = Arc::downgrade(&writer);
        let tunnels = Tunnels::new(move |frame| {
            _ = while_open.upgrade().map(|writer| send(&writer, &ToAgent::Tunnel(frame)));
        });
        let (answers, (pings, due)) = (Mutex::new(Ok(answers)), mpsc::channel());
        let connection =
            Self { writer, liveness: liveness.clone(), tunnels: tunnels.clone(), pings, answers };
        thread::spawn(move || {
            read_frames(reader, &sender, &liveness, &tunnels, on_event);
            liveness.lock().has_stopped = true;
            tunnels.close_all();
        });
        connection.call(Request::Hello { version: VERSION })?;
        let writer = Arc::downgrade(&connection.writer);
        thread::spawn(move || send_heartbeats(&writer, &due));
        Ok(connection)
    }

    fn await_answer(&self, receiver: &Receiver<Answer>) -> Answer {
        let mut waited = Duration::ZERO;
        loop {
            match receive_eagerly(receiver, LEASE) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Timeout) => waited += LEASE,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(ConnectionError::Lost("it closed the connection".into()));
                }
            }
            let is_silent = self.liveness().unanswered >= MOST_UNANSWERED_PINGS;
            if waited >= if is_silent { ANSWER_TIMEOUT } else { SLOW_ANSWER_TIMEOUT } {
                return Err(ConnectionError::Lost(format!("no answer in {} s", waited.as_secs())));
            }
            self.ping();
        }
    }
}

impl AgentLink for StreamLink {
    fn call(&self, request: Request) -> Answer {
        let mut answers = self.answers.lock();
        let receiver = answers.as_ref().map_err(Clone::clone)?;
        let answer = send(&self.writer, &ToAgent::Request(request))
            .and_then(|()| self.await_answer(receiver));
        if let Err(lost @ ConnectionError::Lost(_)) = &answer {
            *answers = Err(lost.clone());
        }
        answer
    }

    fn measure_clock(&self) -> Answer<ClockMap> {
        let sample = || -> Answer<ClockMap> {
            let sent = monotonic_now();
            match self.call(Request::Clock)? {
                Reply::Time(at) => Ok(ClockMap::measured(sent, at, monotonic_now())),
                other => Err(ConnectionError::unexpected(&other)),
            }
        };
        (1..CLOCK_SAMPLES).try_fold(sample()?, |best, _| {
            Ok(std::cmp::min_by_key(best, sample()?, |map| map.error))
        })
    }

    fn ping(&self) {
        self.liveness.lock().unanswered += 1;
        // If this fails, so does the reading.
        _ = self.pings.send(());
    }

    fn liveness(&self) -> Liveness {
        *self.liveness.lock()
    }

    fn tunnel(&self, node: &str, port: u16, client: TcpStream) {
        if !self.liveness().has_stopped {
            self.tunnels.open(node, port, client);
        }
    }
}

/// Waits for a message, at first without sleeping. Requests come in quick runs, and waking an idle
/// CPU takes longer than most of them do.
pub fn receive_eagerly<T>(channel: &Receiver<T>, timeout: Duration) -> Result<T, RecvTimeoutError> {
    let began = Instant::now();
    while began.elapsed() < SPIN_TIME {
        if let Ok(message) = channel.try_recv() {
            return Ok(message);
        }
        thread::yield_now();
    }
    channel.recv_timeout(timeout)
}

fn send(writer: &Writer, message: &ToAgent) -> Answer<()> {
    frame::write(&mut *writer.lock(), message)
        .map_err(|error| ConnectionError::Lost(error.to_string()))
}

fn send_heartbeats(writer: &Weak<Writer>, pings: &Receiver<()>) {
    let is_sent = |message| writer.upgrade().is_some_and(|writer| send(&writer, &message).is_ok());
    while is_sent(ToAgent::Heartbeat) {
        match pings.recv_timeout(HEARTBEAT) {
            Ok(()) => _ = is_sent(ToAgent::Ping(monotonic_now())),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn read_frames(
    reader: impl Read,
    answers: &Sender<Answer>,
    liveness: &Mutex<Liveness>,
    tunnels: &Tunnels,
    mut on_event: impl FnMut(Event),
) {
    let mut reader = BufReader::new(reader);
    // Reading goes on after the connection is dropped, to take the lab's last events.
    loop {
        match frame::read(&mut reader) {
            Ok(Some(FromAgent::Event(event))) => on_event(event),
            Ok(Some(FromAgent::Tunnel(frame))) => tunnels.receive(frame, |_, _| None),
            Ok(Some(FromAgent::Reply(reply))) => _ = answers.send(Ok(reply)),
            Ok(Some(FromAgent::Refusal(refusal))) => _ = answers.send(Err(refusal.into())),
            Ok(Some(FromAgent::Pong { sent, at })) => {
                let now = monotonic_now();
                let clock = Some(ClockMap::measured(sent.min(now), at, now));
                *liveness.lock() = Liveness { clock, ..Liveness::default() };
            }
            Ok(None) => return,
            Err(error) => {
                _ = answers.send(Err(ConnectionError::Lost(error.to_string())));
                return;
            }
        }
    }
}
