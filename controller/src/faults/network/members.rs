//! Turns a network fault among members into an effect on each.

use std::{
    net::IpAddr,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use fastrand::Rng;
use ipnet::IpNet;
use landfall_protocol::{
    Direction, Fault, LabNode, PacketEffect, PacketFault, PacketSelection, Peer, Target, Trace,
    nanos,
};

use super::shapes::Cut;
use crate::{
    base::{Link, NodeId},
    cluster::{Member, Naming},
    faults::spec::{Effect, Layout},
};

/// Packets that were under way when a link was cut get this long to arrive.
pub const SETTLING: Duration = Duration::from_millis(50);

pub struct Network {
    pub members: Vec<Member>,
    pub naming: Naming,
}

/// The other ends of a fault's packets. A member is never its own peer.
#[derive(Default)]
pub struct Peers {
    pub members: Vec<NodeId>,
    pub addresses: Vec<Peer>,
    /// Taken out of both.
    pub except: Vec<Peer>,
}

impl Peers {
    /// The links between members that a fault on `targets` is for.
    pub fn links(&self, targets: &[NodeId], direction: Direction) -> Vec<(NodeId, NodeId)> {
        let pairs = targets.iter().flat_map(|target| {
            let peers = self.members.iter().filter(move |peer| *peer != target);
            peers.map(|peer| (target.clone(), peer.clone()))
        });
        let out = pairs.clone().filter(|_| direction != Direction::In);
        let back = pairs.filter(|_| direction != Direction::Out).map(|(to, from)| (from, to));
        out.chain(back).collect()
    }
}

impl Network {
    pub fn of(nodes: &[LabNode], naming: Naming) -> Self {
        Self { members: nodes.iter().map(Member::from).collect(), naming }
    }

    /// `traces` says that a NAT may lie between the members.
    pub fn partition(&self, cut: Cut<NodeId>, packets: &PacketSelection, traces: bool) -> Layout {
        let Cut { targets, cut_off, links } = cut;
        let mut effects = self.cut(&links, packets);
        if traces {
            self.trace(&mut effects, &links, packets);
        }
        let links = links.into_iter().map(|(from, to)| Link { from, to }).collect();
        Layout { targets, must_hit: cut_off, links, effects, ..Layout::default() }
    }

    /// Each packet is dropped once, as it leaves its sender. The receiver watches, so that it can
    /// tell if the sender's side did not hold. Watchers come first, to be the first to stop.
    fn cut(&self, links: &[(NodeId, NodeId)], packets: &PacketSelection) -> Vec<Effect> {
        let watch = PacketEffect::Watch { settle: nanos(SETTLING) };
        let mut effects = Vec::new();
        for (effect, direction) in [(watch, Direction::In), (PacketEffect::Drop, Direction::Out)] {
            for member in &self.members {
                let packets = PacketSelection { direction, ..packets.clone() };
                let peers =
                    Peers { members: far_ends(links, member, direction), ..Peers::default() };
                let packets = self.between(member, &peers, packets);
                effects.extend(effect_on(member, effect, packets));
            }
        }
        effects
    }

    /// Has both ends of each link note the flows that pass them unharmed, to find those which the
    /// fault did not know to be on that link. An end that has no effect gets one for this alone.
    pub fn trace(
        &self,
        effects: &mut Vec<Effect>,
        links: &[(NodeId, NodeId)],
        packets: &PacketSelection,
    ) {
        static TRACES: AtomicU64 = AtomicU64::new(0);
        for Member { id: member, target, .. } in &self.members {
            let senders = links.iter().filter(|(_, to)| to == member);
            let senders = Vec::from_iter(senders.map(|(from, _)| from.to_string()));
            let sends = links.iter().any(|(from, _)| from == member);
            for (direction, is_end) in
                [(Direction::In, !senders.is_empty()), (Direction::Out, sends)]
            {
                let sees = |own: &mut PacketSelection| {
                    [direction, Direction::Both].contains(&own.direction)
                };
                if is_end && !selections_on(target, effects).any(sees) {
                    let PacketSelection { ports, except_ports, protocols, flap, .. } =
                        packets.clone();
                    let all = PacketSelection {
                        ports,
                        except_ports,
                        protocols,
                        flap,
                        direction,
                        ..Default::default()
                    };
                    let fault = PacketEffect::Observe.on(all);
                    effects.push(Effect { node: member.clone(), target: target.clone(), fault });
                }
            }
            for own in selections_on(target, effects).filter(|_| sends || !senders.is_empty()) {
                let id = TRACES.fetch_add(1, Ordering::Relaxed);
                own.trace = Some(Trace { id, senders: senders.clone() });
            }
        }
    }

    /// Puts `fault` on each target. A packet between two of them is hit once, by its sender.
    pub fn on_targets(
        &self,
        targets: &[NodeId],
        peers: &Peers,
        fault: &PacketFault,
        random: &mut Rng,
    ) -> Vec<Effect> {
        let mut effects = Vec::new();
        for target in targets.iter().map(|id| self.member(id)) {
            let all = self.between(target, peers, fault.packets.clone());
            let inbound = self.not_hit_by_sender(target, targets, peers, all.clone());
            let is_split = all.direction == Direction::Both && inbound != all;
            let outbound = PacketSelection { direction: Direction::Out, ..all.clone() };
            let inbound = PacketSelection { direction: Direction::In, ..inbound };
            let sides = if is_split { vec![outbound, inbound] } else { vec![all] };
            for side in sides {
                let seeded = PacketSelection { seed: random.u64(..), ..side };
                effects.extend(effect_on(target, fault.effect, seeded));
            }
        }
        effects
    }

    /// Puts a drop on both ends of each link. A Kubernetes service hides who a packet is for from the
    /// end that made the connection, and never from the other.
    pub fn at_both_ends(
        &self,
        targets: &[NodeId],
        peers: &Peers,
        fault: &PacketFault,
    ) -> Vec<Effect> {
        let (links, mut effects) = (peers.links(targets, fault.packets.direction), Vec::new());
        for member in &self.members {
            for direction in [Direction::Out, Direction::In] {
                let is_aimed_at = targets.contains(&member.id)
                    && [direction, Direction::Both].contains(&fault.packets.direction);
                let mut own =
                    Peers { members: far_ends(&links, member, direction), ..Peers::default() };
                if is_aimed_at {
                    (own.addresses, own.except) = (peers.addresses.clone(), peers.except.clone());
                }
                // An address has no end of ours, so what gets past this one has to be counted.
                let at_both_ends = own.addresses.is_empty();
                let packets = PacketSelection { direction, at_both_ends, ..fault.packets.clone() };
                effects.extend(effect_on(
                    member,
                    fault.effect,
                    self.between(member, &own, packets),
                ));
            }
        }
        effects
    }

    fn member(&self, id: &NodeId) -> &Member {
        self.members.iter().find(|member| member.id == *id).expect("faults are on members")
    }

    /// Narrows `packets` to those that `member` exchanges with `peers`.
    fn between(&self, member: &Member, peers: &Peers, packets: PacketSelection) -> PacketSelection {
        let others =
            peers.members.iter().filter(|other| **other != member.id).map(|id| self.member(id));
        match self.naming {
            Naming::Address => {
                let addresses = others.flat_map(|other| &other.addresses).map(|one| (*one).into());
                let peers =
                    without(addresses.chain(peers.addresses.clone()).collect(), &peers.except);
                PacketSelection { peers, ..packets }
            }
            Naming::Socket => {
                let peer_targets = others.map(|other| other.target.clone()).collect();
                PacketSelection { peer_targets, ..packets }
            }
        }
    }

    /// Takes those targets out of the peers of `packets` that hit what they send to `to`.
    fn not_hit_by_sender(
        &self,
        to: &Member,
        targets: &[NodeId],
        peers: &Peers,
        mut packets: PacketSelection,
    ) -> PacketSelection {
        for from in targets.iter().filter(|id| **id != to.id).map(|id| self.member(id)) {
            let sent = self.between(from, peers, PacketSelection::default());
            if sent.peer_targets.contains(&to.target) {
                packets.peer_targets.retain(|peer| *peer != from.target);
            }
            let is_hit = |at: &IpAddr| sent.peers.iter().any(|peer| network(*peer).contains(at));
            for source in &from.addresses {
                if to.addresses.iter().filter(|at| scope(at) == scope(source)).any(is_hit) {
                    packets.peers = without(packets.peers, &[(*source).into()]);
                }
            }
        }
        packets
    }
}

/// Those that send to `member`, or that it sends to.
fn far_ends(links: &[(NodeId, NodeId)], member: &Member, direction: Direction) -> Vec<NodeId> {
    let ends = links
        .iter()
        .map(|(from, to)| if direction == Direction::In { (to, from) } else { (from, to) });
    let mut far =
        Vec::from_iter(ends.filter(|(near, _)| **near == member.id).map(|(_, far)| far.clone()));
    far.sort();
    far.dedup();
    far
}

/// None without peers, which to an agent would mean every packet.
fn effect_on(member: &Member, effect: PacketEffect, packets: PacketSelection) -> Option<Effect> {
    let has_peers = !packets.peers.is_empty() || !packets.peer_targets.is_empty();
    let (node, target) = (member.id.clone(), member.target.clone());
    has_peers.then(|| Effect { node, target, fault: effect.on(packets) })
}

fn selections_on<'a>(
    target: &'a Target,
    effects: &'a mut [Effect],
) -> impl Iterator<Item = &'a mut PacketSelection> {
    effects.iter_mut().filter_map(move |effect| match &mut effect.fault {
        Fault::Packets(fault) if effect.target == *target => Some(&mut fault.packets),
        _ => None,
    })
}

/// A packet's two addresses are alike in this.
fn scope(address: &IpAddr) -> (bool, bool) {
    (address.is_ipv4(), matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()))
}

fn network(peer: Peer) -> IpNet {
    IpNet::new_assert(peer.address(), peer.prefix_length())
}

/// The networks that hold every address of `peers` but those of `holes`.
pub fn without(peers: Vec<Peer>, holes: &[Peer]) -> Vec<Peer> {
    let rest = |peer: Peer| {
        let whole = network(peer);
        if holes.iter().any(|hole| network(*hole).contains(&whole)) {
            return Vec::new();
        }
        if !holes.iter().any(|hole| whole.contains(&network(*hole))) {
            return vec![peer];
        }
        let halves = whole.subnets(peer.prefix_length() + 1).into_iter().flatten();
        without(
            halves.map(|half| half.to_string().parse().expect("a network is a peer")).collect(),
            holes,
        )
    };
    peers.into_iter().flat_map(rest).collect()
}

#[cfg(test)]
mod tests {
    use landfall_protocol::LabNetwork;
    use proptest::{prelude::*, sample::subsequence};

    use super::{Rng, *};
    use crate::plan::tests::lab_nodes;

    fn ids(numbers: Vec<u32>) -> Vec<NodeId> {
        numbers.into_iter().map(NodeId::numbered).collect()
    }

    fn packet_fault(effect: &Effect) -> &PacketFault {
        let Fault::Packets(fault) = &effect.fault else { panic!("not a packet fault") };
        fault
    }

    /// How many effects on `near` match a packet that travels this way between it and `far`.
    fn matching(effects: &[Effect], near: &Member, way: Direction, far: &Member) -> usize {
        let selections = effects.iter().filter(|effect| effect.target == near.target);
        let matches = |packets: &&PacketSelection| {
            let by_address = |peer: &Peer| network(*peer).contains(&far.addresses[0]);
            [way, Direction::Both].contains(&packets.direction)
                && (packets.peer_targets.contains(&far.target)
                    || packets.peers.iter().any(by_address))
        };
        selections.map(|effect| &packet_fault(effect).packets).filter(matches).count()
    }

    proptest! {
        #[test]
        fn each_selected_packet_is_hit_exactly_once(
            targets in subsequence(vec![1_u32, 2, 3], 1..=3),
            members in subsequence(vec![1_u32, 2, 3], 0..=3),
            networks in subsequence(vec!["10.0.0.1", "10.0.0.2/31", "10.0.0.0/8", "::/0"], 0..=2),
            direction in prop::sample::select(vec![Direction::In, Direction::Out, Direction::Both]),
            lab in prop::sample::select(vec![LabNetwork::Bridge, LabNetwork::Loopback]),
        ) {
            let addresses = networks.iter().filter(|_| lab == LabNetwork::Bridge);
            let addresses = addresses.map(|text| text.parse().unwrap()).collect();
            let (targets, members) = (ids(targets), ids(members));
            let (lab, peers) = (Network::of(&lab_nodes(), lab.into()), Peers { members, addresses, ..Peers::default() });
            let packets = PacketSelection { direction, ..PacketSelection::default() };
            let fault = PacketFault { effect: PacketEffect::Duplicate, packets };
            let effects = lab.on_targets(&targets, &peers, &fault, &mut Rng::with_seed(1));

            let stranger = Member {
                id: "stranger".into(),
                target: Target::Process(9),
                addresses: vec![[10, 0, 0, 4].into()],
            };
            let ends: Vec<_> = lab.members.iter().chain([&stranger]).collect();
            let is_peer = |end: usize| {
                let holds = |peer: &Peer| network(*peer).contains(&ends[end].addresses[0]);
                peers.members.contains(&ends[end].id) || peers.addresses.iter().any(holds)
            };
            for (from, to) in (0..16).map(|pair| (pair / 4, pair % 4)).filter(|(a, b)| a != b) {
                let selected = direction != Direction::In && targets.contains(&ends[from].id) && is_peer(to)
                    || direction != Direction::Out && targets.contains(&ends[to].id) && is_peer(from);
                let hits = matching(&effects, ends[from], Direction::Out, ends[to])
                    + matching(&effects, ends[to], Direction::In, ends[from]);
                prop_assert_eq!(hits, usize::from(selected), "from {} to {}", from, to);
            }
            for packets in effects.iter().map(|effect| &packet_fault(effect).packets) {
                prop_assert_ne!(packets.peers.is_empty(), packets.peer_targets.is_empty());
            }

            let (mut effects, links) = (effects, peers.links(&targets, direction));
            lab.trace(&mut effects, &links, &fault.packets);
            let tracing = |member: &NodeId, way| {
                let own = effects.iter().filter(|it| it.node == *member);
                let sees = |it: &&Effect| [way, Direction::Both].contains(&packet_fault(it).packets.direction);
                Vec::from_iter(own.filter(sees).filter(|it| it.trace().is_some()))
            };
            for (from, to) in links {
                let (sender, receiver) = (tracing(&from, Direction::Out), tracing(&to, Direction::In));
                prop_assert_eq!((sender.len(), receiver.len()), (1, 1));
                prop_assert!(receiver[0].trace().unwrap().senders.contains(&sender[0].node.to_string()));
                prop_assert!(!(sender[0].only_traces() && receiver[0].only_traces()));
            }
        }
    }

    #[test]
    fn a_drop_between_pods_is_at_both_ends_of_its_links_and_nowhere_else() {
        let network = Network::of(&lab_nodes(), Naming::Address);
        let packets = PacketSelection { direction: Direction::Out, ..Default::default() };
        let peers = Peers { members: ids(vec![1, 2]), ..Peers::default() };
        let fault = PacketFault { effect: PacketEffect::Drop, packets };
        let effects = network.at_both_ends(&ids(vec![1]), &peers, &fault);
        let [first, second, _] = &network.members[..] else { panic!() };
        assert_eq!(matching(&effects, first, Direction::Out, second), 1);
        assert_eq!(matching(&effects, second, Direction::In, first), 1);
        assert_eq!(effects.len(), 2);

        let are_backed_up = |peers: &Peers| {
            let effects = network.at_both_ends(&ids(vec![1]), peers, &fault).into_iter();
            Vec::from_iter(effects.map(
                |effect| matches!(effect.fault, Fault::Packets(drop) if drop.packets.at_both_ends),
            ))
        };
        assert_eq!(are_backed_up(&peers), [true, true]);
        let stranger = Peers { addresses: vec!["10.9.9.9".parse().unwrap()], ..Peers::default() };
        assert_eq!(are_backed_up(&stranger), [false]);
    }

    #[test]
    fn excepted_networks_are_cut_out_of_the_peers() {
        let peers =
            |text: &str| Vec::from_iter(text.split(' ').map(|it| it.parse::<Peer>().unwrap()));
        let left =
            without(peers("10.0.0.0/29 10.1.0.1 ::1"), &peers("10.0.0.1 10.0.0.4/31 10.1.0.0/16"));
        assert_eq!(left, peers("10.0.0.0 10.0.0.2/31 10.0.0.6/31 ::1"));
    }

    #[test]
    fn a_link_is_watched_at_its_receiver_and_cut_at_its_sender() {
        let packets = PacketSelection { ports: vec!["80".parse().unwrap()], ..Default::default() };
        for lab in [LabNetwork::Bridge, LabNetwork::Loopback] {
            let network = Network::of(&lab_nodes(), lab.into());
            let effects = network.cut(&[("n1".into(), "n3".into())], &packets);
            let [sender, _, receiver] = &network.members[..] else { panic!() };
            assert_eq!(Vec::from_iter(effects.iter().map(Effect::watches)), [true, false]);
            assert_eq!(matching(&effects[..1], receiver, Direction::In, sender), 1);
            assert_eq!(matching(&effects[1..], sender, Direction::Out, receiver), 1);
            assert_eq!(matching(&effects, sender, Direction::In, receiver), 0);
            assert!(effects.iter().all(|one| packet_fault(one).packets.ports == packets.ports));
        }
    }
}
