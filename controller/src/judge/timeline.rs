//! A run's operations in a fixed number of columns, so that a picture of a million is as light as one
//! of a thousand.

use std::ops::Range;

use landfall_protocol::Nanos;

use crate::{
    base::NodeId,
    facts::Outcomes,
    oracles::{RunView, Sample},
    workloads::is_write,
};

const COLUMNS: u64 = 160;

#[derive(Clone, Default)]
pub struct Timeline {
    pub span: Range<Nanos>,
    /// Of one column.
    pub width: Nanos,
    /// By node.
    pub lanes: Vec<(NodeId, Vec<Column>)>,
}

/// The operations that began in it.
#[derive(Clone, Copy)]
pub struct Column {
    pub all: Outcomes,
    pub reads: Outcomes,
    pub writes: Outcomes,
    pub p50: Option<Nanos>,
    pub p99: Option<Nanos>,
}

impl Timeline {
    pub fn of(view: RunView) -> Self {
        let (workload, operations) = (view.facts.workload(), view.facts.operations());
        let end = operations.clone().map(|op| op.invoke_ts() + 1).fold(workload.end, Nanos::max);
        let width = end.saturating_sub(workload.start).div_ceil(COLUMNS).max(1);
        let properties = view.workload.properties();
        let lane = |node: NodeId| {
            let mut columns = vec![Vec::new(); COLUMNS as usize];
            for op in operations.clone().filter(|op| op.node_seen() == Some(&node)) {
                columns[(op.invoke_ts().saturating_sub(workload.start) / width) as usize].push(op);
            }
            let columns = columns.into_iter().map(|operations| {
                let (mut all, mut reads, mut writes) = <(Outcomes, Outcomes, Outcomes)>::default();
                for operation in &operations {
                    let own =
                        if is_write(*operation, &properties) { &mut writes } else { &mut reads };
                    for counts in [own, &mut all] {
                        counts.count(operation.timeout_marker(), operation.succeeded());
                    }
                }
                let sample = Sample::of(view, operations, width);
                let [p50, p99] = [50, 99].map(|percent| Some(sample.percentile(percent)?.0));
                Column { all, reads, writes, p50, p99 }
            });
            (node, columns.collect())
        };
        let lanes = view.facts.node_ids().map(lane).collect();
        Self { span: workload.start..workload.start + width * COLUMNS, width, lanes }
    }
}
