//! One fault's effect on the packets that pass through it. No I/O and no clock.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use fastrand::Rng;
use landfall_agent_common::{
    chance,
    lease::Lease,
    packet::{Address, COUNTED_PEERS, Tally, owners},
};
use landfall_protocol::{Nanos, PacketEffect, PacketFault};

use super::{
    frame::{Flow, Frame},
    queue::Queue,
    rewrite,
};
use crate::faults::network::idle;

const DELAY_QUEUE: u32 = 100_000;
/// Short, as a router's is, so that TCP finds the link's speed without seconds of queueing.
const LINK_QUEUE: u32 = 100;
const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// What became of a fault's packets.
#[derive(Default)]
pub struct StageStats {
    pub tally: Tally,
    pub by_peer: BTreeMap<Address, u64>,
    pub overflowed: u64,
    pub flushed: u64,
    pub total_hold: Nanos,
    pub longest_hold: Nanos,
}

pub struct Stage {
    pub slot: u32,
    pub effect: PacketEffect,
    pub stats: StageStats,
    /// Nothing is held past its deadline.
    pub lease: Lease,
    seed: u64,
    threshold: u64,
    burst: u64,
    peers_by_owner: bool,
    random: Rng,
    arrivals: u64,
    queue: Queue,
    /// The flows that have packets in the queue, where order matters.
    flows: HashMap<Flow, Waiting>,
    /// For a bandwidth cap: inbound and outbound.
    links: [Link; 2],
}

#[derive(Default)]
struct Waiting {
    packets: u64,
    last_due: Nanos,
    /// The place of the latest packet that was not held.
    last_passed: u64,
}

#[derive(Clone, Copy, Default)]
struct Link {
    free_at: Nanos,
    waiting: u32,
}

impl Stage {
    pub fn new(slot: u32, PacketFault { effect, packets }: &PacketFault) -> Self {
        Self {
            slot,
            effect: *effect,
            stats: StageStats::default(),
            lease: Lease::default(),
            seed: packets.seed,
            threshold: chance::threshold(packets.probability),
            burst: packets.burst.into(),
            peers_by_owner: !packets.peer_targets.is_empty(),
            random: Rng::with_seed(packets.seed),
            arrivals: 0,
            queue: Queue::default(),
            flows: HashMap::new(),
            links: Default::default(),
        }
    }

    /// Where the effect comes among others: packets are changed first, and then held.
    pub fn rank(&self) -> u8 {
        match self.effect {
            PacketEffect::Drop
            | PacketEffect::Watch { .. }
            | PacketEffect::Observe
            | PacketEffect::Reset
            | PacketEffect::ResetIdle => 0,
            PacketEffect::Corrupt { .. } => 1,
            PacketEffect::Duplicate => 2,
            PacketEffect::Bandwidth { .. } => 3,
            PacketEffect::Delay { .. } => 4,
            PacketEffect::Reorder { .. } => 5,
        }
    }

    /// When it next has something to release.
    pub fn next_due(&self) -> Option<Nanos> {
        self.queue.next_due().map(|due| due.min(self.lease.deadline))
    }

    /// Keeps the packets that it holds from the next fault to get that slot.
    pub fn forget_slot(&mut self, slot: u32) {
        self.queue.frames_mut().for_each(|frame| frame.ticket.faults &= !(1 << slot));
    }

    /// Takes a packet. What goes on at once is added to `onward`.
    pub fn admit(&mut self, mut frame: Frame, onward: &mut Vec<Frame>) {
        // It is the agent's own, and no packet of the target's.
        let transport =
            frame.ethernet().get(frame.headers.transport as usize..).unwrap_or_default();
        if self.effect == PacketEffect::ResetIdle && idle::is_probe(&frame.headers, transport) {
            return onward.push(frame);
        }
        let is_hit = chance::hits(self.seed, self.arrivals / self.burst, self.threshold);
        self.arrivals += 1;
        match self.effect {
            _ if !is_hit => self.spare(frame, onward),
            PacketEffect::Delay { by, jitter, queue } => {
                let due = frame.at + by - jitter + self.random.u64(0..=2 * jitter);
                self.hold(frame, due, queue.unwrap_or(DELAY_QUEUE));
            }
            PacketEffect::Reorder { by } => {
                let due = frame.at + by;
                self.hold(frame, due, DELAY_QUEUE);
            }
            PacketEffect::Bandwidth { bits_per_second, queue } => {
                self.transmit(frame, bits_per_second, queue.unwrap_or(LINK_QUEUE), onward);
            }
            PacketEffect::Duplicate => {
                self.land(&frame);
                onward.extend([frame.clone(), frame]);
            }
            PacketEffect::Corrupt { delivered } => {
                match rewrite::corrupt(&mut frame, delivered, &mut self.random) {
                    Some(()) => self.land(&frame),
                    // An offloaded packet's last segment can be without data.
                    None => self.stats.tally.spared += 1,
                }
                onward.push(frame);
            }
            PacketEffect::Reset | PacketEffect::ResetIdle
                if let Some(resets) = rewrite::resets(&frame) =>
            {
                self.land(&frame);
                onward.extend(resets);
            }
            PacketEffect::Reset
            | PacketEffect::ResetIdle
            | PacketEffect::Drop
            | PacketEffect::Watch { .. }
            | PacketEffect::Observe => {
                self.stats.tally.escaped += 1;
                onward.push(frame);
            }
        }
    }

    fn spare(&mut self, frame: Frame, onward: &mut Vec<Frame>) {
        self.stats.tally.spared += 1;
        if let Some(waiting) = self.flows.get_mut(&frame.flow()) {
            waiting.last_passed = self.arrivals;
        }
        onward.push(frame);
    }

    fn keeps_flows(&self) -> bool {
        matches!(
            self.effect,
            PacketEffect::Reorder { .. } | PacketEffect::Delay { jitter: 1.., .. }
        )
    }

    fn hold(&mut self, frame: Frame, mut due: Nanos, most: u32) {
        if self.queue.len() >= most as usize || !self.queue.has_room_for(&frame) {
            self.stats.overflowed += 1;
            self.stats.tally.escaped += 1;
            return;
        }
        if self.keeps_flows() {
            let waiting = self.flows.entry(frame.flow()).or_default();
            due = due.max(waiting.last_due);
            (waiting.packets, waiting.last_due) = (waiting.packets + 1, due);
        }
        self.queue.hold(frame, due, self.arrivals);
    }

    fn transmit(&mut self, frame: Frame, speed: u64, most: u32, onward: &mut Vec<Frame>) {
        let link = &mut self.links[usize::from(frame.is_outbound(self.slot))];
        let starts_at = link.free_at.max(frame.at);
        if link.waiting >= most || !self.queue.has_room_for(&frame) {
            self.stats.overflowed += 1;
            return self.land(&frame);
        }
        link.free_at = starts_at + (frame.wire_length() * 8 * NANOS_PER_SECOND).div_ceil(speed);
        if starts_at == frame.at && link.waiting == 0 {
            return self.spare(frame, onward);
        }
        link.waiting += 1;
        self.queue.hold(frame, starts_at, self.arrivals);
    }

    /// Adds to `onward` what is due, or everything once the fault is over.
    pub fn release(&mut self, now: Nanos, onward: &mut Vec<Frame>) {
        let by = if now < self.lease.deadline { now } else { Nanos::MAX };
        while let Some((due, place, mut frame)) = self.queue.release(by) {
            let link = &mut self.links[usize::from(frame.is_outbound(self.slot))];
            link.waiting = link.waiting.saturating_sub(1);
            let was_overtaken = self.leave_flow(&frame) > place;
            if was_overtaken || !matches!(self.effect, PacketEffect::Reorder { .. }) {
                let held = now.saturating_sub(frame.at);
                self.stats.total_hold = self.stats.total_hold.saturating_add(held);
                self.stats.longest_hold = self.stats.longest_hold.max(held);
                self.land(&frame);
            } else {
                self.stats.tally.spared += 1;
            }
            self.stats.flushed += u64::from(due > now);
            frame.at = due.min(now);
            onward.push(frame);
        }
    }

    /// The place of the latest packet of its flow that was not held.
    fn leave_flow(&mut self, frame: &Frame) -> u64 {
        if !self.keeps_flows() {
            return 0;
        }
        let Entry::Occupied(mut waiting) = self.flows.entry(frame.flow()) else { return 0 };
        waiting.get_mut().packets -= 1;
        if waiting.get().packets == 0 {
            waiting.remove().last_passed
        } else {
            waiting.get().last_passed
        }
    }

    fn land(&mut self, frame: &Frame) {
        let StageStats { tally, by_peer, .. } = &mut self.stats;
        // Jitter releases packets in another order than they came in.
        let (first, last) = (tally.first_hit, tally.last_hit);
        tally.count_hit(&self.lease, frame.at, frame.length(), frame.segments());
        tally.first_hit = if first == 0 { frame.at } else { first.min(frame.at) };
        tally.last_hit = last.max(frame.at);
        let peer = match (self.peers_by_owner, frame.is_outbound(self.slot)) {
            (true, _) => owners::as_peer(frame.ticket.peer.into()),
            (false, true) => frame.headers.destination,
            (false, false) => frame.headers.source,
        };
        if by_peer.len() < COUNTED_PEERS as usize || by_peer.contains_key(&peer) {
            *by_peer.entry(peer).or_default() += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;
    use landfall_protocol::PacketSelection;

    use super::{super::frame::OFFLOAD_HEADER, *};

    const END: Nanos = 1 << 40;

    fn stage(effect: PacketEffect, probability: f64) -> Stage {
        let packets = PacketSelection { probability, ..PacketSelection::default() };
        let lease = Lease { deadline: END, start: 1, end: END };
        Stage { lease, ..Stage::new(0, &PacketFault { effect, packets }) }
    }

    /// Feeds it 125-byte packets that take turns among `flows`, one each `gap`, and returns when
    /// each came out, with its number.
    fn pass(stage: &mut Stage, count: u32, gap: Nanos, flows: u32) -> Vec<(Nanos, u32)> {
        let (mut left, mut onward) = (Vec::new(), Vec::new());
        let mut arrivals =
            (0..count).map(|number| (1 + Nanos::from(number) * gap, number)).peekable();
        while let Some(now) =
            arrivals.peek().map(|next| next.0).into_iter().chain(stage.next_due()).min()
        {
            if let Some((at, number)) = arrivals.next_if(|next| next.0 == now) {
                let mut bytes = vec![0; OFFLOAD_HEADER];
                let ip = PacketBuilder::ethernet2([0; 6], [0; 6]).ipv4([1; 4], [2; 4], 9);
                let payload = [&[0; 79][..], &number.to_be_bytes()].concat();
                ip.udp((number % flows) as u16, 9).write(&mut bytes, &payload).unwrap();
                stage.admit(Frame { at, ..Frame::parse(&bytes, 0).unwrap() }, &mut onward);
            }
            stage.release(now, &mut onward);
            let number = |frame: Frame| u32::from_be_bytes(*frame.bytes.last_chunk().unwrap());
            left.extend(onward.drain(..).map(|frame| (now, number(frame))));
        }
        assert!(stage.flows.is_empty());
        left
    }

    #[test]
    fn jitter_spreads_delays_evenly_and_keeps_each_flows_order() {
        let delay = PacketEffect::Delay { by: 500, jitter: 100, queue: None };
        let sparse = pass(&mut stage(delay, 1.0), 1_000, 1_000, 1);
        let holds = Vec::from_iter(sparse.iter().map(|(at, n)| at - 1 - 1_000 * u64::from(*n)));
        assert_eq!((holds.iter().min(), holds.iter().max()), (Some(&400), Some(&600)));
        assert!((490_000..510_000).contains(&holds.iter().sum::<u64>()));

        let dense = pass(&mut stage(delay, 1.0), 1_000, 3, 4);
        assert!(!dense.is_sorted_by_key(|(_, number)| *number));
        assert!(
            (0..4).all(|flow| dense.iter().map(|it| it.1).filter(|n| n % 4 == flow).is_sorted())
        );
    }

    #[test]
    fn only_a_packet_that_was_overtaken_counts_as_reordered() {
        let mut dense = stage(PacketEffect::Reorder { by: 25 }, 0.5);
        let left = pass(&mut dense, 1_000, 10, 1);
        let is_late = |(at, it): &(usize, &(Nanos, u32))| left[..*at].iter().any(|x| x.1 > it.1);
        let late = left.iter().enumerate().filter(is_late).count() as u64;
        assert_eq!((dense.stats.tally.landed, dense.stats.tally.spared), (late, 1_000 - late));
        assert!(late > 300);

        let mut sparse = stage(PacketEffect::Reorder { by: 25 }, 0.5);
        pass(&mut sparse, 100, 30, 1);
        assert_eq!(sparse.stats.tally.landed, 0);
    }

    #[test]
    fn a_link_paces_queues_and_then_drops() {
        let megabit = PacketEffect::Bandwidth { bits_per_second: 1_000_000, queue: Some(3) };
        let mut burst = stage(megabit, 1.0);
        let left = pass(&mut burst, 6, 1, 1);
        assert_eq!(left, [(1, 0), (1_000_001, 1), (2_000_001, 2), (3_000_001, 3)]);
        let StageStats { tally, overflowed, .. } = burst.stats;
        assert_eq!((tally.landed, tally.spared, overflowed), (5, 1, 2));

        let mut under_the_cap = stage(megabit, 1.0);
        pass(&mut under_the_cap, 6, 1_000_000, 1);
        assert_eq!(under_the_cap.stats.tally.landed, 0);
    }

    #[test]
    fn the_end_of_the_lease_flushes_the_queue() {
        let mut delay = stage(PacketEffect::Delay { by: 500, jitter: 0, queue: None }, 1.0);
        delay.lease.deadline = 650;
        assert_eq!(pass(&mut delay, 3, 100, 1), [(501, 0), (601, 1), (650, 2)]);
        assert_eq!((delay.stats.flushed, delay.stats.total_hold), (1, 1_449));
    }
}
