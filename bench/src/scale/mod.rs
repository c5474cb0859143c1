//! Measures the agent at scale: a large lab, many faults in a row, and none at all.

mod cycles;
pub mod gossip;
mod idle;
mod lab;
mod resources;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::table;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, hide = true)]
    agent: PathBuf,
    #[arg(long, hide = true)]
    landfall: PathBuf,
    /// Only these cases
    cases: Vec<Case>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// A run that splits 100 nodes in halves
    Lab,
    /// What 10,000 faults leave in one serving agent
    Cycles,
    /// The memory and CPU time of a serving agent with nothing to do
    Idle,
}

/// A missed target is only printed. It fails if a fault did not do what was measured.
pub fn run(arguments: &Arguments) -> Result<()> {
    table::print_cases(&arguments.cases, |case| match case {
        Case::Lab => lab::measure(&arguments.landfall),
        Case::Cycles => cycles::measure(&arguments.agent),
        Case::Idle => idle::measure(&arguments.agent),
    })
}
