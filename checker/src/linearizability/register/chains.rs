//! Decides linearizability in O(n log n) when no value is stored twice, leaving out cas mismatches.
//!
//! Every read then names its write. A write, the cas that follow from it and all their reads form
//! a chain, which nothing else may interrupt. A legal order exists if each chain is in order within
//! itself, and no two chains must each come before the other. This extends the zones of Gibbons
//! and Korach to cas.

use super::{
    call::{Action, Flow, UNSET, Val},
    witness::Witness,
};

/// Returns nothing if a legal order exists, and else at most one conflict of each kind.
pub(super) fn conflicts(flow: &Flow) -> Vec<Witness> {
    let proofs = proofs(flow);
    let mut chains = Chains { flow, proofs, successors: vec![None; flow.value_count] };
    if let Some(fork) = chains.link() {
        return vec![fork];
    }
    let mut reached = vec![false; flow.value_count];
    let (mut disorder, mut zones) = (None, Vec::new());
    let heads = flow.calls.iter().zip(0..).filter_map(|(call, index)| match call.action {
        Action::Write(value) if chains.proofs[index as usize].is_some() => Some(value),
        _ => None,
    });
    for head in std::iter::once(UNSET).chain(heads) {
        zones.extend(chains.walk(head, &mut reached, &mut disorder));
    }
    let unreached = (0..flow.value_count as Val).filter(|&value| !reached[value as usize]);
    let unexplained = unreached.flat_map(|value| flow.readers.get(value)).next();
    let conflicts = [unexplained.map(|&reader| vec![reader]), disorder, overlap(zones)];
    let proof = |index: u32| chains.proofs[index as usize].unwrap_or(index);
    let conflicts = conflicts.into_iter().flatten();
    conflicts.map(|calls| Witness::Conflict(calls.into_iter().map(proof).collect())).collect()
}

/// For each call, an answered call that shows it took effect. Calls with no proof are left out.
fn proofs(flow: &Flow) -> Vec<Option<u32>> {
    let mut proofs: Vec<_> =
        flow.calls.iter().zip(0..).map(|(call, index)| call.required.then_some(index)).collect();
    for (mut call, proof) in flow.calls.iter().zip(0..).filter(|(call, _)| call.required) {
        while let Some(&[writer]) = call.action.needs().map(|value| flow.writers.get(value))
            && proofs[writer as usize].is_none()
        {
            proofs[writer as usize] = Some(proof);
            call = flow.call(writer);
        }
    }
    proofs
}

struct Chains<'a> {
    flow: &'a Flow<'a>,
    proofs: Vec<Option<u32>>,
    /// For each value, the cas that replaced it.
    successors: Vec<Option<u32>>,
}

/// A time, and the call that begins or ends then.
type Moment = (u64, u32);

/// The chain has begun by `first_end`, and lasts at least until `last_start`.
#[derive(Clone, Copy)]
struct Zone {
    /// None for the initial chain, which has always begun.
    first_end: Option<Moment>,
    last_start: Moment,
}

impl Zone {
    fn must_precede(&self, other: &Self) -> bool {
        self.first_end.is_none_or(|(end, _)| end < other.last_start.0)
    }
}

impl Chains<'_> {
    fn link(&mut self) -> Option<Witness> {
        for (call, index) in self.flow.calls.iter().zip(0..) {
            if let Action::Swap(old, _) = call.action
                && let Some(proof) = self.proofs[index as usize]
                && let Some(rival) = self.successors[old as usize].replace(index)
            {
                let proofs = [self.proofs[rival as usize].unwrap_or(rival), proof];
                return Some(Witness::Fork { swaps: [rival, index], proofs });
            }
        }
        None
    }

    /// Follows one chain, and notes a call that ends before its predecessor begins.
    fn walk(
        &self,
        head: Val,
        reached: &mut [bool],
        disorder: &mut Option<Vec<u32>>,
    ) -> Option<Zone> {
        let flow = self.flow;
        let (mut first_end, mut last_start) = (None::<Moment>, None::<Moment>);
        let mut next = Some(head);
        while let Some(value) = next {
            reached[value as usize] = true;
            for (group, are_reads) in
                [(flow.writers.get(value), false), (flow.readers.get(value), true)]
            {
                let before = last_start;
                for &index in group.iter().filter(|&&i| flow.call(i).is_read() == are_reads) {
                    let call = flow.call(index);
                    if let Some((_, earlier)) = before.filter(|&(start, _)| call.end < start) {
                        disorder.get_or_insert_with(|| vec![earlier, index]);
                    }
                    let end = (call.end, index);
                    first_end = Some(first_end.map_or(end, |first| first.min(end)));
                    last_start = last_start.max(Some((call.start, index)));
                }
            }
            next = self.successors[value as usize].and_then(|swap| flow.call(swap).action.stores());
        }
        Some(Zone { first_end: first_end.filter(|_| head != UNSET), last_start: last_start? })
    }
}

/// Finds two chains that must each precede the other. Any longer cycle contains such a pair.
fn overlap(zones: Vec<Zone>) -> Option<Vec<u32>> {
    let (mut spans, points): (Vec<_>, Vec<_>) =
        zones.into_iter().partition(|zone| zone.must_precede(zone));
    spans.sort_unstable_by_key(|zone| zone.first_end);
    let neighbours = spans.windows(2).map(|pair| (&pair[0], &pair[1]));
    let enclosed = points.iter().filter_map(|point| {
        let before = spans.partition_point(|span| span.must_precede(point));
        Some((spans[..before].last()?, point))
    });
    let (a, b) =
        neighbours.chain(enclosed).find(|(a, b)| a.must_precede(b) && b.must_precede(a))?;
    // The initial chain comes first anyway, so the other's last start adds nothing.
    let ends = [Some(a.last_start), b.first_end, a.first_end, a.first_end.and(Some(b.last_start))];
    Some(ends.into_iter().flatten().map(|(_, index)| index).collect())
}
