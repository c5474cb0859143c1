//! What a clock fault adds to each read of the clock.

use std::{
    env,
    hint::black_box,
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use landfall_protocol::{ClockFault, Fault, Target, nanos};
use landfall_testkit::process::KillOnDrop;

use crate::{
    agent::Agent,
    rounds::interleave,
    table::{self, Bound, NANOSECONDS, Row},
};

const READS: u32 = 500_000;
const OFFSET: Duration = Duration::from_hours(1);
const LIBFAKETIME: &str = "/usr/$LIB/faketime/libfaketimeMT.so.1";

#[derive(Args)]
pub struct Arguments {
    #[arg(long, hide = true)]
    agent: PathBuf,
}

enum Subject {
    Bare,
    Libfaketime,
    Under(ClockFault),
}

/// The target's side. For a line with a number of threads, it prints the time of one read, and the date.
pub fn read() -> Result<()> {
    for line in io::stdin().lock().lines() {
        let (threads, began) = (line?.parse()?, Instant::now());
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| (0..READS).for_each(|_| _ = black_box(SystemTime::now())));
            }
        });
        let each = began.elapsed().as_secs_f64() * 1e9 / f64::from(READS);
        println!("{each} {}", UNIX_EPOCH.elapsed()?.as_secs());
    }
    Ok(())
}

/// A missed target is only printed. It fails if a clock was not as wrong as it should be.
pub fn run(arguments: &Arguments) -> Result<()> {
    let agent = Agent::start(&arguments.agent)?;
    let offset = ClockFault { offset: nanos(OFFSET).cast_signed(), ..ClockFault::default() };
    println!("{}", table::HEADING);
    for (threads, readers) in [(1, "one thread"), (2, "two threads at once")] {
        let drifting = Subject::Under(ClockFault { rate: 2.0, ..offset });
        let subjects = [Subject::Bare, Subject::Libfaketime, Subject::Under(offset), drifting];
        let [bare, peer, shifted, drifting] =
            interleave(11, subjects, |it| time_a_read(&agent, it, threads))?;
        for (fault, time) in [("an offset", shifted), ("a rate", drifting)] {
            let row = Row::new(format!("Added by {fault}, {readers}"), time - bare, NANOSECONDS);
            let row = row.speedup_over("libfaketime", peer - bare);
            println!("{}", row.target(Bound::Under(100.0)));
        }
        println!("{}", Row::new(format!("A true read, {readers}"), bare, NANOSECONDS));
    }
    Ok(())
}

fn time_a_read(agent: &Agent, subject: &Subject, threads: u32) -> Result<f64> {
    let mut command = Command::new(env::current_exe()?);
    if matches!(subject, Subject::Libfaketime) {
        command.env("LD_PRELOAD", LIBFAKETIME).env("FAKETIME", format!("+{}", OFFSET.as_secs()));
    }
    let mut target = KillOnDrop::piped(command.arg("read-clock"));
    let fault = match subject {
        Subject::Under(fault) => {
            Some(agent.arm_on(Target::Process(target.id()), Fault::Clock(*fault))?)
        }
        _ => None,
    };
    writeln!(target.stdin.as_ref().context("no pipe")?, "{threads}")?;
    let mut answer = String::new();
    BufReader::new(target.stdout.take().context("no pipe")?).read_line(&mut answer)?;
    fault.map(|fault| agent.heal(fault)).transpose()?;
    let (time, date) = answer.trim().split_once(' ').context("the target died")?;
    let is_ahead = date.parse::<u64>()? > (UNIX_EPOCH.elapsed()? + OFFSET / 2).as_secs();
    ensure!(is_ahead != matches!(subject, Subject::Bare), "the clock was not as it should be");
    Ok(time.parse()?)
}
