//! The oracles that need a run. Each says how much it checked, and what it cannot see.

mod audit;
mod calls;
mod command;
mod recovery;
mod signs;
mod state;
mod timing;

use landfall_checker::Model;
use landfall_protocol::Nanos;

use super::{
    Check,
    scene::{Ending, Scene},
};
use crate::{
    plan::{Oracle, OracleKind, Rule},
    session::Fact,
};

/// A check for each, or why it did not run.
pub fn judge(scene: Scene) -> Vec<Result<Check, String>> {
    let judge = |(Oracle { kind, rule }, number): (&Oracle, usize)| {
        let check = match rule {
            // Without a fault's end, its outage and its exits would pass for the system's own.
            _ if needs_a_whole_run(*kind) && !scene.is_whole() => {
                Ok(Check::idle(*kind, "the run broke off"))
            }
            _ if needs_the_history(rule) && scene.facts.calls.error.is_some() => {
                Err("there is no history to go on".into())
            }
            Rule::Recovery { within } => Ok(recovery::judge(scene, *within)),
            Rule::FinalState { command: None, .. } => Ok(state::agreement(scene)),
            Rule::FinalState { equals, .. } => state::invariant(scene, number, equals.as_deref()),
            Rule::Replay { .. } => state::replay(scene, number),
            Rule::Slo(slo) => Ok(timing::slo(scene, slo)),
            Rule::Baseline { metric, period, ratio } => {
                Ok(timing::baseline(scene, *metric, *period, *ratio))
            }
            Rule::Fairness(bounds) => Ok(timing::fairness(scene, number, bounds)),
            Rule::Differential { .. } => Ok(calls::differential(scene, number)),
            Rule::Probe { wanted, .. } => Ok(calls::probe(scene, number, wanted)),
            Rule::Log { forbid, require } => Ok(signs::log(scene, forbid, require)),
            Rule::Exits { strict } => Ok(signs::exits(scene, *strict)),
            Rule::Command { .. } => command::judge(scene, number),
            Rule::Audit { .. } => audit::judge(scene, number),
        };
        let has_command = !rule.commands().is_empty();
        let check = check.map(|check| Check { number: Some(number), has_command, ..check });
        check.map_err(|cause| format!("oracle {number} ({kind}) did not run: {cause}"))
    };
    let planned = scene.scenario.oracles.iter().zip(1..).map(judge);
    planned.chain(unasked_divergence(scene).map(Ok)).collect()
}

/// Every run ends by comparing the nodes, so a difference is a violation in any scenario.
fn unasked_divergence(scene: Scene) -> Option<Check> {
    let is_agreement = |it: &Oracle| matches!(it.rule, Rule::FinalState { command: None, .. });
    let is_due = matches!(scene.ending(), Ending::Diverged(..))
        && scene.is_whole()
        // Reading a queue changes it.
        && scene.scenario.workload.model != Model::Queue
        && !scene.scenario.oracles.iter().any(is_agreement);
    is_due.then(|| state::agreement(scene))
}

fn needs_a_whole_run(kind: OracleKind) -> bool {
    kind.is_statistical() || matches!(kind, OracleKind::Recovery | OracleKind::Exits)
}

fn needs_the_history(rule: &Rule) -> bool {
    !matches!(
        rule,
        Rule::FinalState { command: Some(_), .. }
            | Rule::Differential { .. }
            | Rule::Probe { .. }
            | Rule::Log { .. }
            | Rule::Exits { .. }
    )
}

/// One run of an oracle's command.
struct Ran<'a> {
    step: &'a str,
    at: Nanos,
    /// Its exit code and what it printed, or why it has none.
    result: Result<(i32, &'a str), String>,
}

fn commands_of(scene: Scene<'_>, number: usize) -> impl Iterator<Item = Ran<'_>> {
    scene.facts.events.iter().filter_map(move |event| match &event.fact {
        Fact::Commanded { oracle, step, output, ending } if *oracle == number => {
            let printed = scene.facts.outputs.get(output).map_or("", String::as_str);
            Some(Ran { step, at: event.at, result: ending.clone().map(|code| (code, printed)) })
        }
        _ => None,
    })
}

/// A value of any size, as part of a sentence.
fn brief(value: &serde_json::Value) -> String {
    format!("{:.200}", value.to_string())
}
