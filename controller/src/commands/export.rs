//! `landfall export`

use std::{io::BufWriter, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use landfall_checker::History;

use super::check::open;
use crate::outcome::{Outcome, write_out};

#[derive(Args)]
pub struct Arguments {
    /// A history file in any format that `check` reads, or - for stdin
    history: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<Outcome> {
    let read = || -> Result<History> { Ok(History::read(open(&arguments.history)?)?) };
    let history = read().with_context(|| arguments.history.display().to_string())?;
    write_out(|out| history.write_edn(BufWriter::new(out)));
    Ok(Outcome::Holds)
}
