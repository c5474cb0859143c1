//! Raw reasons, and which audits they can settle.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    base::{AuditId, is_a_reason},
    syntax::{PlanError, Spanned},
};

/// Each audit's reason, by its id.
pub type Reasons = BTreeMap<AuditId, String>;
pub type Raw = BTreeMap<String, Spanned<String>>;

/// Why something is waived.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Reason(pub String);

impl TryFrom<String> for Reason {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        is_a_reason(&text).then_some(Self(text)).ok_or("a waiver needs its reason, in a sentence")
    }
}

pub fn check(raw: &Raw) -> Result<Reasons, PlanError> {
    let check = |(name, reason): (&String, &Spanned<String>)| {
        let text = reason.get_ref();
        Ok((reason.blame(AuditId::settled_by(name, text))?, text.trim().to_owned()))
    };
    raw.iter().map(check).collect()
}
