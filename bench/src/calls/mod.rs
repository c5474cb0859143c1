//! Measures what syscall faults and observing cost a target that they do not hit.

mod etcd;
mod others;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use landfall_protocol::{CallEffect, CallSelection, Fault};

pub use self::others::spin;
use crate::{agent::Agent, table};

#[derive(Args)]
pub struct Arguments {
    #[arg(long, hide = true)]
    agent: PathBuf,
    /// Only these cases
    cases: Vec<Case>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// The cost of a target's other syscalls while a fault is armed
    Others,
    /// etcd's throughput while it is observed, and under a fault that does not fire
    Etcd,
}

/// A missed target is only printed. It fails if a fault was not in force while it was measured.
pub fn run(arguments: &Arguments) -> Result<()> {
    table::print_cases(&arguments.cases, |case| {
        let agent = Agent::start(&arguments.agent)?;
        match case {
            Case::Others => others::measure(&agent),
            Case::Etcd => etcd::measure(&agent),
        }
    })
}

fn fail_syncs(path: Option<&str>) -> Fault {
    let calls = CallSelection { path: path.map(Into::into), ..CallSelection::every("sync") };
    CallEffect::fail("EIO").on(calls)
}
