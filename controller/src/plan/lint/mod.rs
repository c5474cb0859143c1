//! Whether a plan is complete, beyond being one that can run.

mod blocks;
mod outline;
mod prose;
mod references;
mod scenarios;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde::Serialize;

use self::{blocks::Places, outline::Outline};
use super::{Plan, borrowing, markdown, source};
use crate::outcome::Problem;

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

pub struct Linted {
    /// With `scenarios_from`, the plan that has the scenarios.
    pub file: PathBuf,
    pub findings: Vec<Finding>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, line: usize, rule: Rule, message: impl ToString, help: impl ToString) {
        self.0.push(Finding { line, rule, message: message.to_string(), help: help.to_string() });
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

pub fn lint(path: &Path) -> anyhow::Result<Linted> {
    let absolute = std::path::absolute(path)?;
    let home = absolute.parent().unwrap_or(&absolute);
    if let Some(lender) = source::read(path).ok().and_then(|toml| borrowing::lender(&toml)) {
        Plan::load(path)?;
        return lint(&path.with_file_name("").join(lender));
    }
    Ok(Linted { file: path.into(), findings: of_text(&source::read_whole(path)?, path, home)? })
}

fn of_text(text: &str, path: &Path, home: &Path) -> Result<Vec<Finding>, Problem> {
    let mut findings = Findings::default();
    let outline = source::is_markdown(path).then(|| Outline::of(text));
    let toml = if outline.is_some() { markdown::toml_of(text) } else { Ok(text.into()) };
    let mut note = |mistake: &source::Mistake, text: &str| {
        findings.add(mistake.line(text), Rule::Invalid, &mistake.cause, &mistake.cure);
    };
    let toml = toml.inspect_err(|mistake| note(mistake, text)).ok();
    let plan =
        toml.and_then(|toml| Plan::parse(&toml, home).inspect_err(|it| note(it, &toml)).ok());

    prose::placeholders(text, outline.as_ref(), &mut findings);
    if let Some(outline) = &outline {
        prose::fences(outline, &mut findings);
        prose::check(outline, plan.as_ref(), &mut findings);
    }
    if let Some(plan) = &plan {
        let places = Places::of(plan).map_err(|mistake| mistake.locate(path, &plan.text))?;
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
