//! The graph as a level sees it: the history keeps the level if its events can be put in order.
//!
//! Under snapshot isolation a transaction is two events, its start and its commit. An
//! anti-dependency runs from a start to a commit and any other from a commit to a start, so the
//! events' cycles have no two anti-dependencies in a row. At other levels a transaction is
//! one event.

use std::collections::VecDeque;

use super::{
    claim::{Kind, Step},
    graph::{Edge, Graph, Node},
    level::{Isolation, Level, Timing},
};

pub(super) type Event = u32;

#[derive(Clone, Copy)]
pub(super) struct Events<'a> {
    pub graph: &'a Graph,
    pub level: Level,
    /// Any stricter timing orders only commits, and lets snapshots lag.
    pub snapshot_timing: Timing,
}

impl<'a> Events<'a> {
    pub fn new(graph: &'a Graph, level: Level) -> Self {
        Self { graph, level, snapshot_timing: level.timing }
    }

    fn split(self) -> u32 {
        u32::from(self.level.isolation == Isolation::Snapshot)
    }

    pub fn len(self) -> usize {
        self.graph.nodes() << self.split()
    }

    pub fn start(self, node: Node) -> Event {
        node << self.split()
    }

    pub fn commit(self, node: Node) -> Event {
        self.start(node) | self.split()
    }

    pub fn node(self, event: Event) -> Node {
        event >> self.split()
    }

    /// The two events that a dependency puts in order.
    pub fn ends(self, from: Node, to: Node, kind: Kind) -> (Event, Event) {
        match kind {
            Kind::ReadWrite => (self.start(from), self.commit(to)),
            Kind::Relay => (self.commit(from), self.commit(to)),
            _ if kind.timing() > self.snapshot_timing => (self.commit(from), self.commit(to)),
            _ => (self.commit(from), self.start(to)),
        }
    }

    /// Visits the events that must follow `event`. There is no edge between a start and its commit.
    pub fn successors(self, event: Event, mut visit: impl FnMut(Event, Option<&'a Edge>)) {
        let node = self.node(event);
        if event != self.commit(node) {
            visit(self.commit(node), None);
        }
        for edge in self.graph.edges_from(node) {
            let (from, to) = self.ends(edge.from, edge.to, edge.kind);
            if from == event && edge.kind.timing() <= self.level.timing {
                visit(to, Some(edge));
            }
        }
    }

    /// An order of all events, or else the events that are on a cycle or after one.
    pub fn sort(self) -> Result<Vec<Event>, Vec<Event>> {
        let all = 0..self.len() as Event;
        let mut waits = vec![0u32; self.len()];
        all.clone().for_each(|event| self.successors(event, |next, _| waits[next as usize] += 1));
        let mut order = Vec::with_capacity(self.len());
        order.extend(all.clone().filter(|&event| waits[event as usize] == 0));
        let mut done = 0;
        while let Some(&event) = order.get(done) {
            done += 1;
            self.successors(event, |next, _| {
                waits[next as usize] -= 1;
                if waits[next as usize] == 0 {
                    order.push(next);
                }
            });
        }
        match order.len() == self.len() {
            true => Ok(order),
            false => Err(all.filter(|&event| waits[event as usize] > 0).collect()),
        }
    }

    /// A closed walk among the events that `sort` could not place.
    pub fn closed_walk(self, stuck: &[Event]) -> Vec<Step> {
        let mut behind = vec![0; self.len()];
        for &event in stuck {
            self.successors(event, |next, _| behind[next as usize] = event);
        }
        // Each is behind another, so as many steps back as there are events end on a cycle.
        let origin = stuck.iter().fold(stuck[0], |event, _| behind[event as usize]);
        let mut reached: Vec<Option<(Event, Option<&Edge>)>> = vec![None; self.len()];
        let mut queue = VecDeque::from([origin]);
        while let Some(event) = queue.pop_front().filter(|_| reached[origin as usize].is_none()) {
            self.successors(event, |next, edge| {
                if reached[next as usize].is_none() {
                    reached[next as usize] = Some((event, edge));
                    queue.push_back(next);
                }
            });
        }
        let (mut walk, mut event) = (Vec::new(), origin);
        while let Some((previous, edge)) = reached[event as usize].take() {
            walk.extend(edge.map(|&edge| Step::from(edge)));
            event = previous;
        }
        walk.reverse();
        walk
    }
}
