//! Network faults. Kernel programs on a namespace's interfaces pick packets, and either drop them
//! or send them on a detour through the agent.

mod clsact;
mod conntrack;
mod counts;
mod detour;
mod engine;
mod hooks;
mod idle;
mod interfaces;
mod owners;
mod probe;
mod rule;
mod strays;
mod translations;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, thread, time::Duration};

use anyhow::Result;
use landfall_protocol::{Evidence, Fault, Move, PacketEffect, PacketFault, Peer, Target};
use parking_lot::Mutex;

use self::{
    engine::Engine,
    owners::{Parties, Party},
    strays::Strays,
};
use super::{Family, FaultContext, Injector, Mechanism, OnRestart};
use crate::{
    safety::{Lease, UndoKind},
    sys::Netns,
    target::guard_host_network,
};

pub const FAMILY: Family = Family {
    mechanism: |fault| match fault {
        Fault::Packets(options) => Some(Box::new(options)),
        _ => None,
    },
    probes: probe::PROBES,
    undo_kinds: &[UndoKind::of::<clsact::JournalledFilter>()],
    helpers: &[],
};

/// How long the hooks stay on a namespace outside a lab, in case another fault follows.
const LINGER: Duration = Duration::from_secs(2);
/// The sockets of a service's earlier incarnations still send for a while.
const COPIES_KEPT: usize = 3;

impl Mechanism for PacketFault {
    fn other_targets(&mut self) -> &mut [Target] {
        &mut self.packets.peer_targets
    }

    fn peers(&self) -> &[Peer] {
        &self.packets.peers
    }

    fn on_restart(&self) -> OnRestart {
        // What a receiver did not watch was cut at its sender, or the link is in doubt for that.
        let only_watches =
            matches!(self.effect, PacketEffect::Watch { .. }) && !self.packets.at_both_ends;
        let is_on_network = self.packets.peer_targets.is_empty();
        OnRestart::Rearm { kept: COPIES_KEPT, only_watches, is_on_network }
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let FaultContext { nodes, target, state, .. } = context;
        self.check()?;
        let (netns, is_whole_namespace) = (nodes.netns(target)?, nodes.has_own_network(target));
        let party = |target: &Target, processes| {
            let name =
                if let Target::Node(name) = target { name.clone() } else { target.to_string() };
            Party { name, processes }
        };
        let peer_targets = &self.packets.peer_targets;
        let peers = peer_targets.iter().map(|peer| Ok(party(peer, nodes.members(peer)?)));
        let mut parties = Parties { target: None, peers: peers.collect::<Result<_>>()? };
        if self.effect == PacketEffect::Observe {
            // What changes nothing needs no guard.
            let members = (!is_whole_namespace).then(|| nodes.members(target)).transpose()?;
            parties.target = members.map(|members| party(target, members));
        } else if is_whole_namespace {
            // The peers are all that narrows the fault, so they are guarded as its targets.
            peer_targets.iter().try_for_each(|peer| nodes.processes(peer).map(drop))?;
            guard_host_network(&netns, &self.packets, nodes.peer)?;
        } else {
            parties.target = Some(party(target, nodes.processes(target)?));
        }
        // A node's services are a NAT that lies outside its pods.
        let outside = nodes.pod(target).ok().map(|_| Netns::open("/proc/1/ns/net".as_ref()));
        let (fault, moved) = as_it_applies(self, &state.moves);
        let prepared = state.network.prepare(&netns, outside.transpose()?, parties, &fault)?;
        Ok(Box::new(NetworkFault { moved, ..prepared }))
    }
}

/// The fault with its peers where they are now, and the first address of each that has moved.
fn as_it_applies(fault: &PacketFault, moves: &[Move]) -> (PacketFault, BTreeMap<IpAddr, IpAddr>) {
    let (mut fault, mut moved) = (fault.clone(), BTreeMap::new());
    for peer in &mut fault.packets.peers {
        if let Some(Move { first, now, .. }) = moves.iter().rfind(|it| *peer == it.first.into()) {
            *peer = (*now).into();
            moved.insert(*now, *first);
        }
    }
    if fault.packets.at_both_ends && matches!(fault.effect, PacketEffect::Watch { .. }) {
        fault.effect = PacketEffect::Drop;
    }
    (fault, moved)
}

/// The engines that one connection's faults share.
#[derive(Default)]
pub struct Engines {
    in_lab: Vec<Arc<Mutex<Engine>>>,
    elsewhere: Vec<Arc<Mutex<Engine>>>,
    pub strays: Strays,
}

impl Engines {
    fn prepare(
        &mut self,
        netns: &Netns,
        outside: Option<Netns>,
        parties: Parties,
        fault: &PacketFault,
    ) -> Result<NetworkFault> {
        let by_owner = parties.target.is_some();
        let parties = Some(parties).filter(|parties| by_owner || !parties.peers.is_empty());
        let keys = parties.as_ref().map(Parties::keys);
        // Sockets are followed on the addresses of now, and the senders to a watcher know no
        // others.
        let relies_on_addresses =
            keys.is_some() || matches!(fault.effect, PacketEffect::Watch { .. });
        let addresses = relies_on_addresses.then(|| netns.addresses()).transpose()?;
        let addresses = addresses.map(|addresses| (netns.clone(), addresses));
        let engine = match &parties {
            Some(parties) => Arc::new(Mutex::new(Engine::start(netns, outside, Some(parties))?)),
            None => self.with_room(netns, outside)?,
        };
        let (slot, lease) = engine.lock().admit(fault, by_owner)?;
        Ok(NetworkFault {
            engine,
            slot,
            lease,
            fault: fault.clone(),
            parties: parties.zip(keys),
            addresses,
            strays: self.strays.clone(),
            moved: BTreeMap::new(),
        })
    }

    fn with_room(&mut self, netns: &Netns, outside: Option<Netns>) -> Result<Arc<Mutex<Engine>>> {
        let engines = if netns.origin().is_some() { &mut self.elsewhere } else { &mut self.in_lab };
        if let Some(engine) = engines.iter().rfind(|engine| engine.lock().has_room_in(netns)) {
            return Ok(engine.clone());
        }
        Ok(engines.push_mut(Arc::new(Mutex::new(Engine::start(netns, outside, None)?))).clone())
    }

    /// Unhooks the namespaces that have gone without a fault for long enough, and says when to
    /// call again.
    pub fn release_idle(&mut self) -> Option<Duration> {
        self.elsewhere.retain(|engine| engine.lock().idle_for() < LINGER);
        (!self.elsewhere.is_empty()).then_some(LINGER / 4)
    }

    /// Call it before the lab is destroyed. It unhooks all nodes at once, since each unhooking
    /// waits for a grace period of the kernel's.
    pub fn forget_lab(&mut self) {
        thread::scope(|scope| {
            for engine in self.in_lab.drain(..) {
                // If no thread starts, the engine is dropped here.
                _ = thread::Builder::new().spawn_scoped(scope, || drop(engine));
            }
        });
    }
}

struct NetworkFault {
    engine: Arc<Mutex<Engine>>,
    slot: u32,
    lease: Arc<Lease>,
    fault: PacketFault,
    parties: Option<(Parties, Vec<Option<u64>>)>,
    addresses: Option<(Netns, Vec<IpAddr>)>,
    strays: Strays,
    /// The controller knows a peer by its first address.
    moved: BTreeMap<IpAddr, IpAddr>,
}

impl Injector for NetworkFault {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn apply(&mut self) -> Result<()> {
        if self.fault.effect != PacketEffect::ResetIdle {
            return Ok(());
        }
        let owner = self.parties.as_ref().and_then(|(parties, _)| parties.target.as_ref());
        let netns = self.engine.lock().netns.clone();
        idle::probe(&netns, &self.fault, owner.map(|party| &party.processes))
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let mut engine = self.engine.lock();
        let mut counts = engine.release(self.slot)?;
        self.strays.add(std::mem::take(&mut counts.strays));
        let mut evidence = counts.into_evidence(engine.hooks.kind(), self.fault.effect, |peer| {
            let name = self.parties.as_ref().and_then(|(parties, _)| parties.name_peer(peer));
            let address = IpAddr::from(peer);
            name.unwrap_or_else(|| self.moved.get(&address).unwrap_or(&address).to_string())
        });
        let moved = self.moved.iter().filter(|(now, first)| now != first);
        evidence
            .read_back
            .extend(moved.map(|(now, first)| format!("{first} stands for its replacement, {now}")));
        if self.lease.was_armed() {
            evidence.gaps.extend(engine.gaps_since(self.lease.record().start));
        }
        if let (Some((parties, keys)), Some(owners)) = (&self.parties, &engine.socket_owners) {
            evidence.gaps.extend(parties.gaps(keys, &engine.netns, owners)?);
        }
        if let Some((netns, known)) = &self.addresses {
            let added = netns.addresses()?.into_iter().filter(|address| !known.contains(address));
            evidence
                .gaps
                .extend(added.map(|it| format!("the fault did not cover the new address {it}")));
        }
        evidence.caveats.extend(engine.hooks.caveat());
        Ok(evidence)
    }
}
