//! Finds what a packet looks like on the other side of its namespace's own NAT.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    macros::map,
    maps::{Array, LpmTrie, lpm_trie::Key},
};
use landfall_agent_common::packet::{Flow, owners::Claims};

use crate::{
    Case, RULES, case, matches,
    owners::{self, Noted},
};

/// By the flow that an interface sees. The agent fills it from the kernel's connection tracking.
/// Unlike a hash map, a trie takes no memory while it is empty.
#[map]
static TRANSLATIONS: LpmTrie<Flow, Flow> = LpmTrie::with_max_entries(1 << 20, BPF_F_NO_PREALLOC);
/// Non-zero once there has been a translation.
#[map]
static TRANSLATES: Array<u32> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn complete(case: &mut Case) {
    case.is_translated = false;
    if TRANSLATES.get(0).is_some_and(|any| *any != 0) {
        landfall_translate();
    }
}

/// These two are global so that they are verified once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn landfall_translate() -> u32 {
    let Some(case) = case() else { return 0 };
    let key = Key::new(Flow::BITS, Flow::of(&case.headers));
    let Some(flow) = TRANSLATIONS.get(key) else { return 0 };
    (case.translated, case.is_translated) = (case.headers, true);
    flow.put_on(&mut case.translated);
    if owners::are_followed() {
        let (seen, other) = (&case.headers, &case.translated);
        let has_been_changed = case.sight.outbound || case.sight.loopback;
        let (before, after) = if has_been_changed { (other, seen) } else { (seen, other) };
        case.ends = Noted.translated_ends(before, after, case.sight);
    }
    1
}

/// Zero if it does not match, and otherwise one more than whether the target sends it. `seen` is the
/// same for the packet as the interface has it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn landfall_match_translated(slot: u32, seen: u32) -> u32 {
    let (Some(rule), Some(case)) = (RULES.get(slot), case()) else { return 0 };
    if rule.excepts(&case.headers) || rule.excepts(&case.translated) {
        return 0;
    }
    if seen != 0 {
        seen
    } else {
        encode(matches(rule, slot, &case.translated, case.ends, case.sight))
    }
}

#[inline(always)]
fn encode(matched: Option<bool>) -> u32 {
    matched.map_or(0, |outbound| 1 + u32::from(outbound))
}

/// Corrects what [`matches`] has said by the packet on the other side. It is hit if it matches on either
/// side, and is excepted on neither.
#[inline(always)]
pub fn on_either_side(case: &Case, slot: u32, seen: Option<bool>) -> Option<bool> {
    if !case.is_translated {
        return seen;
    }
    let matched = landfall_match_translated(slot, encode(seen));
    (matched != 0).then_some(matched == 2)
}
