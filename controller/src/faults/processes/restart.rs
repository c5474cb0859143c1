//! Restarts. A graceful one is a stop and a start, and a rolling one repeats that for each node.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use landfall_protocol::{Capability, Fault, Launch, Refusal, Stop};
use schemars::JsonSchema;
use serde::Deserialize;

use super::GracefulStop;
use crate::{
    base::{NodeId, Time},
    faults::spec::{Action, Effect, FaultContext, FaultSpec, Healed, Invocation, Layout, Step},
};

/// # Restarts
///
/// A restart with `start` tests an upgrade, a rollback or mixed versions. The change stays through
/// later restarts, unless `for` undoes it. `landed` counts the new processes, and `read_back` names
/// what each one runs.
#[derive(Deserialize, JsonSchema)]
pub struct Restart {
    /// Another command, written as the cluster's.
    start: Option<Vec<String>>,
    /// Environment variables to add or replace.
    env: Option<BTreeMap<String, String>>,
    /// Ends the node with a graceful stop, and not with a kill.
    #[serde(default)]
    graceful: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct Rolling {
    /// How long each node may take to serve again. By default the cluster's.
    ready_within: Option<Time>,
}

/// All targets at once. A change is undone by another restart if the fault lasts.
impl FaultSpec for (Restart, GracefulStop) {
    fn action(self, context: &FaultContext) -> Result<Action, Refusal> {
        let (changes, is_undone) =
            (self.0.start.is_some() || self.0.env.is_some(), !context.lasts.is_zero());
        let action = restarting(self.0, self.1, None, is_undone, context)?;
        let cause = "`for` says when to undo `start` or `env`, and there is neither";
        let help = "to keep a node down, use `kill` or `stop`";
        Refusal::unless(changes || !is_undone, "for", cause, help).map(|()| action)
    }
}

impl FaultSpec for (Restart, GracefulStop, Rolling) {
    fn action(self, context: &FaultContext) -> Result<Action, Refusal> {
        let timeout = self.2.ready_within.unwrap_or(Time(context.cluster.ready_within));
        restarting(self.0, self.1, Some(timeout.positive("ready_within")?), false, context)
    }
}

/// With `rolling`, the targets take turns, and each gets that long to serve again.
fn restarting(
    Restart { start, env, graceful }: Restart,
    stop: GracefulStop,
    rolling: Option<Duration>,
    is_undone: bool,
    context: &FaultContext,
) -> Result<Action, Refusal> {
    for (key, is_given) in [("signal", stop.signal.is_some()), ("grace", stop.grace.is_some())] {
        let cause = format!("`{key}` has no meaning for a restart that kills");
        Refusal::unless(graceful || !is_given, key, cause, "add `graceful = true`")?;
    }
    let stop = graceful.then(|| stop.planned(Stop::GRACE)).transpose()?;
    let changes = start.is_some() || env.is_some();
    let change =
        changes.then(|| Invocation::check("start", start, env, context.cluster)).transpose()?;
    let program = change.as_ref().and_then(|it| it.words.first().cloned());
    let own_stop = stop.clone();
    let mut action = Action::new(&[Capability::Kill], move |placement| {
        let (targets, cluster, mut steps) = (placement.targets()?, placement.cluster, Vec::new());
        let changed = |node: &NodeId| {
            let launch = |it: &Invocation| it.launch(cluster.last_launch(node), cluster, node);
            change.as_ref().map(launch).transpose()
        };
        for nodes in targets.chunks(if rolling.is_some() { 1 } else { targets.len() }) {
            steps.extend(restart(nodes, own_stop.as_ref(), changed)?);
            steps.extend(rolling.map(|timeout| Step::AwaitService(nodes[0].clone(), timeout)));
        }
        if is_undone {
            steps.push(Step::AwaitPlannedEnd);
            let unchanged = |node: &NodeId| Ok(cluster.last_launch(node));
            steps.extend(restart(&targets, own_stop.as_ref(), unchanged)?);
        }
        let Step::Run(first) = steps.remove(0) else { unreachable!("a restart comes first") };
        Ok(Layout { healed: Healed::WhenOver, steps, ..Layout::on(targets, first) })
    });
    action.taxdc = changes.then_some(if program.is_some() { "upgrade" } else { "config" });
    action.needs.own_nodes = changes
        .then_some("it restarts a node with another `start` or `env`, which its manager decides");
    (action.stop, action.needs.program, action.relaunches) = (stop, program, changes);
    Ok(action)
}

/// `launch` gives what a node is to run from now on, if that changes.
fn restart(
    nodes: &[NodeId],
    stop: Option<&Stop>,
    launch: impl Fn(&NodeId) -> Result<Option<Launch>>,
) -> Result<Vec<Step>> {
    let stops = stop
        .map(|stop| nodes.iter().map(|node| Effect::on(node, Fault::Stop(stop.clone()))).collect());
    let plain = if stop.is_some() { Fault::Start } else { Fault::Restart };
    let start = |node| Ok(Effect::on(node, launch(node)?.map_or(plain.clone(), Fault::Relaunch)));
    let starts = nodes.iter().map(start).collect::<Result<_>>()?;
    Ok(stops.into_iter().chain([starts]).map(Step::Run).collect())
}
