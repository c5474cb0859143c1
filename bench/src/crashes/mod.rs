//! The journalled volume beside ext4, and the explorer beside fresh runs.

pub mod growth;
mod states;
mod throughput;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::table::print_cases;

/// With the shortest timeouts that it takes, since each start waits for an election.
const ETCD: &str = r#"nodes = 1, start = ["etcd", "--data-dir={data}", "--heartbeat-interval=2",
    "--election-timeout=10", "--listen-client-urls=http://{host}:2379",
    "--advertise-client-urls=http://{host}:2379"]"#;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, hide = true)]
    landfall: PathBuf,
    /// By default all
    cases: Vec<Case>,
}

#[derive(Clone, PartialEq, ValueEnum)]
enum Case {
    Throughput,
    States,
    Growth,
}

pub fn run(Arguments { landfall, cases }: &Arguments) -> Result<()> {
    print_cases(cases, |case| match case {
        Case::Throughput => throughput::measure(landfall),
        Case::States => states::measure(landfall),
        Case::Growth => growth::measure(),
    })
}
