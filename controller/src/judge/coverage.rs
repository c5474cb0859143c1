//! What a session's verdicts say of the plan's claims and hypotheses.

use serde::Serialize;

use super::{finding::Blame, one_run::JudgedRun, relevance, scenario::JudgedScenario};
use crate::{
    base::{Category, Verdict},
    plan::{Claim, Hypothesis, Plan, Scenario},
};

#[derive(Serialize)]
pub struct JudgedClaim {
    #[serde(flatten)]
    pub claim: Claim,
    pub tested_by: Vec<Test>,
    /// `more`, `less` or `unchanged`, against the plan's.
    pub confidence_now: &'static str,
}

#[derive(Serialize)]
pub struct JudgedHypothesis {
    #[serde(flatten)]
    pub hypothesis: Hypothesis,
    pub tested_by: Vec<Test>,
    /// `confirmed`, `covered`, `partial` or `not covered`.
    pub coverage: &'static str,
}

/// A scenario other than a control. One that was not selected has not run.
#[derive(Serialize)]
pub struct Test {
    pub id: String,
    pub verdict: Verdict,
    /// False for a PASS that did not look at the claim, and for a FAIL on something else.
    pub applies: bool,
    /// It failed on the claim, and nothing points away from the system.
    #[serde(skip)]
    accuses: bool,
}

pub fn claims(plan: &Plan, judged: &[JudgedScenario]) -> Vec<JudgedClaim> {
    let judge = |claim: &Claim| {
        let names_it = |scenario: &Scenario| scenario.claims.iter().any(|own| own.id == claim.id);
        let tested_by = tests(plan, judged, &[claim.category], names_it);
        let confidence_now = match coverage(&tested_by) {
            "confirmed" => "less",
            "covered" => "more",
            _ => "unchanged",
        };
        JudgedClaim { claim: claim.clone(), tested_by, confidence_now }
    };
    plan.claims.iter().map(judge).collect()
}

pub fn hypotheses(plan: &Plan, judged: &[JudgedScenario]) -> Vec<JudgedHypothesis> {
    let judge = |hypothesis: &Hypothesis| {
        let claims = plan.claims.iter().filter(|claim| hypothesis.claims.contains(&claim.id));
        let categories = Vec::from_iter(claims.map(|claim| claim.category));
        let tested_by = tests(plan, judged, &categories, |it| it.closes.contains(&hypothesis.id));
        JudgedHypothesis {
            hypothesis: hypothesis.clone(),
            coverage: coverage(&tested_by),
            tested_by,
        }
    };
    plan.hypotheses.iter().map(judge).collect()
}

/// `categories` are those of the claims at stake.
fn tests(
    plan: &Plan,
    judged: &[JudgedScenario],
    categories: &[Category],
    is_meant: impl Fn(&Scenario) -> bool,
) -> Vec<Test> {
    let planned =
        plan.scenarios.iter().filter(|scenario| scenario.expect.is_none() && is_meant(scenario));
    let mut ids = Vec::from_iter(planned.map(Scenario::family));
    ids.dedup();
    let test = |id: &str| {
        let found = judged.iter().find(|scenario| scenario.id == id);
        let verdict = found.map_or(Verdict::NotRun, |it| it.verdict);
        let leaves = || found.into_iter().flat_map(JudgedScenario::leaves);
        let has_run = |leaf: &JudgedScenario, bears: fn(&JudgedRun, Category) -> bool| {
            let mut runs = leaf.runs.iter().filter(|run| run.purpose.is_test());
            runs.any(|run| categories.iter().any(|category| bears(run, *category)))
        };
        let refuting = || leaves().filter(|leaf| has_run(leaf, relevance::refutes));
        let applies = match verdict {
            _ if verdict.is_fail() => refuting().next().is_some(),
            _ if verdict.is_pass() => leaves().any(|leaf| has_run(leaf, relevance::tests)),
            _ => true,
        };
        let accuses = refuting().any(|leaf| leaf.blame.is_some_and(Blame::may_be_the_systems));
        Test { id: id.into(), verdict, applies, accuses }
    };
    ids.into_iter().map(test).collect()
}

fn coverage(tests: &[Test]) -> &'static str {
    let passes = || tests.iter().filter(|test| test.verdict.is_pass());
    match passes().filter(|test| test.applies).count() {
        _ if tests.iter().any(|test| test.accuses) => "confirmed",
        0 => "not covered",
        _ if passes().count() < tests.len() => "partial",
        _ => "covered",
    }
}
