//! The two pages about a whole session: the report and the log.

use super::{
    control_mark,
    evidence::{precise, sentence},
    markdown::Markdown,
    scenario,
};
use crate::{
    judge::{JudgedScenario, JudgedSession},
    session::Fact,
    text::{joined, list},
};

pub fn report(session: &JudgedSession) -> String {
    let manifest = &session.session;
    let mut page = Markdown::default();
    page.heading(
        1,
        &format!("{}: {}", session.title.as_ref().unwrap_or(&manifest.plan), session.status),
    );
    page.paragraph(&format!("{}: {}.", session.status, session.headline));
    page.paragraph(&format!(
        "Run at {} on Linux {}, at the {} tier. Times are seconds since each run began.",
        manifest.started, manifest.kernel, manifest.tier
    ));
    page.links(&[("plan", "../plan.toml".into()), ("session log", "../session-log.md".into())]);

    page.heading(2, "Results");
    let mut rows =
        vec![["id", "scenario", "verdict", "control", "why", "faults"].map(String::from)];
    rows.extend(session.scenarios.iter().map(|judged| {
        let (verdict, faults) =
            (judged.verdict.to_string(), joined(judged.faults.iter().map(sentence), ". "));
        [&judged.id, &judged.name, &verdict, control_mark(judged), &judged.reason, &faults]
            .map(String::from)
    }));
    page.table(&rows);
    if !session.not_selected.is_empty() {
        page.paragraph(&format!("Not selected for this session: {}.", list(&session.not_selected)));
    }

    page.heading(2, "Claims");
    let mut rows = vec![["id", "claim", "tested by"].map(String::from)];
    for claim in &session.claims {
        let tests = |judged: &&JudgedScenario| {
            judged.control.is_none() && judged.falsifies.contains(&claim.id)
        };
        let tested = session.scenarios.iter().filter(tests);
        let tested = list(tested.map(|judged| format!("{}: {}", judged.id, judged.verdict)));
        rows.push([
            claim.id.clone(),
            claim.text.clone(),
            if tested.is_empty() { "NOT TESTED".into() } else { tested },
        ]);
    }
    page.table(&rows);

    for judged in &session.scenarios {
        page.heading(2, &format!("{} {}: {}", judged.id, judged.name, judged.verdict));
        scenario::verdict(&mut page, judged);
        page.links(&[("every run of this scenario", format!("{}.md", judged.id))]);
        if let Some(run) = judged.deciding() {
            scenario::counterexamples(&mut page, run, 3, 1);
            scenario::run_details(&mut page, run, 3);
        }
    }
    page.finish()
}

pub fn session_log(session: &JudgedSession) -> String {
    let manifest = &session.session;
    let mut page = Markdown::default();
    page.heading(1, "Session log");
    page.bullets([
        format!("Plan: {}", manifest.plan),
        format!("System under test: {}", manifest.program),
        format!("Started: {}", manifest.started),
        format!("Landfall {} on Linux {}", manifest.landfall, manifest.kernel),
        format!("Tier {}, first seed {}", manifest.tier, manifest.seed),
    ]);
    let mut rows = vec![["capability", "works", "what was tried"].map(String::from)];
    rows.extend(manifest.capabilities.iter().map(|probe| {
        [
            probe.capability.to_string(),
            if probe.works { "yes" } else { "NO" }.into(),
            probe.detail.clone(),
        ]
    }));
    page.table(&rows);

    for judged in &session.scenarios {
        page.heading(2, &format!("{}: {}", judged.id, judged.verdict));
        for run in &judged.runs {
            let began = run.events.iter().find_map(|event| match &event.fact {
                Fact::Began { utc, .. } => Some(utc),
                _ => None,
            });
            page.heading(3, &format!("{}, begun at {}", run.name, joined(began, "")));
            let mut rows = vec![["time", "event"].map(String::from)];
            rows.extend(run.events.iter().map(|event| [precise(event.at), event.fact.to_string()]));
            page.table(&rows);
        }
    }
    page.finish()
}
