//! Measures network faults beside bare links and nftables, in namespaces of its own.

mod cases;
mod classifier;
mod faults;
pub mod link;
mod nft;
mod tcp;
mod udp;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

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
    /// TCP throughput under a fault that matches nothing
    Idle,
    /// The cost of a packet under 1 and 1,000 peer rules
    Rules,
    /// The time to arm and heal a drop
    Arming,
    /// The accuracy and capacity of a delay
    Delay,
}

/// A missed target is only printed. It fails if a fault was not in force while it was measured.
pub fn run(arguments: &Arguments) -> Result<()> {
    table::print_cases(&arguments.cases, |case| {
        let agent = Agent::start(&arguments.agent)?;
        match case {
            Case::Idle => cases::idle::measure(&agent),
            Case::Rules => cases::rules::measure(&agent),
            Case::Arming => cases::arming::measure(&agent),
            Case::Delay => cases::delay::measure(&agent),
        }
    })
}
