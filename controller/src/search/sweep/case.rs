//! One scenario of a sweep. It is a session of its own, in the sweep's folder.

use anyhow::{Result, bail};
use landfall_protocol::LabNode;

use super::{novelty::Novelty, observed_calls::is_of_class};
use crate::{
    base::{UserError, Verdict},
    facts::{Fact, Manifest},
    judge::{Attempt, JudgedRun, JudgedScenario, Point, State},
    plan::Scenario,
    proof::JudgedFault,
    session::Session,
    store::{load_plan_copy, sha256},
};

pub struct Case {
    pub session: Session,
    pub judged: JudgedScenario,
    pub novelty: Novelty,
}

pub fn name(number: usize) -> String {
    format!("P{number}")
}

pub fn plan_file(number: usize) -> String {
    format!("artifacts/{}/plan.toml", name(number))
}

impl Case {
    pub fn open(sweep: &Session, number: usize, plan_sha256: &str) -> Result<Self> {
        let path = sweep.folder.path(&plan_file(number));
        let plan = load_plan_copy(&path, &sweep.manifest.plan_home)?;
        if sha256(plan.text.as_bytes())? != plan_sha256 {
            let cause = format!("{} has changed since the sweep wrote it", path.display());
            bail!(UserError::new(cause, "put it back, and change a copy"));
        }
        let manifest = Manifest {
            plan: path.display().to_string(),
            seed: sweep.manifest.seed.wrapping_add(number as u64),
            scenarios: vec![plan.scenarios[0].id.clone()],
            ..sweep.manifest.clone()
        };
        let session = Session { folder: sweep.folder.clone(), plan: plan.into(), manifest };
        let judged = session.judge_stored()?.remove(0);
        Ok(Self { session, judged, novelty: Novelty::default() })
    }

    pub fn scenario(&self) -> &Scenario {
        &self.session.plan.scenarios[0]
    }

    /// The first that was not interrupted before it showed anything.
    pub fn first_run(&self) -> Option<(usize, &JudgedRun)> {
        (1..).zip(&self.judged.runs).find(|(_, run)| !run.interrupted || run.violated())
    }

    /// What the host lacks, if that kept it from running.
    pub fn lack(&self) -> Option<&String> {
        let JudgedScenario { verdict, reason, .. } = &self.judged;
        (*verdict == Verdict::InconclusiveEnv && self.first_run().is_none()).then_some(reason)
    }

    /// With the reason, unless it passed.
    pub fn state(&self, attempt: &Attempt) -> (State, String) {
        let JudgedScenario { verdict, reason, .. } = &self.judged;
        let Some((_, first)) = self.first_run() else {
            let not_reached = self.lack().map(|lack| (State::NotReached, lack.clone()));
            return not_reached.unwrap_or((State::Untried, String::new()));
        };
        // A run that broke off decides nothing, and its fault can have landed all the same.
        let JudgedRun { faults, events, .. } = self.judged.deciding().unwrap_or(first);
        let nodes = events.iter().find_map(|event| match &event.fact {
            Fact::LabReady { nodes, .. } => Some(&nodes[..]),
            _ => None,
        });
        let points = Vec::from_iter(attempt.points());
        let hits = points.iter().rev().zip(faults.iter().rev());
        let mut other_files =
            hits.filter_map(|(point, fault)| other_file_hit(point, fault, nodes?));
        match other_files.next() {
            _ if faults.is_empty() || faults.iter().any(|fault| !fault.proven) => {
                (State::NotReached, reason.clone())
            }
            Some(file) => (State::NotReached, format!("the call was on another file: {file}")),
            None if verdict.is_fail() => (State::Failed, reason.clone()),
            None if verdict.is_pass() => (State::Passed, String::new()),
            None => (State::Undecided, reason.clone()),
        }
    }
}

/// A class's glob is wider than the class, so it is the file that was hit which counts.
fn other_file_hit<'a>(
    point: &Point,
    fault: &'a JudgedFault,
    nodes: &[LabNode],
) -> Option<&'a String> {
    let call = point.call()?;
    let mut files = fault.caught_on.iter().chain(fault.evidence.by_file.keys());
    files.find(|file| !is_of_class(call, file, nodes))
}
