//! The terms of the method: what a claim is about, how hard it is tested, and why a run is made.

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(transform = alias("performance-SLO"))]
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
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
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
    Calm,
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
        !matches!(self, Self::Calm | Self::Baseline)
    }
}

display_as_serialized!(Category, Tier);

/// schemars leaves out serde's aliases.
fn alias(name: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema
            .get_mut("enum")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|all| all.push(name.into()))
    }
}
