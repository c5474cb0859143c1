//! What the counts of a fault's parts prove together, in a run and in `inject`.

use landfall_protocol::{Evidence, Nanos, nanos};

use crate::{
    base::{
        Link, NodeId,
        text::{breakdown, list},
    },
    cluster::Member,
    facts::Part,
    faults::SETTLING,
};

/// What a fault was meant to do.
pub struct Intent<'a> {
    pub members: &'a [Member],
    /// The nodes on which something has to land.
    pub must_hit: &'a [NodeId],
    /// Whether a node counts as hit when its packets were hit at their other end.
    pub at_either_end: bool,
    pub links: &'a [Link],
}

/// All parts as one, with each gap and sighting naming its node.
pub fn combine(parts: &[Part]) -> Option<Evidence> {
    let (watchers, effects): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.watcher);
    let at = |node, lines: &[String]| lines.iter().map(|line| format!("{node}: {line}")).collect();
    let mut named = effects.iter().chain(&watchers).map(|Part { node, evidence, .. }| {
        let mut named = Evidence { gaps: at(node, &evidence.gaps), ..evidence.clone() };
        if effects.len() > 1 {
            named.seen_instead = at(node, &evidence.seen_instead);
        }
        named
    });
    let mut whole = named.next().filter(|_| !effects.is_empty())?;
    named.for_each(|part| whole.absorb(&part));
    whole.armed_at = effects.iter().map(|part| part.evidence.armed_at).min()?;
    whole.ended_at = effects.iter().map(|part| part.evidence.ended_at).max()?;
    Some(whole)
}

impl Intent<'_> {
    /// Why `parts`, which [`combine`] to `whole`, do not prove the fault. Empty when they do.
    pub fn doubts(&self, whole: &Evidence, parts: &[Part]) -> Vec<String> {
        let mut doubts = whole.doubts();
        let missed: Vec<_> =
            self.must_hit.iter().filter(|node| !self.was_hit(node, parts)).collect();
        if whole.landed > 0 && !missed.is_empty() {
            doubts.push(format!("nothing landed on {}", list(missed)));
        }
        doubts.extend(self.link_doubts(parts));
        doubts
    }

    fn was_hit(&self, node: &NodeId, parts: &[Part]) -> bool {
        let member = self.members.iter().find(|member| member.id == *node);
        let is_node =
            |peer: &String| *node == **peer || member.is_some_and(|it| it.is_called(peer));
        parts.iter().any(|Part { node: holder, evidence, .. }| {
            let is_peer = || evidence.by_peer.keys().any(is_node);
            (holder == node && evidence.landed > 0) || (self.at_either_end && is_peer())
        })
    }

    /// Every link has to be cut at its sender, and found silent by its receiver.
    fn link_doubts(&self, parts: &[Part]) -> Vec<String> {
        let has = |node: &NodeId, watcher| {
            let ran = |part: &Part| {
                let blind_for = if watcher { nanos(SETTLING) } else { 0 };
                part.evidence.ended_at > part.evidence.armed_at + blind_for
            };
            parts.iter().any(|part| part.node == *node && part.watcher == watcher && ran(part))
        };
        let uncovered =
            self.links.iter().filter(|link| !has(&link.from, false) || !has(&link.to, true));
        let uncovered = uncovered.map(|Link { from, to }| {
            format!("the link from {from} to {to} was not both cut and watched")
        });
        let crossed = parts.iter().filter(|it| it.watcher && it.evidence.escapes().is_some());
        let crossed = crossed.map(|Part { node, evidence, .. }| {
            format!("packets still reached {node} ({})", breakdown(&evidence.escaped_by_peer))
        });
        let holes = |node: &NodeId, watcher| {
            let own = parts.iter().filter(|part| part.node == *node && part.watcher == watcher);
            Vec::from_iter(own.flat_map(|part| &part.evidence.uncovered))
        };
        let open = self.links.iter().filter(|Link { from, to }| {
            let overlaps = |cut: &[Nanos; 2]| {
                holes(to, true).iter().any(|it| it[0] < cut[1] && cut[0] < it[1])
            };
            holes(from, false).into_iter().any(overlaps)
        });
        let open = open.map(|Link { from, to }| {
            format!("{from} and {to} restarted together, and their link was neither cut nor watched then")
        });
        uncovered.chain(crossed).chain(open).collect()
    }
}

/// A trigger that lapsed or lost its tracer may have let its thread go too soon.
pub fn trigger_doubts(parts: &[Part]) -> impl Iterator<Item = String> {
    parts.iter().flat_map(|Part { node, evidence, .. }| {
        let lapse = evidence.lapsed_at.map(|_| "its lease lapsed".to_owned());
        let escapes = evidence
            .escapes()
            .map(|count| format!("it missed {count} calls, so it fired at a later one"));
        let all = lapse.into_iter().chain(escapes).chain(evidence.gaps.iter().cloned());
        all.map(move |doubt| format!("the trigger on {node}: {doubt}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_lack_its_cut_or_its_watcher_but_not_both_at_once() {
        let part = |node: &str, watcher, hole| {
            let (ended_at, uncovered) = (Nanos::MAX, vec![hole]);
            let evidence = Evidence { ended_at, uncovered, ..Evidence::default() };
            Part { node: node.into(), watcher, evidence }
        };
        let links = &[Link { from: "a".into(), to: "b".into() }];
        let intent = Intent { members: &[], must_hit: &[], at_either_end: true, links };
        let doubts =
            |hole| intent.link_doubts(&[part("a", false, [10, 20]), part("b", true, hole)]).len();
        assert_eq!([[0, 10], [0, 11], [12, 13], [19, 30], [20, 30]].map(doubts), [0, 1, 1, 1, 0]);
    }
}
