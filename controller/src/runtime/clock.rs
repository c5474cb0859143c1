//! Time, behind a trait, so that a test can run a long scenario in an instant.

use std::{
    thread,
    time::{Duration, Instant},
};

use landfall_protocol::{Nanos, monotonic_now};
use parking_lot::{Condvar, Mutex};

use super::interrupt;

pub trait Clock: Sync {
    fn now(&self) -> Nanos;

    /// Waits until `is_over` holds, for at most `span`, and says whether it holds. It is asked
    /// again after each [`Self::notify`], and must itself neither wait nor notify.
    fn wait(&self, span: Duration, is_over: &mut dyn FnMut() -> bool) -> bool;

    fn notify(&self);

    fn sleep(&self, span: Duration) {
        self.wait(span, &mut || false);
    }

    /// Tells of threads that begin or cease to use this clock. A fake clock moves on only when
    /// all of them wait.
    fn count_threads(&self, _change: isize) {}

    /// Says whether the whole span passed without an interrupt.
    fn pause(&self, span: Duration) -> bool {
        !self.wait(span, &mut interrupt::requested)
    }
}

/// The monotonic clock.
pub struct SystemClock;

static WAITING: Mutex<()> = Mutex::new(());
static NOTIFIED: Condvar = Condvar::new();

impl Clock for SystemClock {
    fn now(&self) -> Nanos {
        monotonic_now()
    }

    fn wait(&self, span: Duration, is_over: &mut dyn FnMut() -> bool) -> bool {
        let waited = NOTIFIED.wait_while_for(&mut WAITING.lock(), |()| !is_over(), span);
        // The condition variable does not ask again when its time is up.
        !waited.timed_out() || is_over()
    }

    fn notify(&self) {
        let _waiting = WAITING.lock();
        NOTIFIED.notify_all();
    }

    /// Hundreds of clients sleep, and need not wake for each notification.
    fn sleep(&self, span: Duration) {
        thread::sleep(span);
    }
}

/// Waits on the system's clock for something outside this process, and says whether it came.
pub fn poll_for(timeout: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() >= timeout {
            return false;
        }
        thread::sleep(Duration::from_millis(2));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_comes_just_as_the_time_is_up_has_come() {
        let mut answers = [false, true].into_iter();
        assert!(SystemClock.wait(Duration::ZERO, &mut || answers.next().unwrap()));
        assert!(!SystemClock.wait(Duration::ZERO, &mut || false));
    }
}
