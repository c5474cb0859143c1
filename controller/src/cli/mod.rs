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
mod reference;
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
    /// Print results as JSON, and an error as {"error": .., "help": ..}
    #[arg(long, global = true)]
    json: bool,
    /// Log the agent's steps, and the eBPF programs' messages, to stderr
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a plan's scenarios and write findings
    ///
    /// It needs root, unless every scenario is a command. A bad plan, a missing program or missing
    /// root is refused before anything is made. `--json` prints `report.json`.
    ///
    /// Ctrl-C, SIGTERM or SIGHUP ends the faults, removes the cluster and judges what was recorded.
    /// A second signal exits at once, and leaves the cleaning up to the agent.
    Run(run::Arguments),
    /// Find a system's fault points, and try them one after another
    ///
    /// It needs root. It takes one scenario's cluster, workload and checks, and leaves out that
    /// scenario's own faults. It is interrupted and resumed as `run` is.
    Sweep(sweep::Arguments),
    /// Judge a session folder again and rewrite its reports, or merge a sweep's shards
    ///
    /// It prints and exits as `run` does. It refuses a session that is still running, or that has
    /// lost a file.
    ///
    /// With several folders or with `--out`, it takes the folders for the shards of one sweep. It
    /// names each shard that is missing or unfinished, and refuses one that is there twice or
    /// belongs to another sweep.
    Report(report::Arguments),
    /// Shrink a FAIL to a smaller plan that still has it
    ///
    /// It needs root. It drops faults, shortens those that are left, and takes away clients and
    /// nodes. A step is kept if a run still has the anomaly with its faults proven. The result has
    /// to recur twice more, and the exit code is 3 if there was no time for that.
    Reduce(reduce::Arguments),
    /// Write a failing crash state into a folder, to start the server on it by hand
    ///
    /// The folder gets the contents, modes and symbolic links of the files. Hard links become
    /// copies, and extended attributes are left out. `--json` prints `folders`, by node.
    State(state::Arguments),
    /// Start a plan, check one, or print their schema
    #[command(subcommand)]
    Plan(plan::Command),
    /// Install the skills for coding agents, or remove them
    ///
    /// Run it without sudo. `--json` prints `version`, `skills` (their folder, or null), `changed`
    /// (each with `path` and `action`) and `kept` (each with `path` and `reason`).
    #[command(subcommand)]
    Skills(skills::Command),
    /// Check recorded histories
    ///
    /// `--json` prints a line for each file, with `file`, `result` (`valid`, `invalid` or
    /// `unknown`), `anomalies`, `violations`, `reason`, `blind_spots` and the counts `recorded`,
    /// `checked` and `ignored`. A file that cannot be read is `unknown`, with an `error`. With
    /// several files, the exit code is the first of 2, 1, 3 and 0 that applies.
    Check(check::Arguments),
    /// Print a history as Jepsen's EDN, for Elle or Knossos to judge
    ///
    /// `check` gives the export the same verdict as the original. Processes are numbered afresh, a
    /// refused `cas` or lock becomes a `:fail`, and with several keys each value is a `[key value]`
    /// tuple. The field `:landfall` keeps what EDN histories cannot say, and other checkers ignore
    /// it.
    ///
    /// `--knossos` takes registers that start as null, `kv` without appends, and `mutex`. It writes
    /// a read of null as a `cas` from nil to nil, and exits with 3 if a violation may rest on a
    /// refusal. `--json` then prints `file`, `key`, `model` and `keeps_verdict` for each file.
    Export(export::Arguments),
    /// Inject one fault and print its evidence
    ///
    /// It needs root, and works on any running program. It prints `waiting` on stderr while a
    /// trigger is set, and `armed` once the fault is live. The fault ends at its deadline or on
    /// Ctrl-C, and nothing is started again. The exit code is 0 if the fault is proven, and 3 if
    /// not.
    ///
    /// `--json` prints the evidence with `kind`, `proven` and `doubts`, and for a partition
    /// `targets`, `links` and `parts`. The members of a partition are namespaces or containers with
    /// different addresses, or up to 16 processes or cgroups in one namespace.
    Inject(Box<inject::Arguments>),
    /// Show what a running program does, and change nothing
    ///
    /// It needs root. It lists the target's syscalls, the files that it writes and syncs, and its
    /// traffic. The exit code is 3 if the record has a gap.
    Observe(observe::Arguments),
    /// Make and remove the volumes that disk faults need
    ///
    /// It needs root. Such a volume is a real filesystem on loop devices, for `inject` and for
    /// nodes that run already. It is not mounted again after a reboot. `--json` prints `volumes`,
    /// each with `folder`, `filesystem`, `size` and `device`.
    Volume(volume::Arguments),
    /// Find out, by trying, what this kernel can do
    ///
    /// It needs root. It says what to do about each mechanism that does not work, and then exits
    /// with 3.
    Doctor(AgentOptions),
    /// Remove what killed runs left behind
    ///
    /// It needs root. It undoes only what dead agents have left, and exits with 3 if something
    /// could not be removed.
    Cleanup(AgentOptions),
    #[command(hide = true)]
    Manuals(manuals::Arguments),
    #[command(hide = true)]
    Reference(reference::Arguments),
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
        Command::Reference(arguments) => reference::run(&arguments, &CommandLine::command()),
        Command::Agent(mode) => return landfall_agent::run(mode, &["agent"], output.verbose),
    };
    exit_code(result.unwrap_or_else(|error| explain(&error, output.json)))
}
