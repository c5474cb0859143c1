//! Which packets a network fault matches, and what it counts.

/// An IPv6 address, or an IPv4 address in its `::ffff:a.b.c.d` form.
pub type Address = [u8; 16];

/// How many peers the per-peer counters hold. Totals stay exact beyond that.
pub const COUNTED_PEERS: u32 = 1024;

/// What a packet program does. Fixed when the program is loaded.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Rule {
    /// Seed for [`crate::chance::hits`].
    pub seed: u64,
    /// Threshold for [`crate::chance::hits`].
    pub threshold: u64,
    /// Non-zero: every peer matches, not only those in the peer map.
    pub any_peer: u32,
    /// Non-zero: matching packets pass and count as escaped.
    pub watch_only: u32,
    /// Non-zero: both directions are hooked.
    pub both_ways: u64,
}

/// One CPU's counters.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Tally {
    /// Packets dropped.
    pub landed: u64,
    /// Packets that the probability let through.
    pub spared: u64,
    /// Packets that passed although they should not have.
    pub escaped: u64,
    /// Bytes in the dropped packets.
    pub bytes: u64,
    /// Wire segments in the dropped packets; one offloaded packet can hold many.
    pub segments: u64,
    /// Time of the first drop, or zero.
    pub first_hit: u64,
    /// Time of the latest drop, or zero.
    pub last_hit: u64,
}

/// The key of a per-peer counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PeerKey {
    /// The other end.
    pub address: Address,
    /// One of the constants of this type.
    pub fate: u32,
}

impl PeerKey {
    /// Packets dropped.
    pub const LANDED: u32 = 0;
    /// Packets that passed although they should not have.
    pub const ESCAPED: u32 = 1;
    /// Packets that did not match, counted until the first one does.
    pub const UNMATCHED: u32 = 2;
}

/// Read access to a packet, from the start of its network header.
pub trait Packet {
    /// The EtherType, in host order.
    fn ether_type(&self) -> u16;
    /// `N` bytes at `offset`, if the packet is that long.
    fn read<const N: usize>(&self, offset: u32) -> Option<[u8; N]>;
}

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const HOP_BY_HOP: u8 = 0;
const ICMPV6: u8 = 58;
const IPV6_HEADER: u32 = 40;

/// The other end of an IP packet. `None` for everything that a fault leaves alone: ARP,
/// neighbour discovery, and frames that are not IP.
#[inline(always)]
pub fn peer(packet: &impl Packet, outbound: bool) -> Option<Address> {
    match packet.ether_type() {
        IPV4 => {
            let [a, b, c, d] = packet.read(if outbound { 16 } else { 12 })?;
            Some([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d])
        }
        IPV6 if !is_neighbour_discovery(packet).unwrap_or(false) => {
            packet.read(if outbound { 24 } else { 8 })
        }
        _ => None,
    }
}

/// Multicast listener messages are included: a snooping bridge stops forwarding neighbour
/// solicitations without them.
#[inline(always)]
fn is_neighbour_discovery(packet: &impl Packet) -> Option<bool> {
    let [mut next_header] = packet.read(6)?;
    let mut offset = IPV6_HEADER;
    if next_header == HOP_BY_HOP {
        let [following, length] = packet.read(offset)?;
        next_header = following;
        offset += (length as u32 + 1) * 8;
    }
    Some(next_header == ICMPV6 && matches!(packet.read(offset)?, [130..=137 | 143]))
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;

    struct Frame(u16, Vec<u8>);

    impl Packet for Frame {
        fn ether_type(&self) -> u16 {
            self.0
        }

        fn read<const N: usize>(&self, offset: u32) -> Option<[u8; N]> {
            self.1.get(offset as usize..offset as usize + N)?.try_into().ok()
        }
    }

    const SOURCE: Address = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1).octets();
    const DESTINATION: Address = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2).octets();

    fn ipv6(next_header: u8, payload: &[u8]) -> Frame {
        let fixed = [0x60, 0, 0, 0, 0, 0, next_header, 64];
        Frame(IPV6, [&fixed[..], &SOURCE, &DESTINATION, payload].concat())
    }

    #[test]
    fn the_peer_is_the_destination_going_out_and_the_source_coming_in() {
        let ipv4 = Frame(IPV4, [&[0x45; 12][..], &[10, 0, 0, 1], &[10, 0, 0, 2]].concat());
        let mapped = |last| Some(Ipv4Addr::new(10, 0, 0, last).to_ipv6_mapped().octets());
        assert_eq!((peer(&ipv4, true), peer(&ipv4, false)), (mapped(2), mapped(1)));
        let tcp = ipv6(6, &[135]);
        assert_eq!((peer(&tcp, true), peer(&tcp, false)), (Some(DESTINATION), Some(SOURCE)));
    }

    #[test]
    fn address_resolution_has_no_peer() {
        assert_eq!(peer(&Frame(0x0806, vec![0; 28]), true), None);
        assert_eq!(peer(&ipv6(ICMPV6, &[135]), true), None);
        assert_eq!(peer(&ipv6(ICMPV6, &[136]), false), None);
        assert_eq!(peer(&ipv6(HOP_BY_HOP, &[ICMPV6, 0, 5, 2, 0, 0, 1, 0, 143]), true), None);
    }

    #[test]
    fn pings_and_packets_cut_short_after_the_addresses_still_match() {
        assert_eq!(peer(&ipv6(ICMPV6, &[128]), true), Some(DESTINATION));
        assert_eq!(peer(&ipv6(ICMPV6, &[]), true), Some(DESTINATION));
        assert_eq!(peer(&Frame(IPV4, vec![0x45; 15]), true), None);
    }
}
