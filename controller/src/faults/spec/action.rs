//! What a checked fault does: from a running cluster to effects on single nodes.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use landfall_protocol::{
    Capability, Fault, Launch, PacketEffect, PacketFault, Resource, Stop, Target, Trace,
};

use super::selector::{ClusterState, Selector};
use crate::{
    base::{Link, NodeId},
    cluster::{Cluster, Provisioned, Surroundings},
};

#[derive(Clone)]
pub struct Action {
    pub needs: Needs,
    /// How it asks nodes to end, if it does.
    pub stop: Option<Stop>,
    /// In place of its kind's.
    pub taxdc: Option<&'static str>,
    /// A node counts as hit when its packets were hit at their other end.
    pub hits_at_either_end: bool,
    /// Its targets run another program or other settings from then on.
    pub relaunches: bool,
    pub(super) lay_out: Arc<LayOut>,
}

type LayOut = dyn Fn(&mut Placement) -> Result<Layout> + Send + Sync;

/// What it takes of hosts and nodes.
#[derive(Clone, Default)]
pub struct Needs {
    pub capabilities: Vec<Capability>,
    /// What each data folder has to be on.
    pub volume: Option<VolumeNeed>,
    /// The agent has to reach the nodes' files.
    pub files: bool,
    /// A cgroup on which this can be limited.
    pub limit: Option<Resource>,
    /// A program on the nodes' hosts, other than their own.
    pub program: Option<String>,
    /// Why it is only for nodes that Landfall starts.
    pub own_nodes: Option<&'static str>,
    /// Its targets have to be pods.
    pub pods: bool,
    /// It is on the packets between clients and nodes.
    pub client_packets: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum VolumeNeed {
    Any,
    Journalled,
    /// One that has a block device.
    Real,
}

/// A fault with its nodes picked.
#[derive(Default)]
pub struct Layout {
    pub targets: Vec<NodeId>,
    /// The nodes on which something has to land.
    pub must_hit: Vec<NodeId>,
    /// Those that it cuts.
    pub links: Vec<Link>,
    /// They are armed together, when the fault begins.
    pub effects: Vec<Effect>,
    pub healed: Healed,
    /// What follows their heal.
    pub steps: Vec<Step>,
}

/// When a fault's first effects are healed.
#[derive(Clone, Copy, Default)]
pub enum Healed {
    #[default]
    AtPlannedEnd,
    /// Once they have ended by themselves.
    WhenOver,
    /// At the first of the two.
    WhenOverOrAtPlannedEnd,
    After(Duration),
}

pub enum Step {
    /// Arms effects that end by themselves, and waits for that.
    Run(Vec<Effect>),
    AwaitPlannedEnd,
    /// Gives a restarted node this long to serve again.
    AwaitService(NodeId, Duration),
    /// Pauses each other node that comes to lead, until this one does or the fault's time is up.
    Elect(NodeId),
}

/// An agent knows single effects on single targets.
pub struct Effect {
    /// What evidence calls the target.
    pub node: NodeId,
    pub target: Target,
    pub fault: Fault,
}

impl Effect {
    pub fn on(node: &NodeId, fault: Fault) -> Self {
        Self { node: node.clone(), target: node.target(), fault }
    }

    pub fn watches(&self) -> bool {
        matches!(self.fault, Fault::Packets(PacketFault { effect: PacketEffect::Watch { .. }, .. }))
    }

    pub fn flaps(&self) -> bool {
        matches!(&self.fault, Fault::Packets(fault) if fault.packets.flap.is_some())
    }

    pub fn trace(&self) -> Option<&Trace> {
        if let Fault::Packets(fault) = &self.fault { fault.packets.trace.as_ref() } else { None }
    }

    /// It is there for its trace alone, and is no part of the fault's evidence.
    pub fn only_traces(&self) -> bool {
        let observes = |fault: &PacketFault| fault.effect == PacketEffect::Observe;
        self.trace().is_some() && matches!(&self.fault, Fault::Packets(fault) if observes(fault))
    }
}

/// A running cluster, as a fault that is about to begin sees it.
pub trait ClusterView {
    fn plan(&self) -> &Cluster;

    fn provisioned(&self) -> &Provisioned;

    /// It waits a while for an election.
    fn await_leader(&self) -> Option<NodeId>;

    /// The nodes that belong to the cluster now.
    fn members(&self) -> Vec<NodeId> {
        self.plan().first_members()
    }

    /// The nodes that an action is adding or replacing. They are targets only by name.
    fn joining(&self) -> Vec<NodeId> {
        Vec::new()
    }

    /// The nodes whose program should be running, and is not.
    fn stopped(&self) -> Vec<NodeId>;

    /// What a node was last started with.
    fn last_launch(&self, node: &NodeId) -> Option<Launch>;

    /// One of the plan's programs as a node's host has it, with nothing but a `PATH`.
    fn launch_of(&self, program: &str, node: &NodeId) -> Result<Launch>;

    fn fill(&self, template: &str, node: &NodeId) -> String {
        let members = self.members();
        self.plan().fill(template, Surroundings::new(&self.provisioned().nodes, &members), node)
    }

    /// Waits for a leader, if one of the selectors depends on it.
    fn state(&self, selectors: &[Selector]) -> ClusterState {
        let needs_leader =
            selectors.iter().any(|one| matches!(one, Selector::Leader | Selector::Follower));
        let leader = needs_leader.then(|| self.await_leader()).flatten();
        let (plan, mut nodes) = (self.plan(), self.members());
        let serving = plan.serving(&nodes);
        nodes.extend(
            self.joining()
                .into_iter()
                .filter(|node| selectors.contains(&Selector::Named(node.clone()))),
        );
        let roles =
            nodes.iter().map(|node| (node.clone(), plan.role_of(node).name.clone())).collect();
        ClusterState { serving, nodes, roles, leader, stopped: self.stopped() }
    }
}

/// What a fault is laid out with.
pub struct Placement<'a> {
    pub cluster: &'a dyn ClusterView,
    pub target: Vec<Selector>,
    /// The fault's, counted from 1.
    pub number: usize,
    pub random: Rng,
}

impl Action {
    pub fn new(
        capabilities: &[Capability],
        lay_out: impl Fn(&mut Placement) -> Result<Layout> + Send + Sync + 'static,
    ) -> Self {
        let needs = Needs { capabilities: capabilities.into(), ..Needs::default() };
        let lay_out = Arc::new(lay_out);
        Self {
            needs,
            stop: None,
            taxdc: None,
            hits_at_either_end: false,
            relaunches: false,
            lay_out,
        }
    }

    /// One effect on each target, for as long as the plan says.
    pub fn on_each(
        capabilities: &[Capability],
        fault: impl Fn(&mut Placement, &NodeId) -> Fault + Send + Sync + 'static,
    ) -> Self {
        Self::new(capabilities, move |placement| {
            let targets = placement.targets()?;
            let effects =
                targets.iter().map(|node| Effect::on(node, fault(placement, node))).collect();
            Ok(Layout::on(targets, effects))
        })
    }
}

impl Layout {
    /// For a fault that cuts no links, and has to land on each target.
    pub fn on(targets: Vec<NodeId>, effects: Vec<Effect>) -> Self {
        Self { must_hit: targets.clone(), targets, effects, ..Self::default() }
    }
}

impl Placement<'_> {
    /// In the order in which they were written.
    pub fn targets(&mut self) -> Result<Vec<NodeId>> {
        let groups = Vec::from_iter(self.target.iter().map(|selector| vec![selector.clone()]));
        Ok(self.pick(&groups)?.concat())
    }

    /// The nodes of each group. No node is picked twice.
    pub fn pick(&mut self, groups: &[Vec<Selector>]) -> Result<Vec<Vec<NodeId>>> {
        self.cluster
            .state(&groups.concat())
            .pick(groups, &mut self.random)
            .map_err(anyhow::Error::msg)
    }
}

/// The name of the log that a fault's program writes for one of its targets.
pub fn command_log(fault: usize, node: &str) -> String {
    format!("fault-{fault}-{node}")
}
