//! Notes the flows that pass a fault unharmed. If one turns up at two members, then something on
//! the way, such as a NAT, has hidden from each that the other end is a member.

use aya_ebpf::{
    bindings::{__sk_buff, BPF_F_NO_PREALLOC, BPF_NOEXIST},
    macros::map,
    maps::HashMap,
    programs::TcContext,
};
use landfall_agent_common::{
    lease::Phase,
    packet::{Flow, Headers, Rule, STRAYS, StrayCount, StrayKey, fingerprint},
};
use landfall_agent_ebpf::{add, now};

use crate::{Case, RULES, buffer::Buffer, case, counting};

#[map]
static STRAY_FLOWS: HashMap<StrayKey, StrayCount> =
    HashMap::with_max_entries(STRAYS, BPF_F_NO_PREALLOC);

/// It is global so that it is verified once, not per slot.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn landfall_stray(packet: *mut __sk_buff, slot: u32, armed_at: u64) -> u32 {
    note(&Buffer(TcContext::new(packet)), slot, armed_at).is_some().into()
}

#[inline(always)]
fn note(buffer: &Buffer, slot: u32, armed_at: u64) -> Option<()> {
    let (rule, case) = (RULES.get(slot)?, case()?);
    let Case { headers, sight, .. } = &*case;
    let is_of_interest = rule.has(if sight.outbound { Rule::OUTBOUND } else { Rule::INBOUND })
        && !sight.loopback
        && case.is_first_look_at_target(rule)
        && rule.fits_kind(headers)
        && !headers.has(Headers::LATER_FRAGMENT);
    is_of_interest.then_some(())?;
    // The headers were read from behind whatever a tunnel has left in front.
    let start = if case.bare { buffer.length().saturating_sub(headers.end) } else { 0 };
    let fingerprint = core::hint::black_box(fingerprint(buffer, start, headers)?);
    let key = StrayKey { flow: Flow::of(headers), slot, outbound: sight.outbound.into() };
    counting::under_lease(slot, armed_at, |lease, tally| {
        let now = now();
        // A watcher notes flows from the start, to see the same packets as their sender.
        if lease.phase(now) == Phase::Off || !rule.is_on_at(now.saturating_sub(lease.start)) {
            return;
        }
        let count = STRAY_FLOWS.get_ptr_mut(key).or_else(|| {
            // Fails when another CPU was first, which is as good, or when the map is full.
            let _ = STRAY_FLOWS.insert(key, StrayCount::default(), u64::from(BPF_NOEXIST));
            STRAY_FLOWS.get_ptr_mut(key)
        });
        match count {
            // SAFETY: the pointer is to a map value. If two CPUs keep a fingerprint at once, one stays.
            Some(count) => unsafe {
                add(&raw mut (*count).packets, 1);
                (*count).keep(fingerprint);
            },
            None => tally.untraced += 1,
        }
    })
}
