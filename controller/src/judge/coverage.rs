//! What a session's verdicts say of the plan's claims and hypotheses.

use landfall_checker::Consistency;
use serde::Serialize;

use super::{finding::Blame, one_run::JudgedRun, scenario::JudgedScenario};
use crate::{
    base::{Anomaly, Category, Verdict},
    oracles::{Check, Subject},
    plan::{Claim, Hypothesis, Plan, Scenario},
    workloads::WORKLOADS,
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
    blames_the_system: bool,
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
        let coverage = coverage(&tested_by);
        JudgedHypothesis { hypothesis: hypothesis.clone(), coverage, tested_by }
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
        let refuting = || leaves().filter(|leaf| has_run(leaf, refutes));
        let applies = match verdict {
            _ if verdict.is_fail() => refuting().next().is_some(),
            _ if verdict.is_pass() => leaves().any(|leaf| has_run(leaf, supports)),
            _ => true,
        };
        let blames_the_system =
            refuting().any(|leaf| leaf.blame.is_some_and(Blame::may_be_the_systems));
        Test { id: id.into(), verdict, applies, blames_the_system }
    };
    ids.into_iter().map(test).collect()
}

fn coverage(tests: &[Test]) -> &'static str {
    let passes = || tests.iter().filter(|test| test.verdict.is_pass());
    match passes().filter(|test| test.applies).count() {
        _ if tests.iter().any(|test| test.blames_the_system) => "confirmed",
        0 => "not covered",
        _ if passes().count() < tests.len() => "partial",
        _ => "covered",
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relevance {
    None,
    /// Both are about the data, or both about the service.
    Loose,
    Direct,
}

/// Whether a run without a violation speaks for a claim of this category.
fn supports(run: &JudgedRun, category: Category) -> bool {
    // No run passes unless the nodes served again.
    let bears = |it| is_plans_own(it) || relevance(it, None, category) > Relevance::None;
    category == Category::Liveness || run.checks.iter().any(bears)
}

/// Whether one of a run's violations speaks against it. A loose check does only where the run has
/// no direct one: a stale read says nothing of durability beside `no-lost-ack`.
fn refutes(run: &JudgedRun, category: Category) -> bool {
    let best = run.checks.iter().map(|check| relevance(check, None, category));
    let best = best.fold(Relevance::Loose, Relevance::max);
    run.checks.iter().any(|check| {
        // A crash state has the model and the level of the checker that failed it.
        let is_checked = check.model.is_some() && of_checker(check).contains(&category);
        let bears = |anomaly| {
            is_plans_own(check) || is_checked || relevance(check, Some(anomaly), category) >= best
        };
        check.anomalies.iter().any(bears)
    })
}

/// What the plan's commands and patterns look for is for the plan to say.
fn is_plans_own(check: &Check) -> bool {
    check.properties.is_some_and(|oracle| oracle.is_plans_own)
}

fn relevance(check: &Check, anomaly: Option<&Anomaly>, category: Category) -> Relevance {
    use Category::*;
    let (is_about_data, direct): (bool, &[Category]) = match (check.properties, anomaly) {
        _ if is_plans_own(check) => return Relevance::None,
        (None, Some(anomaly)) if anomaly.is_loss() && category == Durability => {
            return Relevance::Direct;
        }
        (None, _) => (true, of_checker(check)),
        (Some(oracle), _) => (
            !matches!(oracle.looks_at, Subject::Health | Subject::Speed),
            oracle.refutes.zip(anomaly).map_or(oracle.tests, |(refutes, anomaly)| refutes(anomaly)),
        ),
    };
    match category {
        _ if direct.contains(&category) => Relevance::Direct,
        Operational => Relevance::Direct,
        Safety if is_about_data => Relevance::Direct,
        Liveness | PerformanceSlo | Fairness if is_about_data => Relevance::None,
        Liveness | PerformanceSlo | Fairness => Relevance::Loose,
        _ if is_about_data => Relevance::Loose,
        _ => Relevance::None,
    }
}

fn of_checker(check: &Check) -> &'static [Category] {
    let workload = WORKLOADS.iter().find(|(model, _)| Some(*model) == check.model);
    match check.consistency {
        None | Some(Consistency::NoLostAck) => &[Category::Durability],
        Some(Consistency::ExactlyOnce) => &[Category::Idempotency],
        Some(Consistency::ReplicaReconciliation) => &[Category::Membership],
        _ => workload.map_or(&[], |(_, workload)| workload.properties().checks),
    }
}
