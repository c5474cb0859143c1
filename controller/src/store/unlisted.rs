//! Finds what is lost of a run that the inventory does not list: a killed one, or one of format 1.
//!
//! Its events say which files it had, and the session's last report says what they showed.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::Result;
use landfall_checker::Validity;
use serde::Deserialize;

use super::{
    appended::Appended,
    folder::{Folder, RunFiles},
    inventory::require_none,
};
use crate::{
    base::{Anomaly, AuditId, text::joined},
    facts::{COMMAND_LOG, Fact, Stamped},
    judge::JudgedRun,
    oracles::{Collect, Subject},
    plan::Scenario,
};

/// The runs in `report.json`, by name.
#[derive(Default)]
pub struct LastReport(BTreeMap<String, ReportedRun>);

/// The whole report, a scenario or an arm.
#[derive(Deserialize)]
struct Reported {
    #[serde(default, alias = "scenarios")]
    arms: Vec<Self>,
    #[serde(default)]
    runs: Vec<ReportedRun>,
}

#[derive(Deserialize)]
struct ReportedRun {
    name: String,
    cut_short: Option<String>,
    operations: BTreeMap<String, usize>,
    checks: Vec<ReportedCheck>,
    audits: Vec<ReportedAudit>,
}

#[derive(Deserialize)]
struct ReportedCheck {
    oracle: String,
    violations: Vec<ReportedViolation>,
}

#[derive(Deserialize)]
struct ReportedViolation {
    anomaly: Anomaly,
    #[serde(default)]
    sightings: Vec<ReportedSighting>,
}

#[derive(Deserialize)]
struct ReportedSighting {
    node: String,
}

#[derive(Deserialize)]
struct ReportedAudit {
    id: AuditId,
    open: bool,
    evidence: String,
}

impl LastReport {
    /// A report that is lost itself says nothing, and is written anew.
    pub fn of(folder: &Folder) -> Self {
        let report = folder.read::<Reported>("findings/report.json").ok().flatten();
        let (mut parts, mut runs) = (Vec::from_iter(report), BTreeMap::new());
        while let Some(part) = parts.pop() {
            parts.extend(part.arms);
            runs.extend(part.runs.into_iter().map(|run| (run.name.clone(), run)));
        }
        Self(runs)
    }

    /// Whether anything shows that the run was made.
    pub fn has_trace_of(&self, files: &RunFiles) -> bool {
        let has_files = files.history().exists() && !files.abandoned_events().exists();
        files.events().exists() || has_files || self.0.contains_key(&files.name)
    }

    /// Fails if one of the run's files is gone or short.
    pub fn check_files(&self, files: &RunFiles) -> Result<()> {
        let gone = |path: PathBuf| (!path.exists()).then(|| format!("{} is gone", path.display()));
        require_none(gone(files.events()))?;
        require_none(Appended::losses(files))?;
        let events = lines(&files.events()).map_while(|line| serde_json::from_slice(&line).ok());
        let (mut expected, mut ends, mut is_cut_short, mut is_command) =
            (vec![], false, false, false);
        for Stamped { fact, .. } in events {
            match fact {
                Fact::Began { .. } => expected.push(files.history()),
                Fact::LabReady { nodes, .. } => {
                    expected.extend(nodes.iter().map(|node| files.log(&node.name)));
                }
                Fact::CommandStarted { .. } => is_command = true,
                Fact::CutShort { .. } => (ends, is_cut_short) = (true, true),
                Fact::TearingDown => ends = true,
                _ => {}
            }
        }
        expected.extend(is_command.then(|| files.log(COMMAND_LOG)));
        let reported = self.0.get(&files.name);
        let operations = lines(&files.history()).count();
        // A command's exit code can cut its run short too.
        let lacks_its_cut =
            reported.is_some_and(|it| it.cut_short.is_some()) && !is_cut_short && !is_command;
        let has_lost_events = match files.under_way().exists() {
            true => expected.is_empty() && operations > 0,
            false => !ends || lacks_its_cut,
        };
        require_none(expected.into_iter().filter_map(gone))?;
        require_none(
            has_lost_events.then(|| format!("{} lacks its end", files.events().display())),
        )?;
        let before: usize = reported.map_or(0, |run| run.operations.values().sum());
        let history = files.history();
        Ok(require_none((operations < before).then(|| {
            format!("{} has {operations} of its {before} operations", history.display())
        }))?)
    }

    /// Fails if a log or an oracle's output showed something wrong, and does not any more.
    pub fn check_signs(
        &self,
        files: &RunFiles,
        scenario: &Scenario,
        run: &JudgedRun,
    ) -> Result<()> {
        let Some(reported) = self.0.get(&files.name) else { return Ok(()) };
        let outputs = Vec::from_iter(run.events.iter().filter_map(|event| match &event.fact {
            Fact::Commanded { output, .. } => Some(files.output(output)),
            _ => None,
        }));
        let mut flaws = Vec::new();
        for ReportedCheck { oracle, violations } in &reported.checks {
            let is_found = |anomaly: &Anomaly| {
                let own = run.checks.iter().filter(|check| check.oracle == *oracle);
                own.filter(|it| it.result == Validity::Invalid)
                    .any(|it| it.anomalies.contains(anomaly))
            };
            for lost in violations.iter().filter(|violation| !is_found(&violation.anomaly)) {
                let own = || scenario.oracles.iter().filter(|it| it.kind.to_string() == *oracle);
                let runs_a_command = own().any(|it| {
                    matches!(it.collects(), Some(Collect::OnNodes { .. } | Collect::Checker { .. }))
                });
                let sources = match lost.sightings.first() {
                    _ if run.command.is_some() => vec![files.log(COMMAND_LOG)],
                    Some(sighting) if own().any(|it| it.properties().looks_at == Subject::Logs) => {
                        vec![files.log(&sighting.node)]
                    }
                    _ if runs_a_command => outputs.clone(),
                    _ => Vec::new(),
                };
                flaws.extend(lacks(&sources, &lost.anomaly));
            }
        }
        let has_no_alarm =
            run.audits.iter().any(|it| it.id == AuditId::R7 && !it.open && it.settled_by.is_none());
        let alarm = reported
            .audits
            .iter()
            .find(|audit| has_no_alarm && audit.id == AuditId::R7 && audit.open);
        if let Some((node, _)) = alarm.and_then(|audit| audit.evidence.split_once(" printed ")) {
            let log = files.log(if run.command.is_some() { COMMAND_LOG } else { node });
            flaws.extend(lacks(&[log], "alarming line"));
        }
        flaws.dedup();
        Ok(require_none(flaws)?)
    }
}

fn lacks(sources: &[PathBuf], what: impl Display) -> Option<String> {
    let names = joined(sources.iter().map(|path| path.display()), " or ");
    (!sources.is_empty())
        .then(|| format!("{names} lacks the {what} that the last report found there"))
}

/// As many as can be read.
fn lines(path: &Path) -> impl Iterator<Item = Vec<u8>> + use<> {
    File::open(path)
        .into_iter()
        .flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok))
}
