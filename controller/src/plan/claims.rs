//! What a system promises, and the ways in which the plan's author suspects it of failing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::audits::Reason;
use crate::base::Category;

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "claim")]
pub struct Claim {
    /// Such as C1.
    pub id: String,
    /// Decides what its scenarios need.
    pub category: Category,
    /// The promise.
    pub text: String,
    /// Where the system makes it.
    pub source: Option<String>,
    /// The system does not state it.
    #[serde(default)]
    pub inferred: bool,
    /// It is made for clusters of any size.
    #[serde(default)]
    pub any_size: bool,
    /// Why its scenarios are enough.
    pub adequacy: Option<String>,
    /// What they leave unknown.
    pub residual: Option<String>,
    /// If they all pass.
    pub confidence: Option<Confidence>,
    /// Why no scenario tests it.
    pub waived: Option<Reason>,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Low,
    Moderate,
    High,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "hypothesis")]
pub struct Hypothesis {
    /// Such as H1.
    pub id: String,
    /// An event, a mechanism, and what breaks.
    pub text: String,
    /// The ids of those that it would break.
    pub claims: Vec<String>,
    /// Why it is suspected.
    pub grounds: Option<String>,
    /// Where the bug would be.
    pub subsystem: Option<String>,
    /// Why no scenario tests it.
    pub waived: Option<Reason>,
}

display_as_serialized!(Confidence);
