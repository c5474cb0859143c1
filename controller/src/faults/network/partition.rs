//! Faults that cut links between nodes.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use landfall_protocol::{
    Capability, Flap, LabNode, PacketEffect, PacketFault, PacketSelection, Refusal,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    links::{Arrow, pick_links},
    members::Network,
    scope::Scope,
    shapes::{Cut, Shape},
};
use crate::{
    base::NodeId,
    cluster::Naming,
    faults::spec::{
        Action, Availability, FaultContext, FaultSpec, Key, Kind, Placement, Properties, Selector,
        check_further_selectors, count_of,
    },
    syntax::{Kinds, OneOrMore, Parsed},
};

const DEFAULT_FLAP: Flap = Flap { on: 1_000_000_000, off: 1_000_000_000 };
/// A shorter cut would end before its receivers had been watched.
const SHORTEST_CUT: Duration = Duration::from_millis(200);

const AIMED: Properties = Properties::of("partition");
const PLACED: Properties = Properties { target: Key::Optional, ..AIMED };
const NO_QUORUM: Properties = Properties { availability: Availability::NoQuorum, ..PLACED };

/// `landfall inject` has one subcommand for all of them.
pub const KINDS: &[Kind] = &[
    Kind::planned::<(Scope,)>(
        &["isolate"],
        &AIMED,
        "Cut each target off from every other node. This is a [partition](#partition)",
    ),
    Kind::planned::<(Scope,)>(
        &["halves"],
        &PLACED,
        "Split the nodes in two. The target is in the first half, which is the smaller",
    ),
    Kind::planned::<(Scope,)>(
        &["minority"],
        &PLACED,
        "Cut the largest minority, which holds the target, off from the rest. It needs 3 nodes",
    ),
    Kind::planned::<(Scope,)>(
        &["majority"],
        &NO_QUORUM,
        "Split the nodes into two equal groups and any odd node, so that no group has a majority",
    ),
    Kind::planned::<(Scope,)>(
        &["bridge"],
        &PLACED,
        "Split the nodes in two, while the target reaches both halves. It needs 3 nodes",
    ),
    Kind::planned::<(Scope,)>(
        &["ring"],
        &Properties { target: Key::Absent, ..AIMED },
        "Let each node reach only its nearest neighbours, so that each sees another majority. It \
         needs 4 nodes",
    ),
    Kind::planned::<(OneWay, Scope)>(
        &["one-way"],
        &AIMED,
        "Drop what the targets send to the other nodes, or with the direction `in` what they get",
    ),
    Kind::planned::<(Scope,)>(
        &["flapping"],
        &AIMED,
        "Isolate the targets on and off, for a second each unless `flap` is given",
    ),
    Kind::of::<(Division, Scope)>(
        &["partition"],
        &Properties { target: Key::Absent, ..AIMED },
        "Cut links between namespaces, containers, processes or units, and watch that nothing crosses",
    ),
];

/// Each is also the name of a kind.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ShapeName {
    /// Each target reaches no other member
    Isolate,
    /// Two halves, with the targets in the smaller
    Halves,
    /// The largest minority, with the targets in it, and the rest
    Minority,
    /// No group has a majority
    Majority,
    /// The target reaches two halves that do not reach each other
    Bridge,
    /// Each member reaches a different majority, made of its nearest neighbours
    Ring,
    /// The targets' packets to the rest are lost, or those from the rest
    OneWay,
    /// Isolate, on and off: by default a second of each
    Flapping,
}

#[derive(Args, Deserialize, JsonSchema)]
pub struct OneWay {
    /// For the shape one-way: which of the target's packets are lost [default: out]
    #[arg(long)]
    pub direction: Option<Way>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Way {
    Out,
    In,
}

/// Every partition drops packets at their senders, and a counter at each receiver has to see that
/// nothing crosses. Clients still reach every node. The counters start after 50 ms, so `for` and a
/// flap's `on` are at least 200 ms. Each node that is cut off has to have had packets hit.
///
/// Packets that cross through a NAT between members count as escaped, so add a `drop` whose peer is
/// the service address. A proxy counts as a third party. Over 32,768 flows at one member leave the
/// fault unproven.
///
/// In a plan, `groups` is such as `[["leader", "follower"], ["others"]]`, and a node in no group
/// keeps its links. `links` is such as `["n1 -> n2", "leader <-> n3"]`, where a word stands for the
/// same node throughout.
#[derive(Args, Deserialize, JsonSchema)]
pub struct Division {
    /// Members that lose their links to other groups. Repeat it for each group
    #[arg(long = "group", group = "division", value_name = "MEMBER,..")]
    #[serde(default)]
    pub groups: Vec<OneOrMore<String>>,
    /// A link to cut, such as 'a -> b' or 'a <-> b'; can be repeated
    #[arg(long = "link", group = "division", value_name = "LINK")]
    #[serde(default)]
    pub links: Vec<Parsed<Arrow<String>>>,
}

impl ShapeName {
    pub fn shape(self, direction: Option<Way>) -> Shape {
        match self {
            Self::Isolate | Self::Flapping => Shape::Isolate,
            Self::Halves => Shape::Halves,
            Self::Minority => Shape::Minority,
            Self::Majority => Shape::Majority,
            Self::Bridge => Shape::Bridge,
            Self::Ring => Shape::Ring,
            Self::OneWay if direction == Some(Way::In) => Shape::Inbound,
            Self::OneWay => Shape::Outbound,
        }
    }
}

impl FaultSpec for (Scope,) {
    fn action(self, context: &FaultContext) -> Result<Action, Refusal> {
        (OneWay { direction: None }, self.0).action(context)
    }
}

impl FaultSpec for (OneWay, Scope) {
    fn action(self, context: &FaultContext) -> Result<Action, Refusal> {
        let FaultContext { kind, cluster, target, lasts } = context;
        let name = ShapeName::from_str(kind.name(), false).expect("these kinds are shapes");
        let (shape, nodes) = (name.shape(self.0.direction), cluster.first_members().len());
        let targets = count_of(target, cluster);
        shape.check_targets(nodes, targets)?;
        Ok(cutting(cut_packets(self.1, Some(name), *lasts)?, move |placement| {
            // A node that is not running would bridge nothing.
            if shape == Shape::Bridge && placement.target.is_empty() {
                placement.target.push(Selector::Random);
            }
            let targets = placement.targets()?;
            // A node that is cut off from all others is to stay so, whichever joins meanwhile.
            let nodes = match shape {
                Shape::Isolate | Shape::Outbound | Shape::Inbound => {
                    placement.cluster.plan().nodes.clone()
                }
                _ => [placement.cluster.members(), placement.cluster.joining()].concat(),
            };
            Ok(shape.cut(&nodes, &targets, &mut placement.random)?)
        }))
    }
}

impl FaultSpec for (Division, Scope) {
    fn action(self, FaultContext { cluster, lasts, .. }: &FaultContext) -> Result<Action, Refusal> {
        let (Division { groups, links }, scope) = self;
        Shape::Isolate.check_size(cluster.nodes.len())?;
        let (packets, selector) =
            (cut_packets(scope, None, *lasts)?, |word: &String| Selector::from(word.as_str()));
        if !links.is_empty() {
            let cause = "a partition has either `groups` or `links`";
            Refusal::unless(groups.is_empty(), "links", cause, "use one fault for each")?;
            let arrows = Vec::from_iter(links.iter().map(|Parsed(arrow)| arrow.map(selector)));
            let ends =
                Vec::from_iter(arrows.iter().map(|arrow| [arrow.from.clone(), arrow.to.clone()]));
            ends.iter()
                .try_for_each(|ends| check_further_selectors("links", &[], ends, cluster))?;
            return Ok(cutting(packets, move |placement| {
                let state = placement.cluster.state(ends.as_flattened());
                pick_links(&arrows, &state, &mut placement.random).map_err(anyhow::Error::msg)
            }));
        }
        if groups.is_empty() {
            return Err(Kind::needs("`groups` or `links`"));
        }
        let groups =
            Vec::from_iter(groups.iter().map(|group| Vec::from_iter(group.0.iter().map(selector))));
        let divides = groups.len() > 1 && groups.iter().all(|group| !group.is_empty());
        let help = "write, for example, groups = [[\"leader\"], [\"others\"]]";
        Refusal::unless(divides, "groups", "a partition needs two or more groups of nodes", help)?;
        check_further_selectors("groups", &[], &groups.concat(), cluster)?;
        Ok(cutting(packets, move |placement| Ok(Cut::between(&placement.pick(&groups)?))))
    }
}

/// The packets that a partition of this length drops.
pub fn cut_packets(
    scope: Scope,
    shape: Option<ShapeName>,
    lasts: Duration,
) -> Result<PacketSelection, Refusal> {
    let help = format!("give it {}ms or more", SHORTEST_CUT.as_millis());
    Refusal::unless(lasts >= SHORTEST_CUT, "for", "so short a partition cannot be proven", &help)?;
    let is_watchable = scope.on_for().is_none_or(|on| on >= SHORTEST_CUT);
    let cause = "a partition that is on so briefly cannot be proven";
    Refusal::unless(is_watchable, "flap", cause, help)?;
    let packets =
        scope.selection((shape == Some(ShapeName::Flapping)).then_some(DEFAULT_FLAP), lasts)?;
    let fault = PacketFault { effect: PacketEffect::Drop, packets };
    fault.check().map(|()| fault.packets)
}

fn cutting(
    packets: PacketSelection,
    cut: impl Fn(&mut Placement) -> Result<Cut<NodeId>> + Send + Sync + 'static,
) -> Action {
    let mut action = Action::new(&[Capability::Drop], move |placement| {
        let (cut, provisioned) = (cut(placement)?, placement.cluster.provisioned());
        let holds_clients = |node: &&LabNode| {
            node.addresses.iter().any(|it| provisioned.client_addresses.contains(it))
        };
        let goes_by_address = provisioned.naming == Naming::Address && packets.ports.is_empty();
        if let Some(node) = provisioned.nodes.iter().find(holds_clients).filter(|_| goes_by_address)
        {
            bail!(
                "the clients send from the address of {}, and would be cut off with it; give the \
                 fault the nodes' own `port`, or run from another host",
                node.name
            );
        }
        let network = Network::of(&provisioned.nodes, provisioned.naming);
        let at_both_ends = placement.cluster.plan().features.has_pods;
        let packets = PacketSelection { at_both_ends, ..packets.clone() };
        Ok(network.partition(cut, &packets, provisioned.may_cross_a_nat))
    });
    action.hits_at_either_end = true;
    action
}
