//! Ctrl-C and SIGTERM end the waiting, so that the usual path heals, cleans up and reports.

use std::{
    sync::{Condvar, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};

/// `sudo` and `timeout` can deliver one signal twice.
const SAME_SIGNAL_WITHIN: Duration = Duration::from_secs(1);

static REQUESTED: Mutex<bool> = Mutex::new(false);
static CHANGED: Condvar = Condvar::new();

pub fn listen() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::spawn(move || {
        let mut first = None;
        for signal in &mut signals {
            if first.get_or_insert_with(Instant::now).elapsed() > SAME_SIGNAL_WITHIN {
                // The user insists. The agent heals and cleans up when its connection ends.
                std::process::exit(128 + signal);
            }
            *REQUESTED.lock().expect("no holder panics") = true;
            CHANGED.notify_all();
        }
    });
    Ok(())
}

pub fn requested() -> bool {
    *REQUESTED.lock().expect("no holder panics")
}

/// Says whether the whole span passed without an interrupt.
pub fn sleep(span: Duration) -> bool {
    let requested = REQUESTED.lock().expect("no holder panics");
    let waited = CHANGED.wait_timeout_while(requested, span, |requested| !*requested);
    !*waited.expect("no holder panics").0
}
