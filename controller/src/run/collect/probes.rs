//! Oracles that make calls of their own while the workload runs, one at a time and slowly.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use landfall_drivers::Request;

use super::Collector;
use crate::{
    base::NodeId,
    facts::Fact,
    runtime::Done,
    workloads::{Answer, ClientState, DriverChoice, Generator, WorkloadOptions},
};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const MIRROR_INTERVAL: Duration = Duration::from_millis(20);
/// After this many calls the mirror moves to new keys and the next node.
const CALLS_A_ROUND: usize = 50;

impl Collector<'_> {
    /// Makes the same call on each node in turn.
    pub(super) fn probe(self, oracle: usize, request: &Request, done: &Done) {
        // The plan means this very key, so it gets no prefix.
        let as_written = |node| (node, self.cluster.driver.client(&self.cluster.endpoints[node]));
        let nodes = self.cluster.plan.serving(&self.cluster.plan.nodes);
        let mut clients = BTreeMap::from_iter(nodes.iter().map(as_written));
        for node in nodes.iter().cycle().take_while(|_| !done.is_set()) {
            if self.cluster.is_member(node) {
                let result = clients.get_mut(node).expect("each node has one").call(request);
                self.note(oracle, node, request, result, None);
            }
            self.cluster.fleet.clock.sleep(PROBE_INTERVAL);
        }
    }

    /// Repeats on a reference each call that the system acknowledges, on keys of its own.
    pub(super) fn mirror(self, oracle: usize, reference: &DriverChoice, done: &Done) {
        let workload = WorkloadOptions { keys: 1, ..self.scenario.workload.clone() };
        let (reference, mut random) = (workload.make(reference), Rng::with_seed(self.seed));
        let nodes = self.cluster.serving();
        let rounds = nodes.iter().cycle().zip(0..);
        for (next_node, round) in rounds.take_while(|_| !done.is_set()) {
            let leader = self.cluster.driver.writes_only_on_leader().then(|| self.cluster.leader());
            let node = &leader.flatten().unwrap_or(next_node.clone());
            let generator = Generator::new(&workload, &format!("d{oracle}-{round}-"));
            let mut system = self.cluster.client(node);
            let mut mirror = self.cluster.endpoints[node].client_of(&*reference);
            let (keys, mut state) = (generator.keys(), ClientState::new(random.fork(), false));
            let is_set_up = system.prepare(&keys).and_then(|()| mirror.prepare(&keys)).is_ok();
            for _ in (0..CALLS_A_ROUND).take_while(|_| is_set_up && !done.is_set()) {
                let request = generator.next(&mut state);
                let result = system.call(&request);
                let expected = result.is_ok().then(|| mirror.call(&request));
                // Where the two may have parted, later differences would mean nothing.
                let is_in_step = match &result {
                    Ok(_) => expected.as_ref().is_some_and(Result::is_ok),
                    Err(error) => error.is_definite(),
                };
                self.note(oracle, node, &request, result.clone(), expected);
                if !is_in_step {
                    break;
                }
                generator.note(&mut state, request, result);
                self.cluster.fleet.clock.sleep(MIRROR_INTERVAL);
            }
            self.cluster.fleet.clock.sleep(PROBE_INTERVAL);
        }
    }

    fn note(
        self,
        oracle: usize,
        node: &NodeId,
        request: &Request,
        result: Answer,
        reference: Option<Answer>,
    ) {
        let (node, request) = (node.clone(), request.clone());
        for error in [&result].into_iter().chain(&reference).filter_map(|it| it.as_ref().err()) {
            self.cluster.recorder.note_error(&node, error);
        }
        self.cluster.recorder.record(Fact::Probed { oracle, node, request, result, reference });
    }
}
