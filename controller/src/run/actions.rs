//! Carries out an operator's action on its nodes, with the change of members that it makes.

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use landfall_protocol::{CommandFolder, Fault, Nanos};

use super::{
    cluster::{LiveCluster, output_of},
    set_up::NodeCommand,
};
use crate::{
    agents::Prepared,
    base::NodeId,
    cluster::{MemberChange, OperatorAction},
    faults::{ClusterView, Effect, Selector},
};

impl LiveCluster<'_> {
    /// The nodes on which it runs, one after another.
    pub fn nodes_for(&self, action: &OperatorAction, random: &mut Rng) -> Result<Vec<NodeId>> {
        let on = action.on.as_str();
        if action.change == Some(MemberChange::Add) {
            let is_wanted = |node: &&NodeId| {
                on == "spare" || ***node == *on || self.plan.role_of(node).name == on
            };
            let mut unused =
                self.plan.spares.iter().filter(|node| self.last_launch(node).is_none());
            return Ok(vec![unused.find(is_wanted).context("no spare node is left")?.clone()]);
        }
        let selector = if on == "any" { Selector::Random } else { on.into() };
        let state = self.state(std::slice::from_ref(&selector));
        let among = if let Selector::Named(_) = selector { &state.nodes } else { &state.serving };
        let picked = state.pick_among(among.clone(), &[vec![selector]], random);
        Ok(picked.map_err(anyhow::Error::msg)?.concat())
    }

    /// `number` is the action's place in its scenario.
    pub fn act(&self, action: &OperatorAction, number: usize, node: &NodeId) -> Result<()> {
        let mut members = self.members();
        if !members.contains(node) {
            members.push(node.clone());
        }
        let run = || {
            let (words, log) = (&action.run[..], format!("action-{number}-{node}"));
            let (members, folder, timeout) = (&members[..], CommandFolder::Scratch, action.timeout);
            self.execute(NodeCommand { words, node, members, folder, log, timeout })
        };
        let Some(change) = action.change else { return run() };
        if change != MemberChange::Add {
            self.set_member(node, false);
        }
        match change {
            MemberChange::Add => run()?,
            MemberChange::Remove => return run().and(self.kill(node)),
            MemberChange::Replace => self.kill(node).and_then(|()| run())?,
        }
        self.set_up(node, &members)?;
        self.start_node(node, &members, &action.first_arguments)?;
        self.await_joining(node).map(|()| self.set_member(node, true))
    }

    fn kill(&self, node: &NodeId) -> Result<()> {
        let prepared = Prepared::new(self.fleet, vec![Effect::on(node, Fault::Kill)])?;
        prepared.arm(Nanos::MAX)?;
        Ok(prepared.heal().map(drop)?)
    }

    fn await_joining(&self, node: &NodeId) -> Result<()> {
        let (timeout, output) = (self.plan.ready_within, || output_of(node, &self.recorder.files));
        let require_no_exit = || match self.recorder.exited().get(node) {
            Some(exit) => bail!("{node} {exit} as it joined. {}", output()),
            None => Ok(()),
        };
        if !self.plan.role_of(node).serves_clients {
            return require_no_exit();
        }
        let mut client = self.client(node);
        let served =
            self.retry(node, self.fleet.after(timeout), || client.ready(), require_no_exit)?;
        let Err(error) = served else { return Ok(()) };
        let timeout = humantime::format_duration(timeout);
        bail!("{node} did not serve within {timeout} of joining ({}). {}", error.message, output())
    }
}
