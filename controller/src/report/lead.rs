//! The first screen of a report: what broke, under which fault, and how to see it again.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::page::Page;
use crate::{
    base::{
        Anomaly,
        text::{cut, joined, list, printable},
    },
    judge::{Finding, JudgedScenario, JudgedSession},
};

/// The tables below have the others.
pub const MOST_TOLD: usize = 3;

/// For the scenarios that call for something, failures first.
pub fn of_session(page: &mut Page, session: &JudgedSession) {
    let (mut failed, mut open) = (Vec::new(), Vec::new());
    for judged in session.selected_leaves() {
        match (&judged.finding, &judged.help) {
            _ if judged.control.as_ref().is_some_and(|control| control.met) => {}
            (Some(finding), _) => failed.push((judged, finding)),
            (_, Some(help)) => open.push((judged, help)),
            _ => {}
        }
    }
    for (judged, finding) in failed.iter().take(MOST_TOLD) {
        let JudgedScenario { id, name, anomalies, .. } = judged;
        page.paragraph(&format!(
            "{}: {} {} The scenario is {id} {name}. To see it again:",
            finding.id.as_deref().unwrap_or(id),
            what_broke(anomalies),
            under(judged, finding)
        ));
        page.code(judged.shortest_reproducer());
    }
    for (judged, help) in open.iter().take(MOST_TOLD.saturating_sub(failed.len())) {
        let JudgedScenario { id, verdict, reason, .. } = judged;
        let reason = printable(reason);
        let reason = reason.lines().next().unwrap_or_default().trim_end_matches(['.', ':']);
        page.paragraph(&format!("{id} is {verdict}: {}. What to change: {help}", cut(reason, 300)));
    }
}

/// The meaning of the gravest, and the names of all.
pub fn what_broke(anomalies: &BTreeSet<Anomaly>) -> String {
    let gravest = anomalies.iter().min_by_key(|it| it.severity()).and_then(Anomaly::meaning);
    let meaning = gravest.unwrap_or("The plan's own command reported a violation.");
    format!("{} ({}).", meaning.trim_end_matches('.'), list(anomalies))
}

fn under(judged: &JudgedScenario, finding: &Finding) -> String {
    let proven = judged.faults.iter().filter(|fault| fault.proven);
    let faults = proven.map(|fault| format!("{} on {}", fault.kind, cut(list(&fault.targets), 40)));
    let faults = Vec::from_iter(faults.unique());
    let more = faults.len().saturating_sub(MOST_TOLD);
    let more = (more > 0).then(|| format!("and {more} more"));
    match (finding.recurs_without_faults, &faults[..]) {
        (Some(true), _) => "It needs no fault.".into(),
        (_, []) => "None of its faults is proven.".into(),
        _ => format!("It came under {}.", joined(faults.iter().take(MOST_TOLD).chain(&more), "; ")),
    }
}
