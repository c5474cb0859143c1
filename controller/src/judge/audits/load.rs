//! R1: enough operations of each kind succeeded, during the faults and after them.

use std::{collections::BTreeMap, ops::Range, slice::from_ref};

use landfall_checker::{Model, Row};
use landfall_protocol::Nanos;

use super::Answer;
use crate::{
    judge::{
        JudgedFault,
        scene::{Scene, span_of, windows},
    },
    plan::{Fault, Kind, Moment, Rate},
    text::{joined, list},
    workload::is_success_of,
};

pub const ENOUGH_IN_A_RUN: usize = 10;
pub const ENOUGH_IN_A_PERIOD: usize = 3;
const SECOND: Nanos = 1_000_000_000;

pub fn audit(scene: Scene) -> Answer {
    if let Some(error) = &scene.facts.calls.error {
        return (false, error.to_string());
    }
    let mut answers = vec![successes(scene, "in all", &[scene.facts.workload()], ENOUGH_IN_A_RUN)];
    let (outages, others): (Vec<_>, Vec<_>) =
        under_load(scene).partition(|(planned, fault)| is_outage(scene, planned, fault));
    let [outages, others] =
        [outages, others].map(|faults| windows(faults.into_iter().map(|(_, it)| it)));
    // Nothing can succeed during an outage, so something has to be at stake before it.
    if let Some(first) = outages.first() {
        answers.push(successes(
            scene,
            "before the outage",
            from_ref(&(0..first.start)),
            ENOUGH_IN_A_PERIOD,
        ));
    }
    if !others.is_empty() {
        let (is_enough, mut evidence) =
            successes(scene, "during the faults", &others, ENOUGH_IN_A_PERIOD);
        evidence += if is_enough { "" } else { " (lengthen them, or declare `outage = true`)" };
        answers.push((is_enough, evidence));
    }
    if let Some(heal) = scene.last_heal() {
        answers.push(successes(
            scene,
            "after the last heal",
            from_ref(&(heal..Nanos::MAX)),
            ENOUGH_IN_A_PERIOD,
        ));
        answers.push(attempts(scene));
    }
    answers.extend(rate(scene).into_iter().chain(contention(scene)));
    // Where it is open, its evidence is a verdict's reason, and keeps to what is wrong.
    let holds = answers.iter().all(|(holds, _)| *holds);
    answers.retain(|(own, _)| *own == holds);
    (holds, joined(answers.iter().map(|(_, evidence)| evidence), "; "))
}

/// No client runs during a fault at start-up.
fn under_load(scene: Scene<'_>) -> impl Iterator<Item = (&Fault, &JudgedFault)> {
    let all = scene.scenario.faults.iter().zip(scene.faults);
    all.filter(|(planned, _)| planned.moment != Moment::StartUp)
}

fn is_outage(scene: Scene, planned: &Fault, fault: &JudgedFault) -> bool {
    let hits_all = fault.targets.len() == scene.facts.nodes().len();
    let is_instant = planned.lasts.is_zero() && fault.kind != Kind::RollingRestart;
    planned.outage
        || is_instant
        || fault.kind == Kind::Majority
        || (hits_all && fault.kind.can_stop_a_node())
}

/// Those that began and ended in one of the spans.
fn successes(scene: Scene, when: &str, spans: &[Range<Nanos>], needed: usize) -> Answer {
    let is_inside =
        |op: &Row| span_of(spans, op.invoke_ts()).is_some_and(|it| scene.end_of(*op) <= it.end);
    let inside = scene.facts.operations().filter(is_inside);
    let count = |kind| inside.clone().filter(|op| is_success_of(*op, kind)).count();
    let mix = &scene.scenario.workload.mix;
    let counts = Vec::from_iter(mix.iter().map(|(kind, _)| (count(kind), kind)));
    let is_enough = counts.iter().all(|(count, _)| *count >= needed);
    let shortfall =
        if is_enough { String::new() } else { format!(", and each kind needs {needed}") };
    let counts = list(counts.iter().map(|(count, kind)| format!("{count} {kind}")));
    (is_enough, format!("{counts} succeeded {when}{shortfall}"))
}

/// A call that a fault catches under way counts: it may hold its client for the whole fault.
fn attempts(scene: Scene) -> Answer {
    let mut fewest = None;
    for (fault, window) in
        under_load(scene).filter_map(|(_, fault)| Some((fault, fault.window.as_ref()?)))
    {
        for node in &fault.targets {
            let overlapping = scene.facts.operations().filter(|op| {
                op.invoke_ts() <= *window.end()
                    && scene.end_of(*op) >= *window.start()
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

/// A lease that nobody else wants cannot have two holders.
fn contention(scene: Scene) -> Option<Answer> {
    (scene.scenario.workload.model == Model::Lease).then_some(())?;
    let acquires = || scene.facts.operations().filter(|op| op.op_type() == "acquire");
    let granted = acquires().filter(|op| is_success_of(*op, "acquire")).count();
    let refused = acquires().filter(|op| op.is_refusal()).count();
    let is_contended = refused >= granted;
    let cure =
        if is_contended { "" } else { ", and as many have to be (use fewer keys or more clients)" };
    Some((is_contended, format!("{granted} leases were granted and {refused} refused{cure}")))
}

/// A fault holds clients up, so it is the best second that has to come near the plan.
fn rate(scene: Scene) -> Option<Answer> {
    let Rate::Planned(planned) = scene.scenario.workload.rate else { return None };
    let (workload, mut by_second) = (scene.facts.workload(), BTreeMap::<Nanos, u64>::new());
    for operation in scene.operations_in(from_ref(&workload)) {
        *by_second.entry((operation.invoke_ts() - workload.start) / SECOND).or_default() += 1;
    }
    let length = (workload.end - workload.start).clamp(1, SECOND);
    let best = by_second.into_values().max().unwrap_or(0) * SECOND / length;
    Some((
        2 * best >= planned.into(),
        format!("the busiest second had {best} operations, of {planned} planned"),
    ))
}
