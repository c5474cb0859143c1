//! Plans: a cluster, its claims, and the scenarios that try to falsify them.
//!
//! Each part has a `Written` twin that mirrors the file and remembers places in it. Checking turns
//! that into a type that the rest of the program can trust.

pub mod audits;
mod borrowing;
mod budget;
mod claims;
mod cluster;
mod command;
pub mod excerpt;
mod fault;
#[cfg(any(test, fuzzing))]
mod fuzzing;
pub mod lint;
mod markdown;
mod oracle;
mod patterns;
mod random;
mod scenario;
pub mod schema;
mod sites;
mod source;
mod table;
mod template;
#[cfg(test)]
pub mod tests;
mod values;
mod workload;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

pub use self::{
    audits::Reason,
    budget::{Budget, Budgets, Tier},
    claims::{Category, Claim, Hypothesis},
    cluster::Cluster,
    command::{Job, Setting, Tally},
    fault::{
        Action, Bytes, Disturbance, Division, Fault, Invocation, Kind, Moment, Partition, Place,
        ProcessEffect, ProcessFault, Restart, Selector, Sign, When, Witness,
    },
    oracle::{Command, Fairness, Group, Metric, Oracle, OracleKind, Period, Rule, Slo, Wanted},
    random::Draw,
    scenario::{Expectation, Scenario, Waivers},
    sites::Site,
    source::is_private,
    values::{Offset, OneOrMore, parse_duration},
    workload::{DriverChoice, Rate, Workload},
};
use self::{
    patterns::Patterns,
    source::Mistake,
    values::{identifier, require},
};
use crate::{outcome::Problem, text::list};

const FORMAT: i64 = 1;
/// Each holds a copy of all that it inherits.
const MOST_SCENARIOS: usize = 256;

#[derive(Clone)]
pub struct Plan {
    /// The file's TOML, which the session keeps.
    pub text: String,
    /// Not everybody may read its files, so the same goes for all that is made from them.
    pub is_private: bool,
    pub title: Option<String>,
    /// What is under test, in the author's words.
    pub version: Option<String>,
    /// Where relative paths start.
    pub folder: PathBuf,
    pub claims: Vec<Claim>,
    pub hypotheses: Vec<Hypothesis>,
    /// Each arm is one.
    pub scenarios: Vec<Scenario>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(rename = "format")]
    _format: i64,
    title: Option<String>,
    version: Option<String>,
    folder: Option<PathBuf>,
    #[serde(default)]
    cluster: cluster::Written,
    #[serde(default)]
    settled: audits::Written,
    claim: Vec<Spanned<Claim>>,
    #[serde(default)]
    hypothesis: Vec<Spanned<Hypothesis>>,
    scenario: Spanned<Vec<scenario::Written>>,
}

/// What every scenario builds on.
struct Context<'a> {
    folder: &'a Path,
    cluster: &'a cluster::Written,
    settled: audits::Reasons,
    claims: &'a [Claim],
    hypotheses: &'a [Hypothesis],
    patterns: Patterns,
}

#[derive(Deserialize)]
struct Version {
    format: Option<Spanned<i64>>,
}

impl Plan {
    pub fn load(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path)?;
        let home = absolute.parent().unwrap_or(&absolute);
        let text = source::read(path)?;
        let lender = borrowing::lender(&text).map(|name| home.join(name));
        let is_private = is_private(path) || lender.is_some_and(|lender| is_private(&lender));
        Ok(Self {
            is_private,
            ..Self::of_text(&borrowing::resolve(text, path, home)?, path, home)?
        })
    }

    /// A session's copy, of a plan whose file was in `home`.
    pub fn load_copy(path: &Path, home: &Path) -> Result<Self> {
        Ok(Self::of_text(&source::read(path)?, path, home)?)
    }

    /// `name` is for errors.
    pub fn of_text(text: &str, name: &Path, home: &Path) -> Result<Self, Problem> {
        Self::parse(text, home).map_err(|mistake| mistake.locate(name, text))
    }

    /// The ids that `wanted` stands for, in the plan's order. Nothing stands for all.
    pub fn select(&self, wanted: &[String]) -> Result<Vec<String>, Problem> {
        let names =
            |scenario: &Scenario, id: &String| scenario.id == *id || scenario.family() == id;
        if let Some(unknown) =
            wanted.iter().find(|id| !self.scenarios.iter().any(|it| names(it, id)))
        {
            let ids = list(self.scenarios.iter().map(|scenario| &scenario.id));
            let cause = format!("the plan has no scenario {unknown:?}");
            return Err(Problem::new(cause, format!("its scenarios are {ids}")));
        }
        let is_wanted = |it: &&Scenario| wanted.is_empty() || wanted.iter().any(|id| names(it, id));
        Ok(self.scenarios.iter().filter(is_wanted).map(|scenario| scenario.id.clone()).collect())
    }

    fn parse(text: &str, home: &Path) -> Result<Self, Mistake> {
        // The version comes first: a newer plan's keys would otherwise be reported as typos.
        let Some(format) = toml::from_str::<Version>(text)?.format else {
            return Err(Mistake::new(
                0..0,
                "the plan gives no format",
                "begin it with `format = 1`",
            ));
        };
        let cause = format!("this release reads plans of format {FORMAT}, not {format}");
        require(*format.get_ref() == FORMAT, &format, cause, "use a release that reads it")?;

        let written: Written = toml::from_str(text)?;
        let folder = written.folder.map_or(home.into(), |folder| home.join(folder));
        written.cluster.check_alone(&folder)?;
        let mut claims: Vec<Claim> = Vec::new();
        for claim in written.claim {
            identifier(&claim.get_ref().id, &claim, claims.iter().map(|claim| &claim.id))?;
            claims.push(claim.into_inner());
        }
        let mut hypotheses: Vec<Hypothesis> = Vec::new();
        for hypothesis in written.hypothesis {
            let Hypothesis { id, claims: ids, .. } = hypothesis.get_ref();
            identifier(id, &hypothesis, hypotheses.iter().map(|earlier| &earlier.id))?;
            let are_known = ids.iter().all(|id| claims.iter().any(|claim| claim.id == *id));
            let cause = format!("{id} has to name one or more of the plan's claims");
            require(are_known && !ids.is_empty(), &hypothesis, cause, "correct its `claims`")?;
            hypotheses.push(hypothesis.into_inner());
        }

        let (all, settled) = (written.scenario.get_ref(), audits::check(&written.settled)?);
        require(
            !all.is_empty(),
            &written.scenario,
            "the plan has no scenario",
            "add a [[scenario]]",
        )?;
        let (cluster, mut scenarios) = (&written.cluster, Vec::new());
        let context = Context {
            folder: &folder,
            cluster,
            settled,
            claims: &claims,
            hypotheses: &hypotheses,
            patterns: Patterns::default(),
        };
        for (position, scenario) in all.iter().enumerate() {
            let earlier = all[..position].iter().map(|earlier| earlier.id.get_ref());
            identifier(scenario.id.get_ref(), &scenario.id, earlier)?;
            let fits = scenarios.len() + scenario.count() <= MOST_SCENARIOS;
            let cause = format!("the plan has over {MOST_SCENARIOS} scenarios and arms");
            require(fits, &scenario.id, cause, "split it in several")?;
            scenarios.extend(scenario.check(&context)?);
        }
        let Written { title, version, .. } = written;
        Ok(Self {
            text: text.into(),
            is_private: false,
            title,
            version,
            folder,
            claims,
            hypotheses,
            scenarios,
        })
    }
}
