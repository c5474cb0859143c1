//! Answers each audit from the evidence.

mod command;
mod load;
mod red;
mod weak;

use serde::Serialize;

pub use self::{command::of_run as of_command, red::of_run, weak::of_scenario};
use crate::{base::AuditId, plan::Scenario};

#[derive(Clone, Serialize)]
pub struct Audit {
    pub id: AuditId,
    pub question: &'static str,
    pub open: bool,
    pub evidence: String,
    /// Somebody's reason, where the evidence alone leaves it open.
    pub settled_by: Option<String>,
}

/// Whether the evidence settles an audit, and that evidence.
type Answer = (bool, String);

impl Audit {
    fn new(scenario: &Scenario, id: AuditId, (holds, evidence): Answer) -> Self {
        let settled_by = scenario.settled.get(&id).filter(|_| !holds).cloned();
        let open = !holds && settled_by.is_none();
        Self { id, question: id.question(), open, evidence, settled_by }
    }

    pub fn sentence(&self) -> String {
        format!("{}: {}", self.id, self.evidence)
    }
}

fn not_applicable(why: &str) -> Answer {
    (true, format!("does not apply: {why}"))
}
