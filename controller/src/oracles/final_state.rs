//! What the nodes hold once the workload is over: the same on each, or what a command accepts.

use std::collections::BTreeMap;

use landfall_checker::Row;
use landfall_protocol::Refusal;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::spec::{
    Check, Collect, CommandResult, Ending, NEVER_AGREED, Oracle, OracleCommand, OracleContext,
    OracleKind, PlannedOracle, Properties, RunView, Subject, Violation, commands_of,
};
use crate::{
    base::{
        Anomaly, Category, Time,
        text::{brief, cut, seconds},
    },
    facts::Fact,
    proof::Sighting,
    syntax::Kinds,
    workloads::{Reads, WorkloadOptions},
};

pub const NAME: &str = "final-state";
const ONLY_THE_END: &str = "What was wrong only for a while is not seen.";

/// At the end, the nodes have to agree on every key, or a command has to find its invariant true
/// (`broken-invariant`). Nodes that still differ after `recover_within` are a FAIL with
/// `divergent-replicas` even without this oracle.
///
/// NATS and a Redis Cluster answer every read from a leader, so there the oracle is undecided
/// without `run`.
#[derive(Default, Deserialize, JsonSchema)]
pub struct FinalState {
    /// A command that runs for each node. It exits with 0, or prints what is wrong and exits with
    /// 1.
    run: Option<Vec<String>>,
    /// The command has to exit with 0 and print this text.
    equals: Option<String>,
    /// How long one run of a command may take. By default 60 s.
    timeout: Option<Time>,
}

impl Oracle for FinalState {
    fn check(&mut self, context: &OracleContext) -> Result<(), Refusal> {
        let WorkloadOptions { model, spec, .. } = context.workload;
        match &self.run {
            Some(words) => {
                OracleCommand::of(words, self.timeout).check("run", &[], context.cluster)
            }
            None if self.equals.is_some() => {
                Err(OracleKind::needs("`run`, whose output `equals` is about"))
            }
            None if spec.properties().reads == Reads::Consume => Err(OracleKind::needs(&format!(
                "`run` for a {model}, whose reads cannot be compared"
            ))),
            None => context.require_reads(),
        }
    }

    fn properties(&self) -> Properties {
        let usual = Properties::of(Subject::FinalState, &[Category::Membership]);
        Properties { is_plans_own: self.run.is_some(), needs_history: self.run.is_none(), ..usual }
    }

    fn collects(&self) -> Option<Collect> {
        let command = OracleCommand::of(self.run.as_ref()?, self.timeout);
        Some(Collect::OnNodes { command, node: None })
    }

    fn judge(&self, view: RunView, number: usize) -> Result<Check, String> {
        match self.run {
            Some(_) => invariant(view, number, self.equals.as_deref()),
            None => Ok(agreement(view)),
        }
    }
}

/// Every run ends by comparing the nodes, so a difference is a violation in any scenario.
pub fn unasked_divergence(planned: &[PlannedOracle], view: RunView) -> Option<Check> {
    let is_agreement = |it: &PlannedOracle| it.kind.to_string() == NAME && it.collects().is_none();
    let is_due = matches!(view.ending(), Ending::Diverged(..))
        && view.is_whole()
        && view.workload.properties().reads != Reads::Consume
        && !planned.iter().any(is_agreement);
    is_due.then(|| agreement(view).by(NAME, FinalState::default().properties()))
}

fn agreement(view: RunView) -> Check {
    let nodes = view.facts.serving_at_end().len();
    let (after, model) = (view.facts.workload().end, view.workload.spec);
    let is_read = |op: &Row| op.invoke_ts() >= after && op.succeeded() && !view.is_write(*op);
    let reads = Vec::from_iter(view.facts.operations().filter(is_read));
    let check = match view.ending() {
        _ if nodes < 2 => Check::unchecked("one node has nobody to agree with: give `run`"),
        Ending::Agreed(_)
            if view.driver().reads_only_on_leader() && !view.driver().has_own_reads() =>
        {
            Check::unchecked("the leader answers every node's reads: give `run`")
        }
        Ending::Agreed(_) => {
            Check::of(reads.len(), format!("all {nodes} nodes agree on every key"))
        }
        Ending::Diverged(at, cause) => {
            let key = view.facts.events.iter().find_map(|event| match &event.fact {
                Fact::Differed { key } => Some(key.as_str()),
                _ => None,
            });
            let sentence = format!("{} after the workload, {cause}.", seconds(at - after));
            let check = Check::of(reads.len(), &sentence);
            let own = view.facts.find(|fact| match fact {
                Fact::OwnStatesDiffered { states } => Some(states),
                _ => None,
            });
            if let Some((at, states)) = own {
                let violation = Violation {
                    key: key.into(),
                    ..Violation::new(Anomaly::DivergentReplicas, &sentence)
                };
                let seen = states.iter().map(|(node, state)| Sighting::new(node, at, brief(state)));
                return check.with([seen.fold(violation, Violation::seen)]).blind_to(ONLY_THE_END);
            }
            let last_reads = last_on_each_node(&reads, key);
            let mut values = last_reads.iter().map(|read| model.canonical(read.output()));
            let first = values.next();
            match values.any(|value| Some(value) != first) {
                true => check.with([Violation {
                    key: key.into(),
                    ..Violation::new(Anomaly::DivergentReplicas, &sentence).shown_by(last_reads)
                }]),
                false => check.undecided(Some("no two last reads in the history differ".into())),
            }
        }
        _ => Check::unchecked(NEVER_AGREED),
    };
    check.blind_to(ONLY_THE_END)
}

/// Of `key`, or without one of the key that was read last.
fn last_on_each_node<'a>(reads: &[Row<'a>], key: Option<&str>) -> Vec<Row<'a>> {
    // A transaction names its key in its step.
    let key_of =
        |read: &Row| read.key_name().map_or_else(|| read.input()[0][1].clone(), Value::from);
    let key = key.map(Value::from).or(reads.last().map(key_of));
    let of_key = reads.iter().filter(|read| Some(key_of(read)) == key);
    BTreeMap::from_iter(of_key.map(|read| (read.node_seen(), *read))).into_values().collect()
}

fn invariant(view: RunView, number: usize, equals: Option<&str>) -> Result<Check, String> {
    let (mut violations, mut checked, mut broken) = (Vec::new(), 0, None);
    for CommandResult { step, at, result } in commands_of(view, number) {
        let node = step.trim_start_matches("run-");
        let (code, printed) = match result {
            Ok((code, printed)) => (code, printed.trim()),
            Err(cause) => {
                broken.get_or_insert(cause);
                continue;
            }
        };
        let sentence = match (code, equals) {
            (0, Some(wanted)) if printed != wanted.trim() => {
                Some(format!("For {node} the command should have printed {wanted:?}."))
            }
            (0, _) => None,
            // A crash also exits with 1, and has printed no finding.
            (1, None) if !printed.is_empty() => {
                Some(format!("The command found fault with {node}."))
            }
            _ => {
                let cause = format!("for {node} it exited with code {code}, and gave no finding");
                broken.get_or_insert(cause);
                continue;
            }
        };
        let sighting = Sighting { node: node.into(), at, text: cut(printed, 2_000) };
        violations
            .extend(sentence.map(|it| Violation::new(Anomaly::BrokenInvariant, it).seen(sighting)));
        checked += 1;
    }
    // What it found on one node stands, however it fared on another.
    if let Some(cause) = broken.filter(|_| violations.is_empty()) {
        return Err(cause);
    }
    if checked < view.facts.serving_at_end().len() && violations.is_empty() {
        return Ok(Check::unchecked(NEVER_AGREED));
    }
    let summary = format!("it holds on {} of {checked} nodes", checked - violations.len());
    Ok(Check::of(checked, summary).with(violations).blind_to(ONLY_THE_END))
}
