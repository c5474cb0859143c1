//! The options of faults that drop, hold back or alter packets.

use std::{io, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use landfall_protocol::{
    Direction, Fault, Flap, PacketEffect, PacketFault, PacketSelection, Peer, Ports, Protocol,
    Target, nanos,
};

use super::{
    Single,
    options::{self, Lasting},
};
use crate::{
    network::{REORDER_BY, REORDER_PROBABILITY, check_delay, check_flap, parse_rate},
    outcome::Problem,
    plan::{Kind, parse_duration},
};

#[derive(Subcommand)]
pub enum Command {
    /// Drop packets without telling their senders
    #[command(visible_alias = "loss")]
    Drop(Packets),
    /// Hold packets back, keeping the order of each flow
    Delay {
        /// For how long, such as 50ms
        #[arg(long, value_parser = parse_duration, value_name = "TIME")]
        by: Duration,
        /// Up to this much longer or shorter
        #[arg(long, value_parser = parse_duration, default_value = "0s", value_name = "TIME")]
        jitter: Duration,
        /// Hold at most N packets, and lose the rest
        #[arg(long, value_name = "N")]
        queue: Option<u32>,
        #[command(flatten)]
        packets: Packets,
    },
    /// Deliver packets twice
    Duplicate(Packets),
    /// Hold some packets back, so that later ones overtake them
    Reorder {
        /// For how long
        #[arg(long, value_parser = parse_duration, value_name = "TIME")]
        #[arg(default_value = humantime::format_duration(REORDER_BY).to_string())]
        by: Duration,
        #[command(flatten)]
        packets: Packets,
    },
    /// Flip a bit in packets
    Corrupt {
        /// Make the checksum fit, so that the application gets the damaged data
        #[arg(long)]
        delivered: bool,
        #[command(flatten)]
        packets: Packets,
    },
    /// Cap the speed of each direction
    Bandwidth {
        /// Such as 500kbit, 10mbit or 2MB/s
        #[arg(long, value_parser = parse_rate)]
        rate: u64,
        /// Let at most N packets wait, and lose the rest
        #[arg(long, value_name = "N")]
        queue: Option<u32>,
        #[command(flatten)]
        packets: Packets,
    },
    /// Reset TCP connections at both ends
    Reset(Packets),
}

#[derive(Args)]
pub struct Packets {
    #[command(flatten)]
    owner: Owner,
    /// Only packets exchanged with this address or network; can be repeated [default: anyone]
    #[arg(long = "peer", value_delimiter = ',', value_name = "IP|CIDR")]
    peers: Vec<Peer>,
    /// Only packets exchanged with this process tree, in the same namespace; can be repeated
    #[arg(long = "peer-pid", value_delimiter = ',', value_name = "PID")]
    peer_pids: Vec<u32>,
    /// Only packets exchanged with this cgroup, in the same namespace; can be repeated
    #[arg(long = "peer-cgroup", value_name = "PATH")]
    peer_cgroups: Vec<PathBuf>,
    /// Only tcp, udp, icmp, arp, ip or a protocol number; can be repeated [default: ip]
    #[arg(long = "protocol", value_delimiter = ',', value_name = "NAME")]
    protocols: Vec<Protocol>,
    /// Which packets, as the target sees them
    #[arg(long, default_value = "both")]
    direction: Way,
    /// The share to hit, from 0 to 1 [default: 1, or 0.25 for reorder]
    #[arg(long, value_name = "P")]
    probability: Option<f64>,
    /// Hit or spare N packets in a row
    #[arg(long, default_value_t = 1, value_name = "N")]
    burst: u32,
    /// Permit hitting most or all packets of the host's own namespace
    #[arg(long)]
    allow_host_network: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Args)]
pub struct Owner {
    /// A whole namespace: a name from `ip netns`, or a path such as /proc/PID/ns/net
    #[arg(long, group = "processes", value_name = "NAME")]
    netns: Option<String>,
    #[command(flatten)]
    processes: options::Processes,
}

/// The options that partitions take too.
#[derive(Args)]
pub struct Scope {
    /// Only packets with this port, or one of a range, at either end; can be repeated
    #[arg(long = "port", value_delimiter = ',', value_name = "N[-M]")]
    pub ports: Vec<Ports>,
    /// Switch the fault on and off, such as 1s/500ms
    #[arg(long, value_parser = parse_flap, value_name = "ON/OFF")]
    pub flap: Option<Flap>,
    #[command(flatten)]
    pub lasting: Lasting,
}

#[derive(Clone, ValueEnum)]
enum Way {
    In,
    Out,
    Both,
}

fn parse_flap(text: &str) -> Result<Flap, String> {
    let (on, off) = text.split_once('/').ok_or("give two durations, such as 1s/500ms")?;
    Ok(Flap { on: nanos(parse_duration(on)?), off: nanos(parse_duration(off)?) })
}

impl Command {
    pub(super) fn check(self) -> Result<Single> {
        let (kind, effect, packets) = match self {
            Self::Drop(packets) => (Kind::Drop, PacketEffect::Drop, packets),
            Self::Delay { by, jitter, queue, packets } => {
                let (by, jitter) = (nanos(by), nanos(jitter));
                (Kind::Delay, PacketEffect::Delay { by, jitter, queue }, packets)
            }
            Self::Duplicate(packets) => (Kind::Duplicate, PacketEffect::Duplicate, packets),
            Self::Reorder { by, mut packets } => {
                packets.probability.get_or_insert(REORDER_PROBABILITY);
                (Kind::Reorder, PacketEffect::Reorder { by: nanos(by) }, packets)
            }
            Self::Corrupt { delivered, packets } => {
                (Kind::Corrupt, PacketEffect::Corrupt { delivered }, packets)
            }
            Self::Bandwidth { rate, queue, packets } => {
                (Kind::Bandwidth, PacketEffect::Bandwidth { bits_per_second: rate, queue }, packets)
            }
            Self::Reset(packets) => (Kind::Reset, PacketEffect::Reset, packets),
        };
        let (target, span) = (packets.owner.target()?, packets.scope.lasting.span);
        let fault = PacketFault { effect, packets: packets.selection()? };
        fault.check().and(check_delay(effect, span)).map_err(Problem::from)?;
        fault.packets.flap.map_or(Ok(()), |flap| check_flap(flap, span)).map_err(Problem::from)?;
        Ok(Single { kind, target, fault: Fault::Packets(fault), span })
    }
}

impl Packets {
    fn selection(self) -> io::Result<PacketSelection> {
        let processes = self.peer_pids.into_iter().map(|pid| Ok(Target::Process(pid)));
        let cgroups = self.peer_cgroups.iter().map(|path| options::cgroup(path));
        Ok(PacketSelection {
            peers: self.peers,
            peer_targets: processes.chain(cgroups).collect::<Result<_, _>>()?,
            ports: self.scope.ports,
            protocols: self.protocols,
            direction: match self.direction {
                Way::In => Direction::In,
                Way::Out => Direction::Out,
                Way::Both => Direction::Both,
            },
            probability: self.probability.unwrap_or(1.0),
            burst: self.burst,
            seed: self.scope.lasting.seed,
            flap: self.scope.flap,
            allow_host_network: self.allow_host_network,
            trace: None,
        })
    }
}

impl Owner {
    pub fn target(&self) -> io::Result<Target> {
        self.netns.as_deref().map_or_else(|| self.processes.clone().target(), options::netns)
    }
}
