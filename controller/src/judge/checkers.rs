//! Puts a run's history to the built-in checkers.

use std::{collections::HashSet, sync::Arc};

use landfall_checker::{Consistency, Error, History, Options, Row, Validity, check};

use super::one_run::Roles;
use crate::{
    base::Anomaly,
    facts::MEMORY_LIMIT,
    oracles::{Calibration, Check, RunView},
    workloads::{WorkloadOptions, calibration},
};

/// A check for each level, or why there is none.
pub fn judge(
    levels: &[Consistency],
    view: RunView,
    roles: &Roles,
) -> Vec<Result<Check, Arc<Error>>> {
    let history = &view.facts.calls.history;
    if let Some(error) = &view.facts.calls.error {
        return vec![Err(error.clone())];
    }
    let (workload, room) = (view.workload, MEMORY_LIMIT.saturating_sub(history.bytes() as u64));
    let judge = |level: &Consistency| {
        let roles = roles.clone();
        let options = options(workload, *level).prefer(move |operation| roles.rank(operation));
        let mut found = Check::from(check(history, &options.memory_limit(room))?);
        found.calibration = Some(calibrate(workload, *level));
        if !view.has_final_reads() && rests_on_final_reads(*level) {
            found = without_final_reads(found);
        } else if *level == Consistency::NoLostAck
            && let Some((lost, acknowledged)) = count_losses(view)
        {
            found.summary =
                format!("{lost} of {acknowledged} acknowledged writes lost; {}", found.summary);
        }
        Ok(found)
    };
    levels.iter().map(judge).collect()
}

/// A model with one rule has no level to the checker, though a plan names one.
pub fn options(workload: &WorkloadOptions, level: Consistency) -> Options {
    let options = workload.spec.configure(Options::new(workload.model));
    if workload.model.levels().is_empty() { options } else { options.consistency(level) }
}

fn rests_on_final_reads(level: Consistency) -> bool {
    use Consistency::{ExactlyOnce, NoLostAck, ReplicaReconciliation};
    matches!(level, NoLostAck | ExactlyOnce | ReplicaReconciliation)
}

/// A run without final reads has only part of a history. Its last reads may lag, so they show no loss.
/// What no later read could put right still stands.
fn without_final_reads(mut found: Check) -> Check {
    found.anomalies.retain(Anomaly::needs_no_final_read);
    found.violations.retain(|violation| violation.anomaly.needs_no_final_read());
    if found.violations.is_empty() {
        (found.result, found.checked, found.ignored) = (Validity::Unknown, 0, 0);
        found.summary = "nothing was checked".into();
        found.reason = Some("the run got no final reads".into());
    }
    found
}

pub fn calibrate(workload: &WorkloadOptions, level: Consistency) -> Calibration {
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
fn count_losses(view: RunView) -> Option<(usize, usize)> {
    view.workload.properties().counts_losses.then_some(())?;
    let is_whole_read = |op: &Row| op.op_type() == "read" && op.input().is_null();
    let done = view.facts.operations().filter(|op| op.succeeded());
    let mut done = Vec::from_iter(done.filter(|op| view.is_write(*op) || is_whole_read(op)));
    done.sort_unstable_by_key(|op| op.key_name());
    let (mut lost, mut acknowledged) = (0, 0);
    for of_key in done.chunk_by(|one, other| one.key_name() == other.key_name()) {
        let last = of_key.iter().copied().filter(is_whole_read).max_by_key(|op| op.invoke_ts());
        let held = last.map(Row::output).unwrap_or_default();
        let held = HashSet::<_>::from_iter(held.as_array().into_iter().flatten());
        for write in of_key.iter().filter(|op| view.is_write(**op)) {
            acknowledged += 1;
            lost += usize::from(!held.contains(&write.input()));
        }
    }
    Some((lost, acknowledged))
}
