//! A lasting fault on a service, made anew for each of its lives. A restart gives a service a new
//! cgroup and a container a new namespace, which the fault's kernel programs do not know.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use landfall_agent_common::lease::SLICES;
use landfall_protocol::{
    CallEffect, CallFault, Evidence, Fault, Nanos, PacketEffect, monotonic_now,
};

use super::{Injector, network};
use crate::{
    lease::{Lease, LeaseMap, Leases},
    processes,
    service::{Life, Lives},
};

/// The sockets of an earlier life still send for a while.
const PACKET_FAULTS_KEPT: usize = 3;

pub struct Followed {
    /// What is left of it: a count of calls goes on from one life to the next.
    pub fault: Fault,
    pub lives: Arc<Lives>,
    lease: Arc<Lease>,
    leases: Arc<Leases>,
    /// The latest life that it has been made for.
    life: u64,
    /// When that one was last seen to go on.
    seen_at: Nanos,
    /// Oldest first.
    copies: Vec<Box<dyn Injector>>,
    finished: Vec<Evidence>,
    holes: Vec<Hole>,
    remarks: Evidence,
}

/// From a restart until the fault was in force again.
struct Hole {
    span: [Nanos; 2],
    /// The service showed signs of work by then, or could not be examined.
    has_worked: bool,
}

impl Hole {
    /// A service that met the fault as soon as that was back was at work before, too.
    fn was_worked_in(&self, parts: &[Evidence]) -> bool {
        let [since, until] = self.span;
        let mut next = parts.iter().filter(|part| (since..=until).contains(&part.armed_at));
        self.has_worked || next.any(|it| it.first_hit_at.is_some_and(|at| at < 2 * until - since))
    }
}

impl Followed {
    /// A trigger has only one life.
    pub fn suits(fault: &Fault) -> bool {
        match fault {
            Fault::Packets(_) | Fault::Observe | Fault::Clock(_) | Fault::Limit(_) => true,
            Fault::Calls(fault) => !matches!(fault.effect, CallEffect::Hold { .. }),
            _ => false,
        }
    }

    pub fn new(fault: Fault, lives: Arc<Lives>, leases: Arc<Leases>) -> Result<Self> {
        let (lease, (copies, finished, holes, remarks)) =
            (LeaseMap::single()?.0, Default::default());
        Ok(Self {
            fault,
            lives,
            lease,
            leases,
            life: 0,
            seen_at: 0,
            copies,
            finished,
            holes,
            remarks,
        })
    }

    /// A life that it has yet to be made for. What would be in that copy's way is finished.
    pub fn uncovered(&mut self) -> Option<Arc<Life>> {
        let life = self.lives.latest();
        let is_armed = self.lease.record().start != 0;
        // One that was over before the fault began needed no cover.
        if !is_armed && !life.goes_on() {
            (self.life, self.seen_at) = (life.number, monotonic_now());
        }
        if life.number == self.life && life.goes_on() {
            self.seen_at = monotonic_now();
        }
        if life.number == self.life || (is_armed && !self.lease.is_live()) || !life.goes_on() {
            return None;
        }
        if !is_armed {
            self.copies.drain(..).for_each(|copy| drop(super::finish(copy)));
        }
        let kept = if matches!(self.fault, Fault::Packets(_)) { PACKET_FAULTS_KEPT } else { 0 };
        self.finish_all_but(kept);
        Some(life).filter(|_| !self.is_used_up())
    }

    fn is_used_up(&self) -> bool {
        matches!(&self.fault, Fault::Calls(fault) if fault.calls.count == Some(0))
    }

    pub fn cover(&mut self, life: &Life, copy: Result<Box<dyn Injector>>) {
        let is_armed = self.lease.record().start != 0;
        let covered = copy.and_then(|mut copy| {
            let armed = if is_armed { self.arm(&mut *copy) } else { Ok(()) };
            self.copies.push(copy);
            armed
        });
        if let Some(error) = covered.err().filter(|_| life.goes_on()) {
            self.remarks.gaps.push(format!("it did not follow the restart: {error:#}"));
        }
        if is_armed {
            self.note_hole(life, monotonic_now());
        }
        (self.life, self.seen_at) = (life.number, monotonic_now());
    }

    fn note_hole(&mut self, life: &Life, until: Nanos) {
        let has_missed_some = life.number > self.life + 1;
        let since = if has_missed_some { self.seen_at } else { life.began_at }
            .max(self.lease.record().start);
        if since < until {
            let is_idle = |pids: Vec<u32>| !pids.into_iter().any(processes::may_have_worked);
            let is_idle = life.processes.list().is_ok_and(is_idle) && life.goes_on();
            self.holes.push(Hole { span: [since, until], has_worked: has_missed_some || !is_idle });
        }
    }

    fn report_holes(&self, whole: &mut Evidence) {
        // What a receiver did not watch was cut at its sender, or the link is in doubt for that.
        let only_watches = matches!(&self.fault, Fault::Packets(it) if matches!(it.effect, PacketEffect::Watch { .. }));
        for hole in &self.holes {
            let (node, length) = (&self.lives.node, (hole.span[1] - hole.span[0]) / 1_000_000);
            let told = format!("{node} was started meanwhile, and {length} ms were not covered");
            if hole.was_worked_in(&self.finished) && !only_watches {
                whole.gaps.push(format!("{told}, in which it was at work"));
                whole.escaped = whole.escapes();
            } else {
                whole.caveats.push(format!("{told}."));
            }
            whole.uncovered.push(hole.span);
        }
    }

    fn arm(&self, copy: &mut dyn Injector) -> Result<()> {
        copy.brace(Duration::from_nanos(self.lease.record().end.saturating_sub(monotonic_now())))?;
        if let Some(lease) = copy.lease() {
            lease.arm(monotonic_now(), self.lease.record().end)?;
            self.leases.add(lease);
        }
        copy.strike()
    }

    fn finish_all_but(&mut self, kept: usize) {
        let ended = Vec::from_iter(self.copies.drain(..self.copies.len().saturating_sub(kept)));
        ended.iter().for_each(|copy| copy.disarm());
        for part in ended.into_iter().map(super::finish) {
            if let Fault::Calls(CallFault { calls, .. }) = &mut self.fault {
                let most = calls.count.or(calls.nth.and(Some(1)));
                calls.count = most.map(|most| most.saturating_sub(part.landed));
                calls.nth = calls.nth.map(|nth| nth.saturating_sub(part.matched).max(1));
            }
            self.finished.push(part);
        }
    }
}

impl Injector for Followed {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn disarm(&self) {
        self.lease.disarm();
        self.copies.iter().for_each(|copy| copy.disarm());
    }

    fn followed(&mut self) -> Option<&mut Self> {
        Some(self)
    }

    fn strike(&mut self) -> Result<()> {
        let mut copies = std::mem::take(&mut self.copies);
        let armed = copies.iter_mut().try_for_each(|copy| self.arm(&mut **copy));
        self.copies = copies;
        armed
    }

    fn finish(mut self: Box<Self>) -> Result<Evidence> {
        let (latest, end) = (self.lives.catch_up(), self.lease.record().end.min(monotonic_now()));
        self.finish_all_but(0);
        if latest.number != self.life && !self.is_used_up() {
            self.note_hole(&latest, end);
        }
        let (window, node) = (self.lease.record(), &self.lives.node);
        let mechanism = self.finished.first().map(|first| first.mechanism.clone());
        let mut whole =
            Evidence { mechanism: mechanism.unwrap_or_default(), ..self.remarks.clone() };
        if self.finished.is_empty() {
            whole.seen_instead.push("no running process".into());
        } else {
            whole.escaped = Some(0);
        }
        whole.series.landed = vec![0; SLICES as usize];
        for mut part in self.finished.iter().cloned() {
            part.gaps.retain(|gap| *gap != network::made_anew(node));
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
        self.report_holes(&mut whole);
        Ok(whole)
    }
}
