//! The tracer: a process of its own that holds a target's threads and rewrites trapped calls.
//!
//! It is never the target's parent, because waiting for any child would steal exit statuses. It
//! lets go by exiting, because interrupting and detaching threads would make their calls fail with
//! EINTR. Whenever and however it dies, its dead-man pipes resume the target.

mod deadman;
mod ledger;
mod selector;
mod sys;
mod threads;

use std::{
    fs::File,
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use aya::maps::{Array, Map, MapData};
use landfall_agent_common::lease::{Lease, Phase};
use landfall_protocol::{CallSelection, Refusal, frame, monotonic_now};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{SigEvent, SigSet, SigevNotify, Signal},
        signalfd::{SfdFlags, SignalFd},
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
};
use serde::{Deserialize, Serialize};

pub use self::{ledger::Ledger, selector::Selector};
use self::{selector::Choice, threads::Threads};
use crate::{daemon::unbuffered, processes::Processes, server};

/// How often the tracer looks at the lease and at its stdin.
const TICK: Duration = Duration::from_millis(10);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// A tracer that has not ticked for this long is frozen. Less than a lease.
const FROZEN_AFTER: Duration = Duration::from_millis(2_500);
/// After the last trap is possible, those under way still have to arrive.
const DRAIN: Duration = Duration::from_millis(30);
const LONGEST_DRAIN: Duration = Duration::from_secs(1);

/// The one frame on the tracer's stdin.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub target: Processes,
    pub selection: CallSelection,
    pub cookie: u64,
    pub lease_map: u32,
}

/// The frames on the tracer's stdout.
#[derive(Serialize, Deserialize)]
pub enum Progress {
    Holding,
    Refused(Refusal),
    Counted(Box<Ledger>),
}

struct Tracer {
    threads: Threads,
    selector: Selector,
    ledger: Ledger,
    lease_map: Array<MapData, Lease>,
    lease: Lease,
    child_signals: SignalFd,
    killer: Timer,
}

pub fn run() -> Result<()> {
    let (mut input, mut output) = (unbuffered(io::stdin())?, unbuffered(io::stdout())?);
    let assignment = frame::read(&mut input)?.context("no assignment")?;
    let mut tracer = match Tracer::start(&assignment) {
        Ok(tracer) => tracer,
        Err(error) => {
            return Ok(frame::write(&mut output, &Progress::Refused(server::refusal(&error)))?);
        }
    };
    frame::write(&mut output, &Progress::Holding)?;

    // If the agent is gone, there is nobody to tell and still a target to release.
    let mut report = |ledger: &Ledger| {
        _ = frame::write(&mut output, &Progress::Counted(Box::new(ledger.clone())));
    };
    let (mut reported_at, mut reported_stops) = (Instant::now(), 0);
    while !has_ended(&input) && !tracer.lease_is_over()? {
        tracer.serve(TICK)?;
        if reported_at.elapsed() >= REPORT_INTERVAL && tracer.ledger.stops != reported_stops {
            report(&tracer.ledger);
            (reported_at, reported_stops) = (Instant::now(), tracer.ledger.stops);
        }
    }
    report(&tracer.release()?);
    Ok(())
}

fn has_ended(input: &File) -> bool {
    poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

impl Tracer {
    fn start(assignment: &Assignment) -> Result<Self> {
        let child_signal = SigSet::from(Signal::SIGCHLD);
        child_signal.thread_block()?;
        let kill_self = SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 };

        let mut tracer = Self {
            threads: Threads::default(),
            selector: Selector::new(&assignment.selection)?,
            ledger: Ledger::default(),
            lease_map: Map::Array(MapData::from_id(assignment.lease_map)?).try_into()?,
            lease: Lease::default(),
            child_signals: SignalFd::with_flags(&child_signal, SfdFlags::SFD_NONBLOCK)?,
            killer: Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(kill_self))?,
        };
        tracer.postpone_death()?;
        sys::announce(assignment.cookie);
        // Threads that start meanwhile are caught by the next pass, or by a parent already held.
        while tracer.threads.seize(&assignment.target)? > 0 {
            tracer.postpone_death()?;
        }
        Ok(tracer)
    }

    fn postpone_death(&mut self) -> Result<()> {
        Ok(self.killer.set(Expiration::OneShot(FROZEN_AFTER.into()), TimerSetTimeFlags::empty())?)
    }

    fn lease_is_over(&mut self) -> Result<bool> {
        let was_armed = self.lease.deadline != 0;
        self.lease = self.lease_map.get(&0, 0)?;
        Ok((was_armed || self.lease.deadline != 0)
            && self.lease.phase(monotonic_now()) != Phase::Live)
    }

    /// Handles the target's stops for a while.
    fn serve(&mut self, span: Duration) -> Result<()> {
        self.postpone_death()?;
        let deadline = Instant::now() + span;
        loop {
            self.child_signals.read_signal()?;
            // All are collected before any is resumed, or the first threads could starve the rest.
            let changes: Vec<_> = std::iter::from_fn(sys::next_change).collect();
            for (tid, change) in changes {
                if self.threads.follow(tid, change)? {
                    self.on_trap(tid)?;
                    sys::resume(tid, 0);
                }
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Ok(()) };
            let signals = PollFd::new(self.child_signals.as_fd(), PollFlags::POLLIN);
            _ = poll(&mut [signals], PollTimeout::try_from(left + Duration::from_millis(1))?);
        }
    }

    fn on_trap(&mut self, tid: u32) -> Result<()> {
        self.ledger.stops += 1;
        let Ok(call) = sys::returning_call(tid) else {
            self.ledger.spared += 1;
            return Ok(());
        };
        // Another signal came first, and its handler's frame already holds the real result.
        let Some(call) = call.filter(|call| self.selector.syscalls.contains(&call.syscall)) else {
            self.ledger.missed += 1;
            return Ok(());
        };
        let file = selector::file_of(tid, &call);
        match self.selector.choose(file.as_deref()) {
            Choice::OtherFile => self.ledger.count_other_file(file),
            Choice::Hit if sys::fail_call(tid, self.selector.errno).is_ok() => {
                if self.lease.start == 0 {
                    self.lease = self.lease_map.get(&0, 0)?;
                }
                self.ledger.count_landing(&self.lease, file, self.threads.label(tid));
            }
            Choice::Hit | Choice::Spare => self.ledger.spared += 1,
        }
        Ok(())
    }

    /// Serves the traps that are still under way. The target is free when the process exits.
    fn release(mut self) -> Result<Ledger> {
        let give_up = Instant::now() + LONGEST_DRAIN;
        self.serve(DRAIN)?;
        while Instant::now() < give_up {
            let drained = !self.threads.have_pending_trap();
            self.serve(if drained { Duration::ZERO } else { TICK })?;
            if drained {
                self.threads.defuse();
                break;
            }
        }
        Ok(Ledger {
            complete: true,
            deaths: self.threads.deaths,
            saw_continue: self.threads.saw_continue,
            paused: self.threads.paused(),
            ..self.ledger
        })
    }
}
