//! Waits that have a timeout.

use std::{
    os::fd::{AsFd, BorrowedFd},
    thread,
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, ppoll};

const INTERVAL: Duration = Duration::from_millis(1);

/// Repeats `attempt`, at least once, until it gives a value. `None` after `timeout`.
pub fn poll_every<T>(
    interval: Duration,
    timeout: Duration,
    mut attempt: impl FnMut() -> Option<T>,
) -> Option<T> {
    let deadline = Instant::now() + timeout;
    loop {
        match attempt() {
            None if Instant::now() < deadline => thread::sleep(interval),
            result => return result,
        }
    }
}

/// False if `done` is still false after `timeout`.
pub fn wait_until(timeout: Duration, mut done: impl FnMut() -> bool) -> bool {
    poll_every(INTERVAL, timeout, || done().then_some(())).is_some()
}

/// Repeats `attempt` until it gives a value or an error. `None` after `timeout`.
pub fn wait_for<T, E>(
    timeout: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    poll_every(INTERVAL, timeout, || attempt().transpose()).transpose()
}

/// Waits until `input` has data or has ended. False after `timeout`.
pub fn wait_readable(input: impl AsFd, timeout: Duration) -> bool {
    readable([input.as_fd()], Some(timeout))[0]
}

/// Waits until one of `inputs` has data or has ended, and says which have.
pub fn readable<const N: usize>(inputs: [BorrowedFd; N], timeout: Option<Duration>) -> [bool; N] {
    let mut inputs = inputs.map(|input| PollFd::new(input, PollFlags::POLLIN));
    // An interrupted wait is merely a short one.
    _ = ppoll(&mut inputs, timeout.map(Into::into), None);
    inputs.map(|input| input.any() == Some(true))
}
