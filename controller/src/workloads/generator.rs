//! Draws operations. No value is written twice, so each read names the write that it saw.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
};

use fastrand::Rng;
use landfall_drivers::Request;
use landfall_protocol::{Nanos, nanos};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    options::WorkloadOptions,
    spec::{Answer, Properties, Workload},
};

pub struct Generator {
    pub workload: &'static dyn Workload,
    pub properties: Properties,
    mix: Vec<(&'static str, u32)>,
    /// Running sums of the places' weights.
    popularity: Vec<f64>,
    prefix: String,
    ttl: Nanos,
    writes_per_key: Vec<u32>,
    last_value: AtomicU64,
    keys: Mutex<Keys>,
}

/// A key that grows gives its place to a new one in time, so that no read grows with the run.
struct Keys {
    /// In each place, the key's number and how often it was written.
    places: Vec<(u64, u32)>,
    made: u64,
}

/// One client's choices, and what it remembers of its results.
pub struct ClientState {
    pub random: Rng,
    only_reads: bool,
    /// By key, such as a register's value.
    pub seen: HashMap<String, Value>,
    /// A call that the next one depends on.
    pub pending: Option<Request>,
}

impl ClientState {
    pub fn new(random: Rng, only_reads: bool) -> Self {
        Self { random, only_reads, seen: HashMap::new(), pending: None }
    }
}

impl Generator {
    /// Its keys are `prefix` and a number.
    pub fn new(workload: &WorkloadOptions, prefix: &str) -> Self {
        let count = u64::from(workload.keys);
        let weights = (1..=count).map(|rank| (rank as f64).powf(-workload.skew));
        let sums = weights.scan(0.0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        let keys = Keys { places: (1..=count).map(|number| (number, 0)).collect(), made: count };
        Self {
            workload: workload.spec,
            properties: workload.properties(),
            mix: workload.mix.clone(),
            popularity: sums.collect(),
            prefix: prefix.into(),
            ttl: nanos(workload.ttl),
            writes_per_key: workload.writes_per_key.clone(),
            last_value: 0.into(),
            keys: keys.into(),
        }
    }

    /// Every key that there has been so far.
    pub fn keys(&self) -> Vec<String> {
        let made = self.keys.lock().made;
        (1..=made).map(|number| format!("{}{number}", self.prefix)).collect()
    }

    pub fn keys_in_use(&self) -> Vec<String> {
        self.keys
            .lock()
            .places
            .iter()
            .map(|(number, _)| format!("{}{number}", self.prefix))
            .collect()
    }

    pub fn next(&self, client: &mut ClientState) -> Request {
        self.workload.next(self, client)
    }

    pub fn note(&self, client: &mut ClientState, request: Request, result: Answer) {
        self.workload.note(client, request, result);
    }

    /// The read if `op_type` names it, or else the plainest write.
    pub fn plain(&self, op_type: &str, key: &str) -> Request {
        if op_type == self.mix[0].0 { self.read(key) } else { self.write(key) }
    }

    pub fn write(&self, key: &str) -> Request {
        let input = self.workload.write_input(self.new_value(), self.ttl);
        self.request(self.mix[usize::from(self.properties.has_reads())].0, key, input)
    }

    pub fn weight(&self, op_type: &str) -> u32 {
        self.mix.iter().find(|(name, _)| *name == op_type).map_or(0, |(_, weight)| *weight)
    }

    /// A read of all that a key holds, or of a queue's next element.
    pub fn read(&self, key: &str) -> Request {
        self.request(self.mix[0].0, key, self.workload.read_input())
    }

    pub fn request(&self, op_type: &str, key: &str, input: Value) -> Request {
        match self.properties.has_transactions {
            true => transaction(json!([[op_type, key, input]])),
            false => Request { op_type: op_type.into(), key: key.into(), input },
        }
    }

    /// An operation by the mix, and a key by the skew.
    pub fn draw(&self, client: &mut ClientState) -> (&'static str, String) {
        let ClientState { random, only_reads, .. } = client;
        let mut roll = random.u32(..self.mix.iter().map(|(_, weight)| weight).sum::<u32>());
        let position = self.mix.iter().position(|(_, weight)| {
            let (rest, is_hit) = roll.overflowing_sub(*weight);
            roll = rest;
            is_hit
        });
        let position = position.filter(|_| !*only_reads).unwrap_or(0);
        let roll = random.f64() * self.popularity[self.popularity.len() - 1];
        let place = self.popularity.partition_point(|sum| *sum < roll);

        let mut keys = self.keys.lock();
        if position > 0
            && let Some(&most) = self.writes_per_key.iter().cycle().nth(place)
        {
            if keys.places[place].1 == most {
                keys.made += 1;
                keys.places[place] = (keys.made, 0);
            }
            keys.places[place].1 += 1;
        }
        let number = keys.places[place].0;
        drop(keys);
        (self.mix[position].0, format!("{}{number}", self.prefix))
    }

    pub fn values_made(&self) -> u64 {
        self.last_value.load(Ordering::Relaxed)
    }

    pub fn new_value(&self) -> u64 {
        self.last_value.fetch_add(1, Ordering::Relaxed) + 1
    }
}

pub fn transaction(steps: Value) -> Request {
    Request { op_type: "txn".into(), key: String::new(), input: steps }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::{PLAN, parsed};

    fn draw(keys: &str, count: usize) -> Vec<Request> {
        let level = if keys.contains("list-append") { "serializable" } else { "no-lost-ack" };
        let plan = PLAN
            .replace("model = \"register\"", keys)
            .replace("linearizable", level)
            .replace("\"etcd\"", "'model'");
        let generator = Generator::new(&parsed(&plan).scenarios[0].workload, "k");
        let mut client = ClientState::new(Rng::with_seed(1), false);
        (0..count).map(|_| generator.next(&mut client)).collect()
    }

    #[test]
    fn skew_and_mix_set_the_shares() {
        let drawn =
            draw("model = 'register', keys = 3, skew = 1.0, mix = { read = 3, write = 1 }", 11_000);
        let share =
            |is_meant: fn(&&Request) -> bool| (drawn.iter().filter(is_meant).count() + 250) / 500;
        assert_eq!(
            [share(|it| it.key == "k1"), share(|it| it.key == "k2"), share(|it| it.key == "k3")],
            [12, 6, 4]
        );
        assert!((2_600..2_900).contains(&drawn.iter().filter(|it| it.op_type == "write").count()));
    }

    #[test]
    fn half_the_keys_of_transactions_are_retired_after_a_few_writes_or_all_if_the_plan_says() {
        let sizes = |keys: &str| {
            let mut sizes = HashMap::<_, u32>::new();
            let drawn = draw(&format!("model = 'list-append'{keys}"), 2_000);
            let steps = drawn.iter().flat_map(|txn| txn.input.as_array().unwrap());
            steps
                .filter(|step| step[0] == "append")
                .for_each(|it| *sizes.entry(it[1].clone()).or_default() += 1);
            let is_common = |size: &u32| sizes.values().filter(|it| *it == size).count() > 4;
            Vec::from_iter((1..100).filter(is_common))
        };
        assert_eq!([sizes(""), sizes(", writes_per_key = 2")], [vec![4, 32], vec![2]]);
    }

    #[test]
    fn no_set_outgrows_its_bound() {
        let mut sizes = HashMap::<_, u32>::new();
        let adds = draw("model = 'set'", 5_000).into_iter().filter(|it| it.op_type == "add");
        adds.for_each(|add| *sizes.entry(add.key).or_default() += 1);
        assert_eq!(sizes.values().max(), Some(&64));
    }
}
