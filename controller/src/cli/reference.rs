//! `landfall reference`: writes the pages of `docs/reference/`.

use std::{fs, path::PathBuf};

use anyhow::Result;
use clap::{Args, Command};

use super::outcome::Outcome;
use crate::{base::UserError, reference};

#[derive(Args)]
pub struct Arguments {
    folder: PathBuf,
}

pub fn run(Arguments { folder }: &Arguments, landfall: &Command) -> Result<Outcome> {
    let cannot_write = |error| UserError::in_file("cannot write to", folder, error);
    fs::create_dir_all(folder).map_err(cannot_write)?;
    for (name, text) in reference::pages(landfall) {
        fs::write(folder.join(name), text).map_err(cannot_write)?;
    }
    Ok(Outcome::Holds)
}
