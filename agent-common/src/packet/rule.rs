//! What one fault looks for.

use super::{
    Address, Headers,
    owners::{Ends, as_peer},
};
use crate::chance;

/// One bit for each 16-bit number.
type Bitmap = [u64; 1 << 10];

/// Fixed for as long as its fault holds the slot.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rule {
    /// One of this type's actions.
    pub action: u32,
    /// Those of this type's options that apply.
    pub options: u32,
    /// The flags of [`Headers`] that a packet must have.
    pub needs: u32,
    /// How many packets in a row share one fate.
    pub burst: u32,
    /// Seed for [`chance::hits`].
    pub seed: u64,
    /// Threshold for [`chance::hits`].
    pub threshold: u64,
    /// The length of a flap's cycle, or `u64::MAX` for one cycle without end.
    pub period: u64,
    /// The fault acts from this long into each cycle.
    pub acts_from: u64,
    /// It acts until this long into each cycle.
    pub acts_until: u64,
    /// For IPv4 and IPv6, the mask of the widest network among the peers.
    pub widest: [Address; 2],
    protocols: [u64; 5],
    ports: Bitmap,
    excepted_ports: Bitmap,
    /// Rules out nearly all strangers, so that they cost the same however many peers there are.
    likely_peers: Bitmap,
}

/// Where a packet was seen.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Sight {
    /// It is leaving.
    pub outbound: bool,
    /// Both its ends are in this namespace.
    pub loopback: bool,
}

/// The key of the trie that holds every slot's peers, after its prefix length.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct NetworkKey([u32; 5]);

impl NetworkKey {
    /// The bits before the address, which every prefix includes.
    pub const HEAD_BITS: u32 = 32;

    /// The key of an address in a slot. The version keeps `::/0` from holding IPv4.
    #[inline(always)]
    pub fn new(slot: u32, ipv6: bool, address: Address) -> Self {
        let [a, b, c, d] = address.words();
        Self([slot << 1 | u32::from(ipv6), a, b, c, d])
    }
}

#[inline(always)]
fn has_bit(bits: &[u64], number: usize) -> bool {
    bits.get(number / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
}

fn set_bit(bits: &mut [u64], number: usize) {
    bits[number / 64] |= 1 << (number % 64);
}

#[inline(always)]
fn bucket(address: Address) -> usize {
    (address.mixed(0) >> 48) as usize
}

impl Rule {
    /// Drop the packet.
    pub const DROP: u32 = 0;
    /// Count it as escaped, or drop it if it is multicast.
    pub const WATCH: u32 = 1;
    /// Send it through the agent.
    pub const DETOUR: u32 = 2;
    /// Count it by peer, and no more.
    pub const OBSERVE: u32 = 3;

    /// Packets from the target match.
    pub const OUTBOUND: u32 = 1;
    /// Packets to the target match.
    pub const INBOUND: u32 = 1 << 1;
    /// Packets on loopback match.
    pub const LOOPBACK: u32 = 1 << 2;
    /// The target is some of the namespace's sockets.
    pub const TARGET_BY_OWNER: u32 = 1 << 3;
    /// The peers are some of the namespace's sockets.
    pub const PEERS_BY_OWNER: u32 = 1 << 4;
    /// Flows that pass it unharmed are noted.
    pub const TRACES: u32 = 1 << 5;
    const PEERS_BY_ADDRESS: u32 = 1 << 6;
    const NETWORKS: u32 = 1 << 7;
    const EXCEPTS_PORTS: u32 = 1 << 8;

    /// A rule that always acts, on no protocol yet.
    pub fn new(action: u32, options: u32) -> Self {
        Self {
            action,
            options,
            needs: 0,
            burst: 1,
            seed: 0,
            threshold: chance::ALWAYS,
            period: u64::MAX,
            acts_from: 0,
            acts_until: u64::MAX,
            widest: [Address::mask(128); 2],
            protocols: [0; _],
            ports: [0; _],
            excepted_ports: [0; _],
            likely_peers: [0; _],
        }
    }

    /// Lets a protocol of [`Headers`] match.
    pub fn add_protocol(&mut self, protocol: u32) {
        set_bit(&mut self.protocols, protocol as usize);
    }

    /// Narrows the rule to the ports that are added.
    pub fn add_port(&mut self, port: u16) {
        self.needs |= Headers::PORTS;
        set_bit(&mut self.ports, port.into());
    }

    /// Keeps the rule from packets that have this port at either end.
    pub fn except_port(&mut self, port: u16) {
        self.options |= Self::EXCEPTS_PORTS;
        set_bit(&mut self.excepted_ports, port.into());
    }

    /// Narrows the rule to these peers: whether each is IPv6, its address, and its prefix length
    /// out of 128. The trie has to hold them too.
    pub fn set_peers(&mut self, peers: &[(bool, Address, u32)]) {
        for &(ipv6, _, bits) in peers {
            self.options |= Self::PEERS_BY_ADDRESS | if bits < 128 { Self::NETWORKS } else { 0 };
            let widest = &mut self.widest[usize::from(ipv6)];
            *widest = widest.masked(Address::mask(bits));
        }
        for &(ipv6, address, bits) in peers {
            let wide = address.masked(self.widest[usize::from(ipv6)]);
            set_bit(&mut self.likely_peers, bucket(if bits < 128 { wide } else { address }));
        }
    }

    /// Whether an option applies.
    #[inline(always)]
    pub fn has(&self, option: u32) -> bool {
        self.options & option != 0
    }

    /// It drops all that it matches, so it can look at a packet twice without changing its odds.
    #[inline(always)]
    pub fn is_certain_drop(&self) -> bool {
        self.action == Self::DROP && self.threshold == chance::ALWAYS
    }

    /// Whether the fault acts this long after it was armed. A watcher drops multicast from the
    /// start of a cycle, since nobody else does.
    #[inline(always)]
    pub fn acts_at(&self, elapsed: u64, is_multicast: bool) -> bool {
        let into_cycle = elapsed.checked_rem(self.period).unwrap_or(0);
        (is_multicast || self.acts_from <= into_cycle) && into_cycle < self.acts_until
    }

    /// Whether its flap is on this long after it was armed.
    #[inline(always)]
    pub fn is_on_at(&self, elapsed: u64) -> bool {
        elapsed.checked_rem(self.period).unwrap_or(0) < self.acts_until
    }

    /// Loopback shows a packet on its way out and again on its way in. Faults act on the first
    /// sight, and watchers check on the second.
    #[inline(always)]
    pub fn looks_at(&self, sight: Sight) -> bool {
        !sight.loopback || sight.outbound != (self.action == Self::WATCH)
    }

    /// If the packet matches, whether it does so as one that the target sends. `in_trie` says
    /// whether an address is a peer's.
    #[inline(always)]
    pub fn matches(
        &self,
        headers: &Headers,
        ends: Ends,
        sight: Sight,
        in_trie: impl Fn(Address) -> bool,
    ) -> Option<bool> {
        let fits = self.fits_kind(headers)
            && (!sight.loopback || self.has(Self::LOOPBACK))
            && self.fits_ports(headers);
        let ipv6 = headers.has(Headers::IPV6);
        if fits
            && self.has(Self::OUTBOUND)
            && (sight.loopback || sight.outbound)
            && self.joins(ends, headers.destination, ipv6, &in_trie)
        {
            return Some(true);
        }
        let inbound = fits
            && self.has(Self::INBOUND)
            && (sight.loopback || !sight.outbound)
            && self.joins(ends.reversed(), headers.source, ipv6, &in_trie);
        inbound.then_some(false)
    }

    /// Whether the fault is for packets of this kind, whoever they are between.
    #[inline(always)]
    pub fn fits_kind(&self, headers: &Headers) -> bool {
        headers.has(self.needs) && has_bit(&self.protocols, headers.protocol as usize)
    }

    /// Whether it names one of the packet's ports, or none at all, and excepts neither.
    #[inline(always)]
    pub fn fits_ports(&self, headers: &Headers) -> bool {
        let fits = |port: u16| has_bit(&self.ports, port.into());
        (self.needs & Headers::PORTS == 0
            || fits(headers.source_port)
            || fits(headers.destination_port))
            && !self.excepts(headers)
    }

    /// Whether the packet has a port that is to be left alone.
    #[inline(always)]
    pub fn excepts(&self, headers: &Headers) -> bool {
        let is_excepted = |port: u16| has_bit(&self.excepted_ports, port.into());
        self.has(Self::EXCEPTS_PORTS)
            && headers.has(Headers::PORTS)
            && (is_excepted(headers.source_port) || is_excepted(headers.destination_port))
    }

    /// Whether it has no use for addresses, ports or owners, which are what a NAT disguises.
    pub fn takes_everybody(&self) -> bool {
        let by_name = Self::TARGET_BY_OWNER | Self::PEERS_BY_OWNER | Self::PEERS_BY_ADDRESS;
        !self.has(by_name | Self::EXCEPTS_PORTS) && self.needs & Headers::PORTS == 0
    }

    /// What the other end of a matching packet is counted by. `outbound` is as the target sees it.
    #[inline(always)]
    pub fn peer(&self, headers: &Headers, ends: Ends, outbound: bool) -> Address {
        match self.has(Self::PEERS_BY_OWNER) {
            true => as_peer(ends.remote(outbound)),
            false => headers.remote(outbound),
        }
    }

    /// Whether the first of `ends` is the target, and the second, at `address`, a peer.
    #[inline(always)]
    fn joins(
        &self,
        ends: Ends,
        address: Address,
        ipv6: bool,
        in_trie: &impl Fn(Address) -> bool,
    ) -> bool {
        if self.has(Self::TARGET_BY_OWNER) && !ends.leads_from_target() {
            return false;
        }
        if !self.has(Self::PEERS_BY_ADDRESS) {
            return !self.has(Self::PEERS_BY_OWNER) || ends.leads_to_peer();
        }
        let is_likely = |address| has_bit(&self.likely_peers, bucket(address));
        let widest = if ipv6 { &self.widest[1] } else { &self.widest[0] };
        (is_likely(address) || (self.has(Self::NETWORKS) && is_likely(address.masked(*widest))))
            && in_trie(address)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use super::*;
    use crate::packet::owners::{FIRST_PEER, STRANGER, TARGET};

    const OUT: Sight = Sight { outbound: true, loopback: false };
    const IN: Sight = Sight { outbound: false, loopback: false };
    const LOOP: Sight = Sight { outbound: true, loopback: true };

    fn address(bits: u32) -> Address {
        IpAddr::from(Ipv4Addr::from_bits(bits)).into()
    }

    fn tcp_rule(options: u32) -> Rule {
        let mut rule = Rule::new(Rule::DROP, options);
        rule.add_protocol(Headers::TCP);
        rule
    }

    fn tcp(source: u32, destination: u32) -> Headers {
        let (source, destination) = (address(source), address(destination));
        Headers { source, destination, protocol: Headers::TCP, ..Headers::default() }
    }

    #[test]
    fn the_peer_is_the_destination_going_out_and_the_source_coming_in() {
        let mut rule = tcp_rule(Rule::OUTBOUND | Rule::INBOUND | Rule::LOOPBACK);
        rule.set_peers(&[(false, address(2), 128)]);
        let matches = |headers, sight| {
            rule.matches(&headers, Ends::default(), sight, |found| found == address(2))
        };
        assert_eq!(
            [OUT, IN, LOOP].map(|at| matches(tcp(1, 2), at)),
            [Some(true), None, Some(true)]
        );
        let replies = [OUT, IN, LOOP].map(|at| matches(tcp(2, 1), at));
        assert_eq!(replies, [None, Some(false), Some(false)]);
    }

    #[test]
    fn the_shortcut_never_rules_out_a_peer_and_nearly_always_a_stranger() {
        let mut peers = Vec::from_iter((0..1_000).map(|n| (false, address(0x0a00_0000 + n), 128)));
        peers.extend([(false, address(0x0b01_0000), 96 + 16), (false, address(0x0c00_0100), 120)]);
        let mut rule = tcp_rule(Rule::OUTBOUND);
        rule.set_peers(&peers);
        let passes =
            |to: &u32| rule.matches(&tcp(1, *to), Ends::default(), OUT, |_| true).is_some();
        let members = (0x0a00_0000..0x0a00_03e8).chain(0x0b01_0000..0x0b02_0000);
        assert!(members.chain(0x0c00_0100..0x0c00_0200).all(|to| passes(&to)));
        assert!((0x0d00_0000..0x1000_0000).step_by(503).filter(passes).count() < 5_000);
    }

    #[test]
    fn a_port_matches_at_either_end_and_only_where_ports_are_known() {
        let mut rule = tcp_rule(Rule::OUTBOUND);
        rule.add_port(80);
        let matches = |source_port, destination_port, flags| {
            let headers = Headers { source_port, destination_port, flags, ..tcp(1, 2) };
            rule.matches(&headers, Ends::default(), OUT, |_| false).is_some()
        };
        assert!(matches(80, 9, Headers::PORTS) && matches(9, 80, Headers::PORTS));
        assert!(!matches(9, 81, Headers::PORTS) && !matches(80, 80, 0));
    }

    #[test]
    fn an_excepted_port_at_either_end_keeps_a_packet_out_and_one_without_ports_stays_in() {
        let mut rule = tcp_rule(Rule::OUTBOUND);
        rule.except_port(22);
        let fits = |source_port, destination_port, flags| {
            rule.fits_ports(&Headers { source_port, destination_port, flags, ..tcp(1, 2) })
        };
        assert!(!fits(22, 9, Headers::PORTS) && !fits(9, 22, Headers::PORTS));
        assert!(fits(9, 23, Headers::PORTS) && fits(22, 22, 0));
    }

    #[test]
    fn owners_match_only_between_the_target_and_somebody_else() {
        let options = Rule::OUTBOUND | Rule::LOOPBACK | Rule::TARGET_BY_OWNER;
        let matches = |options, from, to| {
            tcp_rule(options).matches(&tcp(1, 1), Ends { from, to }, LOOP, |_| false).is_some()
        };
        assert!(matches(options, TARGET, STRANGER) && !matches(options, TARGET, TARGET));
        assert!(!matches(options, STRANGER, FIRST_PEER) && !matches(options, FIRST_PEER, TARGET));
        let options = options | Rule::PEERS_BY_OWNER;
        assert!(matches(options, TARGET, FIRST_PEER) && !matches(options, TARGET, STRANGER));
    }

    #[test]
    fn a_flapping_watcher_acts_in_the_settled_part_of_each_cycle() {
        let rule = Rule { period: 10, acts_from: 2, acts_until: 6, ..tcp_rule(0) };
        let acting = Vec::from_iter((0..20).filter(|elapsed| rule.acts_at(*elapsed, false)));
        assert_eq!(acting, [2, 3, 4, 5, 12, 13, 14, 15]);
        assert!(rule.acts_at(10, true) && !rule.acts_at(16, true));
    }
}
