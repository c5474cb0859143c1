//! The report on a whole session. The decision comes first, then what it rests on.

use std::collections::BTreeSet;

use super::{control_mark, evidence::label, lead, page::Page, scenario};
use crate::{
    base::{
        Status, Verdict,
        text::{cut, joined, list},
    },
    judge::{Finding, JudgedScenario, JudgedSession, Test},
    plan::{Hypothesis, Reason, Waivers},
};

const FAULTS_IN_A_ROW: usize = 3;

pub fn page(session: &JudgedSession) -> Page {
    let (manifest, mut page) = (&session.session, Page::default());
    page.heading(1, &format!("{}: {}", session.status, session.name()));
    page.paragraph(&decision(session));
    lead::of_session(&mut page, session);
    results(&mut page, session);
    let mut kernels = BTreeSet::from_iter(manifest.hosts.iter().map(|host| &host.about.kernel));
    if manifest.hosts.is_empty() || !manifest.capabilities.is_empty() {
        kernels.insert(&manifest.kernel);
    }
    page.paragraph(&format!(
        "{}Run at {} on Linux {}, at the {} tier. Times are seconds since each run began.",
        joined(session.version.iter().map(|version| format!("Version {version}. ")), ""),
        manifest.started,
        list(kernels),
        manifest.tier
    ));
    page.links([("plan", "../plan.toml".into()), ("session log", "../session-log.md".into())]);

    findings(&mut page, session);
    open_items(&mut page, session);
    claims(&mut page, session);
    session.selected_leaves().for_each(|judged| scenario::deciding_run(&mut page, judged));
    page
}

fn decision(session: &JudgedSession) -> String {
    let tests = || session.leaves().filter(|judged| judged.control.is_none());
    let untested = session.claims.iter().filter(|it| it.confidence_now == "unchanged");
    let untested = list(untested.map(|judged| &judged.claim.id));
    let advice = match session.status {
        Status::Fail => "Do not release until each finding is explained.",
        Status::Done if !untested.is_empty() => {
            "What ran has held, but not every claim was tested."
        }
        Status::Done if tests().all(|judged| judged.verdict == Verdict::PassHardening) => {
            "Every claim held at a hardening or release budget."
        }
        Status::Done => {
            "Every claim held, on a smoke budget. That is a floor, and no basis for a release by itself."
        }
        Status::DoneWithConcerns => "Nothing failed, but some scenarios prove nothing yet.",
        Status::Inconclusive => "This session is no evidence for a release.",
        Status::Blocked => "Nothing could be run.",
    };
    let unsettled =
        if untested.is_empty() { untested } else { format!(" Claims left open: {untested}.") };
    let (first, rest) = session.headline.split_at(session.headline.len().min(1));
    format!("{advice} {}{rest}.{unsettled}", first.to_uppercase())
}

fn results(page: &mut Page, session: &JudgedSession) {
    let row = |judged: &JudgedScenario| {
        let checks = judged.deciding().into_iter().flat_map(|run| &run.checks);
        let checks =
            joined(checks.map(|check| format!("{}: {}", check.oracle, check.summary)), ". ");
        let faults = judged.faults.iter().take(FAULTS_IN_A_ROW).map(|fault| {
            label(fault)
                + if fault.proven && !fault.witnesses.is_empty() { ", witnessed" } else { "" }
        });
        let more = judged.faults.len().saturating_sub(FAULTS_IN_A_ROW);
        let more = (more > 0).then(|| format!("And {more} more"));
        let landed =
            if judged.arms.is_empty() { joined(faults.chain(more), ". ") } else { String::new() };
        let why = if judged.verdict.is_pass() && judged.arms.is_empty() {
            String::new()
        } else {
            format!("{}. ", cut(&judged.reason, 400))
        };
        let (verdict, control) = (judged.verdict.to_string(), control_mark(judged).into());
        [judged.id.clone(), judged.name.clone(), verdict, control, why + &checks, landed]
    };
    page.heading(2, "Results");
    let (left_out, shown): (Vec<_>, Vec<_>) =
        session.with_arms().partition(|it| session.is_unselected(&it.id));
    page.table(
        ["id", "scenario", "verdict", "control", "checks", "what landed"],
        shown.into_iter().map(row),
    );
    let left_out =
        list(session.not_selected.iter().chain(left_out.iter().map(|judged| &judged.id)));
    if !left_out.is_empty() {
        page.paragraph(&format!("Not selected for this session: {left_out}."));
    }
}

fn findings(page: &mut Page, session: &JudgedSession) {
    let rows = session.leaves().filter_map(|judged| {
        let Finding { id, severity, blame, taxdc, next_action, .. } = judged.finding.as_ref()?;
        let (anomalies, blame) = (list(&judged.anomalies), blame.to_string());
        let cells: [&str; 7] =
            [id.as_ref()?, &judged.id, &anomalies, severity, &blame, taxdc, next_action];
        Some(cells.map(String::from))
    });
    let header = ["finding", "scenario", "anomalies", "severity", "blame", "TaxDC type", "next"];
    page.titled_table("Findings", header, rows.collect());
}

/// What a reviewer has to settle, or to take on somebody's word.
fn open_items(page: &mut Page, session: &JudgedSession) {
    let mut rows = Vec::new();
    for judged in session.leaves().filter(|it| !it.verdict.is_fail() && it.control.is_none()) {
        let runs = judged.runs.iter().filter(|run| run.purpose.is_test() && !run.interrupted);
        let mut audits = Vec::from_iter(runs.flat_map(|run| &run.audits).chain(&judged.audits));
        audits.retain(|audit| {
            audit.settled_by.is_some()
                || (audit.open && (audit.id.is_red_flag() || !judged.verdict.is_pass()))
        });
        audits.sort_by_key(|audit| audit.id);
        audits.dedup_by_key(|audit| audit.id);
        rows.extend(audits.into_iter().map(scenario::audit_row).map(
            |[id, question, state, evidence]| [judged.id.clone(), id, question, state, evidence],
        ));
    }
    let header = ["scenario", "audit", "question", "state", "evidence"];
    page.titled_table("Audits that are open, or settled by a reason", header, rows);
}

fn claims(page: &mut Page, session: &JudgedSession) {
    let verdicts = |tests: &[Test], waived: &Option<Reason>| match (tests, waived) {
        ([], Some(Reason(reason))) => format!("NOT TESTED, waived: {reason}"),
        ([], None) => "NOT TESTED".to_owned(),
        _ => list(tests.iter().map(|Test { id, verdict, applies, .. }| {
            match (session.is_unselected(id), applies) {
                (true, _) => format!("{id} was not selected"),
                (_, true) => format!("{id}: {verdict}"),
                (_, false) => format!("{id}: {verdict} (about something else)"),
            }
        })),
    };
    page.heading(2, "Claims");
    let rows = session.claims.iter().map(|judged| {
        let (claim, unsaid) = (&judged.claim, || "-".to_owned());
        let origin =
            [claim.inferred.then(|| "inferred".into()), claim.source.clone()].into_iter().flatten();
        let about = list([claim.category.to_string()].into_iter().chain(origin));
        [
            claim.id.clone(),
            format!("{} ({about})", claim.text),
            claim.adequacy.clone().unwrap_or_else(unsaid),
            verdicts(&judged.tested_by, &claim.waived),
            claim.residual.clone().unwrap_or_else(unsaid),
            claim.confidence.map_or_else(unsaid, |before| before.to_string()),
            judged.confidence_now.into(),
        ]
    });
    page.table(
        ["id", "claim", "adequacy", "tested by", "residual", "confidence before", "now"],
        rows,
    );
    let rows = session.hypotheses.iter().map(|it| {
        let Hypothesis { id, text, claims, waived, .. } = &it.hypothesis;
        let ran = verdicts(&it.tested_by, waived);
        [id.clone(), text.clone(), list(claims), ran, it.coverage.into()]
    });
    page.table(["id", "hypothesis", "claims", "ran", "coverage"], rows);
    let rows = session.scenarios.iter().filter(|judged| !judged.arms.is_empty()).map(|judged| {
        let ran = judged.arms.iter().filter(|arm| arm.deciding_run.is_some());
        let planned = list(judged.arms.iter().map(|arm| &arm.id));
        [judged.id.clone(), planned, list(ran.map(|arm| &arm.id))]
    });
    page.table(["scenario", "surfaces planned", "surfaces run"], rows);
    exceptions(page, session);
}

/// Where the plan asks less of itself than the method does.
fn exceptions(page: &mut Page, session: &JudgedSession) {
    let rows = session.scenarios.iter().flat_map(|judged| {
        let Waivers { checker, surfaces, hardening } = judged.waived.clone();
        let all = [("checker", checker), ("surfaces", surfaces), ("hardening", hardening)];
        all.into_iter().filter_map(|(rule, why)| Some([judged.id.clone(), rule.into(), why?.0]))
    });
    page.table(["scenario", "waived", "reason"], rows);
    let tests = session.scenarios.iter().filter(|judged| judged.control.is_none());
    let mut reasons: Vec<(Vec<&String>, &String)> = Vec::new();
    for judged in tests {
        let Some(reason) = &judged.no_release_budget else { continue };
        match reasons.iter_mut().find(|(_, known)| *known == reason) {
            Some((ids, _)) => ids.push(&judged.id),
            None => reasons.push((vec![&judged.id], reason)),
        }
    }
    page.bullets(
        reasons.iter().map(|(ids, why)| format!("No release budget for {}: {why}", list(ids))),
    );
}
