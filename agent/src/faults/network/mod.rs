//! Network faults. Kernel programs on a namespace's interfaces pick packets, and either drop them
//! or send them on a detour through the agent.

pub mod clsact;
mod conntrack;
mod counts;
mod detour;
mod engine;
mod hooks;
mod interfaces;
mod owners;
mod rule;
mod strays;
mod tcx;
mod translations;

use std::{
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use landfall_protocol::{Evidence, PacketEffect, PacketFault, PacketSelection, Refusal};

pub use self::owners::{Parties, Party, made_anew};
use self::{engine::Engine, strays::Strays};
use super::Injector;
use crate::{lease::Lease, lock, netns::Netns};

/// How long the hooks stay on a namespace outside a lab, in case another fault follows.
pub const LINGER: Duration = Duration::from_secs(2);

/// The widest private networks, 10.0.0.0/8 and fc00::/7, still count as a choice of peers.
const WIDEST_CHOICE: u8 = 7;
/// A wider choice of ports would take in the ephemeral ones of other programs.
const MOST_CHOSEN_PORTS: u64 = 1_024;

#[derive(Clone)]
struct Shared(Arc<Mutex<Engine>>);

impl Shared {
    fn start(netns: &Netns, parties: Option<&Parties>) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Engine::start(netns, parties)?))))
    }

    fn lock(&self) -> MutexGuard<'_, Engine> {
        lock(&self.0)
    }
}

/// The engines that one connection's faults share.
#[derive(Default)]
pub struct Engines {
    in_lab: Vec<Shared>,
    elsewhere: Vec<Shared>,
    pub strays: Strays,
}

impl Engines {
    pub fn prepare(
        &mut self,
        netns: &Netns,
        parties: Parties,
        fault: &PacketFault,
    ) -> Result<NetworkFault> {
        let by_owner = parties.target.is_some();
        let parties = Some(parties).filter(|parties| by_owner || !parties.peers.is_empty());
        let keys = parties.as_ref().map(Parties::keys);
        // Sockets are followed on the addresses of now, and the senders to a watcher know no others.
        let relies_on_addresses =
            keys.is_some() || matches!(fault.effect, PacketEffect::Watch { .. });
        let addresses = relies_on_addresses.then(|| netns.addresses()).transpose()?;
        let addresses = addresses.map(|addresses| (netns.clone(), addresses));
        let engine = match &parties {
            Some(parties) => Shared::start(netns, Some(parties))?,
            None => self.with_room(netns)?,
        };
        let (slot, lease) = engine.lock().admit(fault, by_owner)?;
        Ok(NetworkFault {
            engine,
            slot,
            lease,
            effect: fault.effect,
            parties: parties.zip(keys),
            addresses,
            strays: self.strays.clone(),
        })
    }

    fn with_room(&mut self, netns: &Netns) -> Result<Shared> {
        let engines = if netns.origin().is_some() { &mut self.elsewhere } else { &mut self.in_lab };
        if let Some(engine) = engines.iter().rfind(|engine| engine.lock().has_room_in(netns)) {
            return Ok(engine.clone());
        }
        Ok(engines.push_mut(Shared::start(netns, None)?).clone())
    }

    /// Unhooks the namespaces that have gone without a fault for long enough, and says whether
    /// any is left that will need this.
    pub fn retire_idle(&mut self) -> bool {
        self.elsewhere.retain(|engine| engine.lock().idle_for() < LINGER);
        !self.elsewhere.is_empty()
    }

    /// All at once, since each unhooking waits for a grace period of the kernel's.
    pub fn forget_lab(&mut self) {
        thread::scope(|scope| {
            for engine in self.in_lab.drain(..) {
                // If no thread starts, the engine is dropped here.
                _ = thread::Builder::new().spawn_scoped(scope, || drop(engine));
            }
        });
    }
}

/// Hitting everything where the agent, its controller or init lives would cut off the host.
pub fn guard_host_network(netns: &Netns, packets: &PacketSelection, peer: u32) -> Result<()> {
    let PacketSelection { peers, peer_targets, ports, allow_host_network, .. } = packets;
    let port_count: u64 = ports.iter().map(|range| u64::from(range.last - range.first) + 1).sum();
    let is_narrow = (!peers.is_empty()
        && peers.iter().all(|it| it.prefix_length() >= WIDEST_CHOICE))
        || !peer_targets.is_empty()
        || (1..=MOST_CHOSEN_PORTS).contains(&port_count);
    let is_host = || [1, std::process::id(), peer].into_iter().any(|pid| netns.holds(pid));
    if !is_narrow && !allow_host_network && is_host() {
        bail!(Refusal::bad_request(
            "this is the host's own network namespace, and the fault would hit most of its traffic",
            "name the peers or ports, or pass --allow-host-network if you mean it"
        ));
    }
    Ok(())
}

pub struct NetworkFault {
    engine: Shared,
    slot: u32,
    lease: Arc<Lease>,
    effect: PacketEffect,
    parties: Option<(Parties, Vec<Option<u64>>)>,
    addresses: Option<(Netns, Vec<IpAddr>)>,
    strays: Strays,
}

impl Injector for NetworkFault {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let mut engine = self.engine.lock();
        let mut counts = engine.release(self.slot)?;
        self.strays.add(std::mem::take(&mut counts.strays));
        let mut evidence = counts.into_evidence(engine.hooks.kind(), self.effect, |peer| {
            let name = self.parties.as_ref().and_then(|(parties, _)| parties.name_peer(peer));
            name.unwrap_or_else(|| IpAddr::from(peer).to_string())
        });
        let window = self.lease.record();
        if window.start != 0 {
            evidence.gaps.extend(engine.gaps_since(window.start));
        }
        if let Some(((parties, keys), noted)) = self.parties.as_ref().zip(engine.noted.as_ref()) {
            evidence.gaps.extend(parties.gaps(keys, &engine.netns, noted)?);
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
