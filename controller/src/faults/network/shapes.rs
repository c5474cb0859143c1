//! Which links a partition cuts.

use std::{collections::BTreeSet, ops::RangeInclusive};

use fastrand::Rng;
use landfall_protocol::Refusal;

/// A partition with its nodes placed.
#[derive(Debug, PartialEq, Eq)]
pub struct Cut<N> {
    /// The nodes that witnesses and reports call its target.
    pub targets: Vec<N>,
    /// The nodes on which something has to land.
    pub cut_off: Vec<N>,
    /// From a sender to a receiver, in order and each once.
    pub links: Vec<(N, N)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Each target reaches no other node.
    Isolate,
    /// The targets' packets to the rest are lost.
    Outbound,
    /// Packets from the rest to the targets are lost.
    Inbound,
    /// Two halves. The targets are in the first, which is the smaller.
    Halves,
    /// The largest minority, which holds the targets, and the rest.
    Minority,
    /// As few groups as leave none with a majority. The targets are in the first.
    Majority,
    /// The target reaches two halves that do not reach each other.
    Bridge,
    /// Each node reaches a majority made of its nearest neighbours, and no two reach the same.
    Ring,
}

impl Shape {
    fn fewest_nodes(self) -> usize {
        match self {
            Self::Isolate | Self::Outbound | Self::Inbound | Self::Halves | Self::Majority => 2,
            Self::Minority | Self::Bridge => 3,
            Self::Ring => 4,
        }
    }

    /// How many of `nodes` can be its targets.
    fn room(self, nodes: usize) -> RangeInclusive<usize> {
        match self {
            Self::Isolate => 1..=nodes,
            Self::Outbound | Self::Inbound => 1..=nodes - 1,
            Self::Halves | Self::Majority => 0..=nodes / 2,
            Self::Minority => 0..=(nodes - 1) / 2,
            Self::Bridge => 0..=1,
            Self::Ring => 0..=0,
        }
    }

    pub fn check_size(self, nodes: usize) -> Result<(), Refusal> {
        let fewest = self.fewest_nodes();
        let cause = match nodes {
            _ if nodes >= fewest => return Ok(()),
            1 => "one node has no links to cut".into(),
            _ => format!("{nodes} nodes are too few for this shape"),
        };
        Err(Refusal::bad_request(cause, format!("give it {fewest} or more")))
    }

    pub fn check_targets(self, nodes: usize, targets: usize) -> Result<(), Refusal> {
        self.check_size(nodes)?;
        let room = self.room(nodes);
        let (cause, help): (String, String) = match (targets, *room.end()) {
            _ if room.contains(&targets) => return Ok(()),
            (0, _) => ("this shape needs a target".into(), "name one".into()),
            (_, 0) => ("this shape treats all nodes alike".into(), "name no target".into()),
            (_, most) => (
                format!("this shape has no room for {targets} targets among {nodes} nodes"),
                format!("name at most {most}"),
            ),
        };
        Err(Refusal::bad_request(cause, help).about("target"))
    }

    /// `targets` are distinct. The other nodes are placed by `random`.
    pub fn cut<N: Clone + Ord>(
        self,
        all: &[N],
        targets: &[N],
        random: &mut Rng,
    ) -> Result<Cut<N>, Refusal> {
        let nodes = all.len();
        self.check_targets(nodes, targets.len())?;
        let mut rest = Vec::from_iter(all.iter().filter(|node| !targets.contains(node)).cloned());
        random.shuffle(&mut rest);
        let order = [targets, &rest].concat();
        let link = |(from, to): (usize, usize)| (order[from].clone(), order[to].clone());
        let around_targets = |is_cut: fn(bool, bool) -> bool| {
            let links =
                pairs(nodes).filter(|(a, b)| is_cut(*a < targets.len(), *b < targets.len()));
            Cut { cut_off: targets.into(), ..Cut::along(targets, links.map(link)) }
        };
        let split = |nodes: &[N], first| Cut::between(&[&nodes[..first], &nodes[first..]]);
        Ok(match self {
            Self::Isolate => around_targets(|from, to| from || to),
            Self::Outbound => around_targets(|from, to| from && !to),
            Self::Inbound => around_targets(|from, to| !from && to),
            Self::Halves => split(&order, nodes / 2),
            Self::Minority => split(&order, (nodes - 1) / 2),
            Self::Majority => Cut::between(&Vec::from_iter(order.chunks(nodes / 2))),
            Self::Bridge => {
                Cut { targets: order[..1].into(), ..split(&order[1..], (nodes - 1) / 2) }
            }
            Self::Ring => {
                let reach = (nodes / 2).div_ceil(2);
                let far =
                    |(a, b): &(usize, usize)| a.abs_diff(*b).min(nodes - a.abs_diff(*b)) > reach;
                Cut::along(&order, pairs(nodes).filter(far).map(link))
            }
        })
    }
}

impl<N: Clone + Ord> Cut<N> {
    /// Cuts every link from one group to another. A node in no group keeps all its links. The
    /// first group is the target.
    pub fn between(groups: &[impl AsRef<[N]>]) -> Self {
        let links = pairs(groups.len()).flat_map(|(from, to)| {
            let (senders, receivers) = (groups[from].as_ref(), groups[to].as_ref());
            senders
                .iter()
                .flat_map(move |from| receivers.iter().map(|to| (from.clone(), to.clone())))
        });
        Self::along(groups.first().map_or(&[], AsRef::as_ref), links)
    }

    /// Cuts just these links.
    pub fn along(targets: &[N], links: impl IntoIterator<Item = (N, N)>) -> Self {
        let links = sorted(links);
        let cut_off = sorted(links.iter().flat_map(|(from, to)| [from.clone(), to.clone()]));
        Self { targets: targets.into(), cut_off, links }
    }
}

/// Every ordered pair of two different numbers below `count`.
fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(move |a| (0..count).map(move |b| (a, b))).filter(|(a, b)| a != b)
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    BTreeSet::from_iter(items).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Rng, Shape::*, *};

    type Nodes = BTreeSet<usize>;

    /// A shape as its nodes experience it.
    #[derive(Debug)]
    struct Placed {
        nodes: usize,
        picked: Nodes,
        cut: Cut<usize>,
    }

    impl Placed {
        /// The nodes that `from` can send to, itself included.
        fn reach(&self, from: usize) -> Nodes {
            (0..self.nodes).filter(|to| !self.cut.links.contains(&(from, *to))).collect()
        }

        fn views(&self) -> BTreeSet<Nodes> {
            (0..self.nodes).map(|node| self.reach(node)).collect()
        }

        fn targets(&self) -> Nodes {
            self.cut.targets.iter().copied().collect()
        }

        /// The sizes of the groups, if the nodes fall into groups, with the target one of them.
        fn groups(&self) -> Vec<usize> {
            let mut sizes: Vec<_> = self.views().iter().map(Nodes::len).collect();
            sizes.sort_unstable();
            assert_eq!(sizes.iter().sum::<usize>(), self.nodes);
            assert!(
                self.views().contains(&self.targets()) && self.picked.is_subset(&self.targets())
            );
            assert_eq!(self.cut.cut_off, Vec::from_iter(0..self.nodes));
            sizes
        }

        fn is_symmetric(&self) -> bool {
            self.cut.links.iter().all(|(from, to)| self.cut.links.contains(&(*to, *from)))
        }
    }

    fn placed(shape: Shape) -> impl Strategy<Value = Placed> {
        (shape.fewest_nodes()..=16, any::<u64>()).prop_map(move |(nodes, seed)| {
            let mut random = Rng::with_seed(seed);
            let count = random.usize(shape.room(nodes));
            let picked = random.choose_multiple(0..nodes, count);
            let cut = shape.cut(&Vec::from_iter(0..nodes), &picked, &mut random).unwrap();
            assert!(!cut.links.is_empty() && cut.links.iter().all(|(from, to)| from != to));
            Placed { nodes, picked: picked.into_iter().collect(), cut }
        })
    }

    proptest! {
        #[test]
        fn an_isolated_node_reaches_only_itself(placed in placed(Isolate)) {
            let rest = &Nodes::from_iter(0..placed.nodes) - &placed.picked;
            for node in 0..placed.nodes {
                let expected = if rest.contains(&node) { rest.clone() } else { [node].into() };
                prop_assert_eq!(placed.reach(node), expected);
            }
            prop_assert_eq!(sorted(placed.cut.cut_off), sorted(placed.picked));
        }

        #[test]
        fn inbound_is_outbound_the_other_way_round(outbound in placed(Outbound)) {
            for node in 0..outbound.nodes {
                let all = (0..outbound.nodes).collect();
                let expected = if outbound.picked.contains(&node) { &outbound.picked } else { &all };
                prop_assert_eq!(&outbound.reach(node), expected);
            }
            let inbound = Inbound.cut(&Vec::from_iter(0..outbound.nodes), &outbound.cut.targets, &mut Rng::with_seed(0)).unwrap();
            prop_assert_eq!(inbound.links, sorted(outbound.cut.links.iter().map(|(a, b)| (*b, *a))));
        }

        #[test]
        fn the_target_is_the_smaller_half(placed in placed(Halves)) {
            let [smaller, larger] = placed.groups()[..] else { panic!() };
            prop_assert!(larger - smaller <= 1 && placed.targets().len() == smaller);
        }

        #[test]
        fn no_minority_is_larger(placed in placed(Minority)) {
            let [minority, _] = placed.groups()[..] else { panic!() };
            prop_assert!(2 * minority < placed.nodes && 2 * (minority + 1) >= placed.nodes);
            prop_assert_eq!(placed.targets().len(), minority);
        }

        #[test]
        fn no_group_keeps_a_majority(placed in placed(Majority)) {
            let groups = placed.groups();
            prop_assert!(groups.iter().all(|size| 2 * size <= placed.nodes));
            prop_assert_eq!(groups.len(), 2 + placed.nodes % 2);
        }

        #[test]
        fn two_halves_share_only_the_bridge(placed in placed(Bridge)) {
            let mut views = placed.views();
            prop_assert!(views.remove(&(0..placed.nodes).collect()) && placed.is_symmetric());
            let [one, other] = &Vec::from_iter(views)[..] else { panic!() };
            prop_assert_eq!(one & other, placed.targets());
            prop_assert!(one.len().abs_diff(other.len()) <= 1 && placed.targets().len() == 1);
            prop_assert!(placed.picked.is_subset(&placed.targets()));
            prop_assert_eq!(placed.cut.cut_off, Vec::from_iter(one ^ other));
        }

        #[test]
        fn each_node_of_a_ring_has_a_majority_of_its_own(placed in placed(Ring)) {
            let views = placed.views();
            prop_assert!(views.len() == placed.nodes && placed.is_symmetric());
            // Without its two farthest neighbours, it would have none.
            let barely = |size: usize| 2 * size > placed.nodes && 2 * (size - 2) <= placed.nodes;
            prop_assert!(views.iter().all(|view| barely(view.len())));
        }
    }

    #[test]
    fn the_seed_alone_places_the_other_nodes() {
        let cut = |seed| Halves.cut(&[0, 1, 2, 3, 4], &[3], &mut Rng::with_seed(seed)).unwrap();
        assert_eq!(cut(7), cut(7));
        assert_eq!(sorted((0..50).map(|seed| cut(seed).targets)), [[3, 0], [3, 1], [3, 2], [3, 4]]);
    }

    #[test]
    fn a_node_in_no_group_keeps_its_links() {
        let cut = Cut::between(&[vec![0], vec![2, 3]]);
        assert_eq!((cut.links, cut.cut_off), (vec![(0, 2), (0, 3), (2, 0), (3, 0)], vec![0, 2, 3]));
    }

    #[test]
    fn a_shape_that_does_not_fit_is_refused() {
        for (shape, nodes, targets, cause) in [
            (Isolate, 1, 1, "no links"),
            (Ring, 3, 0, "too few"),
            (Bridge, 2, 0, "too few"),
            (Isolate, 3, 0, "needs a target"),
            (Ring, 5, 1, "alike"),
            (Outbound, 3, 3, "no room"),
            (Minority, 4, 2, "no room"),
        ] {
            assert!(shape.check_targets(nodes, targets).unwrap_err().cause.contains(cause));
        }
    }
}
