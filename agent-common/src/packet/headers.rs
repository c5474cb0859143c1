//! Reads what faults need of a packet. The kernel programs and the agent share this code.

use super::Address;

/// Read access to a packet.
pub trait Packet {
    /// `N` little-endian words at `offset`, if the packet is that long.
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]>;
}

impl Packet for [u8] {
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]> {
        let (words, _) = self.get(offset as usize..offset as usize + 4 * N)?.as_chunks();
        Some(core::array::from_fn(|index| u32::from_le_bytes(words[index])))
    }
}

/// Offsets count from where the [`Packet`] starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Headers {
    /// The sender.
    pub source: Address,
    /// The receiver; in a neighbour solicitation, the address that is looked for.
    pub destination: Address,
    /// The IP protocol behind any extension headers, or [`Self::RESOLUTION`].
    pub protocol: u32,
    /// Those of this type's flags that apply.
    pub flags: u32,
    /// Where the IP header starts.
    pub network: u32,
    /// Where the protocol's header starts.
    pub transport: u32,
    /// Where its data starts.
    pub payload: u32,
    /// Where the IP packet ends. Padding may follow.
    pub end: u32,
    /// What the fragments of one datagram share.
    pub fragment_id: u32,
    /// With [`Self::PORTS`], the sender's port.
    pub source_port: u16,
    /// With [`Self::PORTS`], the receiver's port.
    pub destination_port: u16,
}

const IPV4: u16 = 0x0800;
const ARP: u16 = 0x0806;
const IPV6: u16 = 0x86dd;
const VLAN_TAGS: [u16; 2] = [0x8100, 0x88a8];
const MOST_TAGS: u32 = 2;
const MOST_EXTENSIONS: u32 = 8;

const HOP_BY_HOP: u32 = 0;
const ROUTING: u32 = 43;
const FRAGMENT: u32 = 44;
const AUTHENTICATION: u32 = 51;
const OPTIONS: u32 = 60;

/// The big-endian number in the first two bytes of a word.
#[inline(always)]
fn first_half(word: u32) -> u16 {
    (word as u16).swap_bytes()
}

#[inline(always)]
fn second_half(word: u32) -> u16 {
    first_half(word >> 16)
}

#[inline(always)]
fn byte(word: u32, index: u32) -> u32 {
    word >> (8 * index) & 0xff
}

impl Headers {
    /// ICMP for IPv4.
    pub const ICMP: u32 = 1;
    /// TCP.
    pub const TCP: u32 = 6;
    /// UDP.
    pub const UDP: u32 = 17;
    /// ICMP for IPv6.
    pub const ICMPV6: u32 = 58;
    /// ARP or neighbour discovery.
    pub const RESOLUTION: u32 = 256;

    /// It is IPv6.
    pub const IPV6: u32 = 1;
    /// Its ports are known.
    pub const PORTS: u32 = 1 << 1;
    /// It is the first of several fragments.
    pub const FIRST_FRAGMENT: u32 = 1 << 2;
    /// It is another fragment, which has no protocol header.
    pub const LATER_FRAGMENT: u32 = 1 << 3;
    /// Its receiver will check a TCP, UDP or ICMP checksum.
    pub const CHECKSUM: u32 = 1 << 4;
    /// It has TCP, UDP or ICMP data.
    pub const PAYLOAD: u32 = 1 << 5;
    /// It is a TCP segment, and not a reset already.
    pub const RESETTABLE: u32 = 1 << 6;
    /// It asks for a TCP connection.
    pub const DIALS: u32 = 1 << 7;

    /// The length of an Ethernet header without tags.
    pub const ETHERNET: u32 = 14;

    /// Whether all of `flags` apply.
    #[inline(always)]
    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags == flags
    }

    /// The address of the other end, for one that sends the packet or else receives it.
    #[inline(always)]
    pub fn remote(&self, outbound: bool) -> Address {
        if outbound { self.destination } else { self.source }
    }

    /// Reads an Ethernet frame, behind any VLAN tags. See [`Self::read`].
    #[inline(always)]
    pub fn read_frame(&mut self, frame: &(impl Packet + ?Sized)) -> Option<()> {
        let mut network = Self::ETHERNET;
        let mut ether_type = second_half(frame.words::<1>(network - 4)?[0]);
        for _ in 0..MOST_TAGS {
            if ether_type != VLAN_TAGS[0] && ether_type != VLAN_TAGS[1] {
                break;
            }
            ether_type = second_half(frame.words::<1>(network)?[0]);
            network += 4;
        }
        self.read(frame, ether_type, network)
    }

    /// Reads the packet that starts at `network`. `None` for what no fault hits: frames that are
    /// neither IP nor ARP, and multicast listener messages, without which a snooping bridge stops
    /// forwarding neighbour solicitations. A packet that is cut short keeps its addresses.
    #[inline(always)]
    pub fn read(
        &mut self,
        packet: &(impl Packet + ?Sized),
        ether_type: u16,
        network: u32,
    ) -> Option<()> {
        (self.network, self.flags, self.source_port, self.destination_port) = (network, 0, 0, 0);
        self.forget_path();
        match ether_type {
            IPV4 => self.read_ipv4(packet)?,
            IPV6 => self.read_ipv6(packet)?,
            ARP => return self.read_arp(packet),
            _ => return None,
        }
        self.payload = self.end;
        self.forget_path();
        if self.has(Self::LATER_FRAGMENT) {
            return Some(());
        }
        match self.protocol {
            Self::TCP => _ = self.read_tcp(packet),
            Self::UDP => _ = self.read_udp(packet),
            Self::ICMP | Self::ICMPV6 => self.read_icmp(packet)?,
            _ => {}
        }
        if self.payload < self.end {
            self.flags |= Self::PAYLOAD;
        }
        Some(())
    }

    /// Makes the fields be read from memory again. The verifier then has one state to go on with,
    /// not one for each layout of the headers so far.
    #[inline(always)]
    fn forget_path(&mut self) {
        core::hint::black_box(self);
    }

    #[inline(always)]
    fn read_arp(&mut self, packet: &(impl Packet + ?Sized)) -> Option<()> {
        self.protocol = Self::RESOLUTION;
        self.source = Address::v4(packet.words::<1>(self.network + 14)?[0]);
        self.destination = Address::v4(packet.words::<1>(self.network + 24)?[0]);
        Some(())
    }

    #[inline(always)]
    fn read_ipv4(&mut self, packet: &(impl Packet + ?Sized)) -> Option<()> {
        const MORE_FRAGMENTS: u16 = 0x2000;
        let [first, fragment, third, source, destination] = packet.words(self.network)?;
        (self.source, self.destination) = (Address::v4(source), Address::v4(destination));
        self.protocol = byte(third, 1);
        self.transport = self.network + (first & 0xf) * 4;
        self.set_length(0, second_half(first));
        let position = second_half(fragment);
        self.set_fragment(fragment & 0xffff, position & 0x1fff, position & MORE_FRAGMENTS);
        Some(())
    }

    #[inline(always)]
    fn read_ipv6(&mut self, packet: &(impl Packet + ?Sized)) -> Option<()> {
        let [_, second, a, b, c, d, e, f, g, h] = packet.words(self.network)?;
        (self.source, self.destination) = (Address::v6([a, b, c, d]), Address::v6([e, f, g, h]));
        (self.flags, self.protocol) = (Self::IPV6, byte(second, 2));
        self.transport = self.network + 40;
        self.set_length(40, first_half(second));
        for _ in 0..MOST_EXTENSIONS {
            self.forget_path();
            if self.skip_extension(packet).is_none() {
                break;
            }
        }
        Some(())
    }

    #[inline(always)]
    fn skip_extension(&mut self, packet: &(impl Packet + ?Sized)) -> Option<()> {
        let kind = self.protocol;
        if !matches!(kind, HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | OPTIONS)
            || self.has(Self::LATER_FRAGMENT)
        {
            return None;
        }
        let [first, id] = packet.words(self.transport)?;
        self.protocol = byte(first, 0);
        // A fragment header has zero where the others have their length.
        self.transport += 8 + byte(first, 1) * if kind == AUTHENTICATION { 4 } else { 8 };
        if kind == FRAGMENT {
            self.set_fragment(id, second_half(first) >> 3, second_half(first) & 1);
        }
        Some(())
    }

    #[inline(always)]
    fn set_length(&mut self, uncounted: u32, length: u16) {
        // An offloaded packet of over 64 KiB gives no length.
        self.end =
            if length == 0 { u32::MAX } else { self.network + uncounted + u32::from(length) };
    }

    #[inline(always)]
    fn set_fragment(&mut self, id: u32, offset: u16, more: u16) {
        if offset | more != 0 {
            self.fragment_id = id;
            self.flags |= if offset == 0 { Self::FIRST_FRAGMENT } else { Self::LATER_FRAGMENT };
        }
    }

    #[inline(always)]
    fn read_tcp(&mut self, packet: &(impl Packet + ?Sized)) -> Option<()> {
        const SYN: u32 = 0x02;
        const RST: u32 = 0x04;
        const ACK: u32 = 0x10;
        let [ports, _, _, control, _] = packet.words(self.transport)?;
        self.set_ports(ports);
        self.payload = self.transport + (byte(control, 0) >> 4) * 4;
        let control = byte(control, 1);
        self.flags |= Self::CHECKSUM
            | (u32::from(control & RST == 0) * Self::RESETTABLE)
            | (u32::from(control & (SYN | ACK) == SYN) * Self::DIALS);
        Some(())
    }

    #[inline(always)]
    fn read_udp(&mut self, packet: &(impl Packet + ?Sized)) -> Option<()> {
        let [ports, length_and_checksum] = packet.words(self.transport)?;
        self.set_ports(ports);
        self.payload = self.transport + 8;
        self.flags |= u32::from(length_and_checksum >> 16 != 0) * Self::CHECKSUM;
        Some(())
    }

    #[inline(always)]
    fn read_icmp(&mut self, packet: &(impl Packet + ?Sized)) -> Option<()> {
        const SOLICITATION: u32 = 135;
        let Some([first, _]) = packet.words(self.transport) else { return Some(()) };
        match byte(first, 0) {
            130..=132 | 143 if self.protocol == Self::ICMPV6 => return None,
            kind @ 133..=137 if self.protocol == Self::ICMPV6 => {
                self.protocol = Self::RESOLUTION;
                if kind == SOLICITATION {
                    self.destination = Address::v6(packet.words(self.transport + 8)?);
                }
            }
            _ => (self.payload, self.flags) = (self.transport + 8, self.flags | Self::CHECKSUM),
        }
        Some(())
    }

    /// Takes both ports from the word in which TCP and UDP have them.
    #[inline(always)]
    pub fn set_ports(&mut self, word: u32) {
        (self.source_port, self.destination_port) = (first_half(word), second_half(word));
        self.flags |= Self::PORTS;
    }

    /// The word for [`Self::set_ports`].
    #[inline(always)]
    pub fn ports(&self) -> u32 {
        u32::from(self.destination_port.swap_bytes()) << 16
            | u32::from(self.source_port.swap_bytes())
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    const UDP: [u8; 9] = [0, 7, 0, 9, 0, 9, 1, 1, 0xaa];

    fn address(text: &str) -> Address {
        text.parse::<IpAddr>().unwrap().into()
    }

    fn read(types_and_tags: &[u8], packet: &[u8]) -> Option<Headers> {
        let mut headers = Headers::default();
        headers.read_frame(&[&[0; 12], types_and_tags, packet].concat()[..]).map(|()| headers)
    }

    fn ipv4(protocol: u8, position: u16, options: &[u8], rest: &[u8]) -> Vec<u8> {
        let (words, length) = (5 + options.len() as u8 / 4, 20 + options.len() + rest.len());
        let [high, low] = position.to_be_bytes();
        let fixed = [0x40 | words, 0, 0, length as u8, 1, 2, high, low, 64, protocol, 0, 0];
        [&fixed[..], &[10, 0, 0, 1, 10, 0, 0, 2], options, rest].concat()
    }

    fn ipv6(next_header: u8, rest: &[u8]) -> Option<Headers> {
        let fixed = [0x60, 0, 0, 0, 0, rest.len() as u8, next_header, 64];
        let [source, destination] = ["fd00::1", "fd00::2"].map(|one| address(one).ipv6().octets());
        read(&[0x86, 0xdd], &[&fixed[..], &source, &destination, rest].concat())
    }

    #[test]
    fn ports_are_found_behind_tags_and_options() {
        let tags = [0x88, 0xa8, 0, 5, 0x81, 0, 0, 6, 8, 0];
        for (link, options) in [(&tags[8..], &[][..]), (&tags[4..], &[1; 8]), (&tags, &[1; 40])] {
            let found = read(link, &ipv4(17, 0x4000, options, &UDP)).unwrap();
            assert_eq!([found.source, found.destination], ["10.0.0.1", "10.0.0.2"].map(address));
            assert_eq!((found.source_port, found.destination_port), (7, 9));
            assert_eq!(found.flags, Headers::PORTS | Headers::CHECKSUM | Headers::PAYLOAD);
            assert_eq!(found.end - found.payload, 1);
        }
    }

    #[test]
    fn ports_are_found_behind_extension_headers() {
        let hop = [43, 0, 1, 4, 0, 0, 0, 0];
        let routing = [[51, 1, 4, 0, 0, 0, 0, 0], [0; 8]].concat();
        let authentication = [44, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let first_fragment = [17, 0, 0, 1, 9, 0, 0, 0];
        let all = [&hop[..], &routing, &authentication, &first_fragment, &UDP].concat();
        let found = ipv6(0, &all).unwrap();
        assert_eq!((found.protocol, found.destination_port, found.fragment_id), (17, 9, 9));
        assert!(found.has(Headers::FIRST_FRAGMENT | Headers::IPV6));
        assert_eq!(found.destination, address("fd00::2"));
    }

    #[test]
    fn the_data_of_a_later_fragment_is_not_taken_for_ports() {
        let v4 = read(&[8, 0], &ipv4(17, 0x2001, &[], &UDP)).unwrap();
        let v6 = ipv6(44, &[&[17, 0, 0, 8, 9, 0, 0, 0][..], &UDP].concat()).unwrap();
        for found in [v4, v6] {
            assert_eq!(
                (found.protocol, found.flags & !Headers::IPV6),
                (17, Headers::LATER_FRAGMENT)
            );
        }
    }

    #[test]
    fn address_resolution_is_a_protocol_of_its_own() {
        let arp = [&[0; 14][..], &[10, 0, 0, 1], &[0; 6], &[10, 0, 0, 2]].concat();
        let found = read(&[8, 6], &arp).unwrap();
        assert_eq!((found.protocol, found.destination), (Headers::RESOLUTION, address("10.0.0.2")));
        let sought = address("fd00::9");
        let found = ipv6(58, &[&[135, 0, 0, 0, 0, 0, 0, 0][..], &sought.ipv6().octets()].concat());
        assert_eq!(found.map(|it| (it.protocol, it.destination)), Some((256, sought)));
        assert_eq!(ipv6(0, &[58, 0, 5, 2, 0, 0, 1, 0, 143, 0, 0, 0, 0, 0, 0, 0]), None);
        assert_eq!(ipv6(58, &[128; 8]).unwrap().protocol, Headers::ICMPV6);
    }

    #[test]
    fn a_packet_that_is_cut_short_keeps_its_addresses_and_no_more() {
        for protocol in [0, 6, 17, 58] {
            let found = ipv6(protocol, &[1, 2, 3]).unwrap();
            assert_eq!((found.source, found.flags), (address("fd00::1"), Headers::IPV6));
        }
        assert_eq!(read(&[8, 0], &[0x45; 19]), None);
    }
}
