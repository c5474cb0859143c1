//! The `landfall-agent` binary.

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "landfall-agent", version, about)]
struct Arguments {
    /// Log each step, and the kernel programs' messages, to stderr
    #[arg(long, short, global = true)]
    verbose: bool,
    #[command(subcommand)]
    mode: landfall_agent::Mode,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    landfall_agent::run(arguments.mode, &[], arguments.verbose)
}
