//! From the counters of the kernel and of the detour to a fault's evidence.

use std::{cmp::Reverse, collections::BTreeMap, net::IpAddr};

use landfall_agent_common::packet::{Address, Headers, PeerCount, PeerKey, Seen, Tally};
use landfall_protocol::{Evidence, Observation, PacketEffect, PeerUse, Protocol, Stray};

use super::{detour::Outcome, translations::Missed};
use crate::faults::counted;

const KINDS_SHOWN: usize = 8;

#[derive(Default)]
pub struct Counts {
    /// One for each CPU.
    pub tallies: Vec<Tally>,
    pub peers: Vec<(PeerKey, PeerCount)>,
    pub detour: Option<Outcome>,
    pub missed: Missed,
    pub strays: Vec<Stray>,
}

impl Counts {
    pub fn into_evidence(
        mut self,
        hook: &str,
        effect: PacketEffect,
        name_peer: impl Fn(Address) -> String,
    ) -> Evidence {
        let untraced: u64 = self.tallies.iter().map(|tally| tally.untraced).sum();
        let nat_gap = self.missed.gap.take();
        let mut evidence = match effect {
            PacketEffect::Observe => self.into_observation(hook, name_peer),
            _ => self.into_effect(hook, effect, name_peer),
        };
        if untraced > 0 {
            let packets = counted(untraced, "packet");
            evidence.gaps.push(format!(
                "there were too many flows to tell whether {packets} came from or went to a peer"
            ));
        }
        evidence.gaps.extend(nat_gap);
        evidence
    }

    fn into_effect(
        mut self,
        hook: &str,
        effect: PacketEffect,
        name_peer: impl Fn(Address) -> String,
    ) -> Evidence {
        let (mut by_peer, mut escaped_by_peer) =
            (self.packets(PeerKey::HIT), self.packets(PeerKey::ESCAPED));
        let translated: u64 = self.missed.by_peer.values().sum();
        for (peer, connections) in &self.missed.by_peer {
            *escaped_by_peer.entry(*peer).or_default() += connections;
        }
        if let Some(Outcome { stats, .. }) = &mut self.detour {
            self.tallies.push(stats.tally);
            by_peer.append(&mut stats.by_peer);
        }
        let mechanism = match effect {
            PacketEffect::Drop => format!("{hook} silent drop"),
            PacketEffect::Watch { .. } => format!("{hook} counter"),
            other => format!("{hook} detour, {other}"),
        };
        let sum = |field: fn(&Tally) -> u64| self.tallies.iter().map(field).sum::<u64>();
        let hit = || self.tallies.iter().filter(|tally| tally.landed > 0);
        let named = |counts: &BTreeMap<Address, u64>| {
            counts.iter().map(|(peer, count)| (name_peer(*peer), *count)).collect()
        };
        let never_arrived = self.detour.as_ref().map_or(0, |outcome| outcome.never_arrived);
        let (landed, spared) = (sum(|tally| tally.landed), sum(|tally| tally.spared));
        let escaped = sum(|tally| tally.escaped) + never_arrived + translated;
        let mut evidence = Evidence {
            bytes: Some(sum(|tally| tally.bytes)),
            segments: Some(sum(|tally| tally.segments)),
            first_hit_at: hit().map(|tally| tally.first_hit).min(),
            last_hit_at: hit().map(|tally| tally.last_hit).max(),
            by_peer: named(&by_peer),
            escaped_by_peer: named(&escaped_by_peer),
            ..Evidence::counted(&mechanism, landed, spared, escaped)
        };
        let slices = 0..Tally::default().series.len();
        evidence.series.landed =
            slices.map(|slice| self.tallies.iter().map(|it| it.series[slice]).sum()).collect();
        self.detour.iter().for_each(|outcome| add_detour(&mut evidence, effect, outcome));
        if translated > 0 {
            evidence.caveats.push(format!(
                "A NAT hid the start of {} from the fault. A fault that names the \
                 address and port which the interface sees hits every packet.",
                counted(translated, "new connection")
            ));
        }
        if evidence.matched == 0 && !matches!(effect, PacketEffect::Watch { .. }) {
            evidence.seen_instead = describe_traffic(&self.tallies);
        }
        evidence
    }

    fn packets(&self, fate: u32) -> BTreeMap<Address, u64> {
        let of_fate = self.peers.iter().filter(|(key, _)| key.fate == fate);
        of_fate.map(|(key, count)| (key.peer, count.packets)).collect()
    }

    fn into_observation(self, hook: &str, name_peer: impl Fn(Address) -> String) -> Evidence {
        let mut uses = BTreeMap::<Address, PeerUse>::new();
        for (key, PeerCount { packets, bytes }) in self.peers {
            let entry = uses.entry(key.peer).or_default();
            entry.peer = name_peer(key.peer);
            match key.fate {
                PeerKey::SENT => (entry.sent_packets, entry.sent_bytes) = (packets, bytes),
                _ => (entry.received_packets, entry.received_bytes) = (packets, bytes),
            }
        }
        let mut peers = Vec::from_iter(uses.into_values());
        peers.sort_by_key(|peer| Reverse(peer.sent_bytes + peer.received_bytes));
        let seen: u64 = self.tallies.iter().map(|tally| tally.spared).sum();
        let listed: u64 = peers.iter().map(|it| it.sent_packets + it.received_packets).sum();
        let unlisted = (seen > listed).then(|| counted(seen - listed, "packet"));
        Evidence {
            observation: Some(Observation { peers, ..Observation::default() }),
            caveats: Vec::from_iter(unlisted.map(|it| format!("{it} had peers too many to list."))),
            ..Evidence::counted(&format!("{hook} counter"), 0, seen, 0)
        }
    }
}

fn add_detour(evidence: &mut Evidence, effect: PacketEffect, outcome: &Outcome) {
    let Outcome { stats, never_arrived, lost_in_agent } = outcome;
    evidence.overflowed = Some(stats.overflowed + never_arrived);
    let is_link = matches!(effect, PacketEffect::Bandwidth { .. });
    if is_link || matches!(effect, PacketEffect::Delay { .. } | PacketEffect::Reorder { .. }) {
        evidence.flushed = Some(stats.flushed);
        evidence.total_hold = Some(stats.total_hold);
        evidence.longest_hold = Some(stats.longest_hold);
    }
    let losses = [
        // A slow link is meant to drop what does not fit its queue.
        (if is_link { 0 } else { stats.overflowed }, "lost because the fault's queue was full"),
        (*never_arrived, "lost because the agent did not keep up"),
        (*lost_in_agent, "lost on the way through the agent"),
    ];
    let losses = losses.into_iter().filter(|(count, _)| *count > 0);
    evidence.gaps.extend(losses.map(|(count, why)| format!("{} {why}", counted(count, "packet"))));
}

fn describe_traffic(tallies: &[Tally]) -> Vec<String> {
    let mut kinds = BTreeMap::<_, Seen>::new();
    for seen in tallies.iter().flat_map(|tally| &tally.seen).filter(|seen| seen.packets > 0) {
        let kind = kinds.entry((seen.peer, seen.protocol, seen.port));
        let kind = kind.or_insert(Seen { packets: 0, ..*seen });
        kind.packets += seen.packets;
        kind.other_port *= u16::from(kind.other_port == seen.other_port);
    }
    let mut busiest = Vec::from_iter(kinds.into_values());
    busiest.sort_by_key(|seen| Reverse(seen.packets));
    let rest = busiest.iter().skip(KINDS_SHOWN).map(|seen| seen.packets);
    let others: u64 = rest.chain(tallies.iter().map(|tally| tally.unlisted)).sum();
    let mut lines = Vec::from_iter(busiest.iter().take(KINDS_SHOWN).map(describe));
    lines.extend((others > 0).then(|| counted(others, "other packet")));
    if lines.is_empty() { vec!["no IP packets at all".into()] } else { lines }
}

fn describe(seen: &Seen) -> String {
    let protocol = match seen.protocol {
        Headers::ICMP | Headers::ICMPV6 => Protocol::Icmp,
        number => Protocol::Number(number as u8),
    };
    let ports = match (seen.port, seen.other_port) {
        (0, _) => String::new(),
        (port, other) if other == 0 || other == port => format!(" port {port}"),
        (port, other) => format!(" ports {port} and {other}"),
    };
    let (packets, peer) = (counted(seen.packets, "packet"), IpAddr::from(seen.peer));
    format!("{packets} with {peer} ({protocol}{ports})")
}
