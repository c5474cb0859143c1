//! Groups failures that have the same anomalies under the same sort of fault.

use std::collections::BTreeSet;

use crate::{
    base::{Anomaly, text::joined},
    facts::Phase,
    judge::{Action, Attempt, Point},
};

pub struct Failure<'a> {
    pub id: &'a str,
    /// The observed run has none.
    pub attempt: Option<&'a Attempt>,
    /// For each fault of its scenario.
    pub proven: Vec<bool>,
    pub anomalies: &'a BTreeSet<Anomaly>,
    pub needs_no_fault: bool,
}

pub struct Cause<'a> {
    /// The first is the one that is run again and reduced.
    pub members: Vec<&'a str>,
    pub anomalies: &'a BTreeSet<Anomaly>,
    /// The sorts of fault that it takes, in their order.
    faults: Vec<String>,
}

impl Cause<'_> {
    pub fn trigger(&self) -> String {
        if self.faults.is_empty() { "no fault".into() } else { joined(&self.faults, ", then ") }
    }
}

/// `failures` are in the order in which they were found.
pub fn group<'a>(failures: impl IntoIterator<Item = Failure<'a>>) -> Vec<Cause<'a>> {
    let mut causes: Vec<Cause> = Vec::new();
    for Failure { id, attempt, proven, anomalies, needs_no_fault } in failures {
        let faults = if needs_no_fault { Vec::new() } else { sorts(attempt, &proven) };
        let applies = |cause: &Cause| cause.faults.iter().all(|fault| faults.contains(fault));
        let is_known =
            |anomaly| causes.iter().any(|it| applies(it) && it.anomalies.contains(anomaly));
        let are_known = anomalies.iter().all(is_known);
        // A cause that needs no fault is in nearly every run, and says least about this one.
        let fitting =
            causes.iter_mut().filter(|it| applies(it) && !it.anomalies.is_disjoint(anomalies));
        match fitting.rev().max_by_key(|cause| cause.faults.len()).filter(|_| are_known) {
            Some(cause) => cause.members.push(id),
            None => causes.push(Cause { members: vec![id], anomalies, faults }),
        }
    }
    causes
}

fn sorts(attempt: Option<&Attempt>, proven: &[bool]) -> Vec<String> {
    let first = attempt.is_none_or(Attempt::begins_with_a_kill).then(|| "a kill".to_owned());
    let all = first.into_iter().chain(attempt.into_iter().flat_map(Attempt::points).map(sort_of));
    let landed =
        Vec::from_iter(all.zip(proven).filter(|(_, is_proven)| **is_proven).map(|it| it.0));
    if landed.is_empty() { vec!["a fault that is not proven".into()] } else { landed }
}

/// Each call has its own error handling, but a crash is met by one recovery wherever it comes.
fn sort_of(point: &Point) -> String {
    let sort = match (point.action, point.call()) {
        (Action::Error, Some(call)) => format!("a failed {}", call.subject()),
        (Action::PowerLoss, _) => "a power loss".into(),
        (Action::KillBefore | Action::KillAfter, _) => "a kill".into(),
        _ => "a cut link".into(),
    };
    if point.phase() == Phase::StartUp { sort + " at start-up" } else { sort }
}
