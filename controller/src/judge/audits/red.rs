//! The red flags that each run can raise.

use std::{collections::BTreeSet, sync::LazyLock};

use landfall_checker::Validity;
use landfall_protocol::Nanos;
use regex::Regex;

use super::{Answer, Audit, load, not_applicable};
use crate::{
    judge::{
        Check, JudgedFault,
        scene::{Ending, Scene},
        statistics::Sample,
    },
    plan::Scenario,
    session::{Fact, Purpose},
    text::{joined, list, milliseconds, seconds},
};

/// What no healthy program prints. Many call routine errors fatal, so that word is not among them.
static ALARMS: LazyLock<Regex> = LazyLock::new(|| {
    let alarms = r"(?i-u)\bpanic(ked)?\b|assert(ion)? ?fail|assertion (?u:.)* failed|segmentation fault|sigsegv|stack overflow|traceback \(most recent|(unhandled|uncaught) exception|data race|\bcorrupted\b|\bdata loss\b";
    Regex::new(alarms).expect("it is valid")
});
/// Service is not back if it is this many times slower than before the faults, and noticeably slow.
const SLOWER_AFTER: u64 = 10;
const NOTICEABLE: Nanos = 100_000_000;
const FAULTS_LISTED: usize = 8;

pub const QUESTIONS: [(&str, &str); 8] = [
    ("R1", "Was there load, during the faults and after them?"),
    ("R2", "Did each oracle have something to check?"),
    ("R3", "Was each fault seen on both sides?"),
    ("R4", "Did each fault have an effect throughout?"),
    ("R5", "Could clock skew hide anything?"),
    ("R7", "Was an error swallowed?"),
    ("R8", "Did the cluster recover in full?"),
    ("R9", "Is the baseline a fair one?"),
];

pub fn of_run(scene: Scene, checks: &[Check]) -> Vec<Audit> {
    let answers: [Answer; QUESTIONS.len()] = [
        load::audit(scene),
        oracles(scene, checks),
        each_fault(scene, both_sides),
        each_fault(scene, effect),
        clocks(scene),
        swallowed_errors(scene),
        recovery(scene),
        baseline(scene),
    ];
    let audit = |((id, question), answer)| Audit::new(scene.scenario, (id, question, answer));
    QUESTIONS.into_iter().zip(answers).map(audit).collect()
}

pub fn is_alarming(scenario: &Scenario, line: &str) -> bool {
    ALARMS.is_match(line) && !scenario.expected_logs.iter().any(|expected| expected.is_match(line))
}

fn oracles(scene: Scene, checks: &[Check]) -> Answer {
    let breakage =
        scene.facts.find(|fact| matches!(fact, Fact::DriverBroke { .. }).then_some(fact));
    if let Some((_, breakage)) = breakage {
        return (false, breakage.to_string());
    }
    if scene.scenario.workload.driver.name == landfall_drivers::MODEL {
        return (false, "the model driver asked no system".into());
    }
    // A built-in checker that gives up is a PARTIAL-model.
    let is_idle = |check: &&Check| {
        check.checked == 0 && (check.kind.is_some() || check.result == Validity::Valid)
    };
    match checks.iter().find(is_idle) {
        Some(idle) => (false, idle.gap().unwrap_or(format!("{} checked nothing", idle.oracle))),
        None => (
            true,
            list(checks.iter().map(|check| format!("{} checked {}", check.oracle, check.checked))),
        ),
    }
}

fn each_fault(scene: Scene, ask: fn(&JudgedFault) -> Answer) -> Answer {
    if scene.faults.is_empty() {
        return not_applicable("no fault was planned");
    }
    let mut answers = Vec::from_iter(scene.faults.iter().map(|fault| (ask(fault), fault.number)));
    answers.sort_by_key(|((holds, _), _)| *holds);
    let listed = answers
        .iter()
        .take(FAULTS_LISTED)
        .map(|((_, told), number)| format!("fault {number}: {told}"));
    let more =
        answers.len().checked_sub(FAULTS_LISTED + 1).map(|more| format!("{} more", more + 1));
    (answers[0].0.0, joined(listed.chain(more), "; "))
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
    (
        landed > 0 && is_whole,
        format!("{landed} landed{}", if is_whole { "" } else { ", and it broke off" }),
    )
}

fn clocks(scene: Scene) -> Answer {
    let error = scene.facts.clock_error().map(|error| error.div_ceil(1_000));
    error.map_or((false, "the agent's clock was never measured".into()), |micros| {
        (
            true,
            format!(
                "one monotonic clock timed the history; each agent's is within {micros} µs of it"
            ),
        )
    })
}

fn swallowed_errors(scene: Scene) -> Answer {
    let exits = scene.unexplained_exits(false);
    if !exits.is_empty() {
        let exits =
            exits.iter().map(|exit| format!("{} {} at {}", exit.node, exit.text, seconds(exit.at)));
        return (false, format!("no fault explains that {}", list(exits)));
    }
    let mut alarms = scene.log_lines().filter(|(node, line)| {
        is_alarming(scene.scenario, &line.text) && !scene.met_an_error(node, line.at, true)
    });
    match alarms.next() {
        Some((node, line)) => {
            let (at, more) = (seconds(line.at), alarms.count());
            (
                false,
                format!(
                    "{node} printed {:?} at {at}, and {more} more lines alarm",
                    format!("{:.200}", line.text)
                ),
            )
        }
        None => (
            true,
            format!(
                "no exit, and none of {} log lines, alarms without a fault to explain it",
                scene.log_lines().count()
            ),
        ),
    }
}

fn recovery(scene: Scene) -> Answer {
    let agreed = match scene.ending() {
        Ending::Agreed(at) => format!("at {} every node served and all agreed", seconds(at)),
        Ending::Diverged(_, cause) | Ending::Unserved(cause) => {
            return (false, format!("the cluster did not recover: {cause}"));
        }
        Ending::Unseen => return (false, "the run ended before recovery was checked".into()),
    };
    let first_fault =
        scene.faults.iter().filter_map(|fault| Some(*fault.window.as_ref()?.start())).min();
    let [before, after] = [first_fault.map(|at| 0..at), scene.last_heal().map(|at| at..Nanos::MAX)]
        .map(|span| {
            let spans = [span?];
            let answered = scene.operations_in(&spans).filter(|op| !op.timeout_marker());
            Some(Sample::of(scene, answered, 0).percentile(50)?.0)
        });
    let Some((before, after)) = before.zip(after) else { return (true, agreed) };
    let [was, is] = [before, after].map(milliseconds);
    let evidence =
        format!("the median latency is {is} after the faults, and was {was} before; {agreed}");
    (after <= NOTICEABLE.max(before * SLOWER_AFTER), evidence)
}

fn baseline(scene: Scene) -> Answer {
    let Some((_, cluster)) = &scene.scenario.baseline else {
        return not_applicable("nothing is compared with one");
    };
    let runs = scene
        .earlier
        .iter()
        .filter(|run| run.purpose == Purpose::Baseline && run.cut_short.is_none());
    let disturbed = runs
        .clone()
        .find(|run| !run.stalls.is_empty() || run.audits.iter().any(|audit| audit.open));
    if let Some(run) = disturbed {
        return (false, format!("{} was stalled, or has an open audit of its own", run.name));
    }
    let seeds = BTreeSet::from_iter(runs.map(|run| run.seed)).len();
    let on = if *cluster == scene.scenario.cluster {
        "the same cluster"
    } else {
        "the plan's baseline cluster"
    };
    (true, format!("{seeds} runs of the same workload and length, on this host and {on}"))
}
