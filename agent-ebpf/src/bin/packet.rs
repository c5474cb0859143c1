//! Drops or watches the packets of one network namespace.
#![no_std]
#![no_main]

use core::net::Ipv6Addr;

use aya_ebpf::{
    Global,
    bindings::{BPF_NOEXIST, TC_ACT_SHOT, TC_ACT_UNSPEC, bpf_hdr_start_off::BPF_HDR_START_NET},
    helpers::{bpf_redirect, bpf_skb_load_bytes_relative},
    macros::{classifier, map},
    maps::{Array, HashMap, PerCpuArray, PerCpuHashMap},
    programs::TcContext,
};
use aya_log_ebpf::{debug, warn};
use landfall_agent_common::{
    chance,
    lease::{Lease, Phase, SLICES},
    packet::{self, Address, COUNTED_PEERS, Packet, PeerKey, Rule, Tally},
};
use landfall_agent_ebpf::{LOGGED_EVENTS, lease, next_number, now, update};

#[unsafe(no_mangle)]
static RULE: Global<Rule> =
    Global::new(Rule { seed: 0, threshold: 0, any_peer: 0, watch_only: 0, both_ways: 0 });

/// Sized by the agent.
#[map]
static PEERS: HashMap<Address, u8> = HashMap::with_max_entries(1, 0);
#[map]
static SEQUENCE: Array<u64> = Array::with_max_entries(1, 0);
#[map]
static TALLY: PerCpuArray<Tally> = PerCpuArray::with_max_entries(1, 0);
#[map]
static SERIES: PerCpuArray<u64> = PerCpuArray::with_max_entries(SLICES, 0);
#[map]
static BY_PEER: PerCpuHashMap<PeerKey, u64> = PerCpuHashMap::with_max_entries(COUNTED_PEERS, 0);

/// Leaves the packet to whatever else is attached to the interface.
const NEXT: i32 = TC_ACT_UNSPEC;

#[classifier]
pub fn landfall_out(context: TcContext) -> i32 {
    match drops(&context, true) {
        // `TC_ACT_SHOT` would give the sender ENOBUFS. A redirect to nowhere tells it nothing.
        // SAFETY: the helper takes plain numbers.
        Some(true) => unsafe { bpf_redirect(0, 0) as i32 },
        _ => NEXT,
    }
}

#[classifier]
pub fn landfall_in(context: TcContext) -> i32 {
    match drops(&context, false) {
        Some(true) => TC_ACT_SHOT,
        _ => NEXT,
    }
}

/// Decides a packet's fate and counts it.
#[inline(always)]
fn drops(context: &TcContext, outbound: bool) -> Option<bool> {
    let lease = lease()?;
    let address = packet::peer(&Buffer(context), outbound)?;
    let now = now();
    let phase = lease.phase(now);
    if phase == Phase::Off {
        return None;
    }
    let rule = RULE.load();
    if rule.any_peer == 0 && PEERS.get_ptr(address).is_none() {
        if update(&TALLY, 0, |tally| tally.landed | tally.spared | tally.escaped)? == 0 {
            count_peer(address, PeerKey::UNMATCHED);
        }
        return None;
    }
    // Loopback shows a packet on its way out and again on its way in. It gets one chance.
    if !outbound
        && rule.both_ways != 0
        && Buffer(context).is_on_loopback()
        && PEERS.get_ptr(packet::peer(&Buffer(context), true)?).is_some()
    {
        return None;
    }
    if rule.threshold != chance::ALWAYS
        && !chance::hits(rule.seed, next_number(&SEQUENCE), rule.threshold)
    {
        update(&TALLY, 0, |tally| tally.spared += 1);
        return None;
    }
    if rule.watch_only != 0 || phase == Phase::Lapsed {
        count_escape(context, address);
        return None;
    }
    count_drop(context, address, &lease, now)?;
    Some(true)
}

#[inline(always)]
fn count_escape(context: &TcContext, address: Address) {
    count_peer(address, PeerKey::ESCAPED);
    let escaped = update(&TALLY, 0, |tally| {
        tally.escaped += 1;
        tally.escaped
    });
    if escaped.is_some_and(|escaped| escaped <= LOGGED_EVENTS) {
        warn!(context, "a packet of peer {:i} got through", Ipv6Addr::from(address));
    }
}

#[inline(always)]
fn count_drop(context: &TcContext, address: Address, lease: &Lease, now: u64) -> Option<()> {
    let (bytes, segments) = (context.len(), Buffer(context).segments());
    let landed = update(&TALLY, 0, |tally| {
        tally.landed += 1;
        tally.bytes += u64::from(bytes);
        tally.segments += u64::from(segments);
        if tally.first_hit == 0 {
            tally.first_hit = now;
        }
        tally.last_hit = now;
        tally.landed
    })?;
    update(&SERIES, lease.slice(now), |count| *count += 1);
    count_peer(address, PeerKey::LANDED);
    if landed <= LOGGED_EVENTS {
        debug!(context, "dropped {} bytes, peer {:i}", bytes, Ipv6Addr::from(address));
    }
    Some(())
}

#[inline(always)]
fn count_peer(address: Address, fate: u32) {
    let key = PeerKey { address, fate };
    let counter = BY_PEER.get_ptr_mut(key).or_else(|| {
        // Fails when another CPU was first, which is as good, or when the map is full.
        let _ = BY_PEER.insert(key, 0, u64::from(BPF_NOEXIST));
        BY_PEER.get_ptr_mut(key)
    });
    if let Some(counter) = counter {
        // SAFETY: the value belongs to this CPU.
        unsafe { *counter += 1 };
    }
}

struct Buffer<'a>(&'a TcContext);

impl Buffer<'_> {
    #[inline(always)]
    fn is_on_loopback(&self) -> bool {
        const LOOPBACK_INDEX: u32 = 1;
        // SAFETY: the context points at the packet for as long as the program runs.
        unsafe { (*self.0.skb.skb).ifindex == LOOPBACK_INDEX }
    }

    #[inline(always)]
    fn segments(&self) -> u32 {
        // SAFETY: the context points at the packet for as long as the program runs.
        unsafe { (*self.0.skb.skb).gso_segs }.max(1)
    }
}

impl Packet for Buffer<'_> {
    #[inline(always)]
    fn ether_type(&self) -> u16 {
        // SAFETY: the context points at the packet for as long as the program runs.
        u16::from_be(unsafe { (*self.0.skb.skb).protocol } as u16)
    }

    #[inline(always)]
    fn read<const N: usize>(&self, offset: u32) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        // SAFETY: the helper writes at most `N` bytes.
        let status = unsafe {
            bpf_skb_load_bytes_relative(
                self.0.skb.skb.cast(),
                offset,
                bytes.as_mut_ptr().cast(),
                N as u32,
                BPF_HDR_START_NET,
            )
        };
        (status == 0).then_some(bytes)
    }
}
