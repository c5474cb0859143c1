//! Clients of a correct object, written as Jepsen's EDN. Each operation takes effect at one instant
//! of its call, so a history is valid unless the object lies.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, Write},
};

use fastrand::Rng;

// In microseconds.
const MEAN_PAUSE: f64 = 200.0;
const MEAN_TRIP: f64 = 1_000.0;
const TIMEOUT: u64 = 10_000;
const MEAN_DELAY_AFTER_TIMEOUT: f64 = 20_000.0;

pub trait Object {
    type Call: Clone;

    fn random_call(&mut self, random: &mut Rng) -> Self::Call;
    /// The `:f` and `:value` of the invocation.
    fn describe(call: &Self::Call) -> (&'static str, String);
    /// The `:value` of a success, or `None` for a failure.
    fn apply(&mut self, call: &Self::Call) -> Option<String>;
}

enum Step<C> {
    Invoke,
    /// Only an `answered` call gets a completion from this.
    Apply {
        call: C,
        answered: bool,
    },
    Complete {
        call: C,
        kind: &'static str,
        value: Option<String>,
    },
}

/// Each client's steps, by their time and then by the order in which they were scheduled.
type EventQueue<C> = BTreeMap<(u64, u64), (usize, Step<C>)>;

pub struct Simulation<O: Object, W> {
    pub object: O,
    pub timed_out: Vec<O::Call>,
    out: W,
    random: Rng,
    /// Each client's process. A timeout ends a process.
    processes: Vec<usize>,
    timeouts: f64,
    queue: EventQueue<O::Call>,
    now: u64,
    scheduled: u64,
    written: u64,
}

impl<O: Object, W: Write> Simulation<O, W> {
    pub fn new(object: O, out: W, clients: usize, timeouts: f64, seed: u64) -> Self {
        let (random, processes) = (Rng::with_seed(seed), (0..clients).collect());
        let queue = BTreeMap::new();
        Self {
            object,
            timed_out: Vec::new(),
            out,
            random,
            processes,
            timeouts,
            queue,
            now: 0,
            scheduled: 0,
            written: 0,
        }
    }

    /// Runs until all is quiet. The first client makes the calls of `script`, one after another and
    /// without timeouts, while the clients share `count` random calls.
    pub fn run(&mut self, mut count: usize, script: Vec<O::Call>) -> io::Result<()> {
        let mut script = VecDeque::from(script);
        (0..self.processes.len()).for_each(|client| self.soon(MEAN_PAUSE, client, Step::Invoke));
        while let Some(((time, _), (client, step))) = self.queue.pop_first() {
            self.now = time;
            match step {
                Step::Invoke
                    if client == 0
                        && let Some(call) = script.pop_front() =>
                {
                    self.invoke(client, call, false)?;
                }
                Step::Invoke if count == 0 => {}
                Step::Invoke => {
                    count -= 1;
                    let call = self.object.random_call(&mut self.random);
                    let times_out = self.random.f64() < self.timeouts;
                    self.invoke(client, call, times_out)?;
                }
                Step::Apply { call, answered } => {
                    let value = self.object.apply(&call);
                    let kind = if value.is_some() { "ok" } else { "fail" };
                    if answered {
                        self.soon(MEAN_TRIP, client, Step::Complete { call, kind, value });
                    }
                }
                Step::Complete { call, kind, value } => {
                    self.write(client, kind, &call, value)?;
                    if kind == "info" {
                        self.processes[client] += self.processes.len();
                    }
                    self.soon(MEAN_PAUSE, client, Step::Invoke);
                }
            }
        }
        self.out.flush()
    }

    fn invoke(&mut self, client: usize, call: O::Call, times_out: bool) -> io::Result<()> {
        self.write(client, "invoke", &call, None)?;
        let apply = Step::Apply { call: call.clone(), answered: !times_out };
        if !times_out {
            self.soon(MEAN_TRIP, client, apply);
            return Ok(());
        }
        self.timed_out.push(call.clone());
        // In equal shares it takes effect before the timeout, after it, or never.
        let (early, late) =
            (self.random.u64(..TIMEOUT), TIMEOUT + self.span(MEAN_DELAY_AFTER_TIMEOUT));
        if let Some(delay) = [early, late].get(self.random.usize(..3)) {
            self.after(*delay, client, apply);
        }
        self.after(TIMEOUT, client, Step::Complete { call, kind: "info", value: None });
        Ok(())
    }

    /// Exponentially distributed.
    fn span(&mut self, mean: f64) -> u64 {
        (-mean * (1.0 - self.random.f64()).ln()) as u64
    }

    fn soon(&mut self, mean: f64, client: usize, step: Step<O::Call>) {
        let delay = self.span(mean);
        self.after(delay, client, step);
    }

    fn after(&mut self, delay: u64, client: usize, step: Step<O::Call>) {
        self.scheduled += 1;
        self.queue.insert((self.now + delay + 1, self.scheduled), (client, step));
    }

    fn write(
        &mut self,
        client: usize,
        kind: &str,
        call: &O::Call,
        result: Option<String>,
    ) -> io::Result<()> {
        let ((function, arguments), process) = (O::describe(call), self.processes[client]);
        let (index, value) = (self.written, result.unwrap_or(arguments));
        // The index keeps times distinct, and in the order of the file.
        let time = self.now * 1_000 + index;
        self.written += 1;
        writeln!(
            self.out,
            "{{:index {index}, :time {time}, :type :{kind}, :process {process}, :f :{function}, :value {value}}}"
        )
    }
}
