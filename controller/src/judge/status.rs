//! A session's status, from its scenarios' verdicts.

use serde::Serialize;

use super::{
    arms,
    coverage::{self, JudgedClaim, JudgedHypothesis},
    scenario::JudgedScenario,
};
use crate::{
    base::{Status, Verdict, text::list},
    facts::Manifest,
    plan::{Plan, Scenario},
};

/// That of `report.json`, whatever the session folder's is.
const FORMAT: u32 = 1;

/// This is `report.json`.
#[derive(Serialize)]
pub struct JudgedSession {
    pub format: u32,
    pub status: Status,
    pub headline: String,
    pub title: Option<String>,
    pub version: Option<String>,
    pub session: Manifest,
    pub claims: Vec<JudgedClaim>,
    pub hypotheses: Vec<JudgedHypothesis>,
    pub scenarios: Vec<JudgedScenario>,
    /// Scenarios of the plan that `--scenario` left out.
    pub not_selected: Vec<String>,
}

impl JudgedSession {
    /// Every arm, and every scenario that has none.
    pub fn leaves(&self) -> impl Iterator<Item = &JudgedScenario> {
        self.scenarios.iter().flat_map(JudgedScenario::leaves)
    }
}

/// `leaves` are in the plan's order, so arms follow one another.
pub fn session(plan: &Plan, manifest: &Manifest, leaves: &[JudgedScenario]) -> JudgedSession {
    let mut leaves = leaves.to_vec();
    let news =
        leaves.iter_mut().filter(|it| it.control.as_ref().is_none_or(|control| !control.met));
    for (finding, number) in news.filter_map(|it| it.finding.as_mut()).zip(1..) {
        finding.id = Some(format!("F{number}"));
    }
    let scenarios =
        Vec::from_iter(leaves.chunk_by(|a, b| a.family() == b.family()).map(arms::roll_up));
    let mut not_selected =
        Vec::from_iter(plan.scenarios.iter().map(Scenario::family).map(String::from));
    not_selected.dedup();
    not_selected.retain(|id| scenarios.iter().all(|scenario| scenario.id != *id));
    let (status, headline) = status(&scenarios);
    JudgedSession {
        format: FORMAT,
        status,
        headline,
        title: plan.title.clone(),
        version: plan.version.clone(),
        session: manifest.clone(),
        claims: coverage::claims(plan, &scenarios),
        hypotheses: coverage::hypotheses(plan, &scenarios),
        scenarios,
        not_selected,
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
