//! A clock whose time passes only while every thread waits for it.

use std::{
    collections::BTreeMap,
    sync::{
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Sender},
    },
    time::Duration,
};

use landfall_protocol::{Nanos, nanos};
use parking_lot::Mutex;

use crate::runtime::Clock;

/// Each reading takes this long, so that no two stamps are equal.
const TICK: Nanos = 1_000;

#[derive(Default)]
pub struct VirtualClock {
    now: AtomicU64,
    threads: Mutex<Threads>,
}

#[derive(Default)]
struct Threads {
    /// How many have begun besides the test's own.
    others: isize,
    /// By deadline, and then by when they began to wait.
    waiting: BTreeMap<(Nanos, Nanos), Sender<()>>,
}

impl VirtualClock {
    /// Lets time pass in which no thread runs, as when the process is stopped.
    pub fn skip(&self, span: Duration) {
        self.now.fetch_add(nanos(span), Relaxed);
    }

    fn advance_if_all_wait(&self, threads: &mut Threads) {
        if threads.waiting.len().cast_signed() > threads.others {
            let ((deadline, _), _waker) = threads.waiting.pop_first().unwrap();
            self.now.fetch_max(deadline, Relaxed);
        }
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Nanos {
        self.now.fetch_add(TICK, Relaxed)
    }

    fn wait(&self, span: Duration, is_over: &mut dyn FnMut() -> bool) -> bool {
        let deadline = self.now().saturating_add(nanos(span));
        loop {
            let mut threads = self.threads.lock();
            let (has_come, now) = (is_over(), self.now());
            if has_come || now >= deadline {
                return has_come;
            }
            // Dropping the waker wakes this thread.
            let (waker, woken) = mpsc::channel();
            threads.waiting.insert((deadline, now), waker);
            self.advance_if_all_wait(&mut threads);
            drop(threads);
            _ = woken.recv();
        }
    }

    fn notify(&self) {
        self.threads.lock().waiting.clear();
    }

    fn count_threads(&self, change: isize) {
        let mut threads = self.threads.lock();
        threads.others += change;
        self.advance_if_all_wait(&mut threads);
    }
}
