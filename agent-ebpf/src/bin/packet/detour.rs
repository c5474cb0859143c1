//! Sends packets to the agent through a TAP device, and puts them back where they were taken.

use aya_ebpf::{
    bindings::{BPF_F_INGRESS, BPF_F_RECOMPUTE_CSUM, BPF_NOEXIST, TC_ACT_SHOT, bpf_tunnel_key},
    helpers::{
        bpf_redirect_neigh, bpf_skb_change_head, bpf_skb_change_type, bpf_skb_get_tunnel_key,
        bpf_skb_store_bytes,
    },
    macros::{classifier, map},
    maps::{Array, HashMap},
    programs::TcContext,
};
use landfall_agent_common::packet::{
    Headers, LOOPBACK_INDEX, ROUTES, Route, Tag, Ticket, TrackingOffsets,
};
use landfall_agent_ebpf::{field, next_number};

use crate::{
    Case,
    buffer::{Buffer, redirect},
};

/// The TAP's interface index.
#[map]
static TAP: Array<u32> = Array::with_max_entries(1, 0);
#[map]
static TAG: Array<Tag> = Array::with_max_entries(1, 0);
#[map]
static ROUTE_LIST: Array<Route> = Array::with_max_entries(ROUTES, 0);
#[map]
static ROUTE_INDEXES: HashMap<Route, u32> = HashMap::with_max_entries(ROUTES, 0);
#[map]
static ROUTES_USED: Array<u64> = Array::with_max_entries(1, 0);
#[map]
static TICKETS: Array<u64> = Array::with_max_entries(1, 0);
#[map]
static TRACKING: Array<TrackingOffsets> = Array::with_max_entries(1, 0);

/// Whether the packet is back from a detour. Copies of the programs that come before the one
/// which took it have seen it already, and those after it have not: so only that one clears the tag.
#[inline(always)]
pub fn take_tag(buffer: &Buffer) -> bool {
    let tag = Tag(buffer.tc_index());
    if tag.is_set() && TAG.get(0) == Some(&tag) {
        buffer.set_tc_index(0);
    }
    tag.is_set()
}

/// Says whether the packet can make the detour.
#[inline(never)]
pub fn open_ticket(buffer: &Buffer, case: &mut Case, now: u64) -> bool {
    let mut route = Route {
        macs: [0; 6],
        interface: buffer.interface(),
        outbound: case.sight.outbound.into(),
        mark: buffer.mark(),
        priority: buffer.priority(),
    };
    if case.bare {
        // A tunnel's outer header is of no more use coming in. Going out, as on InfiniBand, a header
        // of another kind could not be put back.
        let most = if case.sight.outbound { 0 } else { u8::MAX.into() };
        let outer = buffer.length().saturating_sub(case.headers.end);
        if outer > most || case.headers.protocol == Headers::RESOLUTION {
            return false;
        }
        case.ticket.outer = outer as u8;
    } else {
        let Ok(macs) = buffer.0.load(0) else { return false };
        (route.macs, case.ticket.outer) = (macs, 0);
    }
    if case.sight.outbound && !finds_its_way_back(buffer, case) {
        return false;
    }
    let Some(index) = index_of(&route) else { return false };
    case.ticket.route = index as u16;
    case.ticket.number = next_number(&TICKETS, 0) as u16;
    case.ticket.taken_at = (now / 1_000) as u32;
    true
}

/// A packet comes back without its route. On loopback a plain unicast one can be looked up again,
/// but not a route that tells a tunnel where to send. It also comes back without its tracked
/// connection, and on loopback one that a NAT has changed would then be taken for a new one.
#[inline(always)]
fn finds_its_way_back(buffer: &Buffer, case: &Case) -> bool {
    const NO_TUNNEL_KEY: i64 = -22;
    if case.sight.loopback {
        let is_translated = case.is_translated || was_translated(buffer) == Some(true);
        return case.headers.destination.is_plain_unicast() && !is_translated;
    }
    let mut key = [0_u32; size_of::<bpf_tunnel_key>() / 4];
    let (into, size) = (key.as_mut_ptr().cast(), size_of_val(&key) as u32);
    // SAFETY: the helper writes at most `size` bytes.
    unsafe { bpf_skb_get_tunnel_key(buffer.raw(), into, size, 0) == NO_TUNNEL_KEY }
}

/// Unlike the agent's news, this is known for a connection's first packet too.
#[inline(always)]
fn was_translated(buffer: &Buffer) -> Option<bool> {
    const NOT_THE_POINTER: u64 = 7;
    const SOURCE_OR_DESTINATION_NAT: u64 = 0x30;
    let offsets = TRACKING.get(0).filter(|offsets| offsets.connection != 0)?;
    let connection: u64 = field(buffer.raw() as u64, offsets.connection.into())?;
    let status: u64 = field(connection & !NOT_THE_POINTER, offsets.status.into())?;
    Some(status & SOURCE_OR_DESTINATION_NAT != 0)
}

#[inline(always)]
fn index_of(route: &Route) -> Option<u32> {
    if let Some(index) = ROUTE_INDEXES.get_ptr(route) {
        // SAFETY: the pointer is to a map value.
        return Some(unsafe { *index });
    }
    let index = u32::try_from(next_number(&ROUTES_USED, 0)).ok()?;
    ROUTE_LIST.set(index, route, 0).ok()?;
    // If another CPU was first, the route merely has two indexes.
    let _ = ROUTE_INDEXES.insert(route, index, u64::from(BPF_NOEXIST));
    Some(index)
}

#[inline(always)]
pub fn divert(buffer: &Buffer, case: &Case) -> Option<i32> {
    let tap = *TAP.get(0)?;
    if case.bare {
        let ether_type = buffer.protocol() as u16;
        // SAFETY: the helper takes the context and plain numbers.
        (unsafe { bpf_skb_change_head(buffer.raw(), Headers::ETHERNET, 0) } == 0).then_some(())?;
        store(buffer, Ticket::BYTES as u32, &ether_type)?;
    }
    store(buffer, 0, &case.ticket)?;
    Some(redirect(tap, 0))
}

/// Runs on the TAP, for each frame that the agent writes.
#[classifier]
pub fn landfall_back(context: TcContext) -> i32 {
    put_back(&Buffer(context)).unwrap_or(TC_ACT_SHOT)
}

#[inline(always)]
fn put_back(buffer: &Buffer) -> Option<i32> {
    const FOR_THIS_HOST: u32 = 0;
    let ticket: Ticket = buffer.0.load(0).ok()?;
    let route = ROUTE_LIST.get((ticket.route & !Ticket::REPLY).into())?;
    let is_reply = ticket.route & Ticket::REPLY != 0;
    let [a, b, c, d, e, f] = route.macs;
    store(buffer, 0, &if is_reply { [d, e, f, a, b, c] } else { [a, b, c, d, e, f] })?;
    buffer.set_mark(route.mark);
    buffer.set_priority(route.priority);
    buffer.set_tc_index(TAG.get(0)?.0);
    // The TAP took the ticket for somebody else's address.
    // SAFETY: the helper takes the context and a plain number.
    unsafe { bpf_skb_change_type(buffer.raw(), FOR_THIS_HOST) };
    if route.interface == LOOPBACK_INDEX {
        // Loopback refuses a packet that comes without its route, which this looks up.
        // SAFETY: the helper takes plain numbers, and a null pointer of length zero.
        return Some(
            unsafe { bpf_redirect_neigh(LOOPBACK_INDEX, core::ptr::null_mut(), 0, 0) } as i32
        );
    }
    let outbound = (route.outbound != 0) != is_reply;
    Some(redirect(route.interface, if outbound { 0 } else { BPF_F_INGRESS }))
}

#[inline(always)]
fn store<T>(buffer: &Buffer, offset: u32, value: &T) -> Option<()> {
    let (from, length) = ((&raw const *value).cast(), size_of::<T>() as u32);
    // SAFETY: the helper reads `length` bytes.
    let status = unsafe {
        bpf_skb_store_bytes(buffer.raw(), offset, from, length, BPF_F_RECOMPUTE_CSUM.into())
    };
    (status == 0).then_some(())
}
