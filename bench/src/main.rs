//! Measures Landfall beside its peers. `cargo xtask bench` builds and runs it.

mod agent;
mod calls;
mod cases;
mod clock;
mod compare;
mod crashes;
mod judge;
mod lists;
mod measure;
mod network;
mod porcupine;
mod record;
mod recorder;
mod register;
mod rounds;
mod scale;
mod session;
mod simulation;
mod sweeps;
mod table;
mod threads;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Measure the checkers, and print a table
    Compare(compare::Arguments),
    /// Measure network faults, and print a table; needs root
    Network(network::Arguments),
    /// Measure syscall faults and observing, and print a table; needs root and etcd
    Calls(calls::Arguments),
    /// Measure what a clock fault adds to a read, and print a table; needs root and libfaketime
    Clock(clock::Arguments),
    /// Measure the journalled volume and its crash states, and print a table; needs root and the servers
    Crashes(crashes::Arguments),
    /// Print the time and the memory that a journal of this many megabytes takes
    Journal { megabytes: u64 },
    /// Run the example plans on real systems, and print their detection rates; needs root and the servers
    Record(record::Arguments),
    /// Count the points that a sweep covers in a minute; needs root and the servers
    Sweep(sweeps::pace::Arguments),
    /// Count the experiments that a sweep's shards repeat; needs root and Redis
    Shards(sweeps::shards::Arguments),
    /// Sweep servers with planted mistakes, and print which were found; needs root
    Mistakes(sweeps::mistakes::Arguments),
    /// Time a sweep's findings of those beside random faults; needs root
    Random(sweeps::random::Arguments),
    /// Measure how fast operations are recorded, and in how much memory; needs root
    Recorder(recorder::Arguments),
    /// Measure the memory that judging a run takes, beside `check`; needs root
    Judge(judge::Arguments),
    /// Measure a large lab, many faults in a row and an idle agent, and print a table; needs root
    Agent(scale::Arguments),
    /// Be a node of that lab
    Gossip(scale::gossip::Arguments),
    /// For each line on stdin, print how many nanoseconds a trivial syscall takes
    Spin,
    /// For each line on stdin, print how many nanoseconds a read of the clock takes
    ReadClock,
    /// Check cas-register histories with porcupine-rs; exits 1 if any is invalid
    Porcupine { histories: Vec<PathBuf> },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Compare(arguments) => compare::run(&arguments),
        Command::Network(arguments) => network::run(&arguments),
        Command::Calls(arguments) => calls::run(&arguments),
        Command::Clock(arguments) => clock::run(&arguments),
        Command::Crashes(arguments) => crashes::run(&arguments),
        Command::Journal { megabytes } => crashes::growth::one_journal(megabytes),
        Command::ReadClock => clock::read(),
        Command::Record(arguments) => record::run(&arguments),
        Command::Sweep(arguments) => sweeps::pace::run(&arguments),
        Command::Shards(arguments) => sweeps::shards::run(&arguments),
        Command::Mistakes(arguments) => sweeps::mistakes::run(&arguments),
        Command::Random(arguments) => sweeps::random::run(&arguments),
        Command::Recorder(arguments) => recorder::run(&arguments),
        Command::Judge(arguments) => judge::run(&arguments),
        Command::Agent(arguments) => scale::run(&arguments),
        Command::Gossip(arguments) => scale::gossip::run(&arguments),
        Command::Spin => calls::spin(),
        Command::Porcupine { histories } => porcupine::run(&histories),
    }
}
