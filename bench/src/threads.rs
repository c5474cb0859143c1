//! Two pieces of work at once.

use std::{panic::resume_unwind, thread};

use anyhow::Result;
use landfall_testkit::network::on_new_thread;

/// Runs both at once, each on a thread that ends with it.
pub fn together<A: Send, B: Send>(
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = on_new_thread(second);
        Ok((first.join().unwrap_or_else(|panic| resume_unwind(panic))?, second?))
    })
}
