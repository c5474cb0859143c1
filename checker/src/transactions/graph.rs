//! The dependencies that hold whatever the unobserved order of writes was.

use super::claim::{Kind, Step};
use crate::history::ValueId;

/// A transaction, or from the history's length on a hub. Hubs stand between many transactions and
/// many others, where an edge for each pair would take quadratic space.
pub(super) type Node = u32;

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub from: Node,
    pub to: Node,
    pub kind: Kind,
    pub key: ValueId,
}

impl From<Edge> for Step {
    fn from(Edge { from, to, kind, key }: Edge) -> Self {
        Self { from, to, kind, key, supposing: None }
    }
}

pub(super) struct GraphBuilder {
    edges: Vec<Edge>,
    transactions: Node,
    nodes: Node,
}

impl GraphBuilder {
    pub fn new(transactions: usize) -> Self {
        let transactions = transactions as Node;
        Self { edges: Vec::new(), transactions, nodes: transactions }
    }

    pub fn add_hub(&mut self) -> Node {
        self.nodes += 1;
        self.nodes - 1
    }

    /// A transaction does not depend on itself, so such an edge is dropped.
    pub fn link(&mut self, from: Node, to: Node, kind: Kind, key: ValueId) {
        if from != to {
            self.edges.push(Edge { from, to, kind, key });
        }
    }

    /// Leaves out the transactions that are not known to have committed.
    pub fn finish(self, committed: &[bool]) -> Graph {
        let Self { mut edges, transactions, nodes } = self;
        let counts = |node: Node| committed.get(node as usize).is_none_or(|&known| known);
        edges.retain(|edge| counts(edge.from) && counts(edge.to));
        let mut starts = vec![0u32; nodes as usize + 1];
        edges.iter().for_each(|edge| starts[edge.from as usize] += 1);
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut by_source = vec![0; edges.len()];
        for (id, edge) in edges.iter().enumerate().rev() {
            starts[edge.from as usize] -= 1;
            by_source[starts[edge.from as usize] as usize] = id as u32;
        }
        Graph { edges, by_source, starts, transactions }
    }
}

pub(super) struct Graph {
    edges: Vec<Edge>,
    by_source: Vec<u32>,
    /// Where each node's edges begin in `by_source`.
    starts: Vec<u32>,
    transactions: Node,
}

impl Graph {
    pub fn nodes(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn is_hub(&self, node: Node) -> bool {
        node >= self.transactions
    }

    pub fn edges_from(&self, node: Node) -> impl Iterator<Item = &Edge> {
        let range = self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize;
        self.by_source[range].iter().map(|&id| &self.edges[id as usize])
    }
}
