//! Whether a plan is complete, beyond being one that can run.

mod blocks;
mod outline;
mod prose;
mod references;
mod scenarios;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, path::Path};

use serde::Serialize;

use self::{blocks::Places, outline::Outline};
use super::{Plan, markdown, source};
use crate::{base::UserError, syntax::PlanError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    Invalid,
    Fence,
    Header,
    Section,
    Placeholder,
    Claim,
    Coverage,
    FailureMode,
    Pitfall,
    Technique,
    Reference,
    Scenario,
    Model,
    Checker,
    Surfaces,
    Budget,
    Confidence,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub line: usize,
    pub rule: Rule,
    pub message: String,
    pub help: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, line: usize, rule: Rule, message: impl ToString, help: impl ToString) {
        self.0.push(Finding { line, rule, message: message.to_string(), help: help.to_string() });
    }
}

display_as_serialized!(Rule);

pub fn of_text(text: &str, path: &Path, home: &Path) -> Result<Vec<Finding>, UserError> {
    let mut findings = Findings::default();
    let outline = source::is_markdown(path).then(|| Outline::of(text));
    let toml = if outline.is_some() { markdown::toml_of(text) } else { Ok(text.into()) };
    let mut note = |error: &PlanError, text: &str| {
        findings.add(error.line(text), Rule::Invalid, &error.cause, &error.help);
    };
    let toml = toml.inspect_err(|error| note(error, text)).ok();
    let plan =
        toml.and_then(|toml| Plan::parse(&toml, home).inspect_err(|it| note(it, &toml)).ok());

    prose::placeholders(text, outline.as_ref(), &mut findings);
    if let Some(outline) = &outline {
        prose::fences(outline, &mut findings);
        prose::check(outline, plan.as_ref(), &mut findings);
    }
    if let Some(plan) = &plan {
        let places = Places::of(plan).map_err(|error| error.locate(path, &plan.text))?;
        blocks::check(plan, &places, outline.as_ref(), &mut findings);
        outline.inspect(|outline| references::check(outline, plan, &places, &mut findings));
    }
    findings.0.sort();
    // Whatever else is wrong with such a line follows from that.
    let unfilled = findings.0.iter().filter(|it| it.rule == Rule::Placeholder).map(|it| it.line);
    let unfilled = BTreeSet::from_iter(unfilled);
    findings.0.retain(|it| {
        matches!(it.rule, Rule::Invalid | Rule::Placeholder) || !unfilled.contains(&it.line)
    });
    findings.0.dedup();
    Ok(findings.0)
}
