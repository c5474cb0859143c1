//! Looks at packets where they leave or reach a socket. Only here is it certain whose they are, so
//! this corrects the claims that the programs on the interfaces go by, and deals with what those
//! programs could not know: the packet is dropped here if it can be, and else counts as escaped.

use core::hint::black_box;

use aya_ebpf::{
    macros::cgroup_skb,
    programs::{SkBuffContext, TcContext},
};
use landfall_agent_common::{
    lease::Phase,
    packet::{
        self, Headers, LOOPBACK_INDEX, Rule, Sight,
        owners::{Claims, Endpoint, Ends},
    },
};
use landfall_agent_ebpf::{lease, now};

use crate::{
    ORDER, RULES,
    buffer::Buffer,
    counting, matches,
    owners::{self, ALLOW, Held, Noted},
};

/// It runs after the namespace's NAT, and so sees a packet as the interface will.
#[cgroup_skb(egress)]
pub fn landfall_sends(context: SkBuffContext) -> i32 {
    drops(&Buffer(TcContext::new(context.skb.skb)), true);
    ALLOW
}

#[cgroup_skb(ingress)]
pub fn landfall_gets(context: SkBuffContext) -> i32 {
    (drops(&Buffer(TcContext::new(context.skb.skb)), false) != Some(true)).into()
}

#[inline(always)]
fn drops(buffer: &Buffer, outbound: bool) -> Option<bool> {
    let headers = &mut Headers::default();
    let Held { owner, is_here, is_raw } = owners::of_packet(buffer, headers)?;
    let interface = if outbound { buffer.interface() } else { buffer.arrived_on() };
    let sight = Sight { outbound, loopback: interface == LOOPBACK_INDEX };
    if sight.loopback && !is_here {
        return None;
    }
    let is_multicast = !outbound && buffer.is_multicast();
    let mut assumed =
        if is_here { Noted.ends(headers, sight, is_multicast) } else { Ends::default() };
    let has_endpoint = is_here && !is_raw && headers.has(Headers::PORTS);
    let real =
        if outbound { Ends { from: owner, ..assumed } } else { Ends { to: owner, ..assumed } };
    if has_endpoint && outbound {
        if assumed.from != owner {
            owners::claim(&Endpoint::sending(headers), owner);
        }
        return None;
    }
    if has_endpoint && headers.protocol == Headers::TCP && !headers.has(Headers::DIALS) {
        // The socket has sent, and claimed the connection as it looks on the interface.
        assumed = real;
    } else if has_endpoint && assumed.to != owner && !is_multicast {
        owners::claim(&Endpoint::receiving(headers), owner);
    }
    // Where sockets are followed, the programs have one fault.
    let slot = packet::next_slot(&mut ORDER.get(0).copied()?)?;
    let (rule, armed_at) = (RULES.get(slot)?, lease(slot)?.start);
    let can_drop = !outbound && rule.is_certain_drop();
    let [assumed, real] = black_box([assumed, real]);
    let is_targets = matches(rule, slot, headers, real, sight)?;
    if rule.action == Rule::OBSERVE
        || (!can_drop && matches(rule, slot, headers, assumed, sight).is_some())
    {
        return None;
    }
    counting::under_lease(slot, armed_at, |lease, tally| {
        let (now, peer) = (now(), rule.peer(headers, real, is_targets));
        let phase = lease.phase(now);
        if phase == Phase::Off || !rule.acts_at(now.saturating_sub(lease.start), false) {
            return false;
        }
        let is_dropped = can_drop && phase == Phase::Live;
        if is_dropped {
            tally.count_hit(&lease, now, buffer.length(), buffer.segments(headers));
            counting::hit(buffer, slot, &peer, tally.landed);
        } else {
            tally.escaped += 1;
            counting::escape(buffer, slot, &peer, tally.escaped);
        }
        is_dropped
    })
}
