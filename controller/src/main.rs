//! The `landfall` program.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    landfall_drivers::supervisor::serve_if_asked();
    landfall::dispatch(landfall::CommandLine::try_parse())
}
