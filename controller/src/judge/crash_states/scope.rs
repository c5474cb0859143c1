//! Which of a run's crash states are within what its plan asks the system to survive.

use std::ops::RangeInclusive;

use landfall_protocol::Nanos;

use crate::{
    facts::{Fact, Facts},
    faults::Exits,
    plan::Scenario,
    proof::{JudgedFault, judge_faults},
};

pub struct Scope {
    /// The times at which the journals can be cut.
    pub span: RangeInclusive<Nanos>,
    /// The time and the seed of each power loss that the run itself went through.
    pub lived: Vec<(Nanos, u64)>,
}

/// An error says why there are none. `scenario` is as it was run.
pub fn scope(scenario: &Scenario, facts: &Facts) -> Result<Scope, &'static str> {
    let faults = judge_faults(&scenario.faults, facts);
    if facts.events.iter().any(|it| matches!(it.fact, Fact::Joined { .. } | Fact::Left { .. })) {
        return Err("the cluster's members are not the same throughout");
    }
    // All nodes stop for each state. A system that is to survive the loss of some has not promised that.
    let of_all = |fault: &&JudgedFault| {
        fault.kind.loses_power && fault.targets.len() == scenario.cluster.first_members().len()
    };
    if !faults.iter().any(|fault| of_all(&fault)) {
        return Err("no power loss hit every node");
    }
    let proven = Vec::from_iter(faults.iter().filter(of_all).filter(|fault| fault.proven));
    if proven.is_empty() {
        return Err("the power loss is not proven");
    }
    // A node may refuse to start on a disk that is damaged or has lied, and states are started with the first program.
    let changes_the_rules = |fault: &&JudgedFault| {
        let damages = matches!(fault.kind.exits, Exits::AlsoAtStart { .. })
            || fault.kind.fakes_syncs
            || fault.kind.has_output;
        fault.window.is_some() && (damages || fault.planned.action.relaunches)
    };
    let workload = facts.workload();
    let ends = faults.iter().filter(changes_the_rules).map(|fault| fault.evidence.armed_at);
    let end = ends.fold(workload.end, Nanos::min);
    if end < workload.start {
        return Err("another fault changed the nodes' files or program before the workload");
    }
    let lived = proven.iter().filter_map(|fault| {
        let seed = fault.parts.first()?.evidence.crash_seed?;
        Some((fault.evidence.first_hit_at.filter(|at| *at <= end)?, seed))
    });
    let start = if scenario.cluster.sync_setup { workload.start } else { 0 };
    Ok(Scope { span: start..=end, lived: lived.collect() })
}
