//! Network faults: which packets, and what happens to them. A controller checks a fault before it
//! starts anything, and the agent checks it again.

use std::{net::IpAddr, time::Duration};

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Nanos, Peer, Ports, Protocol, Refusal, Target, nanos, probability};

const MAX_PEERS: usize = 10_000;
const MAX_PEER_TARGETS: usize = 200;
const MAX_BURST: u32 = 1_000_000;
const MAX_QUEUE: u32 = 1_000_000;
const LONGEST_HOLD: Duration = Duration::from_secs(3_600);
const SHORTEST_FLAP: Duration = Duration::from_millis(1);
const LOWEST_BANDWIDTH: u64 = 1_000;

/// One effect on some of a target's packets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PacketFault {
    /// What happens to them.
    pub effect: PacketEffect,
    /// Which they are.
    #[serde(default)]
    pub packets: PacketSelection,
}

/// What happens to a packet that is hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PacketEffect {
    /// It is lost, and its sender is not told.
    Drop,
    /// The receiver's side of a cut link. A packet passes and counts as escaped. Multicast and
    /// broadcast, which a sender cannot keep from one receiver alone, are dropped here and land.
    Watch {
        /// How long after arming, and after each flap, packets under way may still arrive.
        settle: Nanos,
    },
    /// It is only counted, in the evidence's `observation`.
    Observe,
    /// It is held back, and keeps its place in its flow.
    Delay {
        /// For how long.
        by: Nanos,
        /// Up to this much longer or shorter.
        #[serde(default)]
        jitter: Nanos,
        /// How many packets are held at most.
        queue: Option<u32>,
    },
    /// It arrives twice.
    Duplicate,
    /// It is held back while later packets pass. It lands if one of its own flow overtook it.
    Reorder {
        /// For how long.
        by: Nanos,
    },
    /// One of its bits is flipped.
    Corrupt {
        /// The checksum is made to fit, so that the application gets the damaged data.
        #[serde(default)]
        delivered: bool,
    },
    /// It crosses a link of this speed, one for each direction. It lands if it had to wait.
    Bandwidth {
        /// The link's speed.
        bits_per_second: u64,
        /// How many packets wait at most.
        queue: Option<u32>,
    },
    /// It is replaced by a TCP reset to each end of its connection.
    Reset,
    /// The same, and quiet connections are made to send a packet when the fault starts.
    #[strum(serialize = "reset")]
    ResetIdle,
}

/// Which way a packet travels, as the target sees it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// Towards the target.
    In,
    /// From the target.
    Out,
    /// Either way.
    #[default]
    Both,
}

/// Switches a fault on and off while it lasts. It starts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flap {
    /// How long the fault acts each time.
    pub on: Nanos,
    /// How long it rests in between.
    pub off: Nanos,
}

/// The packets to hit. They have to fit every field; an empty list fits all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PacketSelection {
    /// The other end, by address.
    pub peers: Vec<Peer>,
    /// The other end, by who holds its socket: processes, cgroups or nodes in the same network
    /// namespace. `by_peer` then has a node's name, or the target as it is displayed.
    pub peer_targets: Vec<Target>,
    /// The TCP or UDP port of either end.
    pub ports: Vec<Ports>,
    /// A packet with one of these at either end is left alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except_ports: Vec<Ports>,
    /// Address resolution is hit only if it is named here.
    pub protocols: Vec<Protocol>,
    /// Which way.
    pub direction: Direction,
    /// The share of matching packets to hit.
    pub probability: f64,
    /// How many matching packets in a row share one fate.
    pub burst: u32,
    /// Decides which are hit.
    pub seed: u64,
    /// When within its window the fault acts.
    pub flap: Option<Flap>,
    /// Permits hitting all traffic of the host's own namespace.
    pub allow_host_network: bool,
    /// The other end of each link drops the same packets, since a Kubernetes service can hide from
    /// one end who the other is. A watcher then drops too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub at_both_ends: bool,
    /// Has the flows that pass unharmed noted, as [`Stray`]s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
}

/// One end of the links of a fault between members. A NAT on the way can hide from both ends of a
/// link that the other is a member, and then only a comparison of what passed each shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// What its strays are fetched by.
    pub id: u64,
    /// The members whose packets to this one the fault is for.
    pub senders: Vec<String>,
}

/// A flow to or from another network namespace, which a fault let pass although it was in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stray {
    /// The id of the fault's [`Trace`].
    pub trace: u64,
    /// Whether the target sent it.
    pub outbound: bool,
    /// The other end, as the target's interface saw it.
    pub peer: IpAddr,
    /// Whether it has one of the fault's ports, or the fault names none.
    pub fits_ports: bool,
    /// How many packets.
    pub packets: u64,
    /// Hashes of what no NAT changes in a few of them. The flow's other end picks the same few.
    pub fingerprints: Vec<u64>,
}

impl Stray {
    /// The most in one reply, so that it fits a frame.
    pub const PAGE: usize = 2_048;
}

impl Default for PacketSelection {
    fn default() -> Self {
        Self {
            peers: Vec::new(),
            peer_targets: Vec::new(),
            ports: Vec::new(),
            except_ports: Vec::new(),
            protocols: Vec::new(),
            direction: Direction::Both,
            probability: 1.0,
            burst: 1,
            seed: 0,
            flap: None,
            allow_host_network: false,
            at_both_ends: false,
            trace: None,
        }
    }
}

impl PacketFault {
    /// Checks every field, and that they fit together.
    pub fn check(&self) -> Result<(), Refusal> {
        self.packets.check()?;
        self.effect.check()?;
        let PacketSelection { protocols, probability, direction, .. } = &self.packets;
        let only = |fitting: &[Protocol]| protocols.iter().all(|one| fitting.contains(one));
        match self.effect {
            PacketEffect::ResetIdle if *direction == Direction::In => {
                let cause =
                    "a quiet connection is reset by a packet that the target is made to send";
                Err(Refusal::bad_request(cause, "leave out the direction").about("direction"))
            }
            PacketEffect::Reset | PacketEffect::ResetIdle => Refusal::unless(
                only(&[Protocol::TCP, Protocol::Ip]),
                "protocol",
                "only TCP can be reset",
                "leave out the protocol",
            ),
            PacketEffect::Corrupt { .. } => Refusal::unless(
                only(&[Protocol::TCP, Protocol::UDP, Protocol::Icmp, Protocol::Ip]),
                "protocol",
                "only TCP, UDP and ICMP can be corrupted",
                "name one of those, or no protocol",
            ),
            PacketEffect::Reorder { .. } => Refusal::unless(
                *probability < 1.0,
                "probability",
                "if every packet is held back, none is overtaken",
                "give a probability below 1",
            ),
            _ => Ok(()),
        }
    }
}

impl PacketEffect {
    /// Whether packets take a detour through the agent, which needs [`crate::Capability::Detour`].
    pub fn needs_detour(self) -> bool {
        !matches!(self, Self::Drop | Self::Watch { .. } | Self::Observe)
    }

    fn check(self) -> Result<(), Refusal> {
        let (hold, queue) = match self {
            Self::Delay { by, jitter, queue } => {
                Refusal::unless(
                    jitter <= by,
                    "jitter",
                    "the jitter is longer than the delay",
                    "shorten it",
                )?;
                (Some(by), queue)
            }
            Self::Reorder { by } => (Some(by), None),
            Self::Bandwidth { bits_per_second: speed, queue } => {
                let cause = format!("a link of {speed} bit/s carries nothing");
                Refusal::unless(
                    speed >= LOWEST_BANDWIDTH,
                    "rate",
                    cause,
                    "give 1kbit or more, or drop packets",
                )?;
                (None, queue)
            }
            _ => (None, None),
        };
        Refusal::unless(
            hold.is_none_or(|hold| (1..=nanos(LONGEST_HOLD)).contains(&hold)),
            "by",
            "packets cannot be held for that long",
            format!("give a time above zero, of up to {} s", LONGEST_HOLD.as_secs()),
        )?;
        Refusal::unless(
            queue.is_none_or(|queue| (1..=MAX_QUEUE).contains(&queue)),
            "queue",
            format!("a queue of {} packets", queue.unwrap_or_default()),
            format!("give 1 to {MAX_QUEUE}"),
        )
    }
}

impl PacketSelection {
    fn check(&self) -> Result<(), Refusal> {
        probability(self.probability)?;
        for (count, most) in
            [(self.peers.len(), MAX_PEERS), (self.peer_targets.len(), MAX_PEER_TARGETS)]
        {
            let cause = format!("{count} peers in one fault");
            Refusal::unless(count <= most, "peer", cause, format!("name at most {most}"))?;
        }
        Refusal::unless(
            self.peers.is_empty() || self.peer_targets.is_empty(),
            "peer",
            "peers are named both by address and by process",
            "use one fault for each kind",
        )?;
        let cause = format!("a burst of {} packets", self.burst);
        Refusal::unless(
            (1..=MAX_BURST).contains(&self.burst),
            "burst",
            cause,
            format!("give 1 to {MAX_BURST}"),
        )?;
        Refusal::unless(
            self.flap.is_none_or(|flap| flap.on.min(flap.off) >= nanos(SHORTEST_FLAP)),
            "flap",
            "a fault cannot flap that fast",
            "give it 1ms or more, both on and off",
        )?;
        let is_excepted =
            |port| self.except_ports.iter().any(|it| (it.first..=it.last).contains(&port));
        let is_left = self.ports.is_empty()
            || !self.ports.iter().flat_map(|it| it.first..=it.last).all(is_excepted);
        Refusal::unless(
            is_left,
            "except_port",
            "every port of the fault is excepted",
            "except fewer",
        )?;
        let has_ports = |one: &Protocol| [Protocol::TCP, Protocol::UDP, Protocol::Ip].contains(one);
        Refusal::unless(
            self.ports.is_empty() || self.protocols.iter().all(has_ports),
            "protocol",
            "only TCP and UDP have ports",
            "leave out the ports or the other protocols",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(effect: PacketEffect, packets: PacketSelection) -> Option<String> {
        PacketFault { effect, packets }.check().err().map(|refusal| refusal.cause)
    }

    #[test]
    fn effects_that_could_not_act_as_asked_are_refused() {
        let any = PacketSelection::default;
        let delay = |by, jitter| PacketEffect::Delay { by, jitter, queue: None };
        assert_eq!(refusal(delay(5, 5), any()), None);
        assert!(refusal(delay(5, 6), any()).unwrap().contains("jitter"));
        assert!(refusal(delay(0, 0), any()).unwrap().contains("held"));
        assert!(refusal(PacketEffect::Reorder { by: 5 }, any()).unwrap().contains("overtaken"));
        let udp = PacketSelection { protocols: vec![Protocol::UDP], ..any() };
        assert!(refusal(PacketEffect::Reset, udp).unwrap().contains("TCP"));
        let ports = vec!["80".parse().unwrap()];
        let icmp = PacketSelection { protocols: vec![Protocol::Icmp], ports, ..any() };
        assert!(refusal(PacketEffect::Drop, icmp).unwrap().contains("ports"));
    }

    #[test]
    fn a_request_names_only_what_it_needs() {
        let text = r#"{"effect": {"delay": {"by": 5}}, "packets": {"peers": ["10.0.0.0/8"]}}"#;
        let fault: PacketFault = serde_json::from_str(text).unwrap();
        assert_eq!(fault.effect, PacketEffect::Delay { by: 5, jitter: 0, queue: None });
        assert_eq!((fault.packets.probability, fault.packets.burst), (1.0, 1));
    }
}
