//! Ctrl-C, SIGTERM and SIGHUP end the waiting, so that the usual path heals, cleans up and reports.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use super::clock::{Clock, SystemClock};

/// `sudo` and `timeout` can deliver one signal twice.
const SAME_SIGNAL_WITHIN: Duration = Duration::from_secs(1);

static REQUESTED: AtomicBool = AtomicBool::new(false);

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
            REQUESTED.store(true, Relaxed);
            SystemClock.notify();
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
    REQUESTED.load(Relaxed)
}

pub fn require_none() -> Result<()> {
    anyhow::ensure!(!requested(), "interrupted");
    Ok(())
}
