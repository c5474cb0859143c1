//! Faults that drop, hold back or alter some of a target's packets.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::Args;
use landfall_protocol::{
    Capability, Direction, Fault, LabNetwork, PacketEffect, PacketFault, PacketSelection, Peer,
    Protocol, Refusal, Target, nanos,
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    members::{Network, Peers, without},
    scope::Scope,
};
use crate::{
    base::{BitRate, Time, UserError},
    cluster::{Naming, Provisioned},
    faults::spec::{
        Action, FaultContext, FaultSpec, Inject, InjectHost, Injection, Kind, Layout, Length,
        Owner, Placement, Properties, ROLES, Seed, Selector, cgroup, check_further_selectors,
    },
    syntax::Parsed,
};

const REORDER_PROBABILITY: f64 = 0.25;

const LOSS: Properties = Properties::of("partition");
const TIMING: Properties = Properties::of("timing");
const ORDERING: Properties = Properties::of("ordering");
const HANDLING: Properties = Properties::of("fault-handling");
const CAPPED: Properties = Properties { overflow_is_not_held: true, ..TIMING };

type Options<E> = (E, Filters, Scope);

pub const KINDS: &[Kind] = &[
    Kind::of::<Options<Loss>>(
        &["drop", "loss"],
        &LOSS,
        "Drop packets without telling their senders",
    ),
    Kind::of::<Options<Delay>>(
        &["delay"],
        &TIMING,
        "Hold packets back, keeping the order of each flow",
    ),
    Kind::of::<Options<Duplicate>>(&["duplicate"], &ORDERING, "Deliver packets twice"),
    Kind::of::<Options<Reorder>>(
        &["reorder"],
        &ORDERING,
        "Hold some packets back, so that later ones overtake them",
    ),
    Kind::of::<Options<Corrupt>>(&["corrupt"], &HANDLING, "Flip a bit in packets"),
    Kind::of::<Options<Bandwidth>>(&["bandwidth"], &CAPPED, "Cap the speed of each direction"),
    Kind::of::<Options<Reset>>(&["reset"], &HANDLING, "Reset TCP connections at both ends"),
];

/// `landed` counts the packets that were lost.
#[derive(Args, Deserialize, JsonSchema)]
struct Loss {}

/// `landed` counts the packets that were held. The end of the fault lets them all go. A packet that
/// finds no room, within `queue` and 256 MiB, leaves the fault unproven.
#[derive(Args, Deserialize, JsonSchema)]
struct Delay {
    /// For how long, such as 50ms. It is shorter than the fault, and at most 1h
    #[arg(long, value_name = "TIME")]
    by: Time,
    /// Up to this much longer or shorter
    #[arg(long, default_value = "0s", value_name = "TIME")]
    #[serde(default)]
    jitter: Time,
    /// Hold at most N packets, and lose the rest [default: 100000]
    #[arg(long, value_name = "N")]
    queue: Option<u32>,
}

/// `landed` counts the extra copies.
#[derive(Args, Deserialize, JsonSchema)]
struct Duplicate {}

/// `landed` counts the packets that a later packet of their own flow overtook.
#[derive(Args, Deserialize, JsonSchema)]
struct Reorder {
    /// For how long [default: 10ms]
    #[arg(long, value_name = "TIME")]
    by: Option<Time>,
}

/// By default the receiver's checksum rejects the packet, so UDP without a checksum is left alone.
/// Only a first fragment is hit. `landed` counts the packets that were changed.
#[derive(Args, Deserialize, JsonSchema)]
struct Corrupt {
    /// Make the checksum fit, so that the application gets the damaged data
    #[arg(long)]
    #[serde(default)]
    delivered: bool,
}

/// `landed` counts the packets that had to wait, or found the queue full.
#[derive(Args, Deserialize, JsonSchema)]
struct Bandwidth {
    /// Such as 500kbit, 10mbit or 2MB/s
    #[arg(long)]
    rate: Parsed<BitRate>,
    /// Let at most N packets wait in each direction, and lose the rest [default: 100]
    #[arg(long, value_name = "N")]
    queue: Option<u32>,
}

/// A segment is replaced by a reset to each end, and new connections are refused. A quiet
/// connection lives until it next sends, unless `idle` is set. `idle` does not go with the
/// direction `in`, nor with a firewall that drops invalid packets on loopback. `landed` counts
/// segments.
#[derive(Args, Deserialize, JsonSchema)]
struct Reset {
    /// Also reset the connections that are quiet when the fault starts
    #[arg(long)]
    #[serde(default)]
    idle: bool,
}

effects! {
    PacketEffect:
    Loss {} => Self::Drop,
    Delay { by, jitter, queue } => Self::Delay { by: by.nanos(), jitter: jitter.nanos(), queue },
    Duplicate {} => Self::Duplicate,
    Reorder { by } => Self::Reorder { by: by.map_or(10_000_000, Time::nanos) },
    Corrupt { delivered } => Self::Corrupt { delivered },
    Bandwidth { rate, queue } => Self::Bandwidth { bits_per_second: rate.0.0, queue },
    Reset { idle } => if idle { Self::ResetIdle } else { Self::Reset },
}

/// # Packet selection
///
/// A packet has to fit every key that is given. A packet between two targets is hit once, by its
/// sender, and an offloaded TCP packet counts once with all its segments. If nothing matches,
/// `seen_instead` lists the busiest peers.
///
/// - A fault takes up to 10,000 addresses or networks. Loopback traffic matches only a fault on a
///   process or a cgroup, on a loopback peer, or on ports without an address.
/// - A fault on a process or a cgroup hits only its own TCP, Multipath TCP and UDP sockets, and
///   needs BTF. A host has room for 64 such faults, of which a partition takes two for each member.
///   A socket that was passed in, a new address and a recreated cgroup leave it unproven.
/// - NAT in the target's namespace, or on a pod's node, is followed through connection tracking, so
///   a port matches in either form. A new connection that matches only in its translated form
///   counts once as escaped. Translation that bypasses connection tracking, as Cilium's does, is
///   seen only as the interface sees it.
/// - An interface that appears during the fault is hooked at once. A packet that matches on a
///   tunnel and on the interface below it is hit on both. Traffic between sibling ipvlans is hit
///   only by a `drop` of probability 1.
/// - Only `drop` works in the kernel alone. The other kinds pass packets through the agent, and a
///   packet that cannot be put back escapes, such as multicast on loopback.
/// - Overlapping faults act in this order: `drop`, `reset`, `corrupt`, `duplicate`, `bandwidth`,
///   `delay`, `reorder`. That holds for up to eight faults of one controller on one namespace.
#[derive(Args, Deserialize, JsonSchema)]
struct Filters {
    /// The other end: nodes, `clients`, addresses or networks. By default `all`, which is every
    /// other node.
    #[arg(skip)]
    #[serde(default)]
    peer: Vec<String>,
    /// Nodes, `clients`, addresses or networks to leave alone.
    #[arg(skip)]
    #[serde(default)]
    except_peer: Vec<String>,
    /// Only tcp, udp, icmp, arp, ip or a protocol number; can be repeated [default: ip]
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    #[serde(default)]
    protocol: Vec<Parsed<Protocol>>,
    /// Which packets, as the target sees them: in, out or both
    #[arg(long, default_value = "both", hide_possible_values = true)]
    #[serde(default)]
    direction: Direction,
    /// The share to hit, from 0 to 1 [default: 1, or 0.25 for reorder]
    #[arg(long, value_name = "P")]
    probability: Option<f64>,
    /// Hit or spare N packets in a row [default: 1]
    #[arg(long, value_name = "N")]
    burst: Option<u32>,
}

#[derive(Args)]
struct Aim {
    #[command(flatten)]
    owner: Owner,
    /// Only packets exchanged with this address or network; can be repeated [default: anyone]
    #[arg(long = "peer", value_delimiter = ',', value_name = "IP|CIDR")]
    peers: Vec<Peer>,
    /// Leave packets exchanged with this address or network alone; can be repeated
    #[arg(long = "except-peer", value_delimiter = ',', value_name = "IP|CIDR", conflicts_with_all = ["peer_pids", "peer_cgroups"])]
    except_peers: Vec<Peer>,
    /// Only packets exchanged with this process tree, in the same namespace; can be repeated
    #[arg(long = "peer-pid", value_delimiter = ',', value_name = "PID")]
    peer_pids: Vec<u32>,
    /// Only packets exchanged with this cgroup, in the same namespace; can be repeated
    #[arg(long = "peer-cgroup", value_name = "PATH")]
    peer_cgroups: Vec<PathBuf>,
    /// Permit hitting most or all packets of the host's own namespace
    #[arg(long)]
    allow_host_network: bool,
}

/// A plan's `peer` or `except_peer`.
#[derive(Default)]
struct PlannedPeers {
    /// For each target, every node but itself.
    every_node: bool,
    nodes: Vec<Selector>,
    clients: bool,
    addresses: Vec<Peer>,
}

/// Without its peers and its seed.
fn fault(
    options: Options<impl Into<PacketEffect>>,
    lasts: Duration,
) -> Result<PacketFault, Refusal> {
    let (effect, filters, scope) = (options.0.into(), options.1, options.2);
    let usual =
        if matches!(effect, PacketEffect::Reorder { .. }) { REORDER_PROBABILITY } else { 1.0 };
    let packets = PacketSelection {
        protocols: filters.protocol.into_iter().map(|Parsed(protocol)| protocol).collect(),
        direction: filters.direction,
        probability: filters.probability.unwrap_or(usual),
        burst: filters.burst.unwrap_or(1),
        ..scope.selection(None, lasts)?
    };
    let fault = PacketFault { effect, packets };
    fault.check()?;
    // The end of a fault lets go of all that it holds.
    let is_too_short = matches!(effect, PacketEffect::Delay { by, .. } if by >= nanos(lasts));
    let cause = "the fault would end before any packet had been held for the whole delay";
    Refusal::unless(!is_too_short, "by", cause, "make it last longer than the delay")
        .map(|()| fault)
}

impl<E: Into<PacketEffect> + DeserializeOwned + JsonSchema> FaultSpec for Options<E> {
    fn action(self, context: &FaultContext) -> Result<Action, Refusal> {
        let peers = PlannedPeers { every_node: self.1.peer.is_empty(), ..PlannedPeers::default() };
        let peers = peers.with("peer", &self.1.peer, context)?;
        let excepted = PlannedPeers::default().with("except_peer", &self.1.except_peer, context)?;
        Refusal::unless(
            !excepted.every_node,
            "except_peer",
            "every node is excepted",
            "name the others in `peer`",
        )?;
        let help = "give the cluster more nodes, or write peer = \"clients\"";
        Refusal::unless(
            peers.is_by_address() || context.cluster.nodes.len() > 1,
            "peer",
            "one node has no peers",
            help,
        )?;
        let mut fault = fault(self, context.lasts)?;
        // Any other effect would hit a packet twice.
        let is_certain_drop =
            fault.effect == PacketEffect::Drop && fault.packets.probability == 1.0;
        fault.packets.at_both_ends = context.cluster.features.has_pods && is_certain_drop;
        let needs = &[Capability::Drop, Capability::Detour][..=fault.effect.needs_detour().into()];
        // A packet between two targets is hit only by its sender.
        let hits_at_either_end =
            fault.packets.direction == Direction::Both || fault.packets.at_both_ends;
        let client_packets = peers.clients;
        let mut action =
            Action::new(needs, move |placement| lay_out(&fault, [&peers, &excepted], placement));
        (action.hits_at_either_end, action.needs.client_packets) =
            (hits_at_either_end, client_packets);
        Ok(action)
    }
}

impl<E: Into<PacketEffect> + DeserializeOwned + JsonSchema + Args> Inject for Options<E> {
    type Aim = (Aim, Length, Seed);

    fn injection(self, aim: Self::Aim, kind: Kind, host: &dyn InjectHost) -> Result<Injection> {
        let (aim, Length { lasts }, Seed { seed }) = aim;
        let (target, mut fault) = (aim.owner.target()?, fault(self, lasts)?);
        let processes = aim.peer_pids.into_iter().map(|pid| Ok(Target::Process(pid)));
        let cgroups = aim.peer_cgroups.iter().map(|path| cgroup(path));
        let peer_targets = processes.chain(cgroups).collect::<Result<_, _>>()?;
        let Aim { peers, except_peers, allow_host_network, .. } = aim;
        let peers = if except_peers.is_empty() {
            peers
        } else {
            without(or_everyone(&peers), &except_peers)
        };
        let help = "except fewer, or name more with --peer";
        ensure!(
            except_peers.is_empty() || !peers.is_empty(),
            UserError::new("every peer is excepted", help)
        );
        fault.packets =
            PacketSelection { peers, peer_targets, seed, allow_host_network, ..fault.packets };
        fault.check()?;
        let caveat = spare_controller(host, &target, &mut fault.packets)?;
        Ok(Injection { caveat, ..Injection::single(kind, target, Fault::Packets(fault), lasts)? })
    }
}

impl PlannedPeers {
    fn with(
        self,
        option: &'static str,
        words: &[String],
        context: &FaultContext,
    ) -> Result<Self, Refusal> {
        let (FaultContext { cluster, target, .. }, mut peers) = (context, self);
        for word in words {
            match (word.as_str(), Selector::from(word.as_str())) {
                ("all", _) => peers.every_node = true,
                ("clients", _) => peers.clients = true,
                (address, _)
                    if address.contains(['.', ':', '/']) && !address.starts_with("random.") =>
                {
                    let help = "give an address or a network; a port goes in `port`";
                    let refuse = |cause| Refusal::bad_request(cause, help).about(option);
                    peers.addresses.push(address.parse().map_err(refuse)?);
                }
                (_, selector) => {
                    if let Selector::Named(node) = &selector
                        && selector.random_role().is_none()
                    {
                        let others = [ROLES, &["clients", "or an address"]].concat();
                        cluster.check_node_or_role(option, node, &others)?;
                    }
                    peers.nodes.push(selector);
                }
            }
        }
        check_further_selectors(option, target, &peers.nodes, cluster)?;
        let cause = "on loopback anyone can send from any address, so only nodes can be peers";
        let help = "name nodes, or use cluster.network = \"bridge\"";
        let fits = !peers.is_by_address() || cluster.network == LabNetwork::Bridge;
        Refusal::unless(fits, option, cause, help).map(|()| peers)
    }

    fn is_by_address(&self) -> bool {
        self.clients || !self.addresses.is_empty()
    }

    fn networks(&self, provisioned: &Provisioned) -> Vec<Peer> {
        let clients = provisioned.client_addresses.iter().filter(|_| self.clients);
        clients.map(|it| Peer::from(*it)).chain(self.addresses.clone()).collect()
    }
}

fn lay_out(
    fault: &PacketFault,
    [peers, excepted]: [&PlannedPeers; 2],
    placement: &mut Placement,
) -> Result<Layout> {
    let groups = [placement.target.clone(), peers.nodes.clone(), excepted.nodes.clone()];
    // A node can be both among a role's and excepted.
    let mut picked = placement.pick(&groups[..2])?;
    let (named, targets) = (picked.remove(1), picked.remove(0));
    let taken = targets.iter().cloned().map(Selector::Named).collect();
    let spared = if excepted.nodes.is_empty() {
        Vec::new()
    } else {
        placement.pick(&[taken, groups[2].clone()])?.remove(1)
    };
    let provisioned = placement.cluster.provisioned();
    let mut members = if peers.every_node { placement.cluster.plan().nodes.clone() } else { named };
    members.retain(|node| !spared.contains(node));
    let of_spared =
        spared.iter().flat_map(|node| &provisioned.node(node).addresses).map(|it| Peer::from(*it));
    let except = of_spared.chain(excepted.networks(provisioned)).collect();
    let peers = Peers { members, addresses: peers.networks(provisioned), except };
    ensure!(
        provisioned.naming == Naming::Address
            || (peers.addresses.is_empty() && !excepted.is_by_address()),
        "the nodes share a network, so a fault's `peer` can name only nodes"
    );
    let network = Network::of(&provisioned.nodes, provisioned.naming);
    let mut effects = match fault.packets.at_both_ends {
        true => network.at_both_ends(&targets, &peers, fault),
        false => network.on_targets(&targets, &peers, fault, &mut placement.random),
    };
    if provisioned.may_cross_a_nat {
        let links = peers.links(&targets, fault.packets.direction);
        network.trace(&mut effects, &links, &fault.packets);
    }
    Ok(Layout::on(targets, effects))
}

/// Keeps a fault on a whole host from cutting off the controller that has to heal it, and says so
/// if it would have. A fault on processes needs none of this, since sshd is not among them.
fn spare_controller(
    host: &dyn InjectHost,
    target: &Target,
    packets: &mut PacketSelection,
) -> Result<Option<String>> {
    let (Some(ssh), Target::Netns(_)) = (host.ssh()?, target) else { return Ok(None) };
    let [client, server] = [ssh.client, ssh.server].map(|address| address.to_canonical());
    let addresses = host.addresses(target)?;
    if !packets.peer_targets.is_empty() || !(addresses.contains(&server) || server.is_loopback()) {
        return Ok(None);
    }
    let asked = or_everyone(&packets.peers);
    let left = without(asked.clone(), &[client.into()]);
    if left == asked {
        return Ok(None);
    }
    let cause = format!("{client} is where this command's own connection comes from");
    let help = "aim at a unit or a process, or run it on the host";
    ensure!(!left.is_empty(), UserError::new(cause, help));
    packets.peers = left;
    Ok(Some(format!("Packets exchanged with {client}, where the controller is, were left alone.")))
}

fn or_everyone(peers: &[Peer]) -> Vec<Peer> {
    let everyone = ["0.0.0.0/0", "::/0"].map(|all| all.parse().expect("it is a network"));
    if peers.is_empty() { everyone.into() } else { peers.into() }
}
