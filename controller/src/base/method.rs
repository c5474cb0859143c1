//! The terms of the method: what a claim is about, how hard it is tested, why a run is made, and
//! the words in which scenarios and sessions are judged.

use clap::ValueEnum;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(transform = add_alias)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    Safety,
    Durability,
    Idempotency,
    Isolation,
    Ordering,
    Membership,
    Boundary,
    Fairness,
    Liveness,
    #[serde(alias = "performance-SLO")]
    PerformanceSlo,
    Operational,
}

impl Category {
    /// Whether a weak oracle keeps its scenarios from PASS-hardening.
    pub fn is_serious(self) -> bool {
        !matches!(self, Self::Liveness | Self::PerformanceSlo | Self::Operational)
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    #[default]
    Smoke,
    Hardening,
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The first run of its seed.
    Seed,
    /// Takes the place of the run before it, in which a lease lapsed.
    Repeat,
    /// Finds out whether a violation recurs.
    Rerun,
    /// Finds out whether it needs the faults.
    #[serde(rename = "calm")]
    WithoutFaults,
    /// Finds out whether it needs the driver.
    SecondDriver,
    /// Gives an oracle figures to compare with.
    Baseline,
}

impl Purpose {
    /// Whether the run is of the scenario as it is planned.
    pub fn is_test(self) -> bool {
        matches!(self, Self::Seed | Self::Repeat | Self::Rerun)
    }

    pub fn has_faults(self) -> bool {
        !matches!(self, Self::WithoutFaults | Self::Baseline)
    }
}

/// schemars leaves out serde's aliases.
fn add_alias(schema: &mut Schema) {
    if let Some(names) = schema.get_mut("enum").and_then(|names| names.as_array_mut()) {
        names.push("performance-SLO".into());
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    #[serde(rename = "NOT-RUN")]
    NotRun,
    #[serde(rename = "INCONCLUSIVE-env")]
    InconclusiveEnv,
    #[serde(rename = "FAIL-reproducible")]
    FailReproducible,
    #[serde(rename = "FAIL-nondeterministic")]
    FailNondeterministic,
    #[serde(rename = "INCONCLUSIVE-fault-not-proven")]
    FaultNotProven,
    #[serde(rename = "PARTIAL-surface")]
    PartialSurface,
    #[serde(rename = "INCONCLUSIVE-oracle-too-weak")]
    OracleTooWeak,
    #[serde(rename = "PARTIAL-model")]
    PartialModel,
    #[serde(rename = "PASS-hardening")]
    PassHardening,
    #[serde(rename = "PASS-smoke")]
    PassSmoke,
}

impl Verdict {
    pub fn is_fail(self) -> bool {
        matches!(self, Self::FailReproducible | Self::FailNondeterministic)
    }

    pub fn is_pass(self) -> bool {
        matches!(self, Self::PassHardening | Self::PassSmoke)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Fail,
    Done,
    DoneWithConcerns,
    Inconclusive,
    Blocked,
}

display_as_serialized!(Category, Tier, Verdict, Status);
