//! What one run shows: its faults, its history and its red flags.

use landfall_checker::{History, Operation, Options, Report, Validity, Violation, check};
use landfall_protocol::{Nanos, nanos};
use serde::Serialize;

use super::{
    JudgedFault,
    audits::{self, Audit},
    faults,
};
use crate::{
    plan::Scenario,
    session::{Fact, Facts, Purpose, Stamped},
};

#[derive(Clone, Serialize)]
pub struct JudgedRun {
    /// Its folder below `artifacts/` and `logs/`.
    pub name: String,
    pub seed: u64,
    pub purpose: Purpose,
    /// How long the clients ran, if the cluster came up.
    pub workload_lasted: Option<Nanos>,
    pub cut_short: Option<String>,
    pub operations: Outcomes,
    pub faults: Vec<JudgedFault>,
    /// One for each checker that ran.
    pub checks: Vec<Report>,
    /// One for each that could not.
    pub check_errors: Vec<String>,
    pub audits: Vec<Audit>,
    #[serde(skip)]
    pub events: Vec<Stamped>,
    #[serde(skip)]
    pub roles: Roles,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Outcomes {
    pub ok: u64,
    pub failed: u64,
    pub unknown: u64,
}

/// What each node was at each time.
#[derive(Clone)]
pub struct Roles {
    faults: Vec<JudgedFault>,
    leaders: Vec<(Nanos, String, u64)>,
}

impl Roles {
    /// The fault that an operation's node was a target of, when the operation began.
    pub fn fault_on(&self, operation: &Operation) -> Option<&JudgedFault> {
        let node = operation.node_seen.as_ref()?;
        self.faults.iter().find(|fault| fault.is_active(operation.invoke_ts) && fault.hits(node))
    }

    /// The term in which an operation's node was the latest known leader, when the operation began.
    pub fn term_led(&self, operation: &Operation) -> Option<u64> {
        let (_, leader, term) =
            self.leaders.iter().rfind(|(since, ..)| *since <= operation.invoke_ts)?;
        (operation.node_seen.as_ref() == Some(leader)).then_some(*term)
    }

    /// Among many counterexamples, the telling one has a read on a faulted node that misses what
    /// the leader of the other nodes acknowledged.
    fn rank(&self, operation: &Operation) -> u32 {
        if !self.faults.iter().any(|fault| fault.is_active(operation.invoke_ts)) {
            return 0;
        }
        let telling = match self.fault_on(operation) {
            Some(_) => operation.op_type == "read",
            None => operation.op_type != "read" && self.term_led(operation).is_some(),
        };
        if telling { 3 } else { 1 }
    }
}

impl JudgedRun {
    pub fn started(&self) -> bool {
        self.workload_lasted.is_some()
    }

    pub fn lapsed(&self) -> bool {
        self.faults.iter().any(|fault| fault.evidence.lapsed_at.is_some())
    }

    pub fn faults_proven(&self) -> bool {
        self.faults.iter().all(|fault| fault.proven)
    }

    pub fn violated(&self) -> bool {
        self.checks.iter().any(|check| check.result == Validity::Invalid)
    }

    pub fn anomalies(&self) -> impl Iterator<Item = &String> {
        self.checks.iter().flat_map(|check| &check.anomalies)
    }

    pub fn violations(&self) -> impl Iterator<Item = &Violation> {
        self.checks.iter().flat_map(|check| &check.violations)
    }
}

pub fn run(scenario: &Scenario, name: &str, facts: Facts) -> JudgedRun {
    let began = facts.find(|fact| match fact {
        Fact::Began { seed, purpose, .. } => Some((*seed, *purpose)),
        _ => None,
    });
    let (seed, purpose) = began.map_or((0, Purpose::Seed), |(_, began)| began);
    let cut_short = facts.find(|fact| match fact {
        Fact::CutShort { cause } => Some(cause.clone()),
        _ => None,
    });
    let started = facts.time_of(|fact| matches!(fact, Fact::WorkloadStarted));
    let ended = facts.time_of(|fact| matches!(fact, Fact::WorkloadEnded));

    let faults = faults::judge(&scenario.faults, &facts);
    let audits = audits::audit(&facts, &faults, nanos(scenario.workload.timeout));
    let leaders = facts.leaders().map(|(at, node, term)| (at, node.clone(), term)).collect();
    let roles = Roles { faults: faults.clone(), leaders };
    let operations = count(&facts.operations);
    let (checks, check_errors) = check_history(scenario, facts.operations, &roles);
    JudgedRun {
        name: name.into(),
        seed,
        purpose,
        workload_lasted: started.map(|start| ended.unwrap_or(start).saturating_sub(start)),
        cut_short: cut_short.map(|(_, cause)| cause),
        operations,
        faults,
        checks,
        check_errors,
        audits,
        events: facts.events,
        roles,
    }
}

fn count(operations: &[Operation]) -> Outcomes {
    let ok = operations.iter().filter(|operation| audits::succeeded(operation)).count() as u64;
    let unknown = operations.iter().filter(|operation| operation.timeout_marker).count() as u64;
    Outcomes { ok, unknown, failed: operations.len() as u64 - ok - unknown }
}

fn check_history(
    scenario: &Scenario,
    operations: Vec<Operation>,
    roles: &Roles,
) -> (Vec<Report>, Vec<String>) {
    let history = match History::from_operations(operations) {
        Ok(history) => history,
        Err(error) => return (Vec::new(), vec![format!("the history is malformed: {error}")]),
    };
    let (mut reports, mut errors) = (Vec::new(), Vec::new());
    for consistency in &scenario.checkers {
        let roles = roles.clone();
        let options = Options::new(scenario.workload.model)
            .consistency(*consistency)
            .prefer(move |operation| roles.rank(operation));
        match check(&history, &options) {
            Ok(report) => reports.push(report),
            Err(error) => errors.push(format!("the {consistency} checker did not run: {error}")),
        }
    }
    (reports, errors)
}
