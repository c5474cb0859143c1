//! Flows, and how one is recognised on both sides of a NAT.

use super::{Address, Headers, Packet};

/// One direction of a conversation. In small words, so that it follows the prefix length of a
/// trie's key without padding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Flow {
    source: [u32; 4],
    destination: [u32; 4],
    protocol: u32,
    ports: u32,
}

impl Flow {
    /// Its size, as the prefix length that takes in all of it.
    pub const BITS: u32 = 8 * size_of::<Self>() as u32;

    /// The flow that a packet belongs to.
    #[inline(always)]
    pub fn of(headers: &Headers) -> Self {
        let (source, destination) = (headers.source.words(), headers.destination.words());
        Self { source, destination, protocol: headers.protocol, ports: headers.ports() }
    }

    /// Gives a packet this flow's addresses, protocol and ports.
    #[inline(always)]
    pub fn put_on(&self, headers: &mut Headers) {
        headers.source = Address::v6(self.source);
        headers.destination = Address::v6(self.destination);
        headers.protocol = self.protocol;
        headers.source_port = (self.ports as u16).swap_bytes();
        headers.destination_port = ((self.ports >> 16) as u16).swap_bytes();
    }
}

/// How many stray flows the faults of one copy of the programs can note.
pub const STRAYS: u32 = 1 << 15;

/// A flow that passed a fault without being hit.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct StrayKey {
    /// As the interface saw it.
    pub flow: Flow,
    /// The fault.
    pub slot: u32,
    /// Non-zero if it was leaving.
    pub outbound: u32,
}

/// What is kept of a stray flow.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct StrayCount {
    /// How many packets.
    pub packets: u64,
    /// The highest [`fingerprint`] of each remainder, or zero. A flow's two ends keep the same ones
    /// however long it is, and several, so that one lost packet does not hide it.
    pub fingerprints: [u64; 4],
}

impl StrayCount {
    /// Keeps a fingerprint if it is the highest of its kind.
    #[inline(always)]
    pub fn keep(&mut self, fingerprint: u64) {
        let kept = &mut self.fingerprints[(fingerprint % 4) as usize];
        *kept = fingerprint.max(*kept);
    }
}

/// A hash of what a NAT leaves as it is. The offsets in `headers` count from `start` in `packet`.
#[inline(always)]
pub fn fingerprint(packet: &(impl Packet + ?Sized), start: u32, headers: &Headers) -> Option<u64> {
    let wide = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    if headers.protocol == Headers::TCP {
        let [_, sequence, acknowledged] = packet.words(start + headers.transport)?;
        // Offloads cut a stream into other packets at each end, so only its 64 KiB block counts.
        let block = if acknowledged == 0 { sequence } else { sequence & 0xffff };
        return Some(mix(wide(acknowledged, block)));
    }
    let [first, second] = packet.words(start + headers.network)?;
    // The flow label or the identification tells two senders of the same data apart.
    let id = if headers.has(Headers::IPV6) { first & 0xffff_0f00 } else { second & 0xffff };
    // What a NAT changes of UDP and ICMP is in their first eight bytes.
    let data = headers.transport + 8;
    let length = headers.end.saturating_sub(data);
    let [a, b, c, d] = if length >= 16 {
        packet.words(start + data)?
    } else {
        let [last] = packet.words(start + headers.end - 4)?;
        [(u64::from(last) >> (32 - 8 * length.min(4))) as u32, length, 0, 0]
    };
    Some(mix(mix(mix(wide(headers.protocol, id)) ^ wide(a, b)) ^ wide(c, d)))
}

#[inline(always)]
fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 29).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 32
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `nat` stands in every byte of the addresses and ports.
    fn of(protocol: u8, nat: u8, id: u8, rest: &[u8]) -> u64 {
        let fixed = [0x45, 0, 0, 24 + rest.len() as u8, 0, id, 0, 0, nat, protocol, nat, nat];
        let (packet, mut headers) = ([&fixed[..], &[nat; 12], rest].concat(), Headers::default());
        headers.read(&packet[..], 0x0800, 0).unwrap();
        fingerprint(&packet[..], 0, &headers).unwrap()
    }

    #[test]
    fn a_datagram_is_known_by_its_data_and_id_whatever_a_nat_changes() {
        for length in 1..40_u8 {
            let udp = |nat, id, byte| {
                of(17, nat, id, &[&[0, 8 + length, nat, nat], &*vec![byte; length.into()]].concat())
            };
            assert_eq!(udp(1, 7, 9), udp(2, 7, 9));
            assert!(udp(1, 7, 9) != udp(1, 8, 9) && udp(1, 7, 9) != udp(1, 7, 10));
        }
    }

    #[test]
    fn a_segment_is_known_by_its_numbers_however_the_stream_was_cut() {
        let tcp = |nat, sequence: u32, acknowledged: u32| {
            let numbers = [sequence.to_be_bytes(), acknowledged.to_be_bytes()].concat();
            of(6, nat, nat, &[&numbers[..], &[0x50, 0x10, 0, 0, nat, nat, 0, 0]].concat())
        };
        assert_eq!(tcp(1, 0x5_0000, 9), tcp(2, 0x5_05a8, 9));
        assert!(tcp(1, 0x5_0000, 9) != tcp(1, 0x6_0000, 9) && tcp(1, 5, 9) != tcp(1, 5, 10));
        assert_ne!(tcp(1, 5, 0), tcp(1, 6, 0), "a first segment has nothing else to go by");
    }
}
