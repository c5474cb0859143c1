//! Evidence in words and rows, the same for the terminal and for pages.

use std::collections::{BTreeMap, BTreeSet};

use landfall_checker::Operation;
use landfall_protocol::{Evidence, Nanos};
use serde_json::Value;

use crate::{
    base::{
        Link, NodeId,
        text::{breakdown, cut, joined, list, milliseconds, precise, seconds},
    },
    facts::Part,
    faults::Kind,
    judge::{Column, JudgedRun, JudgedSession},
    oracles::Violation,
    proof::JudgedFault,
};

const LIST_END: usize = 3;

/// A name and a value for each thing that is known.
pub fn evidence_rows(kind: Kind, evidence: &Evidence) -> Vec<[String; 2]> {
    let hits = evidence.first_hit_at.zip(evidence.last_hit_at);
    let hits = hits.map(|(first, last)| format!("{} to {}", precise(first), precise(last)));
    let rows = [
        ("mechanism", evidence.mechanism.clone()),
        ("matched", evidence.matched.to_string()),
        ("landed", evidence.landed.to_string()),
        ("spared", evidence.spared.to_string()),
        ("escaped", count(evidence.escaped)),
        ("bytes", joined(evidence.bytes, "")),
        ("segments", joined(evidence.segments, "")),
        ("overflowed", joined(evidence.overflowed, "")),
        ("flushed", joined(evidence.flushed, "")),
        ("OOM kills", joined(evidence.oom_kills, "")),
        ("mean hold", joined(mean_hold(kind, evidence).map(milliseconds), "")),
        ("longest hold", joined(evidence.longest_hold.map(milliseconds), "")),
        ("window", format!("{} to {}", precise(evidence.armed_at), precise(evidence.ended_at))),
        ("hits", hits.unwrap_or_default()),
        ("by peer", breakdown(&evidence.by_peer)),
        ("by file", breakdown(&evidence.by_file)),
        ("by process", breakdown(&evidence.by_process)),
        ("by thread", breakdown(&evidence.by_thread)),
    ];
    let caveats = evidence.caveats.iter().map(|caveat| ("caveat", caveat.clone()));
    let changes = evidence.changes.iter().map(|change| ("changed", change.to_string()));
    let read_back = evidence.read_back.iter().map(|found| ("read back", found.clone()));
    let all = rows.into_iter().chain(read_back).chain(changes).chain(caveats);
    all.filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.into(), value]).collect()
}

fn count(measured: Option<u64>) -> String {
    measured.map_or_else(|| "not measured".into(), |count| count.to_string())
}

/// What a partition adds to its evidence.
pub fn link_rows(links: &[Link], parts: &[Part]) -> Vec<[String; 2]> {
    let by_node = |watcher: bool| {
        list(parts.iter().filter(|part| part.watcher == watcher).map(|part| {
            let packets = if watcher { part.evidence.escaped } else { Some(part.evidence.landed) };
            format!("{}: {}", part.node, count(packets))
        }))
    };
    let caught = parts.iter().filter(|part| part.watcher && part.evidence.landed > 0);
    let caught = list(caught.map(|part| format!("{}: {}", part.node, part.evidence.landed)));
    let mut rows = vec![
        ["links cut".into(), by_receivers(links)],
        ["dropped at sender".into(), by_node(false)],
    ];
    rows.extend((!caught.is_empty()).then(|| ["dropped at receiver".into(), caught]));
    rows.push(["arrived at receiver".into(), by_node(true)]);
    rows
}

/// Senders that are cut from the same nodes are named together, since 100 nodes in halves have
/// 5,000 links.
fn by_receivers(links: &[Link]) -> String {
    let mut receivers = BTreeMap::<&NodeId, BTreeSet<&NodeId>>::new();
    links.iter().for_each(|link| _ = receivers.entry(&link.from).or_default().insert(&link.to));
    let mut senders = BTreeMap::<_, Vec<&NodeId>>::new();
    receivers.into_iter().for_each(|(from, to)| senders.entry(to).or_default().push(from));
    joined(senders.iter().map(|(to, from)| format!("{} to {}", list(from), list(to))), "; ")
}

/// Under a bandwidth cap, a packet that finds no room lands without having been held.
fn mean_hold(kind: Kind, evidence: &Evidence) -> Option<Nanos> {
    let never_held = evidence.overflowed.filter(|_| kind.overflow_is_not_held).unwrap_or(0);
    evidence.total_hold?.checked_div(evidence.landed.saturating_sub(never_held))
}

/// A fault and its count, in a few words.
pub fn label(fault: &JudgedFault) -> String {
    let (kind, targets, landed) = (fault.kind, list(&fault.targets), fault.evidence.landed);
    let doubt = if fault.proven { "" } else { ", NOT PROVEN" };
    format!("{kind} {}: {landed} landed{doubt}", cut(targets, 40))
}

/// A fault and its evidence on one line.
pub fn sentence(fault: &JudgedFault) -> String {
    let Evidence { landed, escaped, by_file, armed_at, .. } = &fault.evidence;
    let trigger = fault
        .trigger
        .iter()
        .map(|it| format!(" (set off on {} by: {})", it.node, cut(&it.text, 160)));
    let what = format!("{} {}{}", fault.kind, list(&fault.targets), String::from_iter(trigger));
    if !fault.proven {
        return format!("{}: NOT PROVEN, {}", what.trim_end(), joined(&fault.doubts, "; "));
    }
    let files =
        if by_file.is_empty() { String::new() } else { format!(" on {}", list(by_file.keys())) };
    let sightings =
        fault.witnesses.iter().filter_map(|witness| witness.seen.as_ref()).map(|seen| {
            format!(
                "; {} after {}: {}",
                seen.node,
                seconds(seen.at - armed_at),
                cut(&seen.text, 160)
            )
        });
    let [mean, longest] = [mean_hold(fault.kind, &fault.evidence), fault.evidence.longest_hold];
    let holds = mean.map(milliseconds).zip(longest.map(milliseconds));
    let holds =
        holds.map(|(mean, longest)| format!(", held {mean} on average and {longest} at most"));
    let lost = fault.evidence.overflowed.filter(|lost| *lost > 0);
    let lost = lost.map(|lost| format!(", {lost} lost to a full queue"));
    let more = joined(holds.into_iter().chain(lost).chain(sightings), "");
    let escaped = escaped.map_or("escapes not measured".into(), |count| format!("{count} escaped"));
    format!("{what}: {landed} landed{files}, {escaped}{more}")
}

pub const OPERATION_HEADER: [&str; 6] = ["op", "began", "ended", "node", "operation", "result"];

pub fn operation_rows(violation: &Violation, run: &JudgedRun) -> Vec<[String; 6]> {
    let row = |operation: &Operation| {
        let fault = run.roles.fault_on(operation).map(|fault| format!("target of {}", fault.kind));
        let role =
            fault.or_else(|| Some(format!("leader in term {}", run.roles.term_led(operation)?)));
        let node = operation.node_seen.clone().unwrap_or_default();
        [
            operation.op_id.to_string(),
            precise(operation.invoke_ts),
            operation.complete_ts.map(precise).unwrap_or_default(),
            role.map_or_else(|| node.clone(), |role| format!("{node}, {role}")),
            call_of(operation),
            result_of(operation),
        ]
    };
    violation.operations.iter().map(row).collect()
}

pub fn call_of(Operation { op_type, key, input, .. }: &Operation) -> String {
    let words = [key, input].into_iter().filter(|value| !value.is_null()).map(brief);
    joined([op_type.clone()].into_iter().chain(words), " ")
}

pub fn result_of(operation: &Operation) -> String {
    match &operation.error {
        Some(error) if operation.timeout_marker => format!("unknown: {}", cut(error, 120)),
        Some(error) => cut(error, 200),
        None if operation.timeout_marker => "unknown".into(),
        None if operation.output.is_null() && !operation.input.is_null() => "ok".into(),
        None => brief(&operation.output),
    }
}

/// Keeps both ends of a long list. `report.json` has it whole.
pub fn brief(value: &Value) -> String {
    match value {
        Value::String(text) => cut(text, 200),
        Value::Array(items) if items.len() > 2 * LIST_END + 1 => {
            let [head, tail] = [&items[..LIST_END], &items[items.len() - LIST_END..]];
            let [head, tail] = [head, tail].map(|end| joined(end.iter().map(brief), " "));
            format!("[{head} … {tail}], {} in all", items.len())
        }
        Value::Array(items) => format!("[{}]", joined(items.iter().map(brief), " ")),
        other => cut(other, 200),
    }
}

/// Every fault's time series, as CSV.
pub fn landings(session: &JudgedSession) -> String {
    let mut csv = String::from("run,fault,kind,from_seconds,landed\n");
    for run in session.leaves().flat_map(|scenario| &scenario.runs) {
        for JudgedFault { number, kind, evidence, .. } in &run.faults {
            for (landed, slice) in evidence.series.landed.iter().zip(0..) {
                let from = (evidence.armed_at + slice * evidence.series.slice) as f64 / 1e9;
                csv += &format!("{},{number},{kind},{from:.3},{landed}\n", run.name);
            }
        }
    }
    csv
}

/// Every run's timeline, as CSV.
pub fn operations(session: &JudgedSession) -> String {
    let mut csv = String::from(
        "run,node,from_seconds,ok,failed,unknown,p50_ms,p99_ms,writes_ok,writes_failed,writes_unknown\n",
    );
    for JudgedRun { name, timeline, .. } in session.leaves().flat_map(|scenario| &scenario.runs) {
        for (node, columns) in &timeline.lanes {
            for (Column { all, writes, p50, p99, .. }, index) in columns.iter().zip(0..) {
                let from = (timeline.span.start + index * timeline.width) as f64 / 1e9;
                let [p50, p99] = [p50, p99].map(|time| joined(time.map(|it| it as f64 / 1e6), ""));
                let [all, of_writes] =
                    [all, writes].map(|it| joined([it.ok, it.failed, it.unknown], ","));
                csv += &format!("{name},{node},{from:.3},{all},{p50},{p99},{of_writes}\n");
            }
        }
    }
    csv
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::faults::tests::kind;

    #[test]
    fn the_mean_hold_is_over_the_packets_that_were_held() {
        let counted = Evidence::counted("test", 4, 0, 0);
        let evidence = Evidence { total_hold: Some(12), overflowed: Some(1), ..counted };
        let means = ["delay", "bandwidth"].map(|name| mean_hold(kind(name), &evidence));
        assert_eq!(means, [Some(3), Some(4)]);
        assert_eq!(mean_hold(kind("delay"), &Evidence { landed: 0, ..evidence }), None);
    }

    #[test]
    fn escapes_that_were_not_measured_are_not_shown_as_zero() {
        let rows = evidence_rows(kind("limit"), &Evidence::without_escapes_measured("test", 4, 0));
        assert!(rows.contains(&["escaped".into(), "not measured".into()]), "{rows:?}");
    }

    #[test]
    fn senders_that_are_cut_from_the_same_nodes_are_named_together() {
        let links = [("a", "b"), ("a", "c"), ("b", "a"), ("c", "a")];
        let links = links.map(|(from, to)| Link { from: from.into(), to: to.into() });
        assert_eq!(by_receivers(&links), "b, c to a; a to b, c");
    }
}
