//! The thread that moves packets from the TAP through the faults' stages and back.

use std::{
    os::fd::AsFd,
    sync::{
        Arc,
        mpsc::{Receiver, Sender},
    },
    time::Duration,
};

use landfall_protocol::{Nanos, monotonic_now};

use super::{Outcome, frame::Frame, stage::Stage, tap::Tap};
use crate::{safety::Lease, sys::Wakeup};

/// An offloaded packet is at most this long.
const LONGEST_FRAME: usize = 1 << 20;
/// How many packets are read before those that are due get their turn.
const BATCH: usize = 64;
/// Under load the thread looks this often, which spares each sender the cost of waking it.
const BUSY_INTERVAL: Nanos = 40_000;
/// A packet that the kernel has sent on its detour arrives within this time, or never.
const ARRIVAL_TIMEOUT: Nanos = 200_000_000;
/// An idle CPU is slow to wake, so the thread asks to be woken early by the median of that, which
/// it follows in these steps, and polls for the rest of the time.
const LEAD_STEP: Nanos = 5_000;
const LONGEST_LEAD: Nanos = 400_000;
/// Ahead of the programs under test, whose load would otherwise add to each delay.
const NICENESS: i32 = -15;

pub enum Command {
    Add(Box<Stage>, Arc<Lease>, Sender<()>),
    /// The fault is disarmed, after this many of its packets were sent on the detour.
    Finish {
        slot: u32,
        diverted: u64,
        reply: Sender<Outcome>,
    },
}

struct SlotFault {
    stage: Stage,
    lease: Arc<Lease>,
    /// Packets as the kernel counts them, however many segments each came in.
    arrived: u64,
    last_arrival: Nanos,
    lost_in_agent: u64,
    finish: Option<(u64, Sender<Outcome>)>,
}

pub struct Forwarder {
    tap: Arc<Tap>,
    /// In the order in which packets pass them.
    faults: Vec<SlotFault>,
    /// The latest ticket numbers, each at its lowest byte.
    recent: [Option<u16>; 256],
    /// When the kernel took the latest packet that was read.
    latest_taken: Nanos,
    lead: Nanos,
    buffer: Vec<u8>,
    frames: Vec<Frame>,
    onward: Vec<Frame>,
}

impl Forwarder {
    pub fn run(tap: Arc<Tap>, commands: &Receiver<Command>, wakeup: &Wakeup) {
        // Both only make delays more exact.
        _ = nix::sys::prctl::set_timerslack(1);
        _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        let (faults, frames, onward) = Default::default();
        let buffer = vec![0; LONGEST_FRAME];
        let mut forwarder = Self {
            tap,
            faults,
            recent: [None; _],
            latest_taken: 0,
            lead: 0,
            buffer,
            frames,
            onward,
        };
        loop {
            commands.try_iter().for_each(|command| forwarder.execute(command));
            // Reading fails for good if somebody has deleted the device.
            let read = forwarder.read_batch();
            forwarder.pass_through_stages();
            forwarder.hand_over_finished(read.is_none_or(|count| count == 0));
            let goes_on = match read {
                Some(BATCH) => true,
                Some(2..) => wakeup.wait(None, Some(Duration::from_nanos(BUSY_INTERVAL))),
                _ => forwarder.sleep(wakeup, read.is_some()),
            };
            if !goes_on {
                return;
            }
        }
    }

    /// Until the next packet is due, or comes. False when the thread is to end.
    fn sleep(&mut self, wakeup: &Wakeup, tap_works: bool) -> bool {
        let wake_at = self.next_due().map(|due| due.saturating_sub(self.lead));
        let timeout = wake_at.map(|at| at.saturating_sub(monotonic_now()));
        let goes_on =
            wakeup.wait(tap_works.then(|| self.tap.as_fd()), timeout.map(Duration::from_nanos));
        let slept_until = wake_at.filter(|_| timeout != Some(0));
        self.lead = match slept_until.and_then(|at| monotonic_now().checked_sub(at)) {
            Some(late) if late > self.lead => (self.lead + LEAD_STEP).min(LONGEST_LEAD),
            Some(_) => self.lead.saturating_sub(LEAD_STEP),
            None => self.lead,
        };
        goes_on
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Add(stage, lease, reply) => {
                self.faults.push(SlotFault {
                    stage: *stage,
                    lease,
                    arrived: 0,
                    last_arrival: 0,
                    lost_in_agent: 0,
                    finish: None,
                });
                self.faults.sort_by_key(|entry| entry.stage.rank());
                _ = reply.send(());
            }
            Command::Finish { slot, diverted, reply } => {
                if let Some(entry) = self.faults.iter_mut().find(|it| it.stage.slot == slot) {
                    (entry.finish, entry.last_arrival) = (Some((diverted, reply)), monotonic_now());
                }
            }
        }
    }

    fn read_batch(&mut self) -> Option<usize> {
        let now = monotonic_now();
        for count in 0..BATCH {
            let Some(bytes) = self.tap.receive(&mut self.buffer).ok()? else { return Some(count) };
            let Some(frame) = Frame::parse(bytes, now) else { continue };
            let number = frame.ticket.number;
            if self.recent[usize::from(number as u8)].replace(number) != Some(number) {
                for entry in self.faults.iter_mut().filter(|it| frame.is_for(it.stage.slot)) {
                    (entry.arrived, entry.last_arrival) = (entry.arrived + 1, now);
                }
            }
            self.latest_taken = frame.at;
            self.frames.push(frame);
        }
        Some(BATCH)
    }

    fn pass_through_stages(&mut self) {
        for SlotFault { stage, lease, .. } in &mut self.faults {
            stage.lease = lease.record();
            for frame in self.frames.drain(..) {
                if frame.is_for(stage.slot) {
                    stage.admit(frame, &mut self.onward);
                } else {
                    self.onward.push(frame);
                }
            }
            stage.release(monotonic_now(), &mut self.onward);
            std::mem::swap(&mut self.frames, &mut self.onward);
        }
        for frame in self.frames.drain(..).filter(|frame| self.tap.send(&frame.bytes).is_err()) {
            // What a fault has made, such as a reset, names no fault.
            let concerned =
                |it: &&mut SlotFault| frame.ticket.faults == 0 || frame.is_for(it.stage.slot);
            self.faults.iter_mut().filter(concerned).for_each(|entry| entry.lost_in_agent += 1);
        }
    }

    fn hand_over_finished(&mut self, tap_is_empty: bool) {
        // Another fault can keep the TAP from ever being empty.
        let read_up_to = if tap_is_empty { monotonic_now() } else { self.latest_taken };
        let is_done = |entry: &SlotFault| {
            let is_overdue = read_up_to >= entry.last_arrival + ARRIVAL_TIMEOUT;
            entry.finish.as_ref().is_some_and(|(sent, _)| entry.arrived >= *sent || is_overdue)
        };
        while let Some(position) = self.faults.iter().position(is_done) {
            let SlotFault { stage, arrived, lost_in_agent, finish, .. } =
                self.faults.remove(position);
            self.faults.iter_mut().for_each(|other| other.stage.forget_slot(stage.slot));
            if let Some((diverted, reply)) = finish {
                let never_arrived = diverted.saturating_sub(arrived);
                _ = reply.send(Outcome { stats: stage.stats, never_arrived, lost_in_agent });
            }
        }
    }

    fn next_due(&self) -> Option<Nanos> {
        let due = |entry: &SlotFault| match entry.finish {
            Some(_) => Some(entry.last_arrival + ARRIVAL_TIMEOUT),
            None => entry.stage.next_due(),
        };
        self.faults.iter().filter_map(due).min()
    }
}
