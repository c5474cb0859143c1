//! One module for each command: its arguments, its output and its exit code.

mod agent_options;
mod check;
mod cleanup;
mod doctor;
mod export;
mod inject;
mod manuals;
mod observe;
mod outcome;
mod plan;
mod reduce;
mod report;
mod run;
mod skills;
mod state;
mod sweep;
mod volume;

use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use self::{
    agent_options::AgentOptions,
    outcome::{Outcome, exit_code, explain},
};
use crate::runtime::write_out;

/// The arguments of `landfall`.
#[derive(Parser)]
#[command(
    version,
    about,
    long_about = None,
    after_help = "Exit codes: 0 holds or landed, 1 violation, 2 bad usage or input, 3 inconclusive."
)]
pub struct CommandLine {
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
    Run(run::Arguments),
    /// Find a system's fault points, and try them one after another
    Sweep(sweep::Arguments),
    /// Judge a session folder again, and rewrite its reports
    Report(report::Arguments),
    /// Shrink a FAIL to a smaller plan that still has it
    Reduce(reduce::Arguments),
    /// Write a failing crash state into a folder, to start the server on it by hand
    State(state::Arguments),
    /// Start a plan, check one, or print their schema
    #[command(subcommand)]
    Plan(plan::Command),
    /// Install the skills for coding agents, or remove them
    #[command(subcommand)]
    Skills(skills::Command),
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
    Doctor(AgentOptions),
    /// Remove what killed runs left behind
    Cleanup(AgentOptions),
    #[command(hide = true)]
    Manuals(manuals::Arguments),
    /// The root daemon that injects faults and counts what landed
    #[command(hide = true, subcommand)]
    Agent(landfall_agent::Mode),
}

/// Carries out a command, or prints the help or the error that parsing gave instead.
pub fn dispatch(parsed: Result<CommandLine, clap::Error>) -> ExitCode {
    let CommandLine { output, command } = match parsed {
        Ok(line) => line,
        Err(error) if error.use_stderr() => error.exit(),
        // The help or the version, whose loss clap would ignore.
        Err(text) => {
            write_out(|_| text.print());
            return exit_code(Outcome::Holds);
        }
    };
    let result = match command {
        Command::Run(arguments) => run::run(&arguments, output),
        Command::Sweep(arguments) => sweep::run(&arguments, output),
        Command::Report(arguments) => report::run(&arguments, output),
        Command::Reduce(arguments) => reduce::run(&arguments, output),
        Command::State(arguments) => state::run(&arguments, output),
        Command::Plan(command) => plan::run(command, output),
        Command::Skills(command) => skills::run(command, output),
        Command::Check(arguments) => check::run(&arguments, output),
        Command::Export(arguments) => export::run(&arguments, output),
        Command::Inject(arguments) => inject::run(*arguments, output),
        Command::Observe(arguments) => observe::run(arguments, output),
        Command::Volume(arguments) => volume::run(arguments, output),
        Command::Doctor(agent) => doctor::run(agent, output),
        Command::Cleanup(agent) => cleanup::run(agent, output),
        Command::Manuals(arguments) => manuals::run(&arguments, &CommandLine::command()),
        Command::Agent(mode) => return landfall_agent::run(mode, &["agent"], output.verbose),
    };
    exit_code(result.unwrap_or_else(|error| explain(&error, output.json)))
}
