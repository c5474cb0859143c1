//! One process under a clock fault: stopping it, and making its vDSO what it should be.

use std::{ops::Range, time::Duration};

use anyhow::{Result, ensure};
use landfall_protocol::{Nanos, monotonic_now, nanos};

use super::{
    Shared,
    page::Page,
    vdso::{Stub, Vdso},
};
use crate::{
    sys::{Cgroup, proc, ptrace},
    tracer::{
        TICK,
        effects::Effects,
        threads::{StoppedThreads, Threads},
    },
};

/// How long threads stay stopped while one of them has yet to stop.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);
/// Healing waits for a monotonic clock that catches up this soon.
const SHORT_CATCH_UP: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Member {
    pid: u32,
    /// The token of the process's page, while its calls go to a stub of this fault.
    pub token: Option<u64>,
    /// The page on which it catches up, if it has left the target with a lead.
    catch_up_page: Option<Page>,
    /// Where its vDSO is.
    pub vdso: Range<u64>,
    /// The fault is not over, and the process has not left the target.
    pub is_to_be_wrong: bool,
    /// Its vDSO is as it should be, or cannot be made so.
    pub is_settled: bool,
    /// The process is paused or frozen, so its vDSO cannot be changed yet.
    pub is_paused_or_frozen: bool,
    /// Since when it has been able to read the true time against the plan.
    pub uncovered_since: Option<Nanos>,
    /// Its program has yet to run its first instruction.
    is_at_exec: bool,
    stopping_since: Option<Nanos>,
    retry_at: Nanos,
}

impl Member {
    pub fn new(pid: u32, is_to_be_wrong: bool, uncovered_since: Option<Nanos>) -> Self {
        let uncovered_since = uncovered_since.filter(|_| is_to_be_wrong);
        Self { pid, is_to_be_wrong, uncovered_since, ..Self::default() }
    }

    /// For a process that has just loaded a program, before the tracer lets it go on.
    pub fn at_exec(pid: u32, is_to_be_wrong: bool, threads: &mut Threads) -> Self {
        if is_to_be_wrong {
            threads.stop_all(pid)
        } else {
            threads.release(pid)
        }
        Self {
            is_settled: !is_to_be_wrong,
            is_at_exec: true,
            stopping_since: is_to_be_wrong.then(monotonic_now),
            ..Self::new(pid, is_to_be_wrong, None)
        }
    }

    pub fn set_wrong(&mut self, is_to_be_wrong: bool, shared: &mut Shared) {
        if is_to_be_wrong != self.is_to_be_wrong {
            let since = self.uncovered_since.filter(|_| !self.is_paused_or_frozen);
            shared.notes.uncovered(self.pid, since, shared.window);
            (self.is_to_be_wrong, self.is_settled, self.is_paused_or_frozen) =
                (is_to_be_wrong, false, false);
            (self.uncovered_since, self.retry_at) = (is_to_be_wrong.then(monotonic_now), 0);
        }
    }

    /// The page that the process's stub reads.
    pub fn page<'a>(&'a self, shared: &'a Shared) -> Option<&'a Page> {
        self.token.and_then(|token| shared.tally.page(token)).or(self.catch_up_page.as_ref())
    }

    /// At the end of a pause, before the tracer lets any of its threads go on.
    pub fn stop_on_resume(&mut self, threads: &mut Threads) {
        if self.is_to_be_wrong && !self.is_settled {
            threads.stop_all(self.pid);
            (self.stopping_since, self.is_paused_or_frozen) = (Some(monotonic_now()), false);
            self.uncovered_since = None;
        }
    }

    /// Takes it a step nearer to what it should be.
    pub fn advance(&mut self, shared: &mut Shared, threads: &mut Threads, effects: &Effects) {
        let (pid, now) = (self.pid, monotonic_now());
        let Some(stopping_since) = self.stopping_since else {
            if now >= self.retry_at && self.needs_stopping(shared, threads) {
                threads.stop_all(pid);
                self.stopping_since = Some(now);
            }
            return;
        };
        let has_time = now < stopping_since + nanos(STOP_TIMEOUT) && !threads.is_paused(pid);
        let mut rest = TICK;
        if let Some(mut stopped) = threads.stopped(pid, |tid| effects.keeps_waiting(tid)) {
            self.is_settled = self.change(shared, &mut stopped).unwrap_or_else(|error| {
                self.give_up(shared, &error);
                true
            });
            // A borrowed thread is about to stop again.
            if threads.take_back(stopped) && !self.is_settled && has_time {
                return;
            }
        } else if has_time {
            return;
        } else if !threads.is_paused(pid) {
            rest = STOP_TIMEOUT;
        }
        threads.release(pid);
        (self.stopping_since, self.is_at_exec, self.retry_at) = (None, false, now + nanos(rest));
        if self.is_settled {
            shared.notes.uncovered(pid, self.uncovered_since.take(), shared.window);
        } else if self.is_to_be_wrong {
            self.uncovered_since.get_or_insert(now);
        }
    }

    fn give_up(&mut self, shared: &mut Shared, error: &anyhow::Error) {
        self.uncovered_since = None;
        // A process that has never had the stub needs no healing.
        if (self.is_to_be_wrong || self.token.is_some()) && !proc::is_ending(self.pid) {
            let verb = if self.is_to_be_wrong { "change" } else { "restore" };
            shared.notes.failure(self.pid, verb, error);
        }
    }

    /// Settles a process that is right as it is.
    fn needs_stopping(&mut self, shared: &mut Shared, threads: &Threads) -> bool {
        let (pid, now) = (self.pid, monotonic_now());
        self.retry_at = now + nanos(TICK);
        // While it runs, an error may only mean that it is loading another program.
        if let Ok(stub) = Vdso::of(pid).and_then(|vdso| self.stub(&vdso, shared)) {
            let page = self.own_page(stub, shared);
            self.is_settled = page.is_some() == self.is_to_be_wrong;
            // A fork has had its parent's stub all along.
            self.uncovered_since = self.uncovered_since.filter(|_| page.is_none());
            if let Some(lead) =
                page.filter(|it| shared.is_ending && it.is_ahead_at(now)).map(Page::lead)
            {
                self.is_settled = 2 * lead > nanos(SHORT_CATCH_UP);
                if self.is_settled {
                    shared.notes.catching_up(lead);
                }
                return false;
            }
        }
        if self.is_settled {
            return false;
        }
        // A frozen thread can be stopped, but runs no remote syscall.
        let is_frozen = || Cgroup::of(pid).is_some_and(|cgroup| cgroup.is_frozen());
        self.is_paused_or_frozen = threads.is_paused(pid) || (self.is_to_be_wrong && is_frozen());
        if self.is_paused_or_frozen {
            self.uncovered_since = self.is_to_be_wrong.then_some(now);
        }
        // The child of a vfork would change its parent's vDSO, whose other threads run.

        !self.is_paused_or_frozen
            && !proc::parent(pid).is_some_and(|parent| ptrace::share_memory(pid, parent))
    }

    fn stub(&mut self, vdso: &Vdso, shared: &Shared) -> Result<Option<Stub>> {
        self.vdso = vdso.place.clone();
        vdso.stub(&shared.patch)
    }

    fn own_page<'a>(&mut self, stub: Option<Stub>, shared: &'a Shared) -> Option<&'a Page> {
        let stub = stub.filter(|stub| stub.is_entered);
        let page = stub.and_then(|stub| shared.tally.page(stub.token));
        self.token = page.and(stub).map(|stub| stub.token);
        page
    }

    /// Says whether the process is now as it should be.
    fn change(&mut self, shared: &mut Shared, stopped: &mut StoppedThreads) -> Result<bool> {
        // Its first thread may have ended.
        let (vdso, now) = (Vdso::of(stopped.threads[0])?, monotonic_now());
        let stub = self.stub(&vdso, shared)?;
        let window = match (self.own_page(stub, shared), self.is_to_be_wrong) {
            (Some(_), true) | (None, false) => {
                self.uncovered_since = None;
                return Ok(true);
            }
            (Some(page), false) if !page.is_ahead_at(now) => {
                vdso.withdraw(&shared.patch)?;
                self.token = None;
                return Ok(true);
            }
            (Some(_), false) if shared.is_ending => return Ok(false),
            // It has left the target, and catches up on a page of its own.
            (Some(_), false) => shared.window.map(|(start, _)| (start, now)),
            (None, true) => {
                let earlier = stub.filter(|it| it.is_entered).and_then(|it| vdso.page_of(it));
                let left = earlier.map_or(0, |page| page.is_true_at().saturating_sub(now));
                let seconds = left as f64 / 1e9;
                ensure!(left == 0, "an earlier fault keeps it wrong for {seconds:.1} s more");
                require_plain(self.pid)?;
                shared.window
            }
        };
        let token = fastrand::u64(..);
        let page = vdso.install(&shared.patch, stopped, stub, token, |page| {
            page.fill(token, &shared.fault);
            if !self.is_at_exec {
                page.never_go_below_now();
            }
            window.inspect(|(start, deadline)| page.set_window(*start, *deadline));
        })?;
        let Some(page) = page else { return Ok(false) };
        self.token = self.is_to_be_wrong.then_some(token);
        if self.is_to_be_wrong {
            shared.tally.add(token, page, proc::label(self.pid));
        } else {
            self.catch_up_page = Some(page);
        }
        Ok(true)
    }
}

fn require_plain(pid: u32) -> Result<()> {
    let cause = "it is in a time namespace, where the deadline would be wrong";
    ensure!(!proc::shifts_monotonic_clock(pid), cause);
    let mode = proc::status(pid).and_then(|status| status.seccomp);
    ensure!(mode != Some(libc::SECCOMP_MODE_STRICT), "seccomp would kill it for mapping a page");
    Ok(())
}
