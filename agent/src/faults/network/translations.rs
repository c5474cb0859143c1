//! Tells the kernel programs what a NAT makes of a namespace's connections, so that a fault matches
//! a packet on either side of that NAT. It is the namespace's own, or for a pod that of its node.
//! The event for a connection comes only after its first packet. If a fault was for that packet and
//! could not tell, it is counted here as escaped.

use std::{collections::BTreeMap, net::IpAddr, os::fd::AsFd, sync::Arc};

use anyhow::{Context, Result};
use aya::maps::{Array, LpmTrie, MapData, lpm_trie::Key};
use landfall_agent_common::packet::{
    Address, Flow, Headers, Rule, Sight,
    owners::{Claim, Claims, Endpoint, Ends, STRANGER},
};
use landfall_protocol::{PacketSelection, Peer};
use parking_lot::Mutex;

use super::{
    conntrack::{Connection, Conntrack},
    owners::SocketOwners,
    rule,
};
use crate::{
    bpf::Loaded,
    safety::Lease,
    sys::{Netns, Worker},
};

/// So that the end of a fault does not wait for a namespace that never stops connecting.
const MAX_EVENTS_AT_ONCE: usize = 100_000;

/// The maps through which the programs learn of translations.
pub struct Table {
    flows: LpmTrie<MapData, Flow, Flow>,
    is_in_use: Array<MapData, u32>,
}

impl Table {
    pub fn take(loaded: &mut Loaded) -> Result<Arc<Mutex<Self>>> {
        let (flows, is_in_use) = (loaded.take_map("TRANSLATIONS")?, loaded.take_map("TRANSLATES")?);
        Ok(Arc::new(Mutex::new(Self { flows, is_in_use })))
    }

    fn add(&mut self, direction: &FlowDirection) -> Result<()> {
        let [seen, other] = direction.seen_and_other().map(Flow::of);
        self.flows.insert(&Key::new(Flow::BITS, seen), other, 0)?;
        Ok(self.is_in_use.set(0, 1, 0)?)
    }

    fn forget(&mut self, connection: &Connection) {
        for headers in connection.directions().as_flattened() {
            // Most are not there.
            _ = self.flows.remove(&Key::new(Flow::BITS, Flow::of(headers)));
        }
    }
}

pub struct Translations {
    _watcher: Worker,
    state: Arc<Mutex<State>>,
}

struct State {
    netns: Netns,
    conntrack: Conntrack,
    /// Whether the NAT lies beyond the namespace's interfaces.
    is_outside: bool,
    table: Arc<Mutex<Table>>,
    claims: Option<Arc<SocketOwners>>,
    /// Whether one of the namespace's own connections has been translated.
    has_any: bool,
    /// By their slots.
    faults: BTreeMap<u32, Fault>,
}

struct Fault {
    rule: Box<Rule>,
    peers: Vec<Peer>,
    lease: Arc<Lease>,
    missed: Missed,
}

/// What got past a fault because of the NAT.
#[derive(Default)]
pub struct Missed {
    /// Connections by peer. At least one packet of each got past.
    pub by_peer: BTreeMap<Address, u64>,
    /// Why there may have been more.
    pub gap: Option<String>,
}

/// One direction of a connection that has an end in the namespace.
struct FlowDirection {
    before: Headers,
    after: Headers,
    sight: Sight,
    is_first: bool,
    /// Whether the interface sees it as the NAT has left it.
    is_seen_after: bool,
}

impl Translations {
    /// `None` on a kernel that has no NAT.
    pub fn follow(
        netns: &Netns,
        outside: Option<Netns>,
        table: &Arc<Mutex<Table>>,
        claims: Option<Arc<SocketOwners>>,
    ) -> Result<Option<Self>> {
        let Some(conntrack) = Conntrack::open(outside.as_ref().unwrap_or(netns))? else {
            return Ok(None);
        };
        let (events, netns, faults) = (conntrack.descriptor()?, netns.clone(), BTreeMap::new());
        let (is_outside, table) = (outside.is_some(), table.clone());
        let mut state =
            State { netns, conntrack, is_outside, table, claims, has_any: false, faults };
        if let Err(error) = state.read_all() {
            state.conntrack.why_no_events = Some(format!("{error:#}"));
        }
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let _watcher = Worker::start("translations", move |wakeup| {
            while wakeup.wait(Some(events.as_fd()), None) {
                shared.lock().catch_up();
            }
        })?;
        Ok(Some(Self { _watcher, state }))
    }

    pub fn admit(&self, slot: u32, rule: &Rule, packets: &PacketSelection, lease: &Arc<Lease>) {
        let mut state = self.state.lock();
        state.catch_up();
        // What the node's NAT hides from this end is dropped at the other.
        let is_backed_up = state.is_outside && packets.at_both_ends;
        if !rule.takes_everybody() && rule.action != Rule::OBSERVE && !is_backed_up {
            let (rule, peers, lease) = (Box::new(*rule), packets.peers.clone(), lease.clone());
            state.faults.insert(slot, Fault { rule, peers, lease, missed: Missed::default() });
        }
    }

    /// Adds what got past the fault to `all`.
    pub fn release(&self, slot: u32, all: &mut Missed) {
        let mut state = self.state.lock();
        state.catch_up();
        if let Some(why_no_events) = state.conntrack.why_no_events.clone()
            && (state.read_all().is_err() || state.has_any)
        {
            state.note_gap(&why_no_events);
        }
        let Some(Fault { missed, .. }) = state.faults.remove(&slot) else { return };
        for (peer, connections) in missed.by_peer {
            *all.by_peer.entry(peer).or_default() += connections;
        }
        all.gap = all.gap.take().or(missed.gap);
    }
}

impl State {
    fn catch_up(&mut self) {
        if let Err(error) = self.read_events() {
            self.note_gap(&format!("{error:#}"));
            if let Err(error) = self.read_all() {
                self.conntrack.why_no_events = Some(format!("{error:#}"));
            }
        }
    }

    fn note_gap(&mut self, cause: &str) {
        for Fault { missed, .. } in self.faults.values_mut() {
            missed.gap = Some(format!("the namespace's NAT could not be followed: {cause}"));
        }
    }

    fn read_all(&mut self) -> Result<()> {
        let mut own = None;
        for connection in self.conntrack.list().context("cannot list its connections")? {
            self.learn(&connection, &mut own)?;
        }
        Ok(())
    }

    fn read_events(&mut self) -> Result<()> {
        let mut own = None;
        for _ in 0..MAX_EVENTS_AT_ONCE {
            let event = self.conntrack.next_event().context("connections came too fast")?;
            let Some((has_begun, connection)) = event else { break };
            if has_begun && connection.is_translated() {
                let own_directions = self.learn(&connection, &mut own)?;
                self.count_escapes(&connection, &own_directions);
            } else if self.has_any && (has_begun || connection.before.has(Headers::PORTS)) {
                // The end of a connection from before the subscription can go unreported, so a new
                // connection with the same addresses and ports counts as its end too. Connections
                // without ports share an entry, which the end of one must not remove.
                self.table.lock().forget(&connection);
            }
        }
        Ok(())
    }

    /// `own` keeps the namespace's addresses, once they have been needed.
    fn learn(
        &mut self,
        connection: &Connection,
        own: &mut Option<Vec<IpAddr>>,
    ) -> Result<Vec<FlowDirection>> {
        if !connection.is_translated() {
            return Ok(Vec::new());
        }
        let own = match own {
            Some(own) => own,
            None => own.insert(self.netns.addresses()?),
        };
        let is_own = |address: Address| {
            let address = IpAddr::from(address);
            (address.is_loopback() && !self.is_outside) || own.contains(&address)
        };
        let directions = connection.directions().into_iter().zip([true, false]);
        // What the namespace only forwards shows each of its two forms on one interface anyway.
        let own_directions =
            Vec::from_iter(directions.filter_map(|([before, after], is_first)| {
                let (outbound, arrives) = (is_own(before.source), is_own(after.destination));
                let sight = Sight { outbound, loopback: outbound && arrives };
                // A pod that reaches itself through a service has no peer there.
                let is_own =
                    if self.is_outside { outbound != arrives } else { outbound || arrives };
                let is_seen_after = outbound != self.is_outside;
                is_own.then_some(FlowDirection { before, after, sight, is_first, is_seen_after })
            }));
        self.has_any |= !own_directions.is_empty();
        for direction in &own_directions {
            self.table.lock().add(direction).context("too many connections")?;
        }
        Ok(own_directions)
    }

    fn count_escapes(&mut self, connection: &Connection, own_directions: &[FlowDirection]) {
        let armed = self.faults.values_mut().filter(|fault| fault.lease.was_armed());
        for fault in armed {
            let missed = own_directions.iter().find_map(|direction| {
                let peer = fault.misses(direction, self.claims.as_deref())?;
                (direction.is_first || self.conntrack.may_have_answered(connection)).then_some(peer)
            });
            if let Some(peer) = missed {
                *fault.missed.by_peer.entry(peer).or_default() += 1;
            }
        }
    }
}

impl FlowDirection {
    /// The form that the interface sees, and the other.
    fn seen_and_other(&self) -> [&Headers; 2] {
        if self.is_seen_after { [&self.after, &self.before] } else { [&self.before, &self.after] }
    }

    /// The owners of both ends, as the programs took them to be while they knew of no translation.
    fn assumed_ends(&self, claims: &SocketOwners, real: Ends) -> Ends {
        let [seen, _] = self.seen_and_other();
        let assumed = match self.is_first && !self.sight.outbound {
            true => BeforeConnecting(claims).ends(seen, self.sight, false),
            false => claims.ends(seen, self.sight, false),
        };
        // A socket claims each packet as it sends it.
        Ends { from: real.from, ..assumed }
    }
}

/// The claims without those that a connection has made since its first packet.
struct BeforeConnecting<'a>(&'a SocketOwners);

impl Claims for BeforeConnecting<'_> {
    fn bound(&self, endpoint: &Endpoint) -> Option<Claim> {
        self.0.bound(endpoint)
    }

    fn connected(&self, _: &Endpoint) -> Option<Claim> {
        None
    }
}

impl Fault {
    /// The peer, if the fault is for these packets but cannot tell without their translation.
    fn misses(&self, direction: &FlowDirection, claims: Option<&SocketOwners>) -> Option<Address> {
        let FlowDirection { before, after, sight, .. } = direction;
        let matches = |headers: &Headers, ends| {
            let is_peer = |address| rule::holds(&self.peers, headers.has(Headers::IPV6), address);
            self.rule.matches(headers, ends, *sight, is_peer)
        };
        let real = claims.map(|it| it.translated_ends(before, after, *sight)).unwrap_or_default();
        let assumed = claims.map(|it| direction.assumed_ends(it, real)).unwrap_or_default();
        let [seen, other] = direction.seen_and_other();
        let outbound = matches(seen, real).or_else(|| matches(other, real))?;
        let is_dropped_at_socket =
            self.rule.is_certain_drop() && real.to != STRANGER && matches(after, real).is_some();
        let is_hit = matches(seen, assumed).is_some() || is_dropped_at_socket;
        (!is_hit).then(|| self.rule.peer(seen, real, outbound))
    }
}
