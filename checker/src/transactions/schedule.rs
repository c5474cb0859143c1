//! An order of events that stays true to all edges as more are added and taken away.

use smallvec::SmallVec;

use super::{
    claim::Step,
    events::{Event, Events},
    graph::Edge,
    timing::acknowledged_at,
};
use crate::History;

/// The caller's name for the reason behind an added edge.
pub(super) type Tag = u32;

/// One edge of a path.
pub(super) enum Hop {
    Fixed(Step),
    Added { from: Event, tag: Tag },
}

#[derive(Clone, Copy)]
enum Via<'a> {
    Fixed(Option<&'a Edge>),
    Added(Tag),
}

pub(super) struct Schedule<'a> {
    events: Events<'a>,
    order: Vec<Event>,
    places: Vec<u32>,
    added: Vec<SmallVec<[(Event, Tag); 2]>>,
    /// How the current search came to each event.
    reached: Vec<Option<(Event, Via<'a>)>>,
    queue: Vec<Event>,
    /// The events that changed places with others since the caller last emptied this.
    pub moved: Vec<Event>,
}

impl<'a> Schedule<'a> {
    /// Starts close to the order of completion, which is close to what most systems do.
    pub fn new(events: Events<'a>, mut order: Vec<Event>, history: &History) -> Self {
        let mut deadlines = vec![u64::MAX; events.len()];
        for &event in order.iter().rev() {
            let node = events.node(event);
            let own = (!events.graph.is_hub(node)).then(|| acknowledged_at(history, node));
            let mut deadline = own.flatten().unwrap_or(u64::MAX);
            events.successors(event, |next, _| deadline = deadline.min(deadlines[next as usize]));
            deadlines[event as usize] = deadline;
        }
        order.sort_by_key(|&event| deadlines[event as usize]);
        let mut places = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&event, place)| places[event as usize] = place);
        let (added, reached) = (vec![SmallVec::new(); order.len()], vec![None; order.len()]);
        Self { events, order, places, added, reached, queue: Vec::new(), moved: Vec::new() }
    }

    pub fn place(&self, event: Event) -> u32 {
        self.places[event as usize]
    }

    /// Adds an edge, or gives the cycle that it would close.
    pub fn add(&mut self, from: Event, to: Event, tag: Tag) -> Result<(), Vec<Hop>> {
        if self.place(to) < self.place(from) {
            self.explore(to, from, tag);
            let cycle = self.reached[from as usize].map(|_| self.cycle_through(from));
            if cycle.is_none() {
                self.postpone_reached(self.place(to), self.place(from));
            }
            self.queue.drain(..).for_each(|event| self.reached[event as usize] = None);
            cycle.map_or(Ok(()), Err)?;
        }
        self.added[from as usize].push((to, tag));
        Ok(())
    }

    pub fn remove(&mut self, from: Event, tag: Tag) {
        self.added[from as usize].retain(|edge| edge.1 != tag);
    }

    /// Marks what must follow `origin`, as far as `goal`. No path to it leads through later events.
    fn explore(&mut self, origin: Event, goal: Event, tag: Tag) {
        let Self { events, places, added, reached, queue, .. } = self;
        reached[origin as usize] = Some((goal, Via::Added(tag)));
        queue.push(origin);
        let mut done = 0;
        while let Some(&event) = queue.get(done).filter(|_| reached[goal as usize].is_none()) {
            done += 1;
            let mut visit = |next: Event, via| {
                let slot = &mut reached[next as usize];
                if places[next as usize] <= places[goal as usize] && slot.is_none() {
                    *slot = Some((event, via));
                    queue.push(next);
                }
            };
            events.successors(event, |next, edge| visit(next, Via::Fixed(edge)));
            added[event as usize].iter().for_each(|&(next, tag)| visit(next, Via::Added(tag)));
        }
    }

    fn cycle_through(&mut self, mut event: Event) -> Vec<Hop> {
        let mut hops = Vec::new();
        while let Some((from, via)) = self.reached[event as usize].take() {
            hops.extend(match via {
                Via::Fixed(edge) => edge.map(|&edge| Hop::Fixed(edge.into())),
                Via::Added(tag) => Some(Hop::Added { from, tag }),
            });
            event = from;
        }
        hops.reverse();
        hops
    }

    /// Moves the marked events to the end of a stretch of the order.
    fn postpone_reached(&mut self, first: u32, last: u32) {
        let already_moved = self.moved.len();
        let mut free = first;
        let mut put = |event: Event, order: &mut [Event]| {
            (order[free as usize], self.places[event as usize]) = (event, free);
            free += 1;
        };
        for place in first..=last {
            let event = self.order[place as usize];
            match self.reached[event as usize] {
                Some(_) => self.moved.push(event),
                None => put(event, &mut self.order),
            }
        }
        self.moved[already_moved..].iter().for_each(|&event| put(event, &mut self.order));
    }
}
