//! Which claims a checker or an oracle says something about.

use landfall_checker::Consistency;

use super::one_run::JudgedRun;
use crate::{
    base::{Anomaly, Category},
    oracles::{Check, Subject},
    workloads::WORKLOADS,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relevance {
    None,
    /// Both are about the data, or both about the service.
    Loose,
    Direct,
}

/// Whether a run without a violation speaks for a claim of this category.
pub fn tests(run: &JudgedRun, category: Category) -> bool {
    // No run passes unless the nodes served again.
    category == Category::Liveness
        || run.checks.iter().any(|it| is_plans_own(it) || of(it, None, category) > Relevance::None)
}

/// Whether one of a run's violations speaks against it. A loose check does only where the run has
/// no direct one: a stale read says nothing of durability beside `no-lost-ack`.
pub fn refutes(run: &JudgedRun, category: Category) -> bool {
    let best = run.checks.iter().map(|check| of(check, None, category));
    let best = best.fold(Relevance::Loose, Relevance::max);
    run.checks.iter().any(|check| {
        let bears = |anomaly| is_plans_own(check) || of(check, Some(anomaly), category) >= best;
        check.anomalies.iter().any(bears)
    })
}

/// What the plan's commands and patterns look for is for the plan to say.
fn is_plans_own(check: &Check) -> bool {
    check.properties.is_some_and(|oracle| oracle.is_plans_own)
}

fn of(check: &Check, anomaly: Option<&Anomaly>, category: Category) -> Relevance {
    use Category::*;
    let (is_about_data, direct): (bool, &[Category]) = match (check.properties, anomaly) {
        _ if is_plans_own(check) => return Relevance::None,
        (None, Some(anomaly)) if anomaly.is_loss() && category == Durability => {
            return Relevance::Direct;
        }
        (None, _) => (true, of_checker(check)),
        (Some(oracle), _) => (
            !matches!(oracle.looks_at, Subject::Health | Subject::Speed),
            oracle.refutes.zip(anomaly).map_or(oracle.tests, |(refutes, anomaly)| refutes(anomaly)),
        ),
    };
    match category {
        _ if direct.contains(&category) => Relevance::Direct,
        Operational => Relevance::Direct,
        Safety if is_about_data => Relevance::Direct,
        Liveness | PerformanceSlo | Fairness if is_about_data => Relevance::None,
        Liveness | PerformanceSlo | Fairness => Relevance::Loose,
        _ if is_about_data => Relevance::Loose,
        _ => Relevance::None,
    }
}

fn of_checker(check: &Check) -> &'static [Category] {
    let workload = WORKLOADS.iter().find(|(model, _)| Some(*model) == check.model);
    match check.consistency {
        None | Some(Consistency::NoLostAck) => &[Category::Durability],
        Some(Consistency::ExactlyOnce) => &[Category::Idempotency],
        Some(Consistency::ReplicaReconciliation) => &[Category::Membership],
        _ => workload.map_or(&[], |(_, workload)| workload.properties().checks),
    }
}
