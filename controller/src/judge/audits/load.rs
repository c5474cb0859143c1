//! R1: enough operations of each kind succeeded, during the faults and after them.

use std::{collections::BTreeMap, ops::Range, slice::from_ref, time::Duration};

use landfall_checker::Row;
use landfall_protocol::Nanos;

use super::Answer;
use crate::{
    base::{
        ENOUGH_IN_A_PERIOD, ENOUGH_IN_A_RUN,
        text::{cut, joined, list},
    },
    facts::Fact,
    faults::{Availability, Moment, Window},
    oracles::{RunView, span_of, windows},
    proof::{JudgedFault, counted},
    workloads::{Rate, has_kind, is_success_of},
};

const SECOND: Nanos = 1_000_000_000;
const BRIEF: Duration = Duration::from_millis(500);
const ERROR_SHOWN: usize = 120;

pub fn audit(view: RunView) -> Answer {
    if let Some(error) = &view.facts.calls.error {
        return (false, error.to_string());
    }
    let mut answers = vec![successes(view, "in all", &[view.facts.workload()], ENOUGH_IN_A_RUN)];
    let (outages, others): (Vec<_>, Vec<_>) =
        under_load(view).partition(|fault| is_outage(view, fault));
    let [outages, others] = [outages, others].map(windows);
    // Nothing can succeed during an outage, so something has to be at stake before it.
    if let Some(first) = outages.first() {
        let before = 0..first.start;
        answers.push(successes(view, "before the outage", &[before], ENOUGH_IN_A_PERIOD));
    }
    if !others.is_empty() {
        answers.push(successes(view, "during the faults", &others, ENOUGH_IN_A_PERIOD));
    }
    if let Some(heal) = view.last_heal() {
        let after = heal..Nanos::MAX;
        answers.push(successes(view, "after the last heal", &[after], ENOUGH_IN_A_PERIOD));
        answers.push(attempts(view));
    }
    let ended =
        view.facts.events.iter().rfind(|event| matches!(event.fact, Fact::ActionEnded { .. }));
    if let Some(last) = ended {
        answers.push(successes(
            view,
            "after the last action",
            from_ref(&(last.at..Nanos::MAX)),
            ENOUGH_IN_A_PERIOD,
        ));
    }
    answers.extend(rate(view));
    answers.extend(view.workload.spec.audit_load(&view.facts.calls.history));
    // Where it is open, its evidence is a verdict's reason, and keeps to what is wrong.
    let holds = answers.iter().all(|(holds, _)| *holds);
    answers.retain(|(own, _)| *own == holds);
    (holds, joined(answers.iter().map(|(_, evidence)| evidence), "; "))
}

/// No client runs during a fault at start-up.
fn under_load(view: RunView<'_>) -> impl Iterator<Item = &JudgedFault> {
    counted(view.faults).filter(|fault| fault.planned.moment != Moment::StartUp)
}

fn is_outage(view: RunView, fault: &JudgedFault) -> bool {
    let JudgedFault { planned, kind, targets, evidence, .. } = fault;
    let is_instant = planned.lasts.is_zero() && kind.window != Window::UntilHealed;
    let stops_service = match kind.availability {
        Availability::Serves => false,
        Availability::NoQuorum => true,
        Availability::MayStop | Availability::Paused | Availability::Down => view
            .facts
            .serving(evidence.armed_at..=evidence.armed_at)
            .iter()
            .all(|it| targets.contains(it)),
    };
    planned.outage || is_instant || stops_service
}

/// Those that began and ended in one of the spans.
fn successes(view: RunView, when: &str, spans: &[Range<Nanos>], needed: usize) -> Answer {
    let is_inside =
        |op: &Row| span_of(spans, op.invoke_ts()).is_some_and(|it| view.end_of(*op) <= it.end);
    let inside = view.facts.operations().filter(is_inside);
    let count = |kind| inside.clone().filter(|op| is_success_of(*op, kind)).count();
    let mix = &view.workload.mix;
    let counts = Vec::from_iter(mix.iter().map(|(kind, _)| (count(kind), kind)));
    let shortfall = counts.iter().find(|(count, _)| *count < needed).map(|(_, kind)| {
        let begun = view.operations_in(spans).filter(|op| has_kind(*op, kind));
        let error =
            commonest_error(begun).map(|error| format!(" ({kind} mostly ended with {error:?})"));
        format!(", and each kind needs {needed}{}", error.unwrap_or_default())
    });
    let (is_enough, shortfall) = (shortfall.is_none(), shortfall.unwrap_or_default());
    let counts = list(counts.iter().map(|(count, kind)| format!("{count} {kind}")));
    (is_enough, format!("{counts} succeeded {when}{shortfall}"))
}

fn commonest_error<'a>(operations: impl Iterator<Item = Row<'a>>) -> Option<String> {
    // By how they begin, with one whole example of each.
    let mut counts = BTreeMap::<String, (usize, String)>::new();
    for error in operations.filter(|op| !op.succeeded()).filter_map(|op| op.to_operation().error) {
        counts.entry(error.chars().take(ERROR_SHOWN).collect()).or_insert((0, error)).0 += 1;
    }
    counts.into_values().max_by_key(|(count, _)| *count).map(|(_, error)| cut(error, ERROR_SHOWN))
}

/// A call that a fault catches under way counts: it may hold its client for the whole fault.
fn attempts(view: RunView) -> Answer {
    let mut fewest = None;
    for fault in under_load(view) {
        let Some(window) = &fault.window else { continue };
        // What a brief outage does shows afterwards, and no call need fall into it.
        if fault.planned.outage && fault.planned.lasts < BRIEF {
            continue;
        }
        let serving = view.facts.serving(window.clone());
        for node in fault.targets.iter().filter(|node| serving.contains(node)) {
            let overlapping = view.facts.operations().filter(|op| {
                op.invoke_ts() <= *window.end()
                    && view.end_of(*op) >= *window.start()
                    && op.node_seen() == Some(node)
            });
            let found = (overlapping.count(), fault.number, node);
            fewest = Some(fewest.map_or(found, |fewest| found.min(fewest)));
        }
    }
    fewest.map_or((true, "no fault had a target under load".into()), |(count, number, node)| {
        (count > 0, format!("the target that was tried least had {count} attempts on {node} during fault {number}"))
    })
}

/// A fault holds clients up, so it is the best second that has to come near the plan.
fn rate(view: RunView) -> Option<Answer> {
    let Rate::Planned(planned) = view.workload.rate else { return None };
    let (workload, mut by_second) = (view.facts.workload(), BTreeMap::<Nanos, u64>::new());
    for operation in view.operations_in(from_ref(&workload)) {
        *by_second.entry((operation.invoke_ts() - workload.start) / SECOND).or_default() += 1;
    }
    let length = (workload.end - workload.start).clamp(1, SECOND);
    let best = by_second.into_values().max().unwrap_or(0) * SECOND / length;
    let evidence = format!("the busiest second had {best} operations, of {planned} planned");
    Some((2 * best >= planned.into(), evidence))
}
