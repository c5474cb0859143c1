//! Links as they are written, and which nodes their ends stand for.

use std::str::FromStr;

use fastrand::Rng;

use super::shapes::Cut;
use crate::{
    base::NodeId,
    faults::spec::{ClusterState, Selector},
};

/// Links as they are written: `a -> b`, or `a <-> b` for both directions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrow<End> {
    pub from: End,
    pub to: End,
    pub both_ways: bool,
}

impl<End> Arrow<End> {
    pub fn map<T>(&self, end: impl Fn(&End) -> T) -> Arrow<T> {
        Arrow { from: end(&self.from), to: end(&self.to), both_ways: self.both_ways }
    }

    pub fn try_map<T, E>(&self, end: impl Fn(&End) -> Result<T, E>) -> Result<Arrow<T>, E> {
        Ok(Arrow { from: end(&self.from)?, to: end(&self.to)?, both_ways: self.both_ways })
    }
}

impl Arrow<NodeId> {
    pub fn links(self) -> impl Iterator<Item = (NodeId, NodeId)> {
        let back = self.both_ways.then(|| (self.to.clone(), self.from.clone()));
        [(self.from, self.to)].into_iter().chain(back)
    }
}

impl FromStr for Arrow<String> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (from, to) = text.split_once("->").unwrap_or_default();
        let (from, both_ways) = from.strip_suffix('<').map_or((from, false), |from| (from, true));
        let [from, to] = [from, to].map(|end| end.trim().to_owned());
        if [&from, &to].iter().any(|end| end.is_empty() || end.contains(['<', '>'])) {
            return Err(format!("{text:?} is not a link such as \"a -> b\" or \"a <-> b\""));
        }
        if from == to {
            return Err(format!("the link {text:?} ends where it starts"));
        }
        Ok(Self { from, to, both_ways })
    }
}

/// A word stands for the same nodes in every link, except that `others` are all but the link's
/// other end. The start of the first link is the target.
pub fn pick_links(
    arrows: &[Arrow<Selector>],
    state: &ClusterState,
    random: &mut Rng,
) -> Result<Cut<NodeId>, String> {
    let all = || state.nodes.iter().cloned();
    let mut words: Vec<_> = arrows.iter().flat_map(|arrow| [&arrow.from, &arrow.to]).collect();
    words.retain(|word| **word != Selector::Others);
    words.sort_by_key(|word| word.pick_order());
    let mut meanings: Vec<(&Selector, Vec<NodeId>)> = Vec::new();
    for word in words {
        if meanings.iter().all(|(known, _)| *known != word) {
            // The leader may be a node that another link names, but chance avoids those.
            let taken = |node: &NodeId| meanings.iter().any(|(_, nodes)| nodes.contains(node));
            let by_chance = matches!(word, Selector::Follower | Selector::Random);
            let free = all().filter(|node| !by_chance || !taken(node)).collect();
            let nodes = state.pick_among(free, &[vec![word.clone()]], random)?.concat();
            meanings.push((word, nodes));
        }
    }
    let meaning = |word: &Selector| meanings.iter().find(|(known, _)| *known == word);
    let nodes = |end: &Selector, other_end: &Selector| match (meaning(end), meaning(other_end)) {
        (Some((_, nodes)), _) => nodes.clone(),
        (None, other) => {
            all().filter(|node| other.is_none_or(|(_, far)| !far.contains(node))).collect()
        }
    };

    let mut links = Vec::new();
    for &Arrow { ref from, ref to, both_ways } in arrows {
        let (senders, receivers) = (nodes(from, to), nodes(to, from));
        if let Some(node) = senders.iter().find(|node| receivers.contains(node)) {
            return Err(format!("{node} is at both ends of a link"));
        }
        if senders.is_empty() || receivers.is_empty() {
            return Err("no node is left for the target others".into());
        }
        for from in senders {
            let arrow = |to: &NodeId| Arrow { from: from.clone(), to: to.clone(), both_ways };
            links.extend(receivers.iter().map(arrow).flat_map(Arrow::links));
        }
    }
    let targets = arrows.first().map(|first| nodes(&first.from, &first.to));
    Ok(Cut::along(&targets.unwrap_or_default(), links))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::text::list;

    #[test]
    fn a_link_has_two_ends_and_one_arrow() {
        let arrow = |both_ways| Ok(Arrow { from: "a-1".to_owned(), to: "b".into(), both_ways });
        assert_eq!(("a-1->b".parse(), " a-1 <-> b ".parse()), (arrow(false), arrow(true)));
        for text in ["a", "a ->", "<-> b", "a <- b", "a -> b -> c", "a -> a"] {
            assert!(text.parse::<Arrow<String>>().is_err(), "{text}");
        }
    }

    fn cut(links: &[&str], seed: u64) -> Result<String, String> {
        let (nodes, leader) = (Vec::from_iter((1..=3).map(NodeId::numbered)), Some("n1".into()));
        let state =
            ClusterState { serving: nodes.clone(), nodes, leader, ..ClusterState::default() };
        let arrow = |text: &&str| Arrow::from_str(text).unwrap().map(|end| end.as_str().into());
        let arrows = Vec::from_iter(links.iter().map(arrow));
        let Cut { targets, links, .. } = pick_links(&arrows, &state, &mut Rng::with_seed(seed))?;
        let links = list(links.iter().map(|(from, to)| format!("{from}>{to}")));
        Ok(format!("{}: {links}", list(targets)))
    }

    #[test]
    fn a_word_means_the_same_node_in_every_link() {
        let named = cut(&["n1 -> n2", "leader <-> n3"], 0).unwrap();
        assert_eq!(named, "n1: n1>n2, n1>n3, n3>n1");
        assert_eq!(cut(&["others -> n2", "n1 -> n3"], 0).unwrap(), "n1, n3: n1>n2, n1>n3, n3>n2");
        for seed in 0..20 {
            let links = cut(&["follower -> n2", "leader -> follower"], seed).unwrap();
            assert_eq!(links, "n3: n1>n3, n3>n2");
        }
        assert_eq!(cut(&["leader -> n1"], 0).unwrap_err(), "n1 is at both ends of a link");
    }
}
