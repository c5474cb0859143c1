//! Waiting for an event that can only be polled.

use std::{
    thread,
    time::{Duration, Instant},
};

/// How long a test waits for an event before it fails. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Returns once `holds` is true. `what` names the event in the failure.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(TIMEOUT, what, holds);
}

/// [`eventually`], for an event that is known to take long.
#[track_caller]
pub fn eventually_within(timeout: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + timeout;
    loop {
        // The last look begins after the deadline, so a stall of this thread cannot fail the test.
        let is_last = Instant::now() >= deadline;
        if holds() {
            return;
        }
        assert!(!is_last, "did not happen within {timeout:?}: {what}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// The first value that `attempt` gives.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    eventually(what, || {
        found = attempt();
        found.is_some()
    });
    found.unwrap()
}
