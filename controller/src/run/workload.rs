//! The clients of a register workload: reads, writes and compare-and-sets on a few keys.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use landfall_drivers::{CallError, Client, Request};
use serde_json::{Value, json};

use super::{cluster::Cluster, recorder::Recorder};
use crate::plan::Workload;

/// A slow client still notices the end of the run this soon.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

pub struct Clients<'a> {
    cluster: &'a Cluster<'a>,
    workload: &'a Workload,
    recorder: &'a Recorder,
    /// No value is written twice, so each read names the write that it saw.
    last_value: AtomicU64,
    last_process_id: AtomicU64,
}

/// A client pinned to one node, whose calls go into the history.
pub struct Session<'a> {
    clients: &'a Clients<'a>,
    node: &'a str,
    client: Box<dyn Client>,
    process_id: u64,
}

impl<'a> Clients<'a> {
    pub fn new(cluster: &'a Cluster, workload: &'a Workload, recorder: &'a Recorder) -> Self {
        Self { cluster, workload, recorder, last_value: 0.into(), last_process_id: 0.into() }
    }

    pub fn session(&self, node: usize) -> Session<'_> {
        let (client, node) = (self.cluster.client(node), &self.cluster.nodes[node].name);
        Session { clients: self, node, client, process_id: next(&self.last_process_id) }
    }

    pub fn keys(&self) -> Vec<String> {
        (1..=self.workload.keys).map(|number| format!("k{number}")).collect()
    }

    /// Runs client `number` until `done`.
    ///
    /// Clients go round the nodes, and every second round only reads: a node whose writers all
    /// wait for their timeouts is still asked for stale values.
    pub fn run(&self, number: u32, seed: u64, done: &AtomicBool) {
        let nodes = self.cluster.nodes.len() as u32;
        let (mut session, only_reads) =
            (self.session((number % nodes) as usize), number / nodes % 2 == 1);
        let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ u64::from(number));
        let mean_pause = Duration::from_secs(self.workload.clients.into()) / self.workload.rate;
        let keys = self.keys();
        let mut last_seen = vec![Value::Null; keys.len()];
        while !done.load(Ordering::Relaxed) {
            let next_at = Instant::now() + mean_pause.mul_f64(2.0 * random.f64());
            let index = random.usize(..keys.len());
            let (key, seen) = (&keys[index], &mut last_seen[index]);
            let now_holds = match if only_reads { 0 } else { random.u8(..3) } {
                0 => session.read(key).ok(),
                1 => session.write(key).ok(),
                _ => session.compare_and_set(key, seen).ok().flatten(),
            };
            if let Some(value) = now_holds {
                *seen = value;
            }
            while !done.load(Ordering::Relaxed) && Instant::now() < next_at {
                thread::sleep(LONGEST_SLEEP.min(next_at - Instant::now()));
            }
        }
    }
}

impl Session<'_> {
    pub fn read(&mut self, key: &str) -> Result<Value, CallError> {
        self.call("read", key, Value::Null)
    }

    /// Writes a new value, and returns it.
    pub fn write(&mut self, key: &str) -> Result<Value, CallError> {
        let value = Value::from(next(&self.clients.last_value));
        self.call("write", key, value.clone()).map(|_| value)
    }

    /// Returns the new value if it replaced `old`.
    fn compare_and_set(&mut self, key: &str, old: &Value) -> Result<Option<Value>, CallError> {
        let new = next(&self.clients.last_value);
        Ok((self.call("cas", key, json!([old, new]))? == true).then(|| new.into()))
    }

    fn call(&mut self, op_type: &'static str, key: &str, input: Value) -> Result<Value, CallError> {
        let request = Request { op_type, key: key.into(), input };
        let call = || self.client.call(&request);
        let result = self.clients.recorder.record_call(self.process_id, self.node, &request, call);
        // The operation may still be running, and a process does one thing at a time.
        if result.as_ref().is_err_and(|error| !error.definite) {
            self.process_id = next(&self.clients.last_process_id);
        }
        result
    }
}

fn next(counter: &AtomicU64) -> u64 {
    counter.fetch_add(1, Ordering::Relaxed) + 1
}
