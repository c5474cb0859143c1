//! Renders judgements. Nothing is decided here.

mod crash_state;
mod evidence;
mod figures;
mod html;
mod junit;
mod lead;
mod log;
mod markdown;
mod overview;
mod page;
mod scenario;
mod shards;
mod sweep;

use std::path::Path;

use anyhow::Result;
use landfall_checker::Validity;
use serde::Serialize;

pub use self::evidence::{evidence_rows, link_rows};
use self::page::Page;
use crate::{
    base::text::{columns, joined},
    judge::{JudgedRun, JudgedScenario, JudgedSession, JudgedShard, JudgedSweep},
    oracles::Check,
};

/// More faults than this are summed up on the terminal.
const FAULTS_LISTED: usize = 8;

/// A path in the session folder, and what belongs there.
pub type ReportFile = (String, String);

pub fn session_files(session: &JudgedSession) -> Result<Vec<ReportFile>> {
    let findings = findings(session, &[], &overview::page(session), session)?;
    Ok(session.with_arms().map(scenario_file).chain(records(session)).chain(findings).collect())
}

/// Without its scenarios' own files, which are too many to write each time.
pub fn sweep_files(judged: &JudgedSweep) -> Result<Vec<ReportFile>> {
    Ok(records(&judged.session).into_iter().chain(merged_files(judged)?).collect())
}

/// All else stays in the shards' own folders.
pub fn merged_files(judged: &JudgedSweep) -> Result<Vec<ReportFile>> {
    findings(&judged.session, &judged.sweep.shards, &sweep::page(judged), judged)
}

pub fn scenario_file(judged: &JudgedScenario) -> ReportFile {
    (format!("findings/{}", scenario::file_name(judged)), markdown::render(&scenario::page(judged)))
}

fn records(session: &JudgedSession) -> [ReportFile; 3] {
    let files = [
        ("metrics/landings.csv", evidence::landings(session)),
        ("metrics/operations.csv", evidence::operations(session)),
        ("session-log.md", markdown::render(&log::page(session))),
    ];
    files.map(|(path, text)| (path.into(), text))
}

fn findings(
    session: &JudgedSession,
    shards: &[JudgedShard],
    overview: &Page,
    whole: &impl Serialize,
) -> Result<Vec<ReportFile>> {
    let files = [
        ("findings/report.md", markdown::render(overview)),
        ("findings/report.html", html::render(overview, session)),
        ("findings/junit.xml", junit::render(session, shards)?),
        ("findings/report.json", serde_json::to_string_pretty(whole)? + "\n"),
    ];
    Ok(files.map(|(path, text)| (path.into(), text)).into())
}

/// The table that ends a run on the terminal, with the evidence below it.
pub fn summary(session: &JudgedSession, folder: &Path) -> String {
    let mut rows =
        vec![["ID", "VERDICT", "CONTROL", "CHECKED", "LANDED", "SCENARIO"].map(String::from)];
    let mut details = Vec::new();
    for judged in session.with_arms().filter(|it| !session.is_unselected(&it.id)) {
        let checked = judged.deciding().and_then(least_checked);
        let landed = judged.faults.iter().map(|fault| fault.evidence.landed);
        let is_few = judged.faults.len() <= FAULTS_LISTED;
        let landed = if is_few { joined(landed, "+") } else { landed.sum::<u64>().to_string() };
        let [control, checked, landed] = [control_mark(judged).into(), joined(checked, ""), landed]
            .map(|cell: String| if cell.is_empty() { "-".into() } else { cell });
        let (id, verdict) = (judged.id.clone(), judged.verdict.to_string());
        rows.push([id, verdict, control, checked, landed, judged.name.clone()]);

        if !judged.arms.is_empty() {
            let ids = judged.arms.iter().map(|arm| &arm.id).filter(|id| session.is_unselected(id));
            details
                .extend(ids.map(|id| format!("{id}: not selected, so {} cannot pass", judged.id)));
            continue;
        }
        let blame = joined(judged.blame.map(|blame| format!("; blame: {blame}")), "");
        details.push(format!("{}: {}{blame}", judged.id, judged.reason));
        let help = judged.help.iter().filter(|_| control_mark(judged) != "met");
        details.extend(help.map(|help| format!("    help: {help}")));
        let proven = judged.faults.iter().filter(|fault| fault.proven && is_few);
        details.extend(proven.map(|fault| format!("    {}", evidence::sentence(fault))));
        let Some(run) = judged.deciding() else { continue };
        // The first violation, and the first on each further crash state.
        let mut shown = Vec::from_iter(run.violations());
        shown.dedup_by(|next, last| {
            let [next, last] = [next, last].map(|it| it.crash_state.as_ref().map(|it| it.number));
            next.is_none() || next == last
        });
        for violation in shown {
            let further = violation.crash_state.iter().filter(|state| state.number > 1);
            details.extend(
                further.map(|it| format!("    Crash state {}: {}", it.number, violation.anomaly)),
            );
            let mut rows = evidence::operation_rows(violation, run);
            let needs_words = rows.is_empty() || violation.key.is_null();
            if !rows.is_empty() {
                rows.insert(0, evidence::OPERATION_HEADER.map(String::from));
            }
            let told = joined(violation.explanation.last().filter(|_| needs_words), "");
            let state = violation.crash_state.iter().flat_map(|state| {
                let command = crash_state::command(&folder.to_string_lossy(), &judged.id, state);
                let sentences = crash_state::sentences(state, &violation.anomaly);
                sentences.into_iter().chain(state.is_saved.then_some(command))
            });
            let lines =
                [told, columns(&rows), joined(&violation.sightings, "\n"), joined(state, "\n")];
            details.extend(lines.iter().flat_map(|it| it.lines()).map(|it| format!("      {it}")));
        }
        if judged.finding.as_ref().is_some_and(|finding| finding.id.is_some()) {
            details.push(format!("    To see it again: {}", judged.shortest_reproducer()));
        }
    }
    format!("{}\n\n{}\n\n{}", columns(&rows), details.join("\n"), conclusion(session, Some(folder)))
}

/// By the check that has covered least, so that a large count never hides a larger gap.
fn least_checked(run: &JudgedRun) -> Option<String> {
    let share = |check: &Check| check.checked as f64 / check.recorded.max(1) as f64;
    let Check { checked, recorded, .. } =
        run.checks.iter().min_by(|one, other| share(one).total_cmp(&share(other)))?;
    let is_undecided = run.checks.iter().any(|check| check.result == Validity::Unknown);
    Some(format!("{checked} of {recorded}{}", if is_undecided { ", undecided" } else { "" }))
}

/// A merged report may have no folder.
pub fn sweep_summary(judged: &JudgedSweep, folder: Option<&Path>) -> String {
    format!("{}\n\n{}", sweep::summary(&judged.sweep), conclusion(&judged.session, folder))
}

fn conclusion(
    JudgedSession { status, headline, .. }: &JudgedSession,
    folder: Option<&Path>,
) -> String {
    let report = folder.map(|it| it.join("findings/report.html").display().to_string());
    format!("{status}: {headline}\nReport: {}", report.as_deref().unwrap_or("--out DIR writes one"))
}

fn control_mark(judged: &JudgedScenario) -> &'static str {
    match &judged.control {
        None => "",
        Some(control) if control.met => "met",
        Some(_) => "NOT MET",
    }
}
