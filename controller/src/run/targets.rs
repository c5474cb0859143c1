//! Turns a fault's selectors into nodes, and groups of nodes into the links between them.

use fastrand::Rng;

use crate::plan::Selector;

/// The cluster at the moment a fault starts. Nodes are indexes into `names`.
pub struct Situation<'a> {
    pub names: &'a [String],
    pub leader: Option<usize>,
    pub stopped: Vec<usize>,
}

/// The nodes of each group. No node is picked twice.
pub fn pick(
    groups: &[Vec<Selector>],
    situation: &Situation,
    random: &mut Rng,
) -> Result<Vec<Vec<usize>>, String> {
    let mut free: Vec<usize> = (0..situation.names.len()).collect();
    let mut picked = vec![Vec::new(); groups.len()];
    let mut wanted: Vec<_> = groups
        .iter()
        .zip(0..)
        .flat_map(|(group, at)| group.iter().map(move |one| (one, at)))
        .collect();
    // The choosiest first, so that "random" never takes the node that "leader" needs.
    wanted.sort_by_key(|(selector, _)| match selector {
        Selector::Named(_) | Selector::Leader | Selector::Stopped => 0,
        Selector::Follower => 1,
        Selector::Random => 2,
        Selector::Others => 3,
    });
    for (selector, group) in wanted {
        let mut fitting = free.clone();
        fitting.retain(|node| fits(selector, *node, situation));
        if fitting.is_empty() {
            return Err(match selector {
                Selector::Named(name) => format!("{name} is picked twice"),
                Selector::Leader if situation.leader.is_none() => "there is no leader".into(),
                role => format!("no node is left for the target {role:?}").to_lowercase(),
            });
        }
        if matches!(selector, Selector::Follower | Selector::Random) {
            fitting = Vec::from_iter(random.choice(fitting));
        }
        free.retain(|node| !fitting.contains(node));
        picked[group].extend(fitting);
    }
    Ok(picked)
}

fn fits(selector: &Selector, node: usize, situation: &Situation) -> bool {
    let running = !situation.stopped.contains(&node);
    match selector {
        Selector::Named(name) => situation.names[node] == *name,
        Selector::Leader => situation.leader == Some(node),
        Selector::Follower => running && situation.leader.is_some_and(|leader| leader != node),
        Selector::Random => running,
        Selector::Stopped => !running,
        Selector::Others => true,
    }
}

/// Every directed link that has one of `isolated` at an end.
pub fn links_of(isolated: &[usize], nodes: usize) -> Vec<(usize, usize)> {
    let pairs = (0..nodes).flat_map(|from| (0..nodes).map(move |to| (from, to)));
    pairs
        .filter(|(from, to)| from != to && (isolated.contains(from) || isolated.contains(to)))
        .collect()
}

/// Every directed link from one group to another. A node in no group keeps all its links.
pub fn links_between(groups: &[Vec<usize>]) -> Vec<(usize, usize)> {
    let members =
        || groups.iter().zip(0..).flat_map(|(group, at)| group.iter().map(move |n| (*n, at)));
    let from_each = members().flat_map(|(from, home): (usize, usize)| {
        members().filter(move |(_, group)| *group != home).map(move |(to, _)| (from, to))
    });
    from_each.collect()
}

#[cfg(test)]
mod tests {
    use super::{Selector::*, *};

    fn picked(
        groups: &[Vec<Selector>],
        leader: Option<usize>,
        seed: u64,
    ) -> Result<Vec<Vec<usize>>, String> {
        let names = ["n1", "n2", "n3", "n4"].map(String::from);
        let situation = Situation { names: &names, leader, stopped: vec![3] };
        pick(groups, &situation, &mut Rng::with_seed(seed))
    }

    #[test]
    fn roles_pick_distinct_nodes_whatever_their_order() {
        for seed in 0..20 {
            let groups =
                picked(&[vec![Others], vec![Random, Follower], vec![Leader]], Some(1), seed);
            let mut groups = groups.unwrap();
            groups[1].sort_unstable();
            assert_eq!(groups, [vec![3], vec![0, 2], vec![1]]);
        }
        assert_eq!(picked(&[vec![Stopped, Named("n1".into())]], None, 0).unwrap(), [[3, 0]]);
    }

    #[test]
    fn a_role_that_nobody_has_is_an_error() {
        assert_eq!(picked(&[vec![Leader]], None, 0).unwrap_err(), "there is no leader");
        assert!(picked(&[vec![Follower]], None, 0).unwrap_err().contains("follower"));
    }

    #[test]
    fn links_are_cut_in_both_directions() {
        assert_eq!(links_of(&[1], 3), [(0, 1), (1, 0), (1, 2), (2, 1)]);
        assert_eq!(links_between(&[vec![0], vec![2, 3]]), [(0, 2), (0, 3), (2, 0), (3, 0)]);
    }
}
