//! The packet programs of one network namespace. Up to eight faults share them, one in each slot.
#![no_std]
#![no_main]

mod buffer;
mod counting;
mod detour;
mod fragments;
mod macvlans;
mod owners;
mod sockets;
mod strays;
mod translations;

use core::hint::black_box;

use aya_ebpf::{
    bindings::{__sk_buff, BPF_F_NO_PREALLOC, TC_ACT_SHOT, TC_ACT_UNSPEC},
    macros::{classifier, map},
    maps::{Array, LpmTrie, PerCpuArray, lpm_trie::Key},
    programs::TcContext,
};
use landfall_agent_common::{
    chance,
    lease::{Lease, Phase},
    packet::{
        self, Headers, LOOPBACK_INDEX, NetworkKey, PeerKey, Rule, SLOTS, Sight, Tally, Ticket,
        owners::{Claims, Ends},
    },
};
use landfall_agent_ebpf::{lease, next_number, now, update};

use crate::{
    buffer::{Bare, Buffer, redirect},
    counting::TALLY,
    owners::Noted,
};

/// See [`packet::order`]. Per CPU, because only such a map is written a whole word at a time.
#[map]
static ORDER: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);
#[map]
static RULES: Array<Rule> = Array::with_max_entries(SLOTS, 0);
#[map]
static PEERS: LpmTrie<NetworkKey, u8> = LpmTrie::with_max_entries(1 << 17, BPF_F_NO_PREALLOC);
#[map]
static SEQUENCE: Array<u64> = Array::with_max_entries(SLOTS, 0);
#[map]
static CASE: PerCpuArray<Case> = PerCpuArray::with_max_entries(1, 0);

/// All that is known of the packet in hand. In a map, where the verifier does not follow each
/// path's values through all the slots.
#[repr(C)]
struct Case {
    headers: Headers,
    /// With `is_translated`, what they are on the other side of the namespace's own NAT.
    translated: Headers,
    ends: Ends,
    ticket: Ticket,
    sight: Sight,
    /// Its interface has no Ethernet header.
    bare: bool,
    /// The faults have had their chance at it, or will have on another interface.
    second_look: bool,
    is_translated: bool,
}

/// Leaves the packet to whatever else is attached to the interface.
const NEXT: i32 = TC_ACT_UNSPEC;

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Ethernet,
    Bare,
    /// A VLAN or the like, whose packets also pass the interface that it sits on.
    Stacked,
    /// It is stacked too, but its packets to and from a sibling pass no other interface.
    Macvlan,
}

macro_rules! programs {
    ($($name:ident: $link:ident, $outbound:literal;)*) => {$(
        #[classifier]
        pub fn $name(context: TcContext) -> i32 {
            on_packet(&Buffer(context), Link::$link, $outbound).unwrap_or(NEXT)
        }
    )*};
}

programs! {
    landfall_out: Ethernet, true;
    landfall_in: Ethernet, false;
    landfall_ip_out: Bare, true;
    landfall_ip_in: Bare, false;
    landfall_up_out: Stacked, true;
    landfall_up_in: Stacked, false;
    landfall_mac_out: Macvlan, true;
    landfall_mac_in: Macvlan, false;
}

#[inline(always)]
fn on_packet(buffer: &Buffer, link: Link, outbound: bool) -> Option<i32> {
    let returning = detour::take_tag(buffer);
    let mut order = *ORDER.get(0)?;
    if order == 0 {
        return None;
    }
    let case = case()?;
    case.sight = Sight { outbound, loopback: buffer.interface() == LOOPBACK_INDEX };
    case.second_look = returning
        || match link {
            Link::Ethernet => macvlans::have(buffer, outbound),
            Link::Bare => false,
            Link::Stacked => true,
            Link::Macvlan => !outbound && buffer.is_multicast(),
        };
    case.bare = link == Link::Bare;
    match link {
        Link::Bare => case.headers.read(&Bare(buffer), buffer.ether_type(), 0)?,
        _ => case.headers.read_frame(buffer)?,
    }
    // From here on the verifier need not know how the headers were laid out.
    let case = black_box(case);
    fragments::complete(&mut case.headers);
    if owners::are_followed() {
        case.ends = Noted.ends(&case.headers, case.sight, buffer.is_multicast());
    }
    translations::complete(case);
    (case.ticket.faults, case.ticket.outbound) = (0, 0);

    for _ in 0..SLOTS {
        let Some(slot) = packet::next_slot(&mut order) else { break };
        if drops(buffer, black_box(case), slot) == Some(true) {
            // `TC_ACT_SHOT` would give a sender ENOBUFS. A redirect to nowhere tells it nothing.
            return Some(if outbound { redirect(0, 0) } else { TC_ACT_SHOT });
        }
    }
    let case = black_box(case);
    if case.ticket.faults == 0 { None } else { detour::divert(buffer, case) }
}

#[inline(always)]
fn case() -> Option<&'static mut Case> {
    // SAFETY: the value belongs to this CPU. Where two functions hold it, one waits for the other.
    CASE.get_ptr_mut(0).map(|case| unsafe { &mut *case })
}

/// One fault's look at the packet. Up to a match it makes no call, since returns are slow on CPUs
/// that guard against speculation.
#[inline(always)]
fn drops(buffer: &Buffer, case: &mut Case, slot: u32) -> Option<bool> {
    let rule = RULES.get(slot)?;
    if !rule.looks_at(case.sight) || (case.second_look && !rule.is_certain_drop()) {
        return None;
    }
    let armed_at = lease(slot)?.start;
    let matched = matches(rule, slot, &case.headers, case.ends, case.sight);
    let matched = translations::on_either_side(case, slot, matched);
    if rule.has(Rule::TRACES) && (matched.is_none() || rule.action == Rule::OBSERVE) {
        strays::landfall_stray(buffer.raw(), slot, armed_at);
    }
    match matched {
        Some(outbound) => Some(landfall_hit(buffer.raw(), slot, outbound.into(), armed_at) != 0),
        None => update(&TALLY, slot, |tally| case.note_unmatched(rule, tally)).and(None),
    }
}

/// See [`Rule::matches`].
#[inline(always)]
fn matches(rule: &Rule, slot: u32, headers: &Headers, ends: Ends, sight: Sight) -> Option<bool> {
    rule.matches(headers, ends, sight, |address| {
        let key = NetworkKey::new(slot, headers.has(Headers::IPV6), address);
        PEERS.get(Key::new(NetworkKey::HEAD_BITS + 128, key)).is_some()
    })
}

/// Non-zero if the packet is to be dropped. It is global so that it is verified once, not per slot.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn landfall_hit(packet: *mut __sk_buff, slot: u32, outbound: u32, armed_at: u64) -> u32 {
    let (buffer, outbound) = (&Buffer(TcContext::new(packet)), outbound != 0);
    let (Some(rule), Some(case)) = (RULES.get(slot), case()) else { return 0 };
    let act = |lease, tally: &mut _| Hit { rule, lease, slot, outbound }.act(buffer, case, tally);
    (counting::under_lease(slot, armed_at, act) == Some(true)).into()
}

impl Case {
    #[inline(always)]
    fn note_unmatched(&self, rule: &Rule, tally: &mut Tally) {
        if self.is_first_look_at_target(rule) {
            tally.count_unmatched(&self.headers, self.headers.remote(self.sight.outbound));
        }
    }

    /// Whether it is an IP packet of the rule's target that has not been seen before.
    #[inline(always)]
    fn is_first_look_at_target(&self, rule: &Rule) -> bool {
        let is_targets = !rule.has(Rule::TARGET_BY_OWNER) || self.ends.has_target();
        is_targets && !self.second_look && self.headers.protocol != Headers::RESOLUTION
    }
}

/// A fault that has matched the packet.
struct Hit<'a> {
    rule: &'a Rule,
    lease: Lease,
    slot: u32,
    /// As the target sees it, which on loopback is not as the interface does.
    outbound: bool,
}

impl Hit<'_> {
    /// Counts the packet, and says whether it is to be dropped.
    #[inline(always)]
    fn act(&self, buffer: &Buffer, case: &mut Case, tally: &mut Tally) -> bool {
        let (Self { rule, lease, slot, .. }, now) = (self, now());
        let phase = lease.phase(now);
        if phase == Phase::Off
            || !rule.acts_at(now.saturating_sub(lease.start), buffer.is_multicast())
        {
            return false;
        }
        if rule.threshold != chance::ALWAYS {
            let burst = next_number(&SEQUENCE, *slot).checked_div(rule.burst.into());
            if !chance::hits(rule.seed, burst.unwrap_or(0), rule.threshold) {
                tally.spared += 1;
                return false;
            }
        }
        let peer = rule.peer(&case.headers, case.ends, self.outbound);
        if rule.action == Rule::OBSERVE {
            let fate = if self.outbound { PeerKey::SENT } else { PeerKey::RECEIVED };
            counting::count(buffer, PeerKey { peer, slot: *slot, fate });
            // Nothing is listed as unmatched from here on.
            tally.spared += 1;
            return false;
        }
        let can_act = phase == Phase::Live
            && match rule.action {
                Rule::WATCH => buffer.is_multicast(),
                Rule::DETOUR => case.ticket.faults != 0 || detour::open_ticket(buffer, case, now),
                _ => true,
            };
        if !can_act {
            tally.escaped += 1;
            counting::escape(buffer, *slot, &peer, tally.escaped);
        } else if rule.action == Rule::DETOUR {
            tally.diverted += 1;
            case.ticket.faults |= 1 << (slot % SLOTS);
            case.ticket.outbound |= u8::from(self.outbound) << (slot % SLOTS);
            case.ticket.peer = case.ends.remote(self.outbound) as u8;
        } else {
            tally.count_hit(lease, now, buffer.length(), buffer.segments(&case.headers));
            counting::hit(buffer, *slot, &peer, tally.landed);
            return true;
        }
        false
    }
}
