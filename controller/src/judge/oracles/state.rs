//! Oracles on what the nodes hold once the workload is over.

use std::collections::BTreeMap;

use landfall_checker::Row;
use serde_json::Value;

use super::{Ran, brief, commands_of};
use crate::{
    judge::{
        Check, Violation,
        scene::{Ending, Scene},
        witnesses::Sighting,
    },
    plan::OracleKind::{FinalState, Replay},
    session::{Difference, Fact},
    text::seconds,
    workload::{canonical, is_write},
};

const NOT_AT_REST: &str = "the nodes never served and agreed at the end";
const ONLY_THE_END: &str = "What was wrong only for a while is not seen.";

pub fn agreement(scene: Scene) -> Check {
    let nodes = scene.facts.nodes().len();
    let (after, model) = (scene.facts.workload().end, scene.scenario.workload.model);
    let is_read = |op: &Row| op.invoke_ts() >= after && op.succeeded() && !is_write(*op, model);
    let reads = Vec::from_iter(scene.facts.operations().filter(is_read));
    let check = match scene.ending() {
        _ if nodes < 2 => Check::idle(FinalState, "one node has nobody to agree with: give `run`"),
        Ending::Agreed(_) if scene.scenario.workload.driver.make(model).reads_only_on_leader() => {
            Check::idle(FinalState, "the leader answers every node's reads: give `run`")
        }
        Ending::Agreed(_) => {
            Check::of(FinalState, reads.len(), format!("all {nodes} nodes agree on every key"))
        }
        Ending::Diverged(at, cause) => {
            let key = scene.facts.events.iter().find_map(|event| match &event.fact {
                Fact::Differed { key } => Some(key.as_str()),
                _ => None,
            });
            let sentence = format!("{} after the workload, {cause}.", seconds(at - after));
            let check = Check::of(FinalState, reads.len(), &sentence);
            let last_reads = last_on_each_node(&reads, key);
            let mut values = last_reads.iter().map(|read| canonical(read.output(), model));
            let first = values.next();
            match values.any(|value| Some(value) != first) {
                true => check.with([Violation {
                    key: key.into(),
                    ..Violation::new("divergent-replicas", &sentence).shown_by(last_reads)
                }]),
                false => check.undecided(Some("no two last reads in the history differ".into())),
            }
        }
        _ => Check::idle(FinalState, NOT_AT_REST),
    };
    check.blind_to(ONLY_THE_END)
}

/// Of `key`, or without one of the key that was read last.
fn last_on_each_node<'a>(reads: &[Row<'a>], key: Option<&str>) -> Vec<Row<'a>> {
    // A transaction names its key in its step.
    let key_of =
        |read: &Row| read.key_name().map_or_else(|| read.input()[0][1].clone(), Value::from);
    let key = key.map(Value::from).or(reads.last().map(key_of));
    let of_key = reads.iter().filter(|read| Some(key_of(read)) == key);
    BTreeMap::from_iter(of_key.map(|read| (read.node_seen(), *read))).into_values().collect()
}

pub fn invariant(scene: Scene, number: usize, equals: Option<&str>) -> Result<Check, String> {
    let (mut violations, mut checked, mut broken) = (Vec::new(), 0, None);
    for Ran { step, at, result } in commands_of(scene, number) {
        let node = step.trim_start_matches("run-");
        let (code, printed) = match result {
            Ok((code, printed)) => (code, printed.trim()),
            Err(cause) => {
                broken.get_or_insert(cause);
                continue;
            }
        };
        let sentence = match (code, equals) {
            (0, Some(wanted)) if printed != wanted.trim() => {
                Some(format!("For {node} the command should have printed {wanted:?}."))
            }
            (0, _) => None,
            // A crash also exits with 1, and has printed no finding.
            (1, None) if !printed.is_empty() => {
                Some(format!("The command found fault with {node}."))
            }
            _ => {
                let cause = format!("for {node} it exited with code {code}, and gave no finding");
                broken.get_or_insert(cause);
                continue;
            }
        };
        let sighting = Sighting { node: node.into(), at, text: format!("{printed:.2000}") };
        violations.extend(sentence.map(|it| Violation::new("broken-invariant", it).seen(sighting)));
        checked += 1;
    }
    // What it found on one node stands, however it fared on another.
    if let Some(cause) = broken.filter(|_| violations.is_empty()) {
        return Err(cause);
    }
    if checked < scene.facts.nodes().len() && violations.is_empty() {
        return Ok(Check::idle(FinalState, NOT_AT_REST));
    }
    let summary = format!("it holds on {} of {checked} nodes", checked - violations.len());
    Ok(Check::of(FinalState, checked, summary).with(violations).blind_to(ONLY_THE_END))
}

pub fn replay(scene: Scene, number: usize) -> Result<Check, String> {
    let replayed = scene.facts.find(|fact| match fact {
        Fact::Replayed { oracle, outcome } if *oracle == number => Some(outcome.clone()),
        _ => None,
    });
    let Some((at, outcome)) = replayed else { return Ok(Check::idle(Replay, NOT_AT_REST)) };
    let outcome = outcome?;
    let summary =
        format!("{} reads after the replay were compared with the live state", outcome.compared);
    let check = Check::of(Replay, outcome.compared as usize, summary)
        .blind_to("Only the workload's keys are compared.");
    let Some(Difference { node, key, live, replayed }) = outcome.difference else {
        return Ok(check);
    };

    // A write of unknown outcome may take effect at any time, also after the live state was read.
    let (before, after) = (numbers_in(&live), numbers_in(&replayed));
    let open = scene.facts.operations().filter(|op| op.timeout_marker());
    let mut open = open.filter(|op| op.key_name().is_none_or(|own| own == key));
    let has_grown =
        live.as_i64().zip(replayed.as_i64()).is_some_and(|(live, replayed)| replayed > live);
    let may_be_late = open.any(|op| {
        let is_new = |number: &u64| after.contains(number) && !before.contains(number);
        numbers_in(&op.input()).iter().any(is_new)
            || (has_grown && ["inc", "credit"].contains(&op.op_type()))
    });
    let sentence = format!(
        "{key} was {} on every node, and is {} after the replay.",
        brief(&live),
        brief(&replayed)
    );
    if may_be_late {
        return Ok(
            check.undecided(Some(format!("{sentence} A write that timed out may explain it.")))
        );
    }
    let sighting = Sighting { node, at, text: format!("read {key}: {}", brief(&replayed)) };
    Ok(check.with([Violation {
        key: key.into(),
        ..Violation::new("replay-divergence", sentence).seen(sighting)
    }]))
}

fn numbers_in(value: &Value) -> Vec<u64> {
    match value {
        Value::Array(items) => items.iter().flat_map(numbers_in).collect(),
        other => other.as_u64().into_iter().collect(),
    }
}
