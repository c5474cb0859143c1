//! A lasting fault on a service, prepared again for each of its incarnations. A restart gives a
//! service a new cgroup and a container a new namespace, which the fault's kernel programs do not
//! know.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use landfall_agent_common::lease::SLICES;
use landfall_protocol::{Evidence, Move, Nanos, Target, monotonic_now};

use super::{
    injector::{self, Injector, lost_track_of},
    mechanism::{ConnectionState, FaultContext, Mechanism, OnRestart},
};
use crate::{
    nodes::{Incarnation, Incarnations, Nodes},
    safety::{Lease, Leases},
    sys::{Netns, proc},
};

pub struct Rearming {
    mechanism: Box<dyn Mechanism>,
    incarnations: Arc<Incarnations>,
    lease: Arc<Lease>,
    leases: Arc<Leases>,
    /// The number of the latest incarnation that the fault has been prepared for.
    covered: u64,
    /// That incarnation's namespace, if the fault is on all of it.
    network: Option<Netns>,
    /// How many of the connection's moves the fault knows of.
    moves_known: usize,
    /// When that incarnation was last seen running.
    seen_at: Nanos,
    /// Oldest first.
    copies: Vec<Box<dyn Injector>>,
    finished: Vec<Evidence>,
    intervals: Vec<Uncovered>,
    gaps: Vec<String>,
}

/// From a restart until the fault was in force again.
struct Uncovered {
    span: [Nanos; 2],
    /// The service showed signs of work by then, or could not be examined.
    has_worked: bool,
}

impl Uncovered {
    /// A service that met the fault as soon as that was back was at work before, too.
    fn was_worked_in(&self, parts: &[Evidence]) -> bool {
        let [since, until] = self.span;
        let mut next = parts.iter().filter(|part| (since..=until).contains(&part.armed_at));
        self.has_worked || next.any(|it| it.first_hit_at.is_some_and(|at| at < 2 * until - since))
    }
}

impl Rearming {
    pub fn new(
        mechanism: Box<dyn Mechanism>,
        incarnations: Arc<Incarnations>,
        context: FaultContext,
    ) -> Result<Self> {
        let mut fault = Self {
            mechanism,
            incarnations,
            lease: Lease::standalone()?,
            leases: context.state.leases.clone(),
            covered: 0,
            network: None,
            moves_known: context.state.moves.len(),
            seen_at: 0,
            copies: Vec::new(),
            finished: Vec::new(),
            intervals: Vec::new(),
            gaps: Vec::new(),
        };
        // A pod's network is there while its container is down.
        let latest = fault.incarnations.latest();
        let down_pod = (fault.is_on_network() && latest.pod.is_some()).then_some(latest);
        if let Some(incarnation) = fault.next_to_cover().or(down_pod) {
            let copy = fault.mechanism.prepare(context)?;
            fault.cover(&incarnation, Ok(copy));
        }
        Ok(fault)
    }

    /// An incarnation that the fault has yet to be prepared for. Copies in the way are finished
    /// first.
    fn next_to_cover(&mut self) -> Option<Arc<Incarnation>> {
        let incarnation = self.incarnations.latest();
        let is_armed = self.lease.was_armed();
        // An incarnation that ended before the fault began needed no cover.
        if (!is_armed && !incarnation.is_running()) || self.is_still_on(&incarnation) {
            (self.covered, self.seen_at) = (incarnation.number, monotonic_now());
        }
        if incarnation.number == self.covered && incarnation.is_running() {
            self.seen_at = monotonic_now();
        }
        if incarnation.number == self.covered
            || (is_armed && !self.lease.is_live())
            || !incarnation.is_running()
        {
            return None;
        }
        if !is_armed {
            self.discard_all_but(0);
        }
        if let OnRestart::Rearm { kept, .. } = self.mechanism.on_restart() {
            self.finish_all_but(kept);
        }
        Some(incarnation).filter(|_| !self.mechanism.is_used_up())
    }

    fn is_on_network(&self) -> bool {
        matches!(self.mechanism.on_restart(), OnRestart::Rearm { is_on_network: true, .. })
    }

    fn only_watches(&self) -> bool {
        matches!(self.mechanism.on_restart(), OnRestart::Rearm { only_watches: true, .. })
    }

    /// Whether the latest copy covers this incarnation too.
    fn is_still_on(&self, incarnation: &Incarnation) -> bool {
        incarnation.number != self.covered
            && incarnation.has_own_network
            && self.network.as_ref() == Some(&incarnation.netns)
    }

    fn add_copy(&mut self, mut copy: Box<dyn Injector>) -> Result<()> {
        let armed = if self.lease.was_armed() { self.arm(&mut *copy) } else { Ok(()) };
        self.copies.push(copy);
        armed
    }

    /// Puts a copy with the peers' new addresses in place of the others.
    fn follow_moves(&mut self, context: FaultContext) {
        let all = &context.state.moves;
        let news = &all[std::mem::replace(&mut self.moves_known, all.len())..];
        let is_of_a_peer = |it: &&Move| self.mechanism.peers().contains(&it.first.into());
        let Some(Move { node, .. }) = news.iter().find(is_of_a_peer).cloned() else { return };
        let is_armed = self.lease.was_armed();
        if self.copies.is_empty() || (is_armed && !self.lease.is_live()) {
            return;
        }
        match self.mechanism.prepare(context).and_then(|copy| self.add_copy(copy)) {
            Ok(()) if is_armed => self.finish_all_but(1),
            Ok(()) => self.discard_all_but(1),
            Err(error) => self.gaps.push(format!("it did not follow {node}: {error:#}")),
        }
        if is_armed && !self.only_watches() {
            self.gaps
                .push(format!("{node} was replaced, and ran before its new address was covered"));
        }
    }

    fn discard_all_but(&mut self, kept: usize) {
        let unused = self.copies.drain(..self.copies.len().saturating_sub(kept));
        unused.for_each(|copy| drop(injector::finish(copy)));
    }

    fn cover(&mut self, incarnation: &Incarnation, copy: Result<Box<dyn Injector>>) {
        let is_armed = self.lease.was_armed();
        let armed = copy.and_then(|copy| self.add_copy(copy));
        let is_on_all = armed.is_ok() && self.is_on_network() && incarnation.has_own_network;
        self.network = is_on_all.then(|| incarnation.netns.clone());
        if let Some(error) = armed.err().filter(|_| incarnation.is_running()) {
            self.gaps.push(format!("it did not follow the restart: {error:#}"));
        }
        if is_armed {
            self.note_uncovered(incarnation, monotonic_now());
        }
        (self.covered, self.seen_at) = (incarnation.number, monotonic_now());
    }

    fn note_uncovered(&mut self, incarnation: &Incarnation, until: Nanos) {
        // In a new pod, other containers can have used the network before this one started.
        let has_missed_some = incarnation.number > self.covered + 1
            || (self.is_on_network() && incarnation.pod.is_some());
        let since = if has_missed_some { self.seen_at } else { incarnation.began_at }
            .max(self.lease.record().start);
        if since < until {
            let is_idle = |pids: Vec<u32>| !pids.into_iter().any(proc::may_have_done_io);
            let is_idle =
                incarnation.processes.list().is_ok_and(is_idle) && incarnation.is_running();
            self.intervals
                .push(Uncovered { span: [since, until], has_worked: has_missed_some || !is_idle });
        }
    }

    fn report_uncovered(&self, whole: &mut Evidence) {
        for interval in &self.intervals {
            let (node, length) =
                (&self.incarnations.node, (interval.span[1] - interval.span[0]) / 1_000_000);
            let text = format!("{node} was started meanwhile, and {length} ms were not covered");
            if interval.was_worked_in(&self.finished) && !self.only_watches() {
                whole.gaps.push(format!("{text}, in which it was at work"));
                whole.escaped = whole.escapes();
            } else {
                whole.caveats.push(format!("{text}."));
            }
            whole.uncovered.push(interval.span);
        }
    }

    fn arm(&self, copy: &mut dyn Injector) -> Result<()> {
        let end = self.lease.record().end;
        copy.pre_arm(Duration::from_nanos(end.saturating_sub(monotonic_now())))?;
        if let Some(lease) = copy.lease() {
            lease.arm(monotonic_now(), end)?;
            self.leases.add(lease);
        }
        copy.apply()
    }

    fn finish_all_but(&mut self, kept: usize) {
        let ended = Vec::from_iter(self.copies.drain(..self.copies.len().saturating_sub(kept)));
        ended.iter().for_each(|copy| copy.disarm());
        for part in ended.into_iter().map(injector::finish) {
            self.mechanism.carry_over(&part);
            self.finished.push(part);
        }
    }
}

impl Injector for Rearming {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn disarm(&self) {
        self.lease.disarm();
        self.copies.iter().for_each(|copy| copy.disarm());
    }

    fn follow_restart(&mut self, nodes: &Nodes, state: &mut ConnectionState) -> bool {
        let target = &Target::Node(self.incarnations.node.clone());
        self.follow_moves(FaultContext { nodes, target, state, on_fire: Box::new(drop) });
        if let Some(incarnation) = self.next_to_cover() {
            let context = FaultContext { nodes, target, state, on_fire: Box::new(drop) };
            self.cover(&incarnation, self.mechanism.prepare(context));
        }
        true
    }

    fn apply(&mut self) -> Result<()> {
        let mut copies = std::mem::take(&mut self.copies);
        let armed = copies.iter_mut().try_for_each(|copy| self.arm(&mut **copy));
        self.copies = copies;
        armed
    }

    fn finish(mut self: Box<Self>) -> Result<Evidence> {
        let (latest, end) =
            (self.incarnations.refresh(), self.lease.record().end.min(monotonic_now()));
        self.finish_all_but(0);
        let is_covered = latest.number == self.covered || self.is_still_on(&latest);
        if !is_covered && !self.mechanism.is_used_up() {
            self.note_uncovered(&latest, end);
        }
        let (window, node) = (self.lease.record(), &self.incarnations.node);
        let mut whole = Evidence { gaps: self.gaps.clone(), ..Evidence::default() };
        match self.finished.first() {
            Some(first) => (whole.mechanism, whole.escaped) = (first.mechanism.clone(), Some(0)),
            None => whole.seen_instead.push("no running process".into()),
        }
        whole.series.landed = vec![0; SLICES as usize];
        for mut part in self.finished.iter().cloned() {
            part.gaps.retain(|gap| *gap != lost_track_of(node));
            let series = std::mem::take(&mut part.series);
            for (landed, slice) in series.landed.into_iter().zip(0..) {
                let at = part.armed_at.saturating_add(series.slice.saturating_mul(slice));
                whole.series.landed[window.slice(at.min(window.end)) as usize] += landed;
            }
            if let Some(seen) = part.observation.take() {
                whole.observation.get_or_insert_default().absorb(seen);
            }
            whole.absorb(&part);
        }
        self.report_uncovered(&mut whole);
        if !self.gaps.is_empty() {
            whole.escaped = whole.escapes();
        }
        Ok(whole)
    }
}
