//! Whether one order of the writes fits all reads.
//!
//! A read comes after the write of each key that it saw, and before that of each key that it
//! missed. An order exists exactly if those edges form no cycle.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{elements::find_unwritten, timeline::observations};
use crate::{
    budget::Limit,
    invariants::{
        call::Call,
        claim::{Claim, Ref},
        context::Context,
    },
};

/// For each read or key, the nodes that must come before it, with the step that says so.
type Graph<'a> = Vec<Vec<(usize, Ref<'a>)>>;

pub(super) fn judge(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    if calls.iter().any(Call::is_change) {
        find_unwritten(context, calls)?;
    } else {
        let reads = observations(calls).map(|read| read.items.len()).sum();
        context.count_unseen("Values taken on trust, as the history records no write", reads);
    }
    let mut graph = Graph::new();
    let mut keys = HashMap::default();
    let mut has_compared = false;
    for steps in calls.chunk_by(|a, b| a.row == b.row).filter(|steps| steps.len() > 1) {
        context.spend(steps.len())?;
        let read = graph.len();
        graph.push(Vec::new());
        let mut shared = 0;
        for step in steps {
            let key = *keys.entry(step.key).or_insert_with(|| {
                graph.push(Vec::new());
                graph.len() - 1
            });
            shared += usize::from(key < read);
            let (earlier, later) = if step.items.is_empty() { (read, key) } else { (key, read) };
            graph[later].push((earlier, step));
        }
        has_compared |= shared > 1;
    }
    if let Some(mut steps) = node_on_cycle(&graph).map(|node| shortest_cycle(&graph, node)) {
        if steps[0].items.is_empty() {
            steps.rotate_left(1);
        }
        context.report(calls, Claim::Fork { reads: steps.as_chunks().0.to_vec() });
    } else if !has_compared {
        context.undecided("no two keys were read together, and then again");
    }
    Ok(())
}

fn node_on_cycle(graph: &Graph) -> Option<usize> {
    let mut is_open = vec![false; graph.len()];
    let mut next_edge = vec![0; graph.len()];
    for root in 0..graph.len() {
        let mut path = vec![root];
        while let Some(&node) = path.last() {
            let edge = graph[node].get(next_edge[node]);
            next_edge[node] += 1;
            is_open[node] = edge.is_some();
            match edge {
                Some(&(earlier, _)) if is_open[earlier] => return Some(earlier),
                Some(&(earlier, _)) => path.push(earlier),
                None => drop(path.pop()),
            }
        }
    }
    None
}

/// The steps of a shortest cycle through `origin`, from earlier to later.
fn shortest_cycle<'a>(graph: &Graph<'a>, origin: usize) -> Vec<Ref<'a>> {
    let mut towards_origin = vec![None; graph.len()];
    let mut queue = VecDeque::from([origin]);
    while let Some(node) = queue.pop_front() {
        for &(earlier, step) in &graph[node] {
            if towards_origin[earlier].is_none() {
                towards_origin[earlier] = Some((node, step));
                queue.push_back(earlier);
            }
        }
    }
    let onwards = |&(node, _): &(usize, Ref)| towards_origin[node].filter(|_| node != origin);
    std::iter::successors(towards_origin[origin], onwards).map(|(_, step)| step).collect()
}
