//! Puts a run's history to the built-in checkers.

use std::collections::{HashMap, HashSet};

use landfall_checker::{Consistency, Error, History, Model, Operation, Options, Validity, check};

use super::{
    Check,
    check::Calibration,
    one_run::Roles,
    scene::{Ending, Scene},
};
use crate::{
    plan::Workload,
    workload::{calibration, is_write, succeeded},
};

/// The anomalies of those levels that need no final read.
const LASTING: [&str; 4] = ["aborted-read", "duplicate", "future-read", "unwritten-value"];

/// A check for each level, or why there is none.
pub fn judge(scene: Scene, roles: &Roles) -> Vec<Result<Check, Error>> {
    let (scenario, operations) = (scene.scenario, &scene.facts.operations);
    let workload = &scenario.workload;
    let losses = count_losses(operations, workload.model);
    let history = match History::from_operations(operations.iter().cloned()) {
        Ok(history) => history,
        Err(error) => return vec![Err(error)],
    };
    let judge = |level: &Consistency| {
        let roles = roles.clone();
        let options = options(workload, *level).prefer(move |operation| roles.rank(operation));
        let mut found = Check::from(check(&history, &options)?);
        found.calibration = Some(calibrate(workload, *level));
        if matches!(scene.ending(), Ending::Unseen) && rests_on_final_reads(*level) {
            found = without_final_reads(found);
        } else if let Some((lost, acknowledged)) =
            losses.filter(|_| *level == Consistency::NoLostAck)
        {
            found.summary =
                format!("{lost} of {acknowledged} acknowledged writes lost; {}", found.summary);
        }
        Ok(found)
    };
    scenario.checkers.iter().map(judge).collect()
}

/// A set has one rule, which a plan calls `no-lost-ack`.
fn options(workload: &Workload, level: Consistency) -> Options {
    let options = Options::new(workload.model);
    if workload.model.levels().is_empty() { options } else { options.consistency(level) }
}

fn rests_on_final_reads(level: Consistency) -> bool {
    use Consistency::{ExactlyOnce, NoLostAck, ReplicaReconciliation};
    matches!(level, NoLostAck | ExactlyOnce | ReplicaReconciliation)
}

/// A run that broke off has only part of a history. Its last reads may lag, so they show no loss.
/// What no later read could put right still stands.
fn without_final_reads(mut found: Check) -> Check {
    let stands = |anomaly: &String| LASTING.contains(&anomaly.as_str());
    found.anomalies.retain(stands);
    found.violations.retain(|violation| stands(&violation.anomaly));
    if found.violations.is_empty() {
        (found.result, found.checked, found.ignored) = (Validity::Unknown, 0, 0);
        found.summary = "nothing was checked".into();
        found.reason = Some("the run broke off before its final reads".into());
    }
    found
}

pub fn calibrate(workload: &Workload, level: Consistency) -> Calibration {
    let flags = |operations| {
        let report = History::from_operations(operations)
            .and_then(|it| check(&it, &options(workload, level)));
        report.is_ok_and(|report| report.result == Validity::Invalid)
    };
    Calibration {
        flags_known_good: flags(calibration::good(workload)),
        flags_known_bad: flags(calibration::bad(workload)),
    }
}

/// Of the acknowledged elements of sets or logs: how many their key's last whole read lacks, and how
/// many there are. The checker's witness is one of them.
fn count_losses(operations: &[Operation], model: Model) -> Option<(usize, usize)> {
    matches!(model, Model::Set | Model::Log).then_some(())?;
    let done = || operations.iter().filter(|op| succeeded(op));
    let mut last_reads = HashMap::new();
    for read in done().filter(|op| op.op_type == "read" && op.input.is_null()) {
        let last = last_reads.entry(&read.key).or_insert(read);
        if read.invoke_ts > last.invoke_ts {
            *last = read;
        }
    }
    let kept = last_reads.into_iter().flat_map(|(key, read)| {
        read.output.as_array().into_iter().flatten().map(move |element| (key, element))
    });
    let (kept, writes) =
        (HashSet::<_>::from_iter(kept), || done().filter(|op| is_write(op, model)));
    Some((writes().filter(|op| !kept.contains(&(&op.key, &op.input))).count(), writes().count()))
}
