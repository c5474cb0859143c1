//! Counts by peer, and logs a fault's first few packets.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{HashMap, PerCpuArray},
};
use aya_log_ebpf::{debug, warn};
use landfall_agent_common::{
    lease::Lease,
    packet::{Address, COUNTED_PEERS, PeerCount, PeerKey, SLOTS, Tally},
};
use landfall_agent_ebpf::{LOGGED_EVENTS, add, lease, set_in_order, update};

use crate::buffer::Buffer;

#[map]
pub static TALLY: PerCpuArray<Tally> = PerCpuArray::with_max_entries(SLOTS, 0);
#[map]
static BY_PEER: HashMap<PeerKey, PeerCount> = HashMap::with_max_entries(COUNTED_PEERS, 0);

/// Runs `count` if the slot still has the fault that was armed then. The agent waits for it.
#[inline(always)]
pub fn under_lease<T>(
    slot: u32,
    armed_at: u64,
    count: impl FnOnce(Lease, &mut Tally) -> T,
) -> Option<T> {
    update(&TALLY, slot, |tally| {
        // Either the agent sees this flag after disarming, or this CPU sees the lease disarmed.
        set_in_order(&mut tally.busy, 1);
        let lease = lease(slot).filter(|lease| lease.start == armed_at);
        let result = lease.map(|lease| count(lease, tally));
        set_in_order(&mut tally.busy, 0);
        result
    })?
}

/// Counts this CPU's `nth` hit.
#[inline(never)]
pub fn hit(buffer: &Buffer, slot: u32, peer: &Address, nth: u64) {
    count(buffer, PeerKey { peer: *peer, slot, fate: PeerKey::HIT });
    if nth <= LOGGED_EVENTS {
        debug!(&buffer.0, "dropped {} bytes, peer {:i}", buffer.length(), peer.ipv6());
    }
}

/// Counts this CPU's `nth` escape.
#[inline(never)]
pub fn escape(buffer: &Buffer, slot: u32, peer: &Address, nth: u64) {
    count(buffer, PeerKey { peer: *peer, slot, fate: PeerKey::ESCAPED });
    if nth <= LOGGED_EVENTS {
        warn!(&buffer.0, "a packet of peer {:i} got through", peer.ipv6());
    }
}

#[inline(always)]
pub fn count(buffer: &Buffer, key: PeerKey) {
    let counter = BY_PEER.get_ptr_mut(key).or_else(|| {
        // Fails when another CPU was first, which is as good, or when the map is full.
        let _ = BY_PEER.insert(key, PeerCount::default(), u64::from(BPF_NOEXIST));
        BY_PEER.get_ptr_mut(key)
    });
    if let Some(counter) = counter {
        // SAFETY: the pointer is to a map value.
        unsafe {
            add(&raw mut (*counter).packets, 1);
            add(&raw mut (*counter).bytes, buffer.length().into());
        }
    }
}
