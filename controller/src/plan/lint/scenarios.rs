//! Rules for each scenario: its budgets, its checker, its surfaces, and what its text has to say.

use std::collections::BTreeSet;

use landfall_checker::Consistency;

use super::{
    Findings, Rule,
    blocks::Places,
    outline::{Outline, Part, words},
};
use crate::{
    base::{Category, Tier},
    plan::{Claim, Plan, scenario::Scenario},
};

const OF_EVERY_SCENARIO: [&str; 3] = ["Technique", "Observability", "Target test file"];
const OF_A_HISTORY: [&str; 3] = ["History", "Ambiguous outcomes", "Reduction"];
const OF_A_COMMAND: [&str; 2] = ["Model", "Checker"];
const OF_SURFACES: [&str; 7] = [
    "Surfaces",
    "Operations",
    "Adversarial inputs",
    "Positive controls",
    "Negative controls",
    "Async paths",
    "Observability paths",
];
const BOUNDARY_WORDS: [&str; 6] = ["tenant", "tenancy", "shard", "region", "namespace", "boundary"];
/// The fewest for a boundary, and the most without arms.
const SURFACES: usize = 3;
const MOST_CATEGORIES_WITHOUT_ARMS: usize = 3;

/// A scenario with all its arms.
struct Family<'a> {
    id: &'a str,
    line: usize,
    arms: &'a [Scenario],
}

/// A scenario's own text, and what §7 says of all before the first.
struct Text<'a> {
    own: Part<'a>,
    shared: Option<Part<'a>>,
    /// §6.
    techniques: Option<Part<'a>>,
}

pub fn check(plan: &Plan, places: &Places, outline: Option<&Outline>, findings: &mut Findings) {
    let parts = places.scenarios.keys().filter_map(|id| outline?.scenario(id));
    let first = parts.map(|part| part.line()).min().unwrap_or(usize::MAX);
    let shared = outline.and_then(|it| it.section("7")).map(|part| part.before(first));
    let techniques = outline.and_then(|outline| outline.section("6"));
    for arms in plan.scenarios.chunk_by(|one, next| one.family() == next.family()) {
        let id = arms[0].family();
        let family = Family { id, line: places.scenarios[id], arms };
        let text = outline.and_then(|it| it.scenario(id));
        let text =
            text.map(|own| Text { own, shared: shared.clone(), techniques: techniques.clone() });
        if outline.is_some() && text.is_none() {
            let help = format!("put \"### {id}. ...\" above it, in §7");
            findings.add(family.line, Rule::Scenario, format!("{id} has no heading"), help);
        }
        if arms[0].expect.is_none() {
            family.budgets(findings);
            family.checkers(findings);
            family.surfaces(text.as_ref(), findings);
            text.inspect(|text| family.fields(text, findings));
        }
    }
}

impl<'a> Text<'a> {
    fn field(&self, label: &str) -> Option<(usize, &'a str)> {
        self.own.field(label).or_else(|| self.shared.as_ref()?.field(label))
    }
}

impl Family<'_> {
    fn to_run(&self) -> impl Iterator<Item = &Scenario> {
        self.arms.iter().filter(|arm| arm.not_run.is_none())
    }

    fn is_of_a_boundary(&self) -> bool {
        self.arms[0].tests(Category::Boundary) || self.arms[0].tests(Category::Fairness)
    }

    fn budgets(&self, findings: &mut Findings) {
        let (id, Scenario { budgets, waived, .. }) = (self.id, &self.arms[0]);
        let mut add = |message: &str, help: &str| {
            findings.add(self.line, Rule::Budget, format!("{id} {message}"), help);
        };
        let smoke = budgets.up_to(Tier::Smoke).1;
        match budgets.tiers.get(&Tier::Hardening) {
            None => add("has no hardening budget", "add `budget.hardening`"),
            Some(_) if waived.hardening.is_some() => {}
            Some(hardening) => {
                let help = "raise it, or say why not in `waived.hardening`";
                if hardening.duration == smoke.duration {
                    add("lasts no longer at hardening than at smoke", help);
                }
                if hardening.seeds == smoke.seeds {
                    add("has no more seeds at hardening than at smoke", help);
                }
            }
        }
        if !budgets.tiers.contains_key(&Tier::Release) && budgets.no_release.is_none() {
            let help =
                "add `budget.release`: one, or \"not provided: REASON. Revisit when: CONDITION.\"";
            add("has no release budget", help);
        }
        let mut oracles = self.to_run().flat_map(|arm| &arm.oracles);
        if let Some(oracle) = oracles.find(|it| it.properties().is_statistical() && smoke.seeds < 2)
        {
            add(&format!("cannot pass {} on one run", oracle.kind), "give smoke two seeds");
        }
    }

    fn checkers(&self, findings: &mut Findings) {
        for arm in self.to_run().filter(|arm| arm.command.is_none() && arm.waived.checker.is_none())
        {
            for Claim { id, category, .. } in &arm.claims {
                let Some(wanted) = lacking(*category, arm) else { continue };
                let message = format!("nothing in {} fits the {category} claim {id}", arm.id);
                let help = format!("add {wanted}, or say why not in `waived.checker`");
                findings.add(self.line, Rule::Checker, message, help);
            }
        }
    }

    fn surfaces(&self, text: Option<&Text>, findings: &mut Findings) {
        let (id, first, arms) = (self.id, &self.arms[0], self.arms.len());
        let name = first.name.to_lowercase();
        let word = BOUNDARY_WORDS.into_iter().find(|word| {
            name.split(|it: char| !it.is_alphabetic()).any(|own| own.trim_end_matches('s') == *word)
        });
        if first.waived.surfaces.is_some() || (word.is_none() && !self.is_of_a_boundary()) {
            return;
        }
        let listed = text.and_then(|text| text.field("Surfaces")).map(|(_, all)| count_items(all));
        let surfaces = listed.unwrap_or(0).max(arms);
        let fewest = if self.is_of_a_boundary() { SURFACES } else { 2 };
        if surfaces < fewest {
            let why = word.filter(|_| fewest == 2).map(|it| format!(", being named for a {it}"));
            let why = why.unwrap_or_default();
            let message = format!("{id} needs {fewest} surfaces{why}, and has {surfaces}");
            let help =
                "list them in 7.M.S and as arms, or say why there are fewer in `waived.surfaces`";
            findings.add(self.line, Rule::Surfaces, message, help);
        }
        let categories = BTreeSet::from_iter(first.claims.iter().map(|it| it.category.to_string()));
        let oracles = self.arms.iter().flat_map(|arm| &arm.oracles);
        let oracles = BTreeSet::from_iter(oracles.map(|oracle| oracle.kind.to_string()));
        let needs_arms = surfaces > SURFACES
            || categories.len() > MOST_CATEGORIES_WITHOUT_ARMS
            || oracles.len() > 1;
        if needs_arms && arms < surfaces {
            let message = format!("{id} needs an arm for each of its {surfaces} surfaces");
            let help = "add them to `arm`, with `not_run` on those that cannot be driven yet";
            findings.add(self.line, Rule::Surfaces, message, help);
        }
    }

    fn fields(&self, text: &Text, findings: &mut Findings) {
        let (id, line) = (self.id, text.own.line());
        let mut require = |rule, part: &str, labels: &[&str]| {
            for label in labels.iter().filter(|label| text.field(label).is_none()) {
                let help = format!("add \"- **{label}:** ...\" here, or before the first scenario");
                findings.add(line, rule, format!("{id}{part} has no {label}"), help);
            }
        };
        require(Rule::Scenario, "", &OF_EVERY_SCENARIO);
        if self.is_of_a_boundary() {
            require(Rule::Surfaces, "'s 7.M.S", &OF_SURFACES);
        }
        let is_serious = self.arms[0].claims.iter().any(|claim| claim.category.is_serious());
        let mut has_no_faults = false;
        for arm in self.to_run().filter(|_| is_serious) {
            let is_command = arm.command.is_some();
            require(Rule::Model, "'s 7.M", if is_command { &OF_A_COMMAND } else { &OF_A_HISTORY });
            has_no_faults |= !is_command && arm.possible_faults().next().is_none();
        }

        let is_none = |(_, value): (usize, &str)| value.to_lowercase().starts_with("none");
        if has_no_faults && !text.own.field("Nemesis").is_some_and(is_none) {
            let help = "add one, or \"- **Nemesis:** none, because ...\"";
            let message = format!("{id} has no fault, and does not say so");
            findings.add(line, Rule::Model, message, help);
        }
        if let Some(((line, named), chosen)) = text.field("Technique").zip(text.techniques.as_ref())
            && !words(named).any(|name| chosen.field(name).is_some())
        {
            findings.add(line, Rule::Technique, "§6 has no such technique", "name one of its rows");
        }
        let has_skeleton = text.own.field("Skeleton").is_some_and(|it| !is_none(it))
            || (text.own.label("Skeleton").is_some() && text.own.has_block(false));
        if !has_skeleton && text.field("Target test file").is_some_and(|it| !is_none(it)) {
            let message = format!("{id} has a Target test file, and no Skeleton");
            let help = "add \"- **Skeleton:**\" and a block of code";
            findings.add(line, Rule::Scenario, message, help);
        }
    }
}

/// Of a list in a sentence. What is in brackets belongs to one item.
fn count_items(text: &str) -> usize {
    let outside = String::from_iter(text.split(['(', ')']).step_by(2));
    let sentence = outside.split(". ").next().unwrap_or_default();
    let items = sentence.split([',', ';']).flat_map(|part| part.split(" and "));
    items.filter(|item| item.contains(char::is_alphanumeric)).count()
}

/// What a scenario would need, to decide a claim of this category.
fn lacking(category: Category, scenario: &Scenario) -> Option<&'static str> {
    let model = scenario.workload.properties();
    let checks = |level: &Consistency| scenario.checkers.contains(level);
    let by_oracle = scenario.oracle_properties().any(|oracle| oracle.decides.contains(&category));
    let has_any = |levels: &[Consistency]| match levels {
        [] => !scenario.checkers.is_empty(),
        _ => levels.iter().any(checks),
    };
    let by_model = model.decides.iter().any(|(own, levels)| *own == category && has_any(levels));
    let (fits, wanted) = match category {
        Category::Safety => (
            checks(&Consistency::Linearizable) || checks(&Consistency::ReplicaReconciliation),
            "the checker `linearizable`, or a transactional or a session level",
        ),
        Category::Durability if model.needs_replay => (
            checks(&Consistency::NoLostAck) && by_oracle,
            "the checker `no-lost-ack` and a `replay` oracle",
        ),
        Category::Durability => (checks(&Consistency::NoLostAck), "the checker `no-lost-ack`"),
        Category::Idempotency => (checks(&Consistency::ExactlyOnce), "the checker `exactly-once`"),
        Category::Isolation => (false, "a level on `list-append` or `rw-register`"),
        Category::Ordering => (
            checks(&Consistency::PrefixOrder),
            "the checker `prefix-order`, a session level, or `linearizable` on a queue or a log",
        ),
        Category::Membership => (by_oracle, "a `final-state` oracle"),
        Category::Boundary => (by_oracle, "a `probe` oracle"),
        Category::Fairness => (by_oracle, "a `fairness` oracle"),
        Category::Liveness => (by_oracle, "a `recovery` or an `slo` oracle"),
        Category::PerformanceSlo => (by_oracle, "an `slo` or a `baseline` oracle"),
        Category::Operational => return None,
    };
    // What the user's own checker decides is for the user to say.
    let has_own_checker = scenario.oracle_properties().any(|oracle| oracle.names_anomalies);
    (!fits && !by_model && !has_own_checker).then_some(wanted)
}
