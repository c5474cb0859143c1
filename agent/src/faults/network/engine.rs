//! One copy of the packet programs on one namespace, with a slot for each fault. Loading and
//! hooking take tens of milliseconds; filling and emptying a slot takes a few map updates.

use std::{
    sync::{
        Arc,
        atomic::{Ordering, fence},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use aya::{
    Pod,
    maps::{Array, HashMap, LpmTrie, MapData, PerCpuArray, PerCpuValues, lpm_trie::Key},
};
use landfall_agent_common::packet::{
    self, NetworkKey, PeerCount, PeerKey, Rule, SLOTS, StrayCount, StrayKey, Tally,
};
use landfall_protocol::{Nanos, PacketFault};

use super::{
    counts::Counts,
    detour::{Detour, Routes},
    hooks::Hooks,
    owners::{self, Parties, SocketOwners},
    rule, strays,
    translations::{Missed, Table, Translations},
};
use crate::{
    bpf::{Loaded, program},
    safety::Lease,
    sys::{Netns, wait_until},
};

/// A CPU is inside a program for under a microsecond, unless it is a virtual one that is held up.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Engine {
    // Fields drop in this order: the TAP's hook needs its program.
    detour: Option<Detour>,
    pub hooks: Hooks,
    pub netns: Netns,
    /// With parties, who holds which socket.
    pub socket_owners: Option<Arc<SocketOwners>>,
    /// Of the namespace's own NAT, and of its node's.
    translations: Vec<Translations>,
    maps: Maps,
    routes: Routes,
    cpus: usize,
    /// Oldest first.
    faults: Vec<SlotFault>,
    /// Slots are used in turn, so that a straggler of one fault is not taken for the next's.
    last_slot: u32,
    last_used: Instant,
}

struct Maps {
    lease_map: u32,
    order: PerCpuArray<MapData, u64>,
    rules: Array<MapData, Rule>,
    peers: LpmTrie<MapData, NetworkKey, u8>,
    sequence: Array<MapData, u64>,
    tally: PerCpuArray<MapData, Tally>,
    by_peer: HashMap<MapData, PeerKey, PeerCount>,
    strays: HashMap<MapData, StrayKey, StrayCount>,
}

struct SlotFault {
    slot: u32,
    action: u32,
    peers: Vec<Key<NetworkKey>>,
    trace: Option<u64>,
}

impl Engine {
    /// With `parties`, the engine is for that one fault. `outside` is a namespace that all its
    /// packets pass, and whose NAT is followed too.
    pub fn start(netns: &Netns, outside: Option<Netns>, parties: Option<&Parties>) -> Result<Self> {
        let setup = parties.map(|parties| parties.setup(netns)).transpose()?;
        let mut loaded = Loaded::new(program::PACKET, |loader| {
            loader.map_max_entries("LEASE", SLOTS);
            setup.iter().for_each(|setup| owners::configure(loader, setup));
        })?;
        let socket_owners =
            parties.map(|it| it.follow(netns, &mut loaded).map(Arc::new)).transpose()?;
        let (table, mut translations) = (Table::take(&mut loaded)?, Vec::new());
        for outside in [None].into_iter().chain(outside.map(Some)) {
            translations.extend(Translations::follow(
                netns,
                outside,
                &table,
                socket_owners.clone(),
            )?);
        }
        let maps = Maps {
            lease_map: loaded.lease_map()?,
            order: loaded.take_map("ORDER")?,
            rules: loaded.take_map("RULES")?,
            peers: loaded.take_map("PEERS")?,
            sequence: loaded.take_map("SEQUENCE")?,
            tally: loaded.take_map("TALLY")?,
            by_peer: loaded.take_map("BY_PEER")?,
            strays: loaded.take_map("STRAY_FLOWS")?,
        };
        let routes = Routes::take(&mut loaded, maps.lease_map)?;
        Ok(Self {
            detour: None,
            hooks: Hooks::attach(netns, loaded)?,
            netns: netns.clone(),
            socket_owners,
            translations,
            maps,
            routes,
            cpus: aya::util::nr_cpus().map_err(|(_, error)| error)?,
            faults: Vec::new(),
            last_slot: 0,
            last_used: Instant::now(),
        })
    }

    pub fn has_room_in(&self, netns: &Netns) -> bool {
        self.faults.len() < SLOTS as usize && self.netns == *netns
    }

    /// How long it has been without a fault.
    pub fn idle_for(&self) -> Duration {
        if self.faults.is_empty() { self.last_used.elapsed() } else { Duration::ZERO }
    }

    /// Gives a fault a slot and a lease, which is not armed yet.
    pub fn admit(&mut self, fault: &PacketFault, by_owner: bool) -> Result<(u32, Arc<Lease>)> {
        self.hooks.check()?;
        let mut slots = (1..=SLOTS).map(|step| (self.last_slot + step) % SLOTS);
        let slot = slots.find(|slot| self.faults.iter().all(|entry| entry.slot != *slot));
        let slot = slot.context("no slot is free")?;
        let (rule, lease) =
            (rule::build(fault, by_owner), Lease::in_map(self.maps.lease_map, slot)?);
        let peers = rule::trie_keys(&fault.packets, slot).collect();
        let trace = fault.packets.trace.as_ref().map(|trace| trace.id);
        self.faults.push(SlotFault { slot, action: rule.action, peers, trace });
        self.last_slot = slot;
        if let Err(error) = self.fill(slot, &rule, fault, &lease) {
            _ = self.release(slot);
            return Err(error);
        }
        Ok((slot, lease))
    }

    fn fill(
        &mut self,
        slot: u32,
        rule: &Rule,
        fault: &PacketFault,
        lease: &Arc<Lease>,
    ) -> Result<()> {
        self.maps.rules.set(slot, rule, 0)?;
        self.maps.sequence.set(slot, 0, 0)?;
        self.maps.tally.set(slot, self.on_each_cpu(Tally::default())?, 0)?;
        for key in rule::trie_keys(&fault.packets, slot) {
            self.maps.peers.insert(&key, 1, 0)?;
        }
        self.translations.iter().for_each(|it| it.admit(slot, rule, &fault.packets, lease));
        if rule.action == Rule::DETOUR {
            if rule.has(Rule::LOOPBACK) {
                self.routes.serve_loopback()?;
            }
            if self.detour.is_none() {
                self.detour = Some(Detour::open(&self.netns, &self.hooks, &mut self.routes)?);
            }
            self.detour.iter_mut().try_for_each(|detour| detour.add(slot, fault, lease))?;
        }
        self.publish_order()
    }

    /// Frees the slot of a fault whose lease is disarmed, and returns all that was counted for it.
    pub fn release(&mut self, slot: u32) -> Result<Counts> {
        let position = self.faults.iter().position(|entry| entry.slot == slot);
        let entry = self.faults.remove(position.context("the slot is free")?);
        self.last_used = Instant::now();
        let mut missed = Missed::default();
        self.translations.iter().for_each(|it| it.release(slot, &mut missed));
        self.publish_order()?;
        // A peer that is named twice is gone the second time.
        entry.peers.iter().for_each(|key| _ = self.maps.peers.remove(key));

        let tallies = self.settled_tallies(slot)?;
        let mut counts = Counts { tallies, missed, ..Counts::default() };
        if let Some(trace) = entry.trace {
            let rule = self.maps.rules.get(&slot, 0)?;
            counts.strays = strays::drain(&mut self.maps.strays, slot, &rule, trace)?;
        }
        let keys: Vec<_> = self.maps.by_peer.keys().collect::<Result<_, _>>()?;
        for key in keys.iter().filter(|key| key.slot == slot) {
            counts.peers.push((*key, self.maps.by_peer.get(key, 0)?));
            self.maps.by_peer.remove(key)?;
        }
        if entry.action == Rule::DETOUR {
            let diverted = counts.tallies.iter().map(|tally| tally.diverted).sum();
            let outcome = self.detour.as_mut().map(|detour| detour.finish(slot, diverted));
            self.detour.take_if(|_| self.faults.iter().all(|other| other.action != Rule::DETOUR));
            counts.detour = outcome.transpose()?;
        }
        Ok(counts)
    }

    /// Waits for the CPUs that saw the lease before it was disarmed.
    fn settled_tallies(&self, slot: u32) -> Result<Vec<Tally>> {
        fence(Ordering::SeqCst);
        let read = || self.maps.tally.get(&slot, 0);
        let is_settled = || read().is_ok_and(|all| all.iter().all(|tally| tally.busy == 0));
        ensure!(wait_until(BUSY_TIMEOUT, is_settled), "a CPU is still counting");
        Ok(read()?.to_vec())
    }

    /// The faults that only count come first, then drops from the newest on, then detours.
    fn publish_order(&mut self) -> Result<()> {
        let mut faults = Vec::from_iter(self.faults.iter().rev());
        faults.sort_by_key(|it| (it.action == Rule::DETOUR, it.action == Rule::DROP));
        let order = packet::order(faults.iter().map(|entry| entry.slot));
        Ok(self.maps.order.set(0, self.on_each_cpu(order)?, 0)?)
    }

    fn on_each_cpu<T: Pod>(&self, value: T) -> Result<PerCpuValues<T>> {
        Ok(vec![value; self.cpus].try_into()?)
    }

    /// The ways in which the hooks were not in place since then.
    pub fn gaps_since(&self, time: Nanos) -> Vec<String> {
        let failure = self.hooks.check().err().map(|error| format!("{error:#}"));
        let mut gaps = self.hooks.gaps_since(time);
        gaps.extend(failure.filter(|failure| !gaps.contains(failure)));
        gaps
    }
}
