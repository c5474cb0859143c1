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
    /// It failed while a fault was in force, as a sound system may have it do, and is known to work.
    pub is_excused: bool,
    #[serde(skip)]
    met_a_fault: bool,
    #[serde(skip)]
    changes_members: bool,
}

impl JudgedAction {
    /// Why the run is not the one that was planned.
    pub fn shortfall(&self) -> Option<String> {
        let failure = self.failure.as_ref().filter(|_| !self.is_excused)?;
        let advice = match self.met_a_fault && !self.changes_members {
            true => {
                " (a fault would excuse that, if it were also scheduled at a time when it succeeds)"
            }
            false => "",
        };
        Some(format!("the action {} failed{advice}: {failure}", self.name))
    }

    /// The members are then others than the plan means, and may be too few to serve.
    pub fn spoils_members(&self) -> bool {
        self.changes_members && self.failure.is_some()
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
            // A trigger that fired inside it shows that it had got under way.
            is_excused: faults
                .iter()
                .any(|it| it.planned.during == Some(number) && it.trigger.is_some() && it.proven),
            failure,
            met_a_fault,
            changes_members: planned.action.change.is_some(),
        }
    });
    let mut judged = Vec::from_iter(judged);
    let succeeded = judged.iter().filter(|it| it.ended_at.is_some() && it.failure.is_none());
    let working = Vec::from_iter(succeeded.map(|it| it.name.clone()));
    for action in &mut judged {
        action.is_excused |= working.contains(&action.name);
        action.is_excused &=
            action.failure.is_some() && action.met_a_fault && !action.changes_members;
    }
    judged
}
