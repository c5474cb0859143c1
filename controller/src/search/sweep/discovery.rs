//! From the observed run to the fault points.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::observed_calls::{Calls, ObservedCalls};
use crate::{
    base::Role,
    facts::{Fact, Phase},
    judge::{Action, Call, Point, Site},
    store::{RunFiles, load_facts},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Discovery {
    pub points: Vec<Point>,
    pub blind_spots: BTreeSet<String>,
    /// Work on the nodes' data that gives no point. `None` if that was not looked for.
    #[serde(default)]
    pub out_of_reach: Option<BTreeSet<String>>,
}

impl Discovery {
    pub fn of(files: &RunFiles) -> Result<Self> {
        let facts = load_facts(files)?;
        let (killed_at, killed) = facts
            .find(|fact| match fact {
                Fact::FaultArmed { targets, .. } => Some(targets),
                _ => None,
            })
            .context("the observed run did not get as far as its restart")?;
        let [steady, restart, start_up] = [Phase::Steady, Phase::Restart, Phase::StartUp]
            .map(|phase| ObservedCalls::load(files, phase, facts.nodes()));
        let (steady, restart, start_up) = (steady?, restart?, start_up?);
        let nodes =
            facts.node_ids().filter(|node| facts.is_member(node, killed_at..=killed_at)).count();
        let serving = facts.serving(killed_at..=killed_at);
        let leader = facts.leaders().filter(|(at, ..)| *at < killed_at && nodes > 1).last();
        let leader = leader.map(|(_, node, _)| &**node);

        let roles = match leader {
            Some(_) if serving.len() > 1 => vec![Role::Leader, Role::Follower],
            Some(_) => vec![Role::Leader],
            None => vec![Role::Any],
        };
        let (mut points, busy) = (Vec::new(), steady.calls(|_| true));
        for role in roles.iter().copied().chain((nodes > 1).then_some(Role::All)) {
            // A node without clients is never picked as a follower.
            let can_be_picked =
                |node: &str| role != Role::Follower || serving.contains(&node.into());
            let mut own = steady.calls(|node| plays(node, role, leader) && can_be_picked(node));
            // Points are neighbours by their file, so one example stands for a class in every role.
            own.iter_mut().for_each(|(key, (call, _))| call.clone_from(&busy[key].0));
            points.extend(on_calls(role, own, |_, count| repeated(count)));
        }
        points.extend(on_links(&steady, &roles, leader, nodes));
        // Once it serves again, a restarted node goes on with the calls of the steady state.
        let restarted = restart.calls(|node| killed.iter().any(|one| one == node));
        points.extend(on_calls(Role::Any, restarted, |call, count| {
            let is_busy = busy.contains_key(&(call.syscall.clone(), call.class()));
            if is_busy { (1..=count.min(2)).collect() } else { passing(count) }
        }));
        points.extend(on_calls(Role::Any, start_up.calls(|_| true), |_, count| passing(count)));
        let observed = [steady, restart, start_up];
        let blind_spots = observed.iter().flat_map(ObservedCalls::blind_spots).collect();
        let out_of_reach = Some(observed.iter().flat_map(ObservedCalls::out_of_reach).collect());
        Ok(Self { points, blind_spots, out_of_reach })
    }
}

fn plays(node: &str, role: Role, leader: Option<&str>) -> bool {
    match role {
        Role::Leader => leader == Some(node),
        Role::Follower => leader != Some(node),
        Role::Any | Role::All => true,
    }
}

/// Which to try of calls that go on for as long as the load does.
fn repeated(count: u64) -> BTreeSet<u64> {
    [1, 2, count / 4].into_iter().filter(|nth| (1..=count).contains(nth)).collect()
}

/// The same for calls that come to an end.
fn passing(count: u64) -> BTreeSet<u64> {
    if count <= 4 { (1..=count).collect() } else { [1, count.div_ceil(2), count].into() }
}

fn on_calls(
    role: Role,
    calls: Calls,
    occurrences: impl Fn(&Call, u64) -> BTreeSet<u64>,
) -> Vec<Point> {
    // Only the power goes for all nodes at once.
    let actions = if role == Role::All { &[Action::PowerLoss][..] } else { &Action::ON_CALLS };
    let mut points = Vec::new();
    for (call, count) in calls.into_values() {
        for nth in occurrences(&call, count) {
            let site = Site::Call(Call { nth, ..call.clone() });
            points.extend(actions.iter().map(|&action| Point { role, site: site.clone(), action }));
        }
    }
    points
}

fn on_links(
    steady: &ObservedCalls,
    roles: &[Role],
    leader: Option<&str>,
    nodes: usize,
) -> Vec<Point> {
    let talks =
        |from, to| steady.has_traffic(|it| plays(it, from, leader), |it| plays(it, to, leader));
    let mut points = Vec::new();
    for &role in roles {
        let mut add = |action, peer, sends| {
            points.push(Point { role, site: Site::Link { peer, sends }, action });
        };
        let (sends, gets) = (talks(role, Role::All), talks(Role::All, role));
        // Of two nodes, each one's links are the other's.
        if (sends || gets) && (nodes > 2 || role != Role::Follower) {
            add(Action::CutBothWays, Role::All, true);
            let ways = [(true, sends), (false, gets)].into_iter().filter(|(_, is_used)| *is_used);
            ways.for_each(|(sends, _)| add(Action::CutOneWay, Role::All, sends));
        }
        let peer = if role == Role::Any { Role::Any } else { Role::Follower };
        if nodes > 2 && (talks(role, peer) || talks(peer, role)) {
            add(Action::CutPartly, peer, true);
        }
    }
    points
}
