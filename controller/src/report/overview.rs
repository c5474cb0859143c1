//! The report on a whole session. The decision comes first, then what it rests on.

use super::{control_mark, evidence::label, page::Page, scenario};
use crate::{
    base::{
        Status, Verdict,
        text::{joined, list},
    },
    judge::{JudgedScenario, JudgedSession, Test},
    plan::{Reason, Waivers},
};

const FAULTS_IN_A_ROW: usize = 3;

pub fn page(session: &JudgedSession) -> Page {
    let (manifest, mut page) = (&session.session, Page::default());
    page.heading(
        1,
        &format!("{}: {}", session.status, session.title.as_ref().unwrap_or(&manifest.plan)),
    );
    page.paragraph(&decision(session));
    let own = (manifest.hosts.is_empty() || !manifest.capabilities.is_empty())
        .then_some(&manifest.kernel);
    let kernels = std::collections::BTreeSet::from_iter(
        manifest.hosts.iter().map(|host| &host.about.kernel).chain(own),
    );
    page.paragraph(&format!(
        "{}Run at {} on Linux {}, at the {} tier. Times are seconds since each run began.",
        joined(session.version.iter().map(|version| format!("Version {version}. ")), ""),
        manifest.started,
        list(kernels),
        manifest.tier
    ));
    page.links([("plan", "../plan.toml".into()), ("session log", "../session-log.md".into())]);

    results(&mut page, session);
    findings(&mut page, session);
    open_items(&mut page, session);
    claims(&mut page, session);
    for judged in session.leaves() {
        page.anchored(2, &judged.id, &format!("{} {}: {}", judged.id, judged.name, judged.verdict));
        scenario::deciding_run(&mut page, judged);
    }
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
        let more = judged
            .faults
            .len()
            .checked_sub(FAULTS_IN_A_ROW + 1)
            .map(|more| format!("And {} more", more + 1));
        let landed =
            if judged.arms.is_empty() { joined(faults.chain(more), ". ") } else { String::new() };
        let why = if judged.verdict.is_pass() && judged.arms.is_empty() {
            String::new()
        } else {
            format!("{:.400}. ", judged.reason)
        };
        let (verdict, control) = (judged.verdict.to_string(), control_mark(judged).into());
        [judged.id.clone(), judged.name.clone(), verdict, control, why + &checks, landed]
    };
    page.heading(2, "Results");
    let all = session.scenarios.iter().flat_map(|judged| [judged].into_iter().chain(&judged.arms));
    page.table(["id", "scenario", "verdict", "control", "oracles", "what landed"], all.map(row));
    if !session.not_selected.is_empty() {
        page.paragraph(&format!("Not selected for this session: {}.", list(&session.not_selected)));
    }
}

fn findings(page: &mut Page, session: &JudgedSession) {
    let rows = Vec::from_iter(session.leaves().filter_map(|judged| {
        let finding = judged.finding.as_ref()?;
        let cells =
            [finding.severity, &finding.blame.to_string(), finding.taxdc, finding.next_action]
                .map(String::from);
        let [severity, blame, taxdc, next] = cells;
        Some([
            finding.id.clone()?,
            judged.id.clone(),
            list(&judged.anomalies),
            severity,
            blame,
            taxdc,
            next,
        ])
    }));
    if !rows.is_empty() {
        page.heading(2, "Findings");
        page.table(
            ["finding", "scenario", "anomalies", "severity", "blame", "TaxDC type", "next"],
            rows,
        );
    }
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
    if !rows.is_empty() {
        page.heading(2, "Open items, and those settled by a reason");
        page.table(["scenario", "audit", "question", "state", "evidence"], rows);
    }
}

fn claims(page: &mut Page, session: &JudgedSession) {
    let verdicts = |tests: &[Test], waived: &Option<Reason>| match (tests, waived) {
        ([], Some(Reason(reason))) => format!("NOT TESTED, waived: {reason}"),
        ([], None) => "NOT TESTED".to_owned(),
        _ => list(tests.iter().map(|Test { id, verdict, applies, .. }| {
            format!("{id}: {verdict}{}", if *applies { "" } else { " (about something else)" })
        })),
    };
    page.heading(2, "Claims");
    let rows = session.claims.iter().map(|judged| {
        let (claim, unsaid) = (&judged.claim, || "-".to_owned());
        let origin =
            [claim.inferred.then(|| "inferred".into()), claim.source.clone()].into_iter().flatten();
        [
            claim.id.clone(),
            format!(
                "{} ({})",
                claim.text,
                list([claim.category.to_string()].into_iter().chain(origin))
            ),
            claim.adequacy.clone().unwrap_or_else(unsaid),
            verdicts(&judged.tested_by, &claim.waived),
            claim.residual.clone().unwrap_or_else(unsaid),
            claim.confidence.map_or_else(unsaid, |before| before.to_string()),
            judged.confidence_now.into(),
        ]
    });
    page.table(["id", "claim", "argued", "ran", "remains", "confidence", "now"], rows);
    let rows = session.hypotheses.iter().map(|it| {
        let hypothesis = &it.hypothesis;
        [
            hypothesis.id.clone(),
            hypothesis.text.clone(),
            list(&hypothesis.claims),
            verdicts(&it.tested_by, &hypothesis.waived),
            it.coverage.into(),
        ]
    });
    page.table(["id", "hypothesis", "claims", "ran", "coverage"], rows);
    let rows = session.scenarios.iter().filter(|judged| !judged.arms.is_empty()).map(|judged| {
        let ran = judged.arms.iter().filter(|arm| arm.deciding_run.is_some());
        [
            judged.id.clone(),
            list(judged.arms.iter().map(|arm| &arm.id)),
            list(ran.map(|arm| &arm.id)),
        ]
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
    for (id, reason) in
        tests.filter_map(|judged| Some((&judged.id, judged.no_release_budget.as_ref()?)))
    {
        match reasons.iter_mut().find(|(_, known)| *known == reason) {
            Some((ids, _)) => ids.push(id),
            None => reasons.push((vec![id], reason)),
        }
    }
    page.bullets(
        reasons
            .into_iter()
            .map(|(ids, reason)| format!("No release budget for {}: {reason}", list(ids))),
    );
}
