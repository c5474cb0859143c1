//! Ctrl-C, SIGTERM and SIGHUP end the waiting, so that the usual path heals, cleans up and reports.

use std::{
    sync::{Condvar, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

/// `sudo` and `timeout` can deliver one signal twice.
const SAME_SIGNAL_WITHIN: Duration = Duration::from_secs(1);

static REQUESTED: Mutex<bool> = Mutex::new(false);
static CHANGED: Condvar = Condvar::new();

pub fn listen() -> Result<()> {
    let hang_up = (!ignores(SIGHUP)).then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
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

/// As under `nohup`.
fn ignores(signal: i32) -> bool {
    let status = procfs::process::Process::myself().and_then(|myself| myself.status());
    status.is_ok_and(|status| status.sigign >> (signal - 1) & 1 == 1)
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
