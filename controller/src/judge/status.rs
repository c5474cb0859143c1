//! A session's status from its scenarios' verdicts, and a scenario's verdict from its arms'.

use serde::Serialize;

use super::{
    coverage::{self, JudgedClaim, JudgedHypothesis},
    scenario::{Control, JudgedScenario},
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

    /// Without the arms that `--scenario` left out.
    pub fn selected_leaves(&self) -> impl Iterator<Item = &JudgedScenario> {
        self.leaves().filter(|judged| judged.is_selected)
    }

    /// Whether `--scenario` left out this scenario or arm.
    pub fn is_unselected(&self, id: &str) -> bool {
        self.not_selected.iter().any(|own| own == id)
            || self.leaves().any(|it| it.id == id && !it.is_selected)
    }

    /// Every scenario, each followed by its arms.
    pub fn with_arms(&self) -> impl Iterator<Item = &JudgedScenario> {
        self.scenarios.iter().flat_map(|it| [it].into_iter().chain(&it.arms))
    }

    /// What heads its reports.
    pub fn name(&self) -> &str {
        self.title.as_ref().unwrap_or(&self.session.plan)
    }
}

/// `leaves` are in the plan's order, so arms follow one another.
pub fn session(plan: &Plan, manifest: &Manifest, leaves: &[JudgedScenario]) -> JudgedSession {
    let mut leaves = leaves.to_vec();
    let unexpected =
        leaves.iter_mut().filter(|it| it.control.as_ref().is_none_or(|control| !control.met));
    for (finding, number) in unexpected.filter_map(|it| it.finding.as_mut()).zip(1..) {
        finding.id = Some(format!("F{number}"));
    }
    let scenarios = Vec::from_iter(leaves.chunk_by(|a, b| a.family() == b.family()).map(roll_up));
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

/// Controls stay out of it, except that an unmet one caps it and one with an unexpected anomaly fails it.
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

/// The first that any arm has is the scenario's, unless the arms leave a surface out.
const PRECEDENCE: [Verdict; 10] = [
    Verdict::FailReproducible,
    Verdict::FailNondeterministic,
    Verdict::PartialSurface,
    Verdict::PartialModel,
    Verdict::NotRun,
    Verdict::InconclusiveEnv,
    Verdict::FaultNotProven,
    Verdict::OracleTooWeak,
    Verdict::PassSmoke,
    Verdict::PassHardening,
];

pub fn roll_up(arms: &[JudgedScenario]) -> JudgedScenario {
    let rank =
        |arm: &&JudgedScenario| PRECEDENCE.iter().position(|verdict| *verdict == arm.verdict);
    let deciding = arms.iter().min_by_key(rank).expect("a scenario has an arm");
    if deciding.id == deciding.family() {
        return deciding.clone();
    }
    let verdict = match deciding.verdict {
        Verdict::NotRun if arms.iter().all(|arm| arm.verdict == Verdict::NotRun) => Verdict::NotRun,
        Verdict::NotRun | Verdict::PartialModel => Verdict::PartialSurface,
        verdict => verdict,
    };
    let controls = || arms.iter().filter_map(|arm| arm.control.as_ref());
    JudgedScenario {
        id: deciding.family().into(),
        verdict,
        reason: list(arms.iter().map(|arm| format!("{}: {}", arm.id, arm.verdict))),
        tier: arms.iter().map(|arm| arm.tier).min().flatten(),
        control: deciding.control.clone().map(|control| Control {
            met: controls().all(|control| control.met),
            unexpected: controls().flat_map(|control| control.unexpected.clone()).collect(),
            ..control
        }),
        anomalies: arms.iter().flat_map(|arm| arm.anomalies.clone()).collect(),
        finding: None,
        audits: Vec::new(),
        runs: Vec::new(),
        arms: arms.into(),
        ..deciding.clone()
    }
}
