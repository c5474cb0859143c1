//! Strongly connected components, by Tarjan's method with a stack of its own.

use super::graph::{Edge, Graph, Node};

/// The parts of a graph within which cycles lie.
pub(super) struct Components {
    /// Zero for a node on no cycle.
    labels: Vec<u32>,
    /// The nodes that are on a cycle, in ascending order.
    pub members: Vec<Node>,
}

impl Components {
    /// Looks at what can be reached from `roots` by the edges that are `usable`.
    pub fn find(graph: &Graph, roots: &[Node], usable: impl Fn(&Edge) -> bool) -> Self {
        const CLOSED: u32 = u32::MAX;
        let mut found = Self { labels: vec![0; graph.nodes()], members: Vec::new() };
        // A node's height on `open`, counted from 1, serves as its number.
        let mut heights = vec![0u32; graph.nodes()];
        let (mut open, mut path) = (Vec::new(), Vec::new());
        for &root in roots {
            let mut entering = (heights[root as usize] == 0).then_some(root);
            loop {
                if let Some(node) = entering.take() {
                    open.push(node);
                    heights[node as usize] = open.len() as u32;
                    path.push((node, open.len() as u32, graph.edges_from(node)));
                }
                let Some((node, low, edges)) = path.last_mut() else { break };
                if let Some(edge) = edges.find(|edge| usable(edge)) {
                    match heights[edge.to as usize] {
                        0 => entering = Some(edge.to),
                        height => *low = height.min(*low),
                    }
                    continue;
                }
                let (node, low) = (*node, *low);
                path.pop();
                if low == heights[node as usize] {
                    let is_cyclic = open.len() > low as usize;
                    for member in open.drain(low as usize - 1..) {
                        heights[member as usize] = CLOSED;
                        if is_cyclic {
                            found.labels[member as usize] = node + 1;
                            found.members.push(member);
                        }
                    }
                } else if let Some((_, parent_low, _)) = path.last_mut() {
                    *parent_low = low.min(*parent_low);
                }
            }
        }
        found.members.sort_unstable();
        found
    }

    pub fn label(&self, node: Node) -> u32 {
        self.labels[node as usize]
    }

    pub fn contain(&self, edge: &Edge) -> bool {
        self.label(edge.from) != 0 && self.label(edge.from) == self.label(edge.to)
    }
}
