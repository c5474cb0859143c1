//! The red flags that each run can raise.

use std::collections::BTreeSet;

use landfall_checker::Validity;
use landfall_protocol::Nanos;

use super::{Answer, Audit, load, not_applicable};
use crate::{
    base::{
        AuditId, NodeId, Purpose,
        text::{cut, joined, list, milliseconds, seconds},
    },
    facts::{ALARMS, Fact},
    judge::one_run::JudgedRun,
    oracles::{Check, Ending, RunView, Sample},
    plan::Scenario,
    proof::{JudgedFault, counted},
};

/// Service is not back if it is this many times slower than before the faults, and noticeably slow.
const SLOWER_AFTER: u64 = 10;
const NOTICEABLE: Nanos = 100_000_000;
const FAULTS_LISTED: usize = 8;

/// `earlier` are the scenario's runs before this one.
pub fn of_run(
    scenario: &Scenario,
    view: RunView,
    checks: &[Check],
    earlier: &[JudgedRun],
) -> Vec<Audit> {
    let answers = [
        (AuditId::R1, load::audit(view)),
        (AuditId::R2, oracles(view, checks)),
        (AuditId::R3, each_fault(view, both_sides)),
        (AuditId::R4, each_fault(view, effect)),
        (AuditId::R5, clocks(view)),
        (AuditId::R7, swallowed_errors(scenario, view)),
        (AuditId::R8, recovery(view)),
        (AuditId::R9, baseline(scenario, earlier)),
    ];
    answers.map(|(id, answer)| Audit::new(scenario, id, answer)).into()
}

pub fn is_alarming(scenario: &Scenario, line: &str) -> bool {
    ALARMS.is_match(line) && !scenario.expected_logs.iter().any(|expected| expected.is_match(line))
}

fn oracles(view: RunView, checks: &[Check]) -> Answer {
    let breakage = view.facts.find(|fact| matches!(fact, Fact::DriverBroke { .. }).then_some(fact));
    if let Some((_, breakage)) = breakage {
        return (false, breakage.to_string());
    }
    if view.workload.driver.is_reference() {
        return (false, "the model driver asked no system".into());
    }
    // A built-in checker that gives up is a PARTIAL-model.
    let is_empty = |check: &&Check| {
        check.checked == 0 && (check.properties.is_some() || check.result == Validity::Valid)
    };
    if let Some(empty) = checks.iter().find(is_empty) {
        return (false, empty.gap().unwrap_or(format!("{} checked nothing", empty.oracle)));
    }
    (true, list(checks.iter().map(|check| format!("{} checked {}", check.oracle, check.checked))))
}

fn each_fault(view: RunView, ask: fn(&JudgedFault) -> Answer) -> Answer {
    if view.faults.is_empty() {
        return not_applicable("no fault was planned");
    }
    let mut answers = Vec::from_iter(counted(view.faults).map(|fault| (ask(fault), fault.number)));
    answers.sort_by_key(|((holds, _), _)| *holds);
    let told = answers.iter().map(|((_, told), number)| format!("fault {number}: {told}"));
    let more = answers.len().saturating_sub(FAULTS_LISTED);
    let listed = told.take(FAULTS_LISTED).chain((more > 0).then(|| format!("{more} more")));
    (answers[0].0.0, joined(listed, "; "))
}

fn both_sides(fault: &JudgedFault) -> Answer {
    let told = match (fault.proven, fault.witnesses.is_empty()) {
        (false, _) => "not proven",
        (true, true) => "kernel evidence only",
        (true, false) => "kernel evidence and witness",
    };
    (fault.proven, told.into())
}

fn effect(fault: &JudgedFault) -> Answer {
    let (landed, is_whole) = (fault.evidence.landed, fault.ran_its_course());
    let ending = if is_whole { "" } else { ", and it broke off" };
    (landed > 0 && is_whole, format!("{landed} landed{ending}"))
}

fn clocks(view: RunView) -> Answer {
    let Some(micros) = view.facts.clock_error().map(|error| error.div_ceil(1_000)) else {
        return (false, "the agent's clock was never measured".into());
    };
    let bound = format!("each agent's is within {micros} µs of it");
    (true, format!("one monotonic clock timed the history; {bound}"))
}

fn swallowed_errors(scenario: &Scenario, view: RunView) -> Answer {
    let exits = view.unexplained_exits(false);
    if !exits.is_empty() {
        let exits =
            exits.iter().map(|exit| format!("{} {} at {}", exit.node, exit.text, seconds(exit.at)));
        return (false, format!("no fault explains that {}", list(exits)));
    }
    let mut alarms = view.log_lines().filter(|(node, line)| {
        let node = || NodeId::from(*node);
        is_alarming(scenario, &line.text)
            && !view.met_an_error(&node(), line.at, true)
            && view.facts.is_member(&node(), line.at..=line.at)
    });
    if let Some((node, line)) = alarms.next() {
        let (text, at, more) = (cut(&line.text, 200), seconds(line.at), alarms.count());
        return (false, format!("{node} printed {text:?} at {at}, and {more} more lines alarm"));
    }
    let lines = view.log_lines().count();
    (true, format!("no exit, and none of {lines} log lines, alarms without a fault to explain it"))
}

fn recovery(view: RunView) -> Answer {
    let agreed = match view.ending() {
        Ending::Agreed(at) => format!("at {} every node served and all agreed", seconds(at)),
        Ending::Diverged(_, cause) | Ending::Unserved(cause) => {
            return (false, format!("the cluster did not recover: {cause}"));
        }
        Ending::Unseen => return (false, "the run ended before recovery was checked".into()),
    };
    let median = |span| {
        let spans = [span];
        let answered = view.operations_in(&spans).filter(|op| !op.timeout_marker());
        Some(Sample::of(view, answered, 0).percentile(50)?.0)
    };
    let before = view.first_fault().and_then(|at| median(0..at));
    let after = view.last_heal().and_then(|at| median(at..Nanos::MAX));
    let Some((before, after)) = before.zip(after) else { return (true, agreed) };
    let [was, is] = [before, after].map(milliseconds);
    let evidence =
        format!("the median latency is {is} after the faults, and was {was} before; {agreed}");
    (after <= NOTICEABLE.max(before * SLOWER_AFTER), evidence)
}

fn baseline(scenario: &Scenario, earlier: &[JudgedRun]) -> Answer {
    let Some((_, cluster)) = &scenario.baseline else {
        return not_applicable("nothing is compared with one");
    };
    let runs =
        earlier.iter().filter(|run| run.purpose == Purpose::Baseline && run.cut_short.is_none());
    let is_disturbed =
        |run: &&JudgedRun| !run.stalls.is_empty() || run.audits.iter().any(|it| it.open);
    if let Some(run) = runs.clone().find(is_disturbed) {
        return (false, format!("{} was stalled, or has an open audit of its own", run.name));
    }
    let seeds = BTreeSet::from_iter(runs.map(|run| run.seed)).len();
    let is_same = *cluster == scenario.cluster;
    let on = if is_same { "the same cluster" } else { "the plan's baseline cluster" };
    (true, format!("{seeds} runs of the same workload and length, on this host and {on}"))
}
