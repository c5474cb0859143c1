//! Rules for a plan's claims and hypotheses, and the lines that they and its scenarios are on.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Findings, Rule, outline::Outline, scenarios};
use crate::{
    plan::{Plan, claims::Claim, scenario::Scenario},
    syntax::{Lines, PlanError, Spanned},
};

/// The line of each id.
pub struct Places {
    claims: BTreeMap<String, usize>,
    hypotheses: BTreeMap<String, usize>,
    pub scenarios: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
struct Raw {
    claim: Vec<Named>,
    #[serde(default)]
    hypothesis: Vec<Named>,
    scenario: Vec<Named>,
}

#[derive(Deserialize)]
struct Named {
    id: Spanned<String>,
}

impl Places {
    pub fn of(plan: &Plan) -> Result<Self, PlanError> {
        let (raw, lines) = (toml::from_str::<Raw>(&plan.text)?, Lines::of(&plan.text));
        let place = |Named { id }| (id.get_ref().clone(), lines.at(id.span().start));
        let [claims, hypotheses, scenarios] = [raw.claim, raw.hypothesis, raw.scenario]
            .map(|all| all.into_iter().map(place).collect());
        Ok(Self { claims, hypotheses, scenarios })
    }

    pub fn has(&self, id: &str) -> bool {
        [&self.claims, &self.hypotheses, &self.scenarios].iter().any(|ids| ids.contains_key(id))
    }
}

pub fn check(plan: &Plan, places: &Places, outline: Option<&Outline>, findings: &mut Findings) {
    let tests = || plan.scenarios.iter().filter(|it| it.expect.is_none() && it.not_run.is_none());
    let names = |scenario: &Scenario, id: &str| scenario.claims.iter().any(|claim| claim.id == id);
    for claim in &plan.claims {
        let (id, line) = (&claim.id, places.claims[&claim.id]);
        let is_tested = tests().any(|scenario| names(scenario, id));
        findings.coverage(id, line, "falsifies", is_tested, claim.waived.is_some());
        argument(claim, line, findings);
    }
    for hypothesis in &plan.hypotheses {
        let (id, line) = (&hypothesis.id, places.hypotheses[&hypothesis.id]);
        let closing = || tests().filter(|scenario| scenario.closes.contains(id));
        findings.coverage(id, line, "closes", closing().count() > 0, hypothesis.waived.is_some());
        for scenario in closing().filter(|it| !hypothesis.claims.iter().any(|id| names(it, id))) {
            let family = scenario.family();
            let message = format!("{family} closes {id}, and tests none of its claims");
            let help = "add one to `falsifies`";
            findings.add(places.scenarios[family], Rule::Coverage, message, help);
        }
        for (key, value) in [("grounds", &hypothesis.grounds), ("subsystem", &hypothesis.subsystem)]
        {
            if is_blank(value) {
                findings.add(line, Rule::Claim, format!("{id} has no `{key}`"), "add it");
            }
        }
    }
    scenarios::check(plan, places, outline, findings);
}

impl Findings {
    fn coverage(&mut self, id: &str, line: usize, key: &str, is_tested: bool, is_waived: bool) {
        if is_tested && is_waived {
            let message = format!("{id} is waived, and tested");
            self.add(line, Rule::Coverage, message, "remove `waived`");
        } else if !is_tested && !is_waived {
            let help =
                format!("name it in the `{key}` of one that is no control, or give `waived`");
            self.add(line, Rule::Coverage, format!("no scenario tests {id}"), help);
        }
    }
}

fn argument(claim: &Claim, line: usize, findings: &mut Findings) {
    let is_argued = claim.waived.is_none();
    for (key, is_missing, help) in [
        ("source", is_blank(&claim.source) && !claim.inferred, "cite it, or set `inferred = true`"),
        ("adequacy", is_argued && is_blank(&claim.adequacy), "say why its scenarios are enough"),
        ("residual", is_argued && is_blank(&claim.residual), "say what they leave unknown"),
        ("confidence", is_argued && claim.confidence.is_none(), "give low, moderate or high"),
    ] {
        if is_missing {
            findings.add(line, Rule::Claim, format!("{} has no `{key}`", claim.id), help);
        }
    }
}

fn is_blank(text: &Option<String>) -> bool {
    text.as_ref().is_none_or(|text| text.trim().is_empty())
}
