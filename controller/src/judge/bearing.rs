//! Which claims a checker or an oracle says something about.

use landfall_checker::{Consistency, Model};

use super::{Check, JudgedRun};
use crate::plan::{Category, OracleKind};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bearing {
    None,
    /// Both are about the data, or both about the service.
    Loose,
    Direct,
}

/// Whether a run without a violation speaks for a claim of this category.
pub fn tests(run: &JudgedRun, category: Category) -> bool {
    // No run passes unless the nodes served again.
    category == Category::Liveness
        || run.checks.iter().any(|it| is_plans_own(it) || of(it, None, category) > Bearing::None)
}

/// Whether one of a run's violations speaks against it. A loose check does only where the run has
/// no direct one: a stale read says nothing of durability beside `no-lost-ack`.
pub fn refutes(run: &JudgedRun, category: Category) -> bool {
    let best = run.checks.iter().map(|check| of(check, None, category));
    let best = best.fold(Bearing::Loose, Bearing::max);
    run.checks.iter().any(|check| {
        let bears = |name: &String| is_plans_own(check) || of(check, Some(name), category) >= best;
        check.anomalies.iter().any(bears)
    })
}

/// What the plan's commands and patterns look for is for the plan to say.
fn is_plans_own(check: &Check) -> bool {
    matches!(check.kind, Some(OracleKind::Command | OracleKind::Log))
        || (check.kind == Some(OracleKind::FinalState) && check.has_command)
}

fn of(check: &Check, anomaly: Option<&str>, category: Category) -> Bearing {
    use Category::*;
    let (is_about_data, direct): (bool, &[Category]) = match (check.kind, anomaly) {
        _ if is_plans_own(check) => return Bearing::None,
        (None, Some("lost-append" | "lost-enqueue" | "lost-write")) if category == Durability => {
            return Bearing::Direct;
        }
        (None, _) => (true, of_checker(check)),
        (Some(OracleKind::FinalState), _) => (true, &[Membership]),
        (Some(OracleKind::Probe), _) => (true, &[Boundary]),
        (Some(OracleKind::Audit), None) => (true, &[Durability, Idempotency]),
        (Some(OracleKind::Audit), Some("unaudited-write")) => (true, &[Durability]),
        (Some(OracleKind::Audit), Some("repeated-write")) => (true, &[Idempotency]),
        (Some(OracleKind::Replay), _) => (true, &[Durability]),
        (Some(OracleKind::Recovery | OracleKind::Exits), _) => (false, &[Liveness]),
        (Some(OracleKind::Slo), _) => (false, &[Liveness, PerformanceSlo]),
        (Some(OracleKind::Baseline), _) => (false, &[PerformanceSlo]),
        (Some(OracleKind::Fairness), _) => (false, &[Fairness]),
        (Some(_), _) => (true, &[]),
    };
    match category {
        _ if direct.contains(&category) => Bearing::Direct,
        Operational => Bearing::Direct,
        Safety if is_about_data => Bearing::Direct,
        Liveness | PerformanceSlo | Fairness if is_about_data => Bearing::None,
        Liveness | PerformanceSlo | Fairness => Bearing::Loose,
        _ if is_about_data => Bearing::Loose,
        _ => Bearing::None,
    }
}

fn of_checker(check: &Check) -> &'static [Category] {
    match (check.model, check.consistency) {
        (Some(Model::ListAppend | Model::RwRegister), _) => &[Category::Isolation],
        (_, None | Some(Consistency::NoLostAck)) => &[Category::Durability],
        (_, Some(Consistency::ExactlyOnce)) => &[Category::Idempotency],
        (_, Some(Consistency::ReplicaReconciliation)) => &[Category::Membership],
        (Some(Model::Session | Model::Queue | Model::Log), _) => &[Category::Ordering],
        _ => &[],
    }
}
