//! The detour: packets leave the kernel through a TAP device, pass each fault's stage in the agent,
//! and are put back where they were taken. It needs no qdisc, so the user's stay as they are.

mod forwarder;
mod frame;
mod queue;
mod rewrite;
mod stage;
mod tap;

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
};

use anyhow::{Context, Result};
use aya::maps::{Array, HashMap, MapData};
use landfall_agent_common::packet::{Route, Tag, TrackingOffsets};
use landfall_protocol::{PacketEffect, PacketFault};

pub use self::tap::TAP_PREFIX;
use self::{
    forwarder::{Command, Forwarder},
    stage::{Stage, StageStats},
    tap::Tap,
};
use super::{
    hooks::{Hook, HookPoint, Hooks},
    interfaces,
};
use crate::{
    bpf::{Loaded, offsets},
    safety::Lease,
    sys::{Netlink, Netns, Worker},
};

/// What became of the packets that the kernel sent on the detour for one fault.
pub struct Outcome {
    pub stats: StageStats,
    /// Packets for which the TAP had no room.
    pub never_arrived: u64,
    /// Other losses, which can be single segments.
    pub lost_in_agent: u64,
}

/// The maps by which packets find the TAP, and their way back.
pub struct Routes {
    tap: Array<MapData, u32>,
    indexes: HashMap<MapData, Route, u32>,
    used: Array<MapData, u64>,
    tracking: Array<MapData, TrackingOffsets>,
}

impl Routes {
    /// `number` tells this copy of the programs from others.
    pub fn take(loaded: &mut Loaded, number: u32) -> Result<Self> {
        loaded.map::<Array<_, u32>>("TAG")?.set(0, Tag::new(number).0, 0)?;
        Ok(Self {
            tap: loaded.take_map("TAP")?,
            indexes: loaded.take_map("ROUTE_INDEXES")?,
            used: loaded.take_map("ROUTES_USED")?,
            tracking: loaded.take_map("TRACKING")?,
        })
    }

    /// Keeps packets that a NAT has changed off the detour. It is slow, and only loopback needs it.
    /// A kernel without BTF is left with the connections that the agent has had events for.
    pub fn serve_loopback(&mut self) -> Result<()> {
        Ok(self.tracking.set(0, offsets::get().map(|it| it.tracking).unwrap_or_default(), 0)?)
    }

    fn reset(&mut self, tap: &Tap) -> Result<()> {
        for route in self.indexes.keys().collect::<Result<Vec<_>, _>>()? {
            self.indexes.remove(&route)?;
        }
        self.used.set(0, 0, 0)?;
        Ok(self.tap.set(0, tap.index, 0)?)
    }
}

pub struct Detour {
    // Fields drop in this order: the way back is open for as long as packets are written.
    forwarder: Worker,
    _hook: Hook,
    tap: Arc<Tap>,
    netlink: Netlink,
    commands: mpsc::Sender<Command>,
    /// By their slots.
    faults: BTreeMap<u32, SlotFault>,
}

struct SlotFault {
    effect: PacketEffect,
    dropped_before: u64,
}

impl Detour {
    pub fn open(netns: &Netns, hooks: &Hooks, routes: &mut Routes) -> Result<Self> {
        let mut netlink = Netlink::open(netns)?;
        let tap = Arc::new(Tap::open(netns, &mut netlink).context("cannot set up the detour")?);
        let (index, interface) = (tap.index, tap.name.clone());
        let place = HookPoint { index, interface, outbound: false, is_agents_own: true };
        let hook = hooks.attach_own("landfall_back", &place)?;
        routes.reset(&tap)?;
        let ((commands, inbox), shared) = (mpsc::channel(), tap.clone());
        let forwarder =
            Worker::start("detour", move |wakeup| Forwarder::run(shared, &inbox, &wakeup))?;
        Ok(Self { forwarder, _hook: hook, tap, netlink, commands, faults: BTreeMap::new() })
    }

    pub fn add(&mut self, slot: u32, fault: &PacketFault, lease: &Arc<Lease>) -> Result<()> {
        let dropped_before = self.dropped()?;
        let (reply, added) = mpsc::channel();
        self.send(Command::Add(Box::new(Stage::new(slot, fault)), lease.clone(), reply))?;
        // A packet that the forwarder read before it had the stage would pass unharmed.
        added.recv().context("the detour's thread has ended")?;
        self.faults.insert(slot, SlotFault { effect: fault.effect, dropped_before });
        self.fit_offloads()
    }

    /// Returns once the fault holds no packet any more.
    pub fn finish(&mut self, slot: u32, diverted: u64) -> Result<Outcome> {
        let entry = self.faults.remove(&slot).context("the fault had no detour")?;
        let (reply, outcome) = mpsc::channel();
        self.send(Command::Finish { slot, diverted, reply })?;
        let mut outcome = outcome.recv().context("the detour's thread has ended")?;
        if outcome.never_arrived == 0 && diverted > 0 {
            outcome.lost_in_agent += self.dropped()?.saturating_sub(entry.dropped_before);
        }
        self.fit_offloads()?;
        Ok(outcome)
    }

    /// A receiver trusts an offloaded checksum, so corruption needs packets as a wire carries them.
    fn fit_offloads(&self) -> Result<()> {
        let corrupts = |entry: &SlotFault| matches!(entry.effect, PacketEffect::Corrupt { .. });
        let offloads = self.tap.set_offloads(!self.faults.values().any(corrupts));
        offloads.with_context(|| format!("the detour's device {} is gone", self.tap.name))
    }

    fn dropped(&mut self) -> Result<u64> {
        let all = interfaces::list(&mut self.netlink)?;
        Ok(all.iter().find(|one| one.index == self.tap.index).map_or(0, |tap| tap.dropped))
    }

    fn send(&self, command: Command) -> Result<()> {
        self.commands.send(command).ok().context("the detour's thread has ended")?;
        Ok(self.forwarder.wake()?)
    }
}
