//! Judges one crash state: the history up to its cut, followed by what the recovered nodes answered.

use landfall_checker::{Consistency, History, Operation, Row, Validity, check};
use landfall_protocol::Nanos;

use crate::{
    base::Anomaly,
    facts::{Facts, MEMORY_LIMIT, Recovery, Trouble},
    judge::checkers,
    oracles::{Check, Violation},
    plan::Scenario,
    proof::Sighting,
};

/// What the recoveries of one trial show.
pub enum Showing {
    Sound,
    /// With the reason.
    Undecided(String),
    /// The first `crashes` of them are enough for these.
    Failed {
        crashes: usize,
        violations: Vec<Violation>,
        /// That of the first checker which found any.
        level: Option<Consistency>,
    },
}

impl Showing {
    pub fn violations(&self) -> &[Violation] {
        if let Self::Failed { violations, .. } = self { violations } else { &[] }
    }

    /// Whether it has one of `other`'s anomalies.
    pub fn repeats(&self, other: &Self) -> bool {
        let is_known =
            |own: &Violation| other.violations().iter().any(|it| it.anomaly == own.anomaly);
        self.violations().iter().any(is_known)
    }
}

/// `scenario` is as it was run.
pub fn judge_trial(scenario: &Scenario, facts: &Facts, recoveries: &[Recovery]) -> Showing {
    let mut showing = Showing::Sound;
    for (last, crashes) in recoveries.iter().zip(1..) {
        let (mut violations, mut level) = (Vec::new(), None);
        if last.trouble.as_ref().is_none_or(|trouble| !trouble.may_lag) {
            match check_history(scenario, facts, &recoveries[..crashes]) {
                Ok(found) => (violations, level) = found,
                Err(reason) => showing = Showing::Undecided(reason),
            }
        }
        violations.extend(last.trouble.as_ref().map(of_trouble));
        if !violations.is_empty() {
            return Showing::Failed { crashes, violations, level };
        }
    }
    showing
}

fn of_trouble(Trouble { cause, diverged, last_lines, .. }: &Trouble) -> Violation {
    let anomaly = if *diverged { Anomaly::DivergentReplicas } else { Anomaly::NoRecovery };
    let lines = last_lines.iter().map(|(node, at, text)| Sighting::new(node, *at, text));
    lines.fold(Violation::new(anomaly, format!("After the power loss, {cause}.")), Violation::seen)
}

/// An error says why it is undecided.
fn check_history(
    scenario: &Scenario,
    facts: &Facts,
    recoveries: &[Recovery],
) -> Result<(Vec<Violation>, Option<Consistency>), String> {
    let margin = margin(facts);
    let before = facts.operations().filter(|row| row.invoke_ts() <= recoveries[0].cut + margin);
    let before =
        before.map(Row::to_operation).filter_map(|it| as_of(it, recoveries[0].cut, margin));
    let after = recoveries.iter().enumerate().flat_map(|(number, recovery)| {
        let next_cut = recoveries.get(number + 1).map_or(Nanos::MAX, |next| next.cut);
        recovery.operations.iter().filter_map(move |it| as_of(it.clone(), next_cut, margin))
    });
    let history = History::from_operations_within(before.chain(after), MEMORY_LIMIT);
    let history = history.map_err(|error| error.to_string())?;
    // What went wrong before the cut is the run's own violation, and not this state's.
    let is_after = |operation: &Operation| operation.invoke_ts > recoveries[0].cut + margin;
    let (mut violations, mut first, mut doubt) = (Vec::new(), None, None);
    for level in &scenario.checkers {
        let options = checkers::options(&scenario.workload, *level);
        let found = Check::from(check(&history, &options).map_err(|error| error.to_string())?);
        doubt = doubt.or(found.reason.filter(|_| found.result == Validity::Unknown));
        let is_own =
            |it: &Violation| it.operations.is_empty() || it.operations.iter().any(is_after);
        violations.extend(found.violations.into_iter().filter(is_own));
        first = first.or(Some(*level).filter(|_| !violations.is_empty()));
    }
    doubt.filter(|_| violations.is_empty()).map_or(Ok((violations, first)), Err)
}

/// By how much the time of a cut can be off.
pub fn margin(facts: &Facts) -> Nanos {
    2 * facts.clock_error().unwrap_or(0)
}

/// An operation as its client would have seen it, had the power failed at `cut`.
fn as_of(mut operation: Operation, cut: Nanos, margin: Nanos) -> Option<Operation> {
    if operation.complete_ts.is_some_and(|at| at > cut.saturating_sub(margin)) {
        operation.error = Some("the power failed".into());
        (operation.complete_ts, operation.output) = Default::default();
        operation.timeout_marker = true;
    }
    (operation.invoke_ts <= cut.saturating_add(margin)).then_some(operation)
}
