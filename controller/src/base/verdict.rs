//! The words in which scenarios and sessions are judged.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

display_as_serialized!(Verdict, Status);
