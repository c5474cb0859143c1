//! Finds a short cycle of each forbidden shape, in a graph that is known to have one.

use std::collections::BTreeMap;

use foldhash::HashSet;
use strum::VariantArray;

use super::{
    claim::{Kind, Step, shape_of},
    components::Components,
    events::{Event, Events},
    graph::{Edge, Graph, Node},
    level::{Class, Shape, Timing},
    timing, walk,
};
use crate::{
    History,
    budget::{Budget, Limit},
};

/// Edges to look at from one starting edge, and from all together, in each round of the search for
/// one shape. Many shallow tries find short cycles, and a few deep tries long cycles. The first
/// round follows no edge, so it tries every start for a cycle that time alone closes.
const ROUNDS: [(usize, usize); 4] = [(0, 1), (64, 200_000), (2_000, 200_000), (200_000, 200_000)];

/// How far back a path is checked for a transaction that it already met.
const LOOK_BACK: usize = 12;

pub(super) struct Cycles<'a> {
    events: Events<'a>,
    history: &'a History,
    shortest: BTreeMap<Shape, Vec<Step>>,
}

impl<'a> Cycles<'a> {
    /// Starts with one cycle, so that the verdict does not depend on the bounded search.
    pub fn new(events: Events<'a>, history: &'a History, stuck: &[Event]) -> Self {
        let mut cycles = Self { events, history, shortest: BTreeMap::new() };
        cycles.keep(&events.closed_walk(stuck));
        cycles
    }

    pub fn find_all_shapes(&mut self, stuck: &[Event], budget: &Budget) -> Result<(), Limit> {
        let Events { graph, level, .. } = self.events;
        let roots: Vec<Node> = stuck.iter().map(|&event| self.events.node(event)).collect();
        let cyclic = Components::find(graph, &roots, |edge| edge.kind.timing() <= level.timing);
        for &timing in Timing::VARIANTS {
            let shapes = Class::VARIANTS.iter().map(|&class| Shape { class, timing });
            for shape in shapes.filter(|&shape| level.forbids(shape)) {
                budget.check_time()?;
                // Where a class shows without the clock, detours through time would say no more.
                let plainer = self.shortest.range(Shape { timing: Timing::Free, ..shape }..shape);
                let reported: Vec<_> =
                    plainer.map(|(_, cycle)| cyclic.label(cycle[0].from)).collect();
                let usable = |edge: &Edge| {
                    may_have(shape, edge.kind)
                        && cyclic.contain(edge)
                        && !reported.contains(&cyclic.label(edge.from))
                };
                self.find(shape, &Components::find(graph, &cyclic.members, usable), budget)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> impl Iterator<Item = Vec<Step>> {
        self.shortest.into_values().map(|cycle| walk::with_shortcuts(cycle, self.history))
    }

    fn find(&mut self, shape: Shape, within: &Components, budget: &Budget) -> Result<(), Limit> {
        let graph = self.events.graph;
        let opening = match shape.class {
            Class::G0 => Kind::WriteWrite,
            Class::G1c => Kind::WriteRead,
            _ => Kind::ReadWrite,
        };
        let mut search = Search { shape, within, visits: Vec::new(), met: HashSet::default() };
        for (each, mut left) in ROUNDS {
            let edges = within.members.iter().flat_map(|&node| graph.edges_from(node));
            let openings = edges.filter(|edge| edge.kind == opening && within.contain(edge));
            for (turn, first) in openings.enumerate() {
                budget.check_time_rarely(turn)?;
                let mut effort = each.min(left);
                left -= effort;
                if let Some(walk) = search.close(graph, self.history, first, &mut effort) {
                    self.keep(&walk);
                }
                left += effort;
                if left == 0 || self.shortest.get(&shape).is_some_and(|cycle| cycle.len() == 2) {
                    break;
                }
            }
            if self.shortest.contains_key(&shape) {
                break;
            }
        }
        Ok(())
    }

    fn keep(&mut self, closed: &[Step]) {
        let Events { graph, level, .. } = self.events;
        let simple = walk::simple_cycle(&walk::without_hubs(closed), level);
        let mut cycle = walk::without_hubs(&simple);
        walk::prefer_plain_reasons(&mut cycle, graph, self.history);
        let shape = shape_of(&cycle);
        if self.shortest.get(&shape).is_none_or(|known| cycle.len() < known.len()) {
            self.shortest.insert(shape, cycle);
        }
    }
}

fn may_have(shape: Shape, kind: Kind) -> bool {
    match kind {
        Kind::WriteRead => shape.class >= Class::G1c,
        Kind::ReadWrite | Kind::Relay => shape.class >= Class::Single,
        _ => kind.timing() <= shape.timing,
    }
}

/// What a path has of the shape that is sought, beyond its opening edge.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Progress {
    ends_in_anti: bool,
    has_class: bool,
    has_timing: bool,
}

impl Progress {
    fn opening(shape: Shape) -> Self {
        Self {
            ends_in_anti: shape.class >= Class::Single,
            has_class: shape.class <= Class::Single,
            has_timing: shape.timing == Timing::Free,
        }
    }

    fn then(self, kind: Kind, shape: Shape) -> Option<Self> {
        let is_anti = kind == Kind::ReadWrite;
        let fits = match shape.class {
            _ if kind == Kind::Relay => return Some(self),
            Class::Nonadjacent => !(is_anti && self.ends_in_anti),
            // Such a cycle can be turned so that it opens with two anti-dependencies.
            Class::G2 => is_anti || self.has_class,
            _ => !is_anti,
        };
        (fits && may_have(shape, kind)).then_some(Self {
            ends_in_anti: is_anti,
            has_class: self.has_class || is_anti,
            has_timing: self.has_timing || kind.timing() == shape.timing,
        })
    }

    fn closes(self, shape: Shape) -> bool {
        self.has_class
            && self.has_timing
            && !(shape.class == Class::Nonadjacent && self.ends_in_anti)
    }
}

struct Visit {
    edge: Edge,
    progress: Progress,
    parent: Option<usize>,
}

/// A breadth-first search, whose buffers serve all its starting edges.
struct Search<'a> {
    shape: Shape,
    within: &'a Components,
    visits: Vec<Visit>,
    met: HashSet<(Node, Progress)>,
}

impl Search<'_> {
    fn close(
        &mut self,
        graph: &Graph,
        history: &History,
        first: &Edge,
        effort: &mut usize,
    ) -> Option<Vec<Step>> {
        self.met.clear();
        self.visits.clear();
        self.visits.push(Visit {
            edge: *first,
            progress: Progress::opening(self.shape),
            parent: None,
        });
        let mut index = 0;
        while let Some(&Visit { edge: last, progress, .. }) = self.visits.get(index) {
            let jump = (!graph.is_hub(last.to)).then(|| timing::step(history, last.to, first.from));
            if let Some(jump) = jump.flatten()
                && progress.then(jump.kind, self.shape).is_some_and(|end| end.closes(self.shape))
            {
                return Some(self.walk(index, jump));
            }
            for &edge in graph.edges_from(last.to) {
                *effort = effort.checked_sub(1)?;
                let progress = progress.then(edge.kind, self.shape);
                let Some(progress) = progress.filter(|_| self.within.contain(&edge)) else {
                    continue;
                };
                if edge.to == first.from {
                    if progress.closes(self.shape) {
                        return Some(self.walk(index, edge.into()));
                    }
                } else if !self.path_back(index).take(LOOK_BACK).any(|back| back.to == edge.to)
                    && self.met.insert((edge.to, progress))
                {
                    self.visits.push(Visit { edge, progress, parent: Some(index) });
                }
            }
            index += 1;
        }
        None
    }

    fn walk(&self, visit: usize, closing: Step) -> Vec<Step> {
        let mut walk =
            Vec::from_iter([closing].into_iter().chain(self.path_back(visit).map(Step::from)));
        walk.reverse();
        walk
    }

    fn path_back(&self, visit: usize) -> impl Iterator<Item = Edge> {
        std::iter::successors(Some(visit), |&visit| self.visits[visit].parent)
            .map(|visit| self.visits[visit].edge)
    }
}
