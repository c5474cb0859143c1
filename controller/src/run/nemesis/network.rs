//! Lays out network faults on a cluster.

use std::slice;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fastrand::Rng;
use landfall_protocol::{Capability, Direction, LabNode, PacketEffect, PacketSelection, Target};

use super::layout::{Layout, pick, situation};
use crate::{
    network::{Cut, Naming, Network, Peers},
    plan::{Disturbance, Division, Fault, Partition},
    run::{cluster::Cluster, targets},
};

pub fn disturb(planned: &Disturbance, cluster: &Cluster, random: &mut Rng) -> Result<Layout> {
    let Disturbance { target, peers, fault } = planned;
    let mut picked = pick(&[target.clone(), peers.nodes.clone()], cluster, random)?;
    let (named, targets) = (picked.remove(1), picked.remove(0));
    let clients = cluster.client_addresses.iter().filter(|_| peers.clients);
    let peers = Peers {
        members: if peers.every_node { (0..cluster.nodes.len()).collect() } else { named },
        addresses: clients
            .map(|address| (*address).into())
            .chain(peers.addresses.clone())
            .collect(),
    };
    ensure!(
        cluster.naming == Naming::Address || peers.addresses.is_empty(),
        "the nodes share a network, so a fault's `peer` can name only nodes"
    );
    let network = network(cluster);
    let mut effects = network.disturb(&targets, &peers, fault, random);
    if may_cross_a_nat(cluster) {
        network.trace(
            &mut effects,
            &peers.links(&targets, fault.packets.direction),
            &fault.packets,
        );
    }
    Ok(Layout::on(targets, effects))
}

pub fn partition(planned: &Partition, cluster: &Cluster, random: &mut Rng) -> Result<Layout> {
    let Cut { targets, cut_off, links } = match &planned.division {
        Division::Shape(shape, target) => {
            let targets = pick(slice::from_ref(target), cluster, random)?.concat();
            shape.cut(cluster.nodes.len(), &targets, random)?
        }
        Division::Groups(groups) => Cut::between(&pick(groups, cluster, random)?),
        Division::Links(arrows) => {
            let situation = situation(arrows.iter().flat_map(|one| [&one.from, &one.to]), cluster);
            targets::pick_links(arrows, &situation, random).map_err(|why| anyhow!(why))?
        }
    };
    let holds_clients =
        |node: &&LabNode| node.addresses.iter().any(|it| cluster.client_addresses.contains(it));
    let goes_by_address = cluster.naming == Naming::Address && planned.packets.ports.is_empty();
    if let Some(node) = cluster.nodes.iter().find(holds_clients).filter(|_| goes_by_address) {
        bail!(
            "the clients send from the address of {}, and would be cut off with it; give the fault \
             the nodes' own `port`, or run from another host",
            node.name
        );
    }
    let network = network(cluster);
    let mut effects = network.cut(&links, &planned.packets);
    if may_cross_a_nat(cluster) {
        network.trace(&mut effects, &links, &planned.packets);
    }
    Ok(Layout { targets, must_hit: cut_off, links, effects })
}

/// Between the nodes of a lab or of one namespace lies nothing that could disguise them.
fn may_cross_a_nat(cluster: &Cluster) -> bool {
    !cluster.plan.is_lab() && cluster.naming == Naming::Address
}

/// A namespace's first network fault is slow to prepare. One that is never armed takes that
/// slowness out of the planned ones, which then start on time.
pub fn warm_up(faults: &[Fault], cluster: &Cluster) -> Result<()> {
    let needed = faults.iter().any(|fault| fault.action.needs().contains(&Capability::Drop));
    if !needed || !cluster.plan.is_lab() || cluster.naming != Naming::Address {
        return Ok(());
    }
    let peers = cluster.client_addresses.iter().map(|address| (*address).into()).collect();
    let packets = PacketSelection { peers, direction: Direction::In, ..Default::default() };
    let watch = PacketEffect::Watch { settle: 0 }.on(packets);
    let agent = &cluster.fleet.stations()[0].agent;
    for node in &cluster.nodes {
        agent
            .prepare(Target::Node(node.name.clone()), watch.clone())
            .and_then(|fault| agent.heal(&[fault]))
            .with_context(|| format!("cannot set {} up for network faults", node.name))?;
    }
    Ok(())
}

fn network(cluster: &Cluster) -> Network {
    Network::of(&cluster.nodes, cluster.naming)
}
