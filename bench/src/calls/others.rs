//! The time of a trivial syscall in a process whose syncs are made to fail.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    os::unix::process::parent_id,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use landfall_protocol::{CallEffect, CallSelection, Fault, Target};
use landfall_testkit::{eventually, process::KillOnDrop};

use super::fail_syncs;
use crate::{
    agent::Agent,
    rounds::interleave,
    table::{Bound, NANOSECONDS, Row},
};

const SPIN: Duration = Duration::from_millis(200);
const BATCH: u32 = 100;
const SYNCS: &str = "fsync,fdatasync,sync_file_range,syncfs,msync";

#[expect(clippy::large_enum_variant, reason = "a benchmark has a few")]
enum Subject {
    Bare,
    Strace,
    Under(Fault),
}

/// The target's side. After each measurement it syncs, which shows whether a fault was in force.
pub fn spin() -> Result<()> {
    let file = tempfile::tempfile()?;
    for _ in io::stdin().lock().lines() {
        let (began, mut calls) = (Instant::now(), 0);
        while began.elapsed() < SPIN {
            (0..BATCH).for_each(|_| _ = std::hint::black_box(parent_id()));
            calls += BATCH;
        }
        let each = began.elapsed().as_secs_f64() * 1e9 / f64::from(calls);
        println!("{each} {}", file.sync_data().is_err());
    }
    Ok(())
}

pub fn measure(agent: &Agent) -> Result<Vec<Row>> {
    let skip = CallEffect::Fail { errno: "EIO".into(), run: Some(false) };
    let subjects = [
        Subject::Bare,
        Subject::Strace,
        Subject::Under(fail_syncs(None)),
        Subject::Under(skip.on(CallSelection::every("sync"))),
        Subject::Under(Fault::Observe),
    ];
    let [bare, strace, trapped, stepped, observed] =
        interleave(11, subjects, |subject| time_a_call(agent, subject))?;
    let row = |measure, time| Row::new(measure, time, NANOSECONDS);
    Ok(vec![
        row("Another syscall, while syncs fail", trapped)
            .speedup_over("`strace`", strace)
            .ratio_target(Bound::AtLeast(50.0)),
        row("The same", trapped).beside("bare", bare),
        row("While syncs fail without running", stepped).speedup_over("`strace`", strace),
        row("While observed", observed).beside("bare", bare),
    ])
}

fn time_a_call(agent: &Agent, subject: &Subject) -> Result<f64> {
    let mut command = Command::new(env::current_exe()?);
    let mut target = KillOnDrop::piped(command.arg("spin"));
    let pid = target.id();
    let fault = match subject {
        Subject::Under(fault) => Some(agent.arm_on(Target::Process(pid), fault.clone())?),
        _ => None,
    };
    let _strace = matches!(subject, Subject::Strace).then(|| strace(pid));

    writeln!(target.stdin.as_ref().context("no pipe")?)?;
    let mut answer = String::new();
    BufReader::new(target.stdout.take().context("no pipe")?).read_line(&mut answer)?;
    fault.map(|fault| agent.heal(fault)).transpose()?;
    let (time, sync_failed) = answer.trim().split_once(' ').context("the target died")?;
    let is_unharmed = matches!(subject, Subject::Bare | Subject::Under(Fault::Observe));
    ensure!(sync_failed.parse::<bool>()? != is_unharmed, "the sync did not end as it should");
    Ok(time.parse()?)
}

fn strace(pid: u32) -> KillOnDrop {
    let arguments =
        format!("-qqf -o /dev/null -e trace={SYNCS} -e inject={SYNCS}:error=EIO -p {pid}");
    let strace = KillOnDrop::spawn(Command::new("strace").args(arguments.split(' ')));
    let status = || std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    eventually("strace attaches", || !status().contains("TracerPid:\t0"));
    strace
}
