//! `landfall export`

use std::{
    fs::{self, File},
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use landfall_checker::{History, Model, Operation, Options, Validity, check};
use serde_json::json;

use super::{Output, check::open, outcome::Outcome};
use crate::{
    base::UserError,
    runtime::{note, print, write_out},
};

#[derive(Args)]
pub struct Arguments {
    /// A history file in any format that `check` reads, or - for stdin
    history: PathBuf,
    /// Write a file for each key into this folder, as Knossos needs registers and locks
    #[arg(long, value_name = "DIR")]
    knossos: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<Outcome> {
    let name = || arguments.history.display().to_string();
    let read = || -> Result<History> { Ok(History::read(open(&arguments.history)?)?) };
    let history = read().map_err(|error| UserError::plain(format!("{}: {error:#}", name())))?;
    let Some(folder) = &arguments.knossos else {
        write_out(|out| history.write_edn(BufWriter::new(out)));
        return Ok(Outcome::Holds);
    };
    let (model, parts) = history.for_knossos().with_context(name)?;
    if parts.is_empty() {
        note(format!("{} has no operation, so no file was written", name()));
        return Ok(Outcome::Inconclusive);
    }
    make_empty(folder)?;
    let mut is_faithful = true;
    for (part, number) in parts.iter().zip(1..) {
        let path = folder.join(format!("key-{number}.edn"));
        let file = path.display().to_string();
        File::create_new(&path)
            .and_then(|out| part.write_edn(BufWriter::new(out)))
            .map_err(|error| UserError::in_file("cannot write", &path, error))?;
        let key = part.operations().next().map(|first| first.key).unwrap_or_default();
        let keeps_verdict = survives_without_refusals(part, model)?;
        match output.json {
            true => print(
                json!({ "file": file, "key": key, "model": model, "keeps_verdict": keeps_verdict }),
            ),
            false => print(format!("{file}: {model}, key {key}")),
        }
        if !keeps_verdict {
            note(format!(
                "warning: Knossos may wrongly call {file} valid, because it ignores a cas mismatch \
                 or a refused lock; `landfall check` judges those"
            ));
        }
        is_faithful &= keeps_verdict;
    }
    Ok(Outcome::holds_if(is_faithful))
}

/// Files of an earlier export would pass for keys of this one.
fn make_empty(folder: &Path) -> Result<()> {
    let shown = folder.display();
    let listing = fs::create_dir_all(folder).and_then(|()| fs::read_dir(folder));
    match listing.map_err(|error| UserError::in_file("cannot make", folder, error))?.next() {
        Some(_) => Err(UserError::new(format!("{shown} is not empty"), "name a new folder").into()),
        None => Ok(()),
    }
}

/// Whether the verdict is known to stay the same for a checker that takes refusals as failures.
fn survives_without_refusals(history: &History, model: Model) -> Result<bool> {
    let is_refusal = |op: &Operation| op.output == false && op.op_type != "read";
    if !history.operations().any(|op| is_refusal(&op)) {
        return Ok(true);
    }
    let rest = History::from_operations(history.operations().filter(|op| !is_refusal(op)))?;
    let verdict = |history| check(history, &Options::new(model)).map(|report| report.result);
    Ok(verdict(history)? == Validity::Valid || verdict(&rest)? == Validity::Invalid)
}
