//! `landfall state`

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use clap::Args;
use flate2::read::GzDecoder;
use serde_json::json;

use super::{Output, outcome::Outcome};
use crate::{
    base::{
        UserError,
        text::{columns, list},
    },
    runtime::print,
    session::Session,
};

#[derive(Args)]
pub struct Arguments {
    /// The session folder that holds the FAIL
    folder: PathBuf,
    /// Which scenario or arm, if several have a failing crash state
    #[arg(long, value_name = "ID")]
    scenario: Option<String>,
    /// Which of its failing states, if it has several
    #[arg(long, value_name = "N", default_value_t = 1)]
    number: usize,
    /// A new or empty folder, which gets a data folder for each node
    #[arg(long, value_name = "FOLDER")]
    to: PathBuf,
}

pub fn run(
    Arguments { folder, scenario, number, to }: &Arguments,
    output: Output,
) -> Result<Outcome> {
    let mut saved = Session::open(folder)?.folder.crash_states(*number);
    let all = list(saved.keys());
    saved.retain(|id, _| {
        scenario.as_ref().is_none_or(|it| it == id || id.split('/').next() == Some(it))
    });
    let (1, Some((_, archives))) = (saved.len(), saved.pop_first()) else {
        bail!(match all.is_empty() {
            true => UserError::new(
                format!("{} holds no failing crash state {number}", folder.display()),
                "one is saved when a scenario with a power loss on every node fails on a journalled volume",
            ),
            false => UserError::new(
                "which crash state is meant?",
                format!("give --scenario one of {all}")
            ),
        });
    };
    if fs::read_dir(to).is_ok_and(|mut entries| entries.next().is_some()) {
        let cause = format!("{} is not empty", to.display());
        bail!(UserError::new(cause, "give --to a new folder, so that nothing is overwritten"));
    }
    let mut folders = BTreeMap::new();
    for (node, archive) in archives {
        let folder = to.join(&*node);
        unpack(&archive, &folder)
            .map_err(|error| UserError::in_file("cannot write", &folder, error))?;
        folders.insert(node, folder);
    }
    let rows = Vec::from_iter(
        folders.iter().map(|(node, it)| [node.to_string(), it.display().to_string()]),
    );
    print(if output.json { json!({ "folders": folders }).to_string() } else { columns(&rows) });
    Ok(Outcome::Holds)
}

/// Only root can give files their owners. No path in the archive leads out of the folder.
fn unpack(archive: &Path, folder: &Path) -> std::io::Result<()> {
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(archive)?));
    archive.set_preserve_ownerships(nix::unistd::geteuid().is_root());
    archive.unpack(folder)
}
