//! What is said of one scenario or arm: in the report of its deciding run, and in its own file of all.

use std::cmp::Reverse;

use super::{
    crash_state,
    evidence::{OPERATION_HEADER, evidence_rows, link_rows, operation_rows},
    figures,
    page::Page,
};
use crate::{
    base::text::{joined, list, milliseconds, precise, seconds, shell_word},
    facts::{NodeOperation, Outcomes},
    judge::{Audit, CommandRun, Finding, JudgedRun, JudgedScenario, Reduction, Shard},
    proof::{JudgedFault, counted},
};

/// Beyond this, the report details the faults that stand in the way of a PASS, and then the last ones.
const FAULTS_DETAILED: usize = 12;

/// An arm's file lies beside its scenario's.
pub fn file_name(judged: &JudgedScenario) -> String {
    format!("{}.md", Shard::unqualified(&judged.id).replace('/', "."))
}

pub fn page(judged: &JudgedScenario) -> Page {
    let mut page = Page::default();
    page.heading(1, &format!("{} {}: {}", judged.id, judged.name, judged.verdict));
    if !judged.arms.is_empty() {
        page.paragraph(&judged.reason);
        page.links(judged.arms.iter().map(|arm| (arm.id.as_str(), file_name(arm))));
        return page;
    }
    verdict(&mut page, judged, 2);
    if !judged.audits.is_empty() {
        page.heading(2, "Audits of all runs");
        audits(&mut page, &judged.audits);
    }
    for run in &judged.runs {
        let began = joined(run.events.first().map(|it| &it.fact), "");
        page.heading(2, &format!("{}, {began}", run.name));
        counterexamples(&mut page, run, usize::MAX);
        run_details(&mut page, run, &[], usize::MAX);
    }
    page
}

pub fn deciding_run(page: &mut Page, judged: &JudgedScenario) {
    page.anchored(2, &judged.id, &format!("{} {}: {}", judged.id, judged.name, judged.verdict));
    page.figure(judged.deciding().and_then(figures::timeline));
    judged.deciding().into_iter().for_each(|run| counterexamples(page, run, 1));
    verdict(page, judged, 3);
    page.links([("every run of it", file_name(judged))]);
    if let Some(run) = judged.deciding() {
        run_details(page, run, &judged.audits, FAULTS_DETAILED);
    }
}

fn verdict(page: &mut Page, judged: &JudgedScenario, level: usize) {
    let tested = list(judged.falsifies.iter().chain(&judged.closes));
    let tier = judged.tier.map_or("none".into(), |tier| tier.to_string());
    let mut lines =
        vec![format!("Why: {}", judged.reason), format!("Tests {tested}. Budget met: {tier}")];
    lines.extend(judged.help.iter().map(|help| format!("What to change: {help}")));
    if let Some(control) = &judged.control {
        let expected =
            format!("{} {}", control.expected.verdict, list(&control.expected.anomalies));
        let outcome = if control.met { "met" } else { "NOT MET" };
        lines.push(format!("Control: expects {}; {outcome}", expected.trim_end()));
        lines.extend(control.unexpected.iter().map(|anomaly| format!("Not expected: {anomaly}")));
    }
    lines.extend(
        judged.blame.filter(|_| judged.finding.is_none()).map(|blame| format!("Blame: {blame}")),
    );
    let lapsed = judged.runs.iter().filter(|run| run.lapsed());
    lines.extend(lapsed.map(|run| format!("A lease lapsed in {}", run.name)));
    if let Some(found) = &judged.finding {
        // While a sweep goes on, its findings have no id either.
        let unnamed = if judged.control.is_some() { "of a control" } else { "of this scenario" };
        page.heading(level, &format!("Finding {}", found.id.as_deref().unwrap_or(unnamed)));
        // A control that was met calls for nothing.
        lines.extend(finding(found).into_iter().take(if found.id.is_some() { 4 } else { 3 }));
    }
    page.bullets(lines);
    page.code(&judged.reproduce);
    if let Some(reduction) = judged.finding.as_ref().and_then(|found| found.reduction.as_ref()) {
        reduced(page, reduction);
    }
}

fn finding(found: &Finding) -> [String; 4] {
    let (severity, taxdc, tags) = (found.severity, found.taxdc, list(&found.tags));
    [
        format!("Blame: {}. {}", found.blame, found.evidence.join(" ")),
        format!("Proposed: severity {severity}, TaxDC type {taxdc}; tags {tags}"),
        format!("Likely cause: {}", found.likely_cause),
        format!("Next: {}", found.next_action),
    ]
}

fn reduced(page: &mut Page, reduction: &Reduction) {
    let Reduction { before, after, runs, confirmed: [recurred, tried], .. } = reduction;
    page.paragraph(&format!(
        "Reduced in {runs} runs. The smaller plan recurred in {recurred} of {tried}."
    ));
    page.table(
        ["plan", "faults", "under fault", "nodes", "clients", "duration"],
        [before.row("before"), after.row("after")],
    );
    page.code(&reduction.reproduce);
}

/// `more_audits` are shown with the run's own.
fn run_details(page: &mut Page, run: &JudgedRun, more_audits: &[Audit], most_faults: usize) {
    page.links([
        match run.command {
            Some(_) => ("files", format!("../artifacts/{}/files", run.name)),
            None => ("history", format!("../artifacts/{}/history.jsonl", run.name)),
        },
        ("events", format!("../artifacts/{}/events.jsonl", run.name)),
        ("logs", format!("../logs/{}", run.name)),
    ]);
    if let Some(cause) = &run.cut_short {
        page.code(&format!("Cut short: {cause}"));
    }
    let Some(lasted) = run.workload_lasted else { return };
    run.command.iter().for_each(|ran| command_details(page, ran));
    let hosts = run.hosts.iter();
    let rows = hosts.map(|it| [it.host.clone(), list(&it.nodes), milliseconds(it.clock_error)]);
    page.table(["host", "nodes", "clock error"], rows);
    let rows = run.actions.iter().map(|it| {
        let [from, to] = [it.started_at, it.ended_at].map(|at| at.map(seconds).unwrap_or_default());
        let result = match (&it.failure, it.ended_at) {
            (None, None) => "not carried out",
            (None, Some(_)) => "succeeded",
            (Some(_), _) if it.is_excused => "failed under a fault",
            (Some(_), _) => "FAILED",
        };
        [it.name.clone(), list(&it.nodes), from, to, result.into()]
    });
    page.table(["action", "on", "from", "to", "result"], rows);
    for action in &run.actions {
        action.failure.iter().for_each(|cause| page.code(&format!("{}: {cause}", action.name)));
    }
    let mut shown = Vec::from_iter(&run.faults);
    if shown.len() > most_faults {
        shown = counted(&run.faults).collect();
        shown.sort_by_key(|fault| (fault.proven, Reverse(fault.number)));
    }
    shown.into_iter().take(most_faults).for_each(|fault| fault_details(page, fault));

    let Outcomes { ok, failed, unknown } = run.operations;
    let summary = match run.command {
        Some(_) => "the command's own".into(),
        None => format!("{ok} operations succeeded, {failed} failed and {unknown} ended unknown"),
    };
    let title = format!("Checks: {summary}, in {}", seconds(lasted));
    page.folded(3, &title, |page| {
        let rows = run.checks.iter().map(|check| {
            let found = joined([&check.summary].into_iter().chain(&check.reason), "; ");
            let (result, checked) = (check.result.to_string(), check.checked.to_string());
            [check.oracle.clone(), result, checked, found, check.blind_spots.join(" ")]
        });
        page.table(["check", "result", "checked", "found", "blind spots"], rows);
        page.bullets(&run.check_errors);
    });
    let mut all = Vec::from_iter(run.audits.iter().chain(more_audits).cloned());
    all.sort_by_key(|audit| audit.id);
    let open = list(all.iter().filter(|audit| audit.open).map(|audit| audit.id));
    let title = format!("Audits: {} open", if open.is_empty() { "none" } else { &open });
    page.folded(3, &title, |page| audits(page, &all));
}

fn command_details(page: &mut Page, ran: &CommandRun) {
    let ending = ran.exit.map_or("was stopped".into(), |exit| exit.to_string());
    page.folded(3, &format!("The command ran as {} and {ending}", ran.user), |page| {
        page.code(&joined(ran.words.iter().map(|word| shell_word(word)), " "));
        if !ran.last_lines.is_empty() {
            page.paragraph("Its last lines:");
            page.code(&ran.last_lines.join("\n"));
        }
    });
}

fn audits(page: &mut Page, audits: &[Audit]) {
    page.table(["audit", "question", "state", "evidence"], audits.iter().map(audit_row));
}

pub fn audit_row(audit: &Audit) -> [String; 4] {
    let (state, evidence) = match &audit.settled_by {
        Some(reason) => ("by a reason", format!("{}. The reason given: {reason}", audit.evidence)),
        None => (if audit.open { "OPEN" } else { "settled" }, audit.evidence.clone()),
    };
    [audit.id.to_string(), audit.question.into(), state.into(), evidence]
}

fn fault_details(page: &mut Page, fault: &JudgedFault) {
    let state = if fault.proven { "proven" } else { "NOT PROVEN" };
    let what = format!("{} {}", fault.kind, list(&fault.targets));
    page.folded(3, &format!("Fault {}, {}: {state}", fault.number, what.trim_end()), |page| {
        page.bullets(&fault.doubts);
        if fault.window.is_none() {
            return;
        }
        let mut rows = evidence_rows(fault.kind, &fault.evidence);
        rows.push(["armed late by".into(), precise(fault.late_by)]);
        rows.extend(
            fault.spread.map(|spread| ["spread across hosts".into(), milliseconds(spread)]),
        );
        if !fault.links.is_empty() {
            rows.extend(link_rows(&fault.links, &fault.parts));
        }
        page.table(["evidence", "value"], rows);
        let trigger = fault.trigger.iter().map(|trigger| ("Set off by:".into(), trigger));
        let seen = fault.witnesses.iter();
        let seen =
            seen.filter_map(|it| Some((format!("Witness, {}:", it.wanted), it.seen.as_ref()?)));
        for (lead, sighting) in trigger.chain(seen) {
            page.paragraph(&lead);
            page.code(&sighting.to_string());
        }
    });
}

/// At most so many of each anomaly. Each further crash state is another flaw, and counts anew.
fn counterexamples(page: &mut Page, run: &JudgedRun, most: usize) {
    let mut shown = Vec::new();
    for violation in run.violations() {
        let sort = (&violation.anomaly, violation.crash_state.as_ref().map(|state| state.number));
        shown.push(sort);
        let is_alike = |other: &&(_, _)| **other == sort || (other.0 == sort.0 && sort.1.is_none());
        if shown.iter().filter(is_alike).count() > most {
            continue;
        }
        let show = |page: &mut Page| {
            page.figure(figures::counterexample(violation));
            page.paragraph(&violation.explanation.join(" "));
            if let Some(state) = &violation.crash_state {
                page.bullets(crash_state::sentences(state, &violation.anomaly));
                let operations =
                    state.operations.iter().map(|NodeOperation { node, operation }| {
                        [node.to_string(), operation.fate.to_string(), operation.what.clone()]
                    });
                page.table(
                    ["node", "on disk", "operation that was not synced, in order"],
                    operations,
                );
                if state.is_saved {
                    let scenario = run.name.rsplit_once('/').map_or("", |(id, _)| id);
                    page.paragraph(
                        "In the session's folder, this writes out the nodes' files in that state:",
                    );
                    page.code(&crash_state::command(".", scenario, state));
                }
            }
            page.table(OPERATION_HEADER, operation_rows(violation, run));
            if !violation.sightings.is_empty() {
                page.code(&joined(&violation.sightings, "\n"));
            }
        };
        let title = format!("Witness: {}", violation.anomaly);
        if shown.len() == 1 {
            page.heading(3, &title);
            show(page);
        } else {
            page.folded(3, &title, show);
        }
    }
}
