//! Finds packets that crossed a link of a fault although neither end knew the other for a member,
//! as when a NAT lies between them: a flow that left one unharmed and reached the other.

use std::collections::HashMap;

use landfall_protocol::{Stray, Trace};

use crate::facts::Part;

/// What one effect of a fault came to.
pub struct EffectResult<'a> {
    pub part: Part,
    pub trace: Option<&'a Trace>,
    /// It is no part of the fault's evidence.
    pub only_traces: bool,
}

/// The fault's parts, with the packets that crossed counted as escaped.
pub fn count_crossings(mut results: Vec<EffectResult>, strays: &[Stray]) -> Vec<Part> {
    let traces = results.iter().enumerate().filter_map(|(at, result)| Some((result.trace?.id, at)));
    let position_of = HashMap::<_, _>::from_iter(traces);
    let strays = strays.iter().filter_map(|stray| Some((*position_of.get(&stray.trace)?, stray)));
    let (sent, received): (Vec<_>, Vec<_>) = strays.partition(|(_, stray)| stray.outbound);
    let mut by_fingerprint = HashMap::<_, Vec<_>>::new();
    for (sender, stray) in sent {
        for fingerprint in &stray.fingerprints {
            by_fingerprint.entry(fingerprint).or_default().push((sender, stray));
        }
    }
    for (receiver, arrived) in received {
        let senders = results[receiver].trace.map_or(&[][..], |trace| &trace.senders);
        let mut same =
            arrived.fingerprints.iter().filter_map(|it| by_fingerprint.get(it)).flatten();
        let crossing = same.find(|(sender, left)| {
            senders.contains(&results[*sender].part.node.to_string())
                && (left.fits_ports || arrived.fits_ports)
        });
        let Some(&(sender, left)) = crossing else { continue };
        let [from, to] = [sender, receiver].map(|at| &results[at].part.node);
        let caveat = format!(
            "Packets that {from} sent to {} reached {to} from {}, as through a NAT.",
            left.peer, arrived.peer
        );
        let (at, peer) = match results[receiver].only_traces {
            true => (sender, left.peer),
            false => (receiver, arrived.peer),
        };
        let evidence = &mut results[at].part.evidence;
        evidence.add_escaped(arrived.packets);
        evidence.seen_instead.clear();
        *evidence.escaped_by_peer.entry(peer.to_string()).or_default() += arrived.packets;
        if !evidence.caveats.contains(&caveat) {
            evidence.caveats.push(caveat);
        }
    }
    let (traces, effects): (Vec<_>, Vec<_>) = results.into_iter().partition(|it| it.only_traces);
    let mut parts = Vec::from_iter(effects.into_iter().map(|result| result.part));
    for EffectResult { part: Part { node, evidence, .. }, .. } in traces {
        let lapse = evidence.lapsed_at.map(|_| "the lease lapsed".to_owned());
        let gaps = evidence.gaps.into_iter().chain(lapse).map(|gap| format!("at {node}, {gap}"));
        if let Some(first) = parts.first_mut() {
            first.evidence.gaps.extend(gaps);
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use landfall_protocol::Evidence;

    use super::*;

    /// What escaped at each part that is left, when `a` and `b` each noted one flow.
    fn escapes(sender: &str, only_traces: bool, fingerprint: u64, fit: [bool; 2]) -> Vec<u64> {
        let traces =
            [(0, vec![]), (1, vec![sender.into()])].map(|(id, senders)| Trace { id, senders });
        let result = |node: &str, trace, only_traces| {
            let evidence = Evidence::counted("test", 1, 0, 0);
            EffectResult {
                part: Part { node: node.into(), watcher: false, evidence },
                trace,
                only_traces,
            }
        };
        let stray = |trace: u64, packets, fingerprints| Stray {
            trace,
            outbound: trace == 0,
            peer: [10, 0, 0, 9].into(),
            fits_ports: fit[trace as usize],
            packets,
            fingerprints,
        };
        let results =
            vec![result("a", Some(&traces[0]), false), result("b", Some(&traces[1]), only_traces)];
        let parts = count_crossings(
            results,
            &[stray(0, 9, vec![1, 2]), stray(1, 7, vec![fingerprint, 2 * fingerprint])],
        );
        parts.iter().map(|part| part.evidence.escaped.unwrap()).collect()
    }

    #[test]
    fn a_flow_crossed_if_it_left_a_sender_and_arrived_on_a_port_of_the_fault() {
        assert_eq!(escapes("a", false, 1, [true, false]), [0, 7]);
        assert_eq!(escapes("a", false, 2, [false, true]), [0, 7]);
        assert_eq!(escapes("a", true, 1, [true, true]), [7], "the sender is the fault's target");
        assert_eq!(escapes("a", false, 3, [true, true]), [0, 0], "another flow");
        assert_eq!(escapes("c", false, 1, [true, true]), [0, 0], "a link that is not cut");
        assert_eq!(escapes("a", false, 1, [false, false]), [0, 0], "another port");
    }
}
