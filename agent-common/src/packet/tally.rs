//! What the kernel counts for one fault.

use super::{Address, Headers};
use crate::lease::{Lease, SLICES};

/// How many peers the per-peer counters hold, over all slots. Totals stay exact beyond that.
pub const COUNTED_PEERS: u32 = 2048;

const SEEN_BITS: u32 = 5;

/// One CPU's counters.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Tally {
    /// Non-zero while this CPU is deciding on a packet, so that a reader can wait for its count.
    pub busy: u64,
    /// Packets that were hit.
    pub landed: u64,
    /// Packets that the probability let through.
    pub spared: u64,
    /// Packets that passed although they should not have.
    pub escaped: u64,
    /// Packets sent to the agent, which counts what became of them.
    pub diverted: u64,
    /// Bytes in the packets that were hit.
    pub bytes: u64,
    /// Wire segments in them; one offloaded packet can hold many.
    pub segments: u64,
    /// Time of the first hit, or zero.
    pub first_hit: u64,
    /// Time of the latest hit, or zero.
    pub last_hit: u64,
    /// Packets that did not match, and found no room in `seen`.
    pub unlisted: u64,
    /// Packets whose flow found no room among the strays.
    pub untraced: u64,
    /// Hits in each slice of the lease's window.
    pub series: [u64; SLICES as usize],
    /// Packets that did not match, counted until the first one does.
    pub seen: [Seen; 1 << SEEN_BITS],
}

/// One kind of traffic.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Seen {
    /// The other end.
    pub peer: Address,
    /// How many packets; zero for a free entry.
    pub packets: u64,
    /// See [`Headers::protocol`].
    pub protocol: u32,
    /// The lower port, which is mostly the server's, or zero.
    pub port: u16,
    /// The other port, or zero if there were several.
    pub other_port: u16,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            busy: 0,
            landed: 0,
            spared: 0,
            escaped: 0,
            diverted: 0,
            bytes: 0,
            segments: 0,
            first_hit: 0,
            last_hit: 0,
            unlisted: 0,
            untraced: 0,
            series: [0; _],
            seen: [Seen::default(); _],
        }
    }
}

impl Tally {
    /// Counts a hit.
    #[inline(always)]
    pub fn count_hit(&mut self, lease: &Lease, now: u64, bytes: u32, segments: u32) {
        self.landed += 1;
        self.bytes += u64::from(bytes);
        self.segments += u64::from(segments);
        if self.first_hit == 0 {
            self.first_hit = now;
        }
        self.last_hit = now;
        if let Some(slice) = self.series.get_mut(lease.slice(now) as usize) {
            *slice += 1;
        }
    }

    /// Notes a packet that did not match, unless one has matched.
    #[inline(always)]
    pub fn count_unmatched(&mut self, headers: &Headers, peer: Address) {
        if self.landed | self.spared | self.escaped | self.diverted != 0 {
            return;
        }
        let (protocol, ports) = (headers.protocol, [headers.source_port, headers.destination_port]);
        let (port, other_port) = (ports[0].min(ports[1]), ports[0].max(ports[1]));
        let mixed = peer.mixed(u64::from(protocol) << 16 | u64::from(port));
        for neighbour in 0..3 {
            let seen = &mut self.seen[(mixed >> (64 - SEEN_BITS)) as usize ^ neighbour];
            if seen.packets == 0 {
                *seen = Seen { peer, packets: 1, protocol, port, other_port };
                return;
            }
            if seen.peer == peer && seen.protocol == protocol && seen.port == port {
                seen.packets += 1;
                seen.other_port *= u16::from(seen.other_port == other_port);
                return;
            }
        }
        self.unlisted += 1;
    }
}

/// The key of a per-peer counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PeerKey {
    /// The other end: its address, or [`super::owners::as_peer`].
    pub peer: Address,
    /// The fault.
    pub slot: u32,
    /// One of this type's constants.
    pub fate: u32,
}

impl PeerKey {
    /// Packets that were hit.
    pub const HIT: u32 = 0;
    /// Packets that passed although they should not have.
    pub const ESCAPED: u32 = 1;
    /// Observed packets from the peer.
    pub const RECEIVED: u32 = 2;
    /// Observed packets to it.
    pub const SENT: u32 = 3;
}

/// A per-peer counter.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct PeerCount {
    /// How many packets.
    pub packets: u64,
    /// Their bytes.
    pub bytes: u64,
}
