//! Turns a closed walk through the graph into a short cycle of transactions.

use foldhash::HashMap;

use super::{
    claim::{Kind, Step, Txn, shape_of},
    graph::Graph,
    level::{Isolation, Level, Timing},
    timing,
};
use crate::History;

/// Merges each run of steps that `join` makes one kind of, also across the walk's end.
fn merge(walk: &[Step], join: impl Fn(&Step, &Step) -> Option<Kind>) -> Vec<Step> {
    let previous = |index: usize| &walk[(index + walk.len() - 1) % walk.len()];
    let Some(seam) = (0..walk.len()).find(|&i| join(previous(i), &walk[i]).is_none()) else {
        return walk.to_vec();
    };
    let mut merged: Vec<Step> = Vec::new();
    for step in walk[seam..].iter().chain(&walk[..seam]) {
        match merged.last_mut().and_then(|last| Some((join(last, step)?, last))) {
            Some((kind, last)) => (last.to, last.kind) = (step.to, kind),
            None => merged.push(*step),
        }
    }
    merged
}

/// Leaves out hubs, and transactions that only pass the time on.
pub(super) fn without_hubs(walk: &[Step]) -> Vec<Step> {
    merge(walk, |first, second| match (first.kind, second.kind) {
        (_, Kind::Relay) => Some(Kind::ReadWrite),
        (Kind::Process, Kind::Process) => Some(Kind::Process),
        (Kind::Process | Kind::RealTime, Kind::Process | Kind::RealTime) => Some(Kind::RealTime),
        _ => None,
    })
}

/// Leaves out the middle of each run of appends to one key. The result is a true cycle unless
/// transactions interleaved their appends.
pub(super) fn without_runs(cycle: &[Step]) -> Vec<Step> {
    let is_append = |step: &Step| step.kind == Kind::WriteWrite && step.supposing.is_none();
    merge(cycle, |a, b| (is_append(a) && is_append(b) && a.key == b.key).then_some(a.kind))
}

/// Jumps through time over parts of a cycle, wherever that leaves its name as it is.
pub(super) fn with_shortcuts(mut cycle: Vec<Step>, history: &History) -> Vec<Step> {
    /// The work is cubic in the length.
    const LENGTH_MAX: usize = 256;
    let shape = shape_of(&cycle);
    for _ in 0..if cycle.len() <= LENGTH_MAX { cycle.len() } else { 0 } {
        let shorter = (2..cycle.len()).rev().find_map(|resume| {
            let jump = timing::step(history, cycle[0].from, cycle[resume].from)?;
            Some([&[jump], &cycle[resume..]].concat()).filter(|shorter| shape_of(shorter) == shape)
        });
        cycle = shorter.unwrap_or(cycle);
        cycle.rotate_left(1);
    }
    cycle
}

/// Cites the clock only where neither the data nor a process gives the same order.
pub(super) fn prefer_plain_reasons(cycle: &mut [Step], graph: &Graph, history: &History) {
    for step in cycle.iter_mut().filter(|step| step.kind.timing() > Timing::Free) {
        let mut parallel = graph.edges_from(step.from).filter(|edge| edge.to == step.to);
        let process = |txn: Txn| history.process_id[txn as usize];
        match parallel.find(|edge| matches!(edge.kind, Kind::WriteWrite | Kind::WriteRead)) {
            Some(&edge) => *step = edge.into(),
            None if process(step.from) == process(step.to) => step.kind = Kind::Process,
            None => {}
        }
    }
}

/// A part of a forbidden closed walk that is forbidden too, and meets no transaction twice.
pub(super) fn simple_cycle(walk: &[Step], level: Level) -> Vec<Step> {
    let mut kept: Vec<Step> = Vec::new();
    let mut departures = HashMap::<Txn, usize>::default();
    for &step in walk {
        departures.insert(step.from, kept.len());
        kept.push(step);
        let Some(&start) = departures.get(&step.to) else { continue };
        let is_skew = step.kind == Kind::ReadWrite && kept[start].kind == Kind::ReadWrite;
        if !(is_skew && level.isolation == Isolation::Snapshot) {
            return kept.split_off(start);
        }
        // This loop is allowed, and its neighbours are no anti-dependencies, so it can go.
        for dropped in kept.drain(start..) {
            departures.remove(&dropped.from);
        }
    }
    kept
}
