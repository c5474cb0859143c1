//! Pieces of evidence that several families give.

use landfall_protocol::{Evidence, Nanos, monotonic_now};

/// The evidence of a fault that lands on each process that is found dead or started.
pub fn read_back(
    mechanism: &str,
    armed_at: Nanos,
    landed_on: Vec<String>,
    escaped: u64,
) -> Evidence {
    let (ended_at, landed) = (monotonic_now(), landed_on.len() as u64);
    let hit_at = (landed > 0).then_some(ended_at);
    let nobody = (landed + escaped == 0).then(|| "no running process".to_owned());
    Evidence {
        armed_at,
        ended_at,
        first_hit_at: hit_at,
        last_hit_at: hit_at,
        by_process: landed_on.into_iter().map(|label| (label, 1)).collect(),
        seen_instead: Vec::from_iter(nobody),
        ..Evidence::counted(mechanism, landed, 0, escaped)
    }
}

/// A count with its noun, such as `1 packet` or `2 packets`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The gap of a fault whose target or peer is no longer the one that the fault was prepared for.
pub fn lost_track_of(party: &str) -> String {
    format!("{party} was recreated, and not followed")
}
