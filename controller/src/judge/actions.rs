//! Whether a scenario's actions were carried out. They are no faults, and prove nothing.

use landfall_protocol::Nanos;
use serde::Serialize;

use crate::{
    base::NodeId,
    facts::{Fact, Facts},
    plan::Scenario,
    proof::JudgedFault,
};

#[derive(Clone, Serialize)]
pub struct JudgedAction {
    pub name: String,
    pub nodes: Vec<NodeId>,
    pub started_at: Option<Nanos>,
    pub ended_at: Option<Nanos>,
    /// With the end of what its command printed.
    pub failure: Option<String>,
    /// It failed while a fault was in force, as a sound system may have it do.
    pub is_excused: bool,
}

impl JudgedAction {
    /// Why the run is not the one that was planned.
    pub fn shortfall(&self) -> Option<String> {
        let failure = self.failure.as_ref().filter(|_| !self.is_excused)?;
        Some(format!("the action {} failed: {failure}", self.name))
    }
}

pub fn judge(scenario: &Scenario, facts: &Facts, faults: &[JudgedFault]) -> Vec<JudgedAction> {
    let judged = scenario.actions.iter().zip(1..).map(|(planned, number)| {
        let started = facts.find(|fact| match fact {
            Fact::ActionStarted { action, nodes, .. } if *action == number => Some(nodes.clone()),
            _ => None,
        });
        let ended = facts.find(|fact| match fact {
            Fact::ActionEnded { action, failure, .. } if *action == number => Some(failure.clone()),
            _ => None,
        });
        let ((started_at, nodes), (ended_at, failure)) = (started.unzip(), ended.unzip());
        let mut windows = faults.iter().filter_map(|fault| fault.window.as_ref());
        let met_a_fault = facts.action_span(number).is_some_and(|span| {
            windows.any(|window| window.start() <= span.end() && span.start() <= window.end())
        });
        let failure = failure.flatten();
        JudgedAction {
            name: planned.action.name.clone(),
            nodes: nodes.unwrap_or_default(),
            started_at,
            ended_at,
            // The rest of the scenario would be about other members than it means.
            is_excused: failure.is_some() && met_a_fault && planned.action.change.is_none(),
            failure,
        }
    });
    judged.collect()
}
