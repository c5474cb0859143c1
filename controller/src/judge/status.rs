//! A session's status, from its scenarios' verdicts.

use serde::Serialize;

use super::{JudgedScenario, Status, Verdict};
use crate::{
    plan::{Claim, Plan},
    session::Manifest,
    text::list,
};

/// This is `report.json`.
#[derive(Serialize)]
pub struct JudgedSession {
    pub format: u32,
    pub status: Status,
    pub headline: String,
    pub title: Option<String>,
    pub session: Manifest,
    pub claims: Vec<Claim>,
    pub scenarios: Vec<JudgedScenario>,
    /// Scenarios of the plan that `--scenario` left out.
    pub not_selected: Vec<String>,
}

pub fn session(plan: &Plan, manifest: &Manifest, scenarios: Vec<JudgedScenario>) -> JudgedSession {
    let (status, headline) = status(&scenarios);
    let planned = plan.scenarios.iter().map(|scenario| scenario.id.clone());
    JudgedSession {
        format: manifest.format,
        status,
        headline,
        title: plan.title.clone(),
        session: manifest.clone(),
        claims: plan.claims.clone(),
        scenarios,
        not_selected: planned.filter(|id| !manifest.scenarios.contains(id)).collect(),
    }
}

/// Controls stay out of it, except that an unmet one caps it and a surprised one fails it.
fn status(scenarios: &[JudgedScenario]) -> (Status, String) {
    let ids = |wanted: &dyn Fn(&JudgedScenario) -> bool| -> Vec<&String> {
        scenarios.iter().filter(|scenario| wanted(scenario)).map(|scenario| &scenario.id).collect()
    };
    let failed = ids(&|scenario| match &scenario.control {
        Some(control) => !control.unexpected.is_empty(),
        None => scenario.verdict.is_fail(),
    });
    let unmet = ids(&|scenario| scenario.control.as_ref().is_some_and(|control| !control.met));
    let passed = ids(&|scenario| scenario.control.is_none() && scenario.verdict.is_pass());
    let unsettled = ids(&|scenario| scenario.control.is_none() && !scenario.verdict.is_pass());

    let mut headline = Vec::new();
    if passed.is_empty() && unsettled.is_empty() {
        headline.push("no claim tested".into());
    }
    let unsettled: Vec<_> = unsettled.into_iter().filter(|id| !failed.contains(id)).collect();
    let met = ids(&|scenario| scenario.control.as_ref().is_some_and(|control| control.met));
    for (label, ids) in [
        ("violation in", &failed),
        ("passed:", &passed),
        ("not settled:", &unsettled),
        ("controls met:", &met),
        ("controls not met:", &unmet),
    ] {
        headline.extend((!ids.is_empty()).then(|| format!("{label} {}", list(ids))));
    }

    let status = if !failed.is_empty() {
        Status::Fail
    } else if scenarios.iter().all(|scenario| scenario.verdict == Verdict::NotRun) {
        Status::Blocked
    } else if passed.is_empty() || !unmet.is_empty() {
        Status::Inconclusive
    } else if unsettled.is_empty() {
        Status::Done
    } else {
        Status::DoneWithConcerns
    };
    (status, headline.join("; "))
}
