//! A serving agent that has no controller: before any connects, and after 100 faults.

use std::{path::Path, thread, time::Duration};

use anyhow::Result;
use nix::{time::ClockId, unistd::Pid};

use super::cycles::{Traffic, start_lab};
use crate::{
    agent::Agent,
    measure::resident_megabytes,
    table::{Bound, MEGABYTES, PERCENT, Row},
};

const WATCHED: Duration = Duration::from_secs(10);

pub fn measure(program: &Path) -> Result<Vec<Row>> {
    let mut agent = Agent::start(program)?;
    agent.disconnect()?;
    let fresh = watch("Idle and fresh", agent.pid())?;
    agent.reconnect()?;
    start_lab(&agent.connection)?;
    Traffic::new()?.round(&agent)?;
    agent.disconnect()?;
    Ok(fresh.into_iter().chain(watch("Idle after 100 faults", agent.pid())?).collect())
}

fn watch(state: &str, pid: u32) -> Result<[Row; 2]> {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.cast_signed()))?;
    let before = clock.now()?;
    thread::sleep(WATCHED);
    let share = Duration::from(clock.now()? - before).div_duration_f64(WATCHED);
    let memory = Row::new(format!("{state}: memory"), resident_megabytes(pid)?, MEGABYTES);
    let cpu = Row::new(format!("{state}: CPU"), share * 100.0, PERCENT);
    Ok([memory.target(Bound::Under(15.0)), cpu.target(Bound::Under(0.1))])
}
