//! The effects that change what a packet says.

use etherparse::PacketBuilder;
use fastrand::Rng;
use landfall_agent_common::packet::{Headers, Ticket};

use super::frame::{Frame, OFFLOAD_HEADER};

const HOP_LIMIT: u8 = 64;

/// Flips one bit of a packet whose checksum is complete. `None` if it has no bit to flip.
pub fn corrupt(frame: &mut Frame, delivered: bool, random: &mut Rng) -> Option<()> {
    let Headers { protocol, transport, payload, end, .. } = frame.headers;
    let has_checksum = frame.headers.has(Headers::CHECKSUM);
    let checksum_at = transport as usize
        + match protocol {
            Headers::TCP => 16,
            Headers::UDP => 6,
            _ => 2,
        };
    let bytes = frame.ethernet_mut();
    let checksum = u16::from_be_bytes(*bytes.get(checksum_at..)?.first_chunk()?);
    let mut new_checksum = checksum;
    if payload < end {
        let (position, bit) = (random.u32(payload..end), 1 << random.u8(..8));
        let byte = &mut bytes[position as usize];
        let shift = if (position - transport) % 2 == 0 { 8 } else { 0 };
        if delivered && has_checksum {
            let (old, new) = (u16::from(*byte) << shift, u16::from(*byte ^ bit) << shift);
            new_checksum = !add(add(!checksum, !old), new);
        }
        *byte ^= bit;
    } else {
        (has_checksum && !delivered).then_some(())?;
        new_checksum ^= if checksum == 1 { 2 } else { 1 };
    }
    // To UDP, zero means that there is no checksum. All ones is the same number.
    let new_checksum = if new_checksum == 0 && has_checksum { u16::MAX } else { new_checksum };
    bytes[checksum_at..][..2].copy_from_slice(&new_checksum.to_be_bytes());
    Some(())
}

/// Ones' complement addition, which Internet checksums are made of.
fn add(a: u16, b: u16) -> u16 {
    let (sum, carry) = a.overflowing_add(b);
    sum + u16::from(carry)
}

/// What tells the two ends of a TCP segment's connection that it is over.
pub fn resets(frame: &Frame) -> Option<Vec<Frame>> {
    const FIN_AND_SYN: u8 = 0x03;
    let tcp: &[u8; 14] = frame.ethernet().get(frame.headers.transport as usize..)?.first_chunk()?;
    let [sequence, acknowledged] =
        [4, 8].map(|at| u32::from_be_bytes([tcp[at], tcp[at + 1], tcp[at + 2], tcp[at + 3]]));
    let next = sequence.wrapping_add(frame.payload_length() + (tcp[13] & FIN_AND_SYN).count_ones());
    let mut resets = vec![reset(frame, true, acknowledged, next)?];
    // A listener has heard nothing of a connection that is only being dialled.
    if !frame.headers.has(Headers::DIALS) {
        resets.push(reset(frame, false, sequence, acknowledged)?);
        // A keepalive is one short of the number that its receiver expects.
        if next == sequence {
            resets.push(reset(frame, false, sequence.wrapping_add(1), acknowledged)?);
        }
    }
    Some(resets)
}

fn reset(original: &Frame, is_reply: bool, sequence: u32, acknowledged: u32) -> Option<Frame> {
    let headers = &original.headers;
    let mut ends =
        [(headers.source, headers.source_port), (headers.destination, headers.destination_port)];
    ends.rotate_left(is_reply.into());
    let [(from, from_port), (to, to_port)] = ends.map(|(address, port)| (address.ipv6(), port));
    let ip = match from.to_ipv4_mapped().zip(to.to_ipv4_mapped()) {
        Some((from, to)) if !headers.has(Headers::IPV6) => {
            PacketBuilder::ipv4(from.octets(), to.octets(), HOP_LIMIT)
        }
        _ => PacketBuilder::ipv6(from.octets(), to.octets(), HOP_LIMIT),
    };
    let route = original.ticket.route | if is_reply { Ticket::REPLY } else { 0 };
    let ticket = Ticket { route, faults: 0, outer: 0, ..original.ticket };
    let types_and_tags = original.ethernet().get(Ticket::BYTES..headers.network as usize)?;
    let mut bytes = [&[0; OFFLOAD_HEADER][..], &ticket.to_bytes(), types_and_tags].concat();
    ip.tcp(from_port, to_port, sequence, 0).rst().ack(acknowledged).write(&mut bytes, &[]).ok()?;
    Frame::parse(&bytes, original.at)
}

#[cfg(test)]
mod tests {
    use etherparse::{NetHeaders, PacketHeaders, TransportHeader};

    use super::*;

    fn udp(payload: &[u8]) -> Frame {
        let mut bytes = vec![0; OFFLOAD_HEADER];
        let packet = PacketBuilder::ethernet2([0; 6], [0; 6]).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 9);
        packet.udp(7, 9).write(&mut bytes, payload).unwrap();
        Frame::parse(&bytes, 0).unwrap()
    }

    fn checksum_fits(frame: &Frame) -> bool {
        let packet = PacketHeaders::from_ethernet_slice(frame.ethernet()).unwrap();
        let (Some(NetHeaders::Ipv4(ip, _)), Some(TransportHeader::Udp(udp))) =
            (packet.net, packet.transport)
        else {
            panic!("not UDP any more");
        };
        udp.calc_checksum_ipv4(&ip, packet.payload.slice()).unwrap() == udp.checksum
    }

    #[test]
    fn one_bit_of_the_data_changes_and_the_checksum_fits_only_if_it_is_to_be_delivered() {
        let mut random = Rng::with_seed(1);
        for round in 0..200_000 {
            let payload = Vec::from_iter((0..=round % 5).map(|_| random.u8(..)));
            let (mut frame, delivered) = (udp(&payload), round % 2 == 0);
            corrupt(&mut frame, delivered, &mut random).unwrap();
            let changed = frame.ethernet()[42..].iter().zip(&payload).map(|(a, b)| a ^ b);
            assert_eq!(changed.map(u8::count_ones).sum::<u32>(), 1);
            assert_eq!(checksum_fits(&frame), delivered);
        }
    }

    #[test]
    fn a_packet_without_data_can_only_be_made_to_fail_its_checksum() {
        let mut frame = udp(&[]);
        assert_eq!(corrupt(&mut frame, true, &mut Rng::with_seed(1)), None);
        corrupt(&mut frame, false, &mut Rng::with_seed(1)).unwrap();
        assert!(!checksum_fits(&frame));
    }
}
