//! `landfall export`

use std::{
    io::{self, BufWriter, ErrorKind},
    path::PathBuf,
};

use anyhow::{Context, Result};
use clap::Args;
use landfall_checker::History;

use super::check::open;
use crate::outcome::Outcome;

#[derive(Args)]
pub struct Arguments {
    /// A history file in any format that `check` reads, or - for stdin
    history: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<Outcome> {
    let read = || -> Result<History> { Ok(History::read(open(&arguments.history)?)?) };
    let history = read().with_context(|| arguments.history.display().to_string())?;
    match history.write_edn(BufWriter::new(io::stdout().lock())) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write"),
        _ => Ok(Outcome::Holds),
    }
}
