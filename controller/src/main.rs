//! Landfall's controller. Data flows one way: `plan` says what to do, `run` does it and writes
//! facts to the `session` folder, `judge` turns those into verdicts, and `report` renders them.

#![cfg_attr(fuzzing, no_main)]

mod agent;
mod amounts;
mod commands;
#[cfg(test)]
mod documents;
mod effects;
mod interrupt;
mod judge;
mod network;
mod observation;
mod outcome;
mod plan;
mod reduce;
mod report;
mod run;
mod session;
mod sweep;
mod text;
mod trigger;
mod workload;

use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::{
    commands::{check, cleanup, doctor, export, inject, manuals, observe, reach::Reach, volume},
    outcome::Outcome,
};

#[derive(Parser)]
#[command(
    version,
    about,
    after_help = "Exit codes: 0 holds or landed, 1 violation, 2 bad usage or input, 3 inconclusive."
)]
struct CommandLine {
    #[command(flatten)]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

/// The options that every command takes.
#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Output")]
struct Output {
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Log the agent's steps, and the eBPF programs' messages, to stderr
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a plan's scenarios and write findings
    Run(commands::run::Arguments),
    /// Find a system's fault points, and try them one after another
    Sweep(commands::sweep::Arguments),
    /// Judge a session folder again, and rewrite its reports
    Report(commands::report::Arguments),
    /// Shrink a FAIL to a smaller plan that still has it
    Reduce(commands::reduce::Arguments),
    /// Start a plan, check one, or print their schema
    #[command(subcommand)]
    Plan(commands::plan::Command),
    /// Install the skills for coding agents, or remove them
    #[command(subcommand)]
    Skills(commands::skills::Command),
    /// Check recorded histories
    Check(check::Arguments),
    /// Print a history as Jepsen's EDN, for Elle or Knossos to judge
    Export(export::Arguments),
    /// Inject one fault and print its evidence
    Inject(Box<inject::Arguments>),
    /// Show what a running program does, and change nothing
    Observe(observe::Arguments),
    /// Make and remove the volumes that disk faults need
    Volume(volume::Arguments),
    /// Find out, by trying, what this kernel can do
    Doctor(Reach),
    /// Remove what killed runs left behind
    Cleanup(Reach),
    #[command(hide = true)]
    Manuals(manuals::Arguments),
    /// The root daemon that injects faults and counts what landed
    #[command(hide = true, subcommand)]
    Agent(landfall_agent::Mode),
}

fn main() -> ExitCode {
    landfall_drivers::keeper::serve_if_asked();
    let CommandLine { output, command } = match CommandLine::try_parse() {
        Ok(line) => line,
        Err(error) if error.use_stderr() => error.exit(),
        // The help or the version, whose loss clap would ignore.
        Err(text) => {
            outcome::write_out(|_| text.print());
            return outcome::conclude(Outcome::Holds);
        }
    };
    let result = match command {
        Command::Run(arguments) => commands::run::run(&arguments, output),
        Command::Sweep(arguments) => commands::sweep::run(&arguments, output),
        Command::Report(arguments) => commands::report::run(&arguments, output),
        Command::Reduce(arguments) => commands::reduce::run(&arguments, output),
        Command::Plan(command) => commands::plan::run(command, output),
        Command::Skills(command) => commands::skills::run(command, output),
        Command::Check(arguments) => check::run(&arguments, output),
        Command::Export(arguments) => export::run(&arguments, output),
        Command::Inject(arguments) => inject::run(*arguments, output),
        Command::Observe(arguments) => observe::run(arguments, output),
        Command::Volume(arguments) => volume::run(arguments, output),
        Command::Doctor(reach) => doctor::run(reach, output),
        Command::Cleanup(reach) => cleanup::run(reach, output),
        Command::Manuals(arguments) => manuals::run(&arguments, &CommandLine::command()),
        Command::Agent(mode) => return landfall_agent::run(mode, &["agent"], output.verbose),
    };
    outcome::conclude(result.unwrap_or_else(|error| outcome::explain(&error, output.json)))
}
