//! The process that holds a pause. It stops the target, watches it, and resumes it when the lease
//! is over. It answers three times: to its assignment, to the go-ahead, and with the evidence when
//! its stdin closes.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use landfall_protocol::{Evidence, Nanos, monotonic_now};

use super::{
    MECHANISM,
    member::{Member, Threads},
};
use crate::{
    safety::{FreezeTimer, HelperEnd, HelperProgram, LeaseView},
    sys::{PidFd, wait_until},
    target::Processes,
};

const TICK: Duration = Duration::from_millis(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// A tracer that keeps every thread for this long is keeping somebody's stop.
const LONGEST_TRAP: Duration = Duration::from_millis(500);

struct Pauser {
    target: Processes,
    lease: LeaseView,
    timer: FreezeTimer,
    /// Traced processes that were stopped before the pause, each with its count of context
    /// switches.
    already_stopped: BTreeMap<u32, u64>,
    /// In the order in which they were stopped, which in a tree is parents first.
    members: Vec<Member>,
    stopped_at: Option<Nanos>,
    gaps: Vec<String>,
}

pub const PAUSER: HelperProgram = HelperProgram { name: "pauser", run };

fn run() -> Result<()> {
    let timer = FreezeTimer::start()?;
    let (mut agent, (target, lease_map)) = HelperEnd::open()?;
    let lease = LeaseView::open(lease_map)?;
    let (already_stopped, members, stopped_at, gaps) = Default::default();
    let mut pauser = Pauser { target, lease, timer, already_stopped, members, stopped_at, gaps };
    agent.answer(pauser.note_already_stopped());
    if agent.await_go_ahead(&pauser.timer)? {
        let stopped = pauser.stop();
        let is_whole = stopped.is_ok();
        agent.answer(stopped);
        if is_whole {
            pauser.watch(&agent)?;
        }
    }
    agent.answer(Ok(pauser.resume()?));
    Ok(())
}

impl Pauser {
    /// Under a tracer, a stopped thread and one that is held for a moment have the same state.
    fn note_already_stopped(&mut self) -> Result<()> {
        let switches = |pid| Threads::of(pid).switches_if_all_traced();
        let members = self.target.list()?.into_iter();
        self.already_stopped = members.filter_map(|pid| Some((pid, switches(pid)?))).collect();
        wait_until(LONGEST_TRAP, || {
            self.already_stopped.retain(|pid, before| switches(*pid) == Some(*before));
            self.already_stopped.is_empty()
        });
        Ok(())
    }

    /// Goes on until all members are stopped and no new member has appeared, which covers forks
    /// under way.
    fn stop(&mut self) -> Result<()> {
        let give_up = Instant::now() + STOP_TIMEOUT;
        let mut was_settled = false;
        while self.lease.is_live() && Instant::now() < give_up {
            self.timer.postpone()?;
            let unsettled = self.members.iter_mut().map(Member::settle).filter(|done| !done);
            let is_settled = unsettled.count() == 0;
            let newcomers = self.newcomers()?;
            if was_settled && is_settled && newcomers.is_empty() {
                self.stopped_at = Some(monotonic_now());
                return Ok(());
            }
            was_settled = is_settled && newcomers.is_empty();
            for process in newcomers {
                let (pid, threads) = (process.pid, Threads::of(process.pid));
                let already_stopped = self.already_stopped.get(&pid).copied();
                let was_stopped = threads.any_is_stopped()
                    || (already_stopped.is_some()
                        && already_stopped == threads.switches_if_all_traced());
                if was_stopped {
                    self.members.push(Member::leave_alone(process));
                } else {
                    self.members.extend(Member::stop(process)?);
                }
            }
            thread::sleep(Duration::from_millis(1));
        }
        self.gaps.push("the target was never stopped as a whole".into());
        Ok(())
    }

    fn newcomers(&self) -> Result<Vec<PidFd>> {
        let known = BTreeSet::from_iter(self.members.iter().map(|member| member.process.pid));
        let pids = self.target.list()?.into_iter().filter(|pid| !known.contains(pid));
        pids.map(PidFd::new).filter_map(Result::transpose).collect()
    }

    fn watch(&mut self, agent: &HelperEnd) -> Result<()> {
        loop {
            self.timer.postpone()?;
            let is_over = agent.has_input(TICK) || !self.lease.is_live();
            self.members.iter_mut().for_each(Member::watch);
            // A stopped tree cannot grow.
            if matches!(self.target, Processes::Cgroup(_)) {
                for process in self.newcomers()? {
                    let mut member = Member::leave_alone(process);
                    member.has_run = true;
                    self.members.push(member);
                }
            }
            if is_over {
                return Ok(());
            }
        }
    }

    fn resume(&mut self) -> Result<Evidence> {
        let resumed_at = monotonic_now();
        // Children first: a shell that found its child stopped would take the job for suspended.
        self.members.iter().rev().for_each(Member::resume);
        self.timer.postpone()?;
        let (mut by_process, mut spared, mut escaped) = (BTreeMap::new(), 0, 0);
        let (mut read_back, mut holds) = (Vec::new(), Vec::new());
        for member in &self.members {
            let label = &member.process.label;
            if member.has_run || self.stopped_at.is_none() {
                escaped += 1;
                let how = if member.is_ours() { "was woken by somebody else" } else { "ran" };
                self.gaps.extend(member.has_run.then(|| format!("{label} {how} during the pause")));
            } else if member.is_ours() {
                by_process.insert(label.clone(), 1);
                let end = member.died_at.unwrap_or(resumed_at);
                holds.extend(self.stopped_at.map(|stopped_at| end.saturating_sub(stopped_at)));
                read_back.extend(member.died_at.map(|_| format!("{label} died during the pause")));
            } else {
                spared += 1;
                read_back.push(format!("{label} was stopped already, and was left so"));
            }
            if member.is_left_stopped() {
                self.gaps.push(format!("not healed: {label} is still stopped"));
            }
        }
        let landed = by_process.len() as u64;
        let hit_at = self.stopped_at.filter(|_| landed > 0);
        let held = holds.iter().copied().max();
        let nobody = self.members.is_empty().then(|| "no running process".to_owned());
        Ok(Evidence {
            first_hit_at: hit_at,
            last_hit_at: hit_at,
            total_hold: held.map(|_| holds.iter().sum()),
            longest_hold: held,
            by_process,
            read_back,
            seen_instead: Vec::from_iter(nobody),
            gaps: self.gaps.clone(),
            ..Evidence::counted(MECHANISM, landed, spared, escaped)
        })
    }
}
