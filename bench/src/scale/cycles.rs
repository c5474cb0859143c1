//! Arms and heals faults of many kinds on one serving agent, and looks for what they leave in it.

use std::{
    net::{IpAddr, UdpSocket},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use landfall_protocol::{
    CallEffect, CallSelection, Connection, Fault, LabNetwork, Launch, Limit, PacketEffect,
    PacketSelection, Resource, Target,
};

use super::resources::Resources;
use crate::{
    agent::Agent,
    network::link::{LISTED, Link},
    table::{Row, SECONDS},
};

const NODE: &str = "a";
/// Of 100 cycles each. That many run on one connection, and as many again on a new one each.
const ROUNDS: usize = 50;

/// The faults that are not on the lab node hit this, and are checked against what arrives.
pub struct Traffic {
    link: Link,
    sender: UdpSocket,
    receiver: UdpSocket,
}

pub fn measure(program: &Path) -> Result<Vec<Row>> {
    let (mut agent, traffic, began) = (Agent::start(program)?, Traffic::new()?, Instant::now());
    let pid = agent.pid();
    let rounds = |agent: &Agent, count| (0..count).try_for_each(|_| traffic.round(agent));
    start_lab(&agent.connection)?;
    rounds(&agent, 2)?;
    let early = Resources::of(pid)?;
    rounds(&agent, ROUNDS - 2)?;
    let mut rows = Resources::of(pid)?.beside(&early, "5,000 cycles on a connection", "after 200");

    agent.disconnect()?;
    let early = Resources::of(pid)?;
    for _ in 0..ROUNDS {
        agent.reconnect()?;
        start_lab(&agent.connection)?;
        rounds(&agent, 1)?;
        agent.disconnect()?;
    }
    rows.extend(Resources::of(pid)?.beside(&early, "5,000 more on 50 connections", "before"));
    rows.push(Row::new("Those 10,000 cycles", began.elapsed().as_secs_f64(), SECONDS));
    Ok(rows)
}

pub fn start_lab(connection: &Connection) -> Result<()> {
    connection.create_limitable_lab(vec![NODE.into()], LabNetwork::Bridge, vec![Resource::Cpu])?;
    let (program, arguments) = ("/bin/sleep".into(), vec!["600".into()]);
    Ok(connection.start_node(NODE, Some(Launch { program, arguments, ..Launch::default() }))?)
}

impl Traffic {
    pub fn new() -> Result<Self> {
        let link = Link::new()?;
        let (sender, receiver) = link.udp_to(LISTED)?;
        receiver.set_read_timeout(Some(Duration::from_secs(5)))?;
        Ok(Self { link, sender, receiver })
    }

    /// 100 cycles.
    pub fn round(&self, agent: &Agent) -> Result<()> {
        let fail = |syscall| CallEffect::fail("EIO").on(CallSelection::every(syscall));
        let limit = Fault::Limit(Limit { resource: Resource::Cpu, amount: 500_000, path: None });
        let on_node = [fail("fsync"), fail("write"), Fault::Observe, limit, Fault::Kill];
        let on_node = on_node.into_iter().chain([Fault::Restart]).chain(vec![Fault::Pause; 4]);
        for fault in on_node {
            let evidence = agent.heal(agent.arm_on(Target::Node(NODE.into()), fault)?)?;
            ensure!(evidence.gaps.is_empty(), "{evidence:?}");
        }
        let delay = PacketEffect::Delay { by: 1_000, jitter: 0, queue: None };
        for effect in [PacketEffect::Drop; 88].into_iter().chain([delay; 2]) {
            let packets = PacketSelection {
                peers: vec![IpAddr::from(LISTED.v4()).into()],
                ..Default::default()
            };
            let fault = agent.arm(&self.link, effect.on(packets))?;
            self.sender.send(&[u8::from(effect == delay)])?;
            if effect == delay {
                let mut first = [0];
                self.receiver.recv(&mut first)?;
                ensure!(first == [1], "a packet that was dropped has arrived");
            }
            let evidence = agent.heal(fault)?;
            ensure!(evidence.landed == 1 && evidence.doubts().is_empty(), "{evidence:?}");
        }
        Ok(())
    }
}
