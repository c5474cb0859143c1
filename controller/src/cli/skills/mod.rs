//! `landfall skills`. It first works out every change, and only then makes them, all or none.

mod block;
mod changes;
mod installer;
mod record;
mod source;

use std::{
    env,
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::Subcommand;
use nix::unistd::geteuid;
use serde_json::json;

use self::{
    changes::Change,
    installer::{Installer, Obstacle},
    source::Source,
};
use super::{Output, outcome::Outcome};
use crate::{
    base::{UserError, text::joined},
    runtime::print,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Subcommand)]
pub enum Command {
    /// Install or update them, for Claude Code, Codex and whatever reads AGENTS.md
    Install {
        /// Link to the skills of this checkout of Landfall, and keep no copy
        #[arg(long, value_name = "CHECKOUT")]
        from: Option<PathBuf>,
        /// Point to them from this folder's AGENTS.md [default: your home]
        #[arg(long, value_name = "FOLDER")]
        project: Option<PathBuf>,
    },
    /// Remove what install made, unless it was edited
    Uninstall,
}

/// Whatever goes wrong is about the user's own files.
pub fn run(command: Command, output: Output) -> Result<Outcome> {
    carry_out(command, output).map_err(|error| {
        if error.is::<UserError>() { error } else { UserError::plain(format!("{error:#}")).into() }
    })
}

fn carry_out(command: Command, output: Output) -> Result<Outcome> {
    let home = &home()?;
    // Two at once would each record only their own changes. Some filesystems have no locks.
    let lock_file = File::open(home).with_context(|| format!("cannot open {}", home.display()))?;
    _ = lock_file.lock();
    let mut installer = Installer::new(home)?;
    let skills = match command {
        Command::Install { from, project } => {
            let source = Source::choose(home, from.as_deref())?;
            let project = project.as_deref().map_or(Ok(home.clone()), folder)?;
            installer.install(&source, &project.join("AGENTS.md"))?;
            if !installer.obstacles.is_empty() {
                let (causes, helps) = in_words(&installer.obstacles);
                bail!(UserError::new(format!("nothing was changed, because\n{causes}"), helps));
            }
            Some(source.folder)
        }
        Command::Uninstall => {
            installer.uninstall()?;
            None
        }
    };
    let (changed, kept) = installer.carry_out()?;
    print(match output.json {
        true => as_json(skills.as_deref(), &changed, &kept),
        false => summary(skills.as_deref(), &changed, &kept),
    });
    Ok(Outcome::Holds)
}

fn home() -> Result<PathBuf> {
    if geteuid().is_root() && env::var("SUDO_UID").is_ok_and(|uid| uid != "0") {
        bail!(UserError::new("under sudo, the skills would be root's", "run it without sudo"));
    }
    let home = env::home_dir().filter(|home| home.is_absolute() && home.is_dir());
    folder(&home.ok_or_else(|| UserError::new("HOME names no folder", "set it to your home"))?)
}

fn folder(path: &Path) -> Result<PathBuf> {
    let found = path.canonicalize().ok().filter(|found| found.is_dir());
    let cause = format!("{} is not a folder", path.display());
    Ok(found.ok_or_else(|| UserError::new(cause, "give one that exists"))?)
}

/// A line for each, and each help once.
fn in_words(obstacles: &[Obstacle]) -> (String, String) {
    let mut helps = Vec::new();
    for Obstacle { help, .. } in obstacles {
        if !helps.contains(&help) {
            helps.push(help);
        }
    }
    let causes = obstacles.iter().map(|it| format!("  {} {}", it.path.display(), it.reason));
    (joined(causes, "\n"), joined(helps, "; "))
}

fn as_json(skills: Option<&Path>, changed: &[Change], kept: &[Obstacle]) -> String {
    let changed = changed
        .iter()
        .map(|it| json!({ "path": it.path.to_string_lossy(), "action": it.action() }));
    let kept =
        kept.iter().map(|it| json!({ "path": it.path.to_string_lossy(), "reason": it.reason }));
    json!({
        "version": VERSION,
        "skills": skills.map(Path::to_string_lossy),
        "changed": Vec::from_iter(changed),
        "kept": Vec::from_iter(kept),
    })
    .to_string()
}

fn summary(skills: Option<&Path>, changed: &[Change], kept: &[Obstacle]) -> String {
    let state = match (skills, changed.is_empty()) {
        (Some(folder), true) => format!("the skills in {} are up to date", folder.display()),
        (Some(folder), false) => format!("the skills in {} are installed", folder.display()),
        (None, true) => "there is nothing to remove".into(),
        (None, false) => format!("the skills are uninstalled, in {} changes", changed.len()),
    };
    let outside = changed.iter().filter(|it| skills.is_some_and(|own| !it.path.starts_with(own)));
    let changed = outside.map(|it| format!("\n  {} {}", it.action(), it.path.display()));
    let kept = kept.iter().map(|it| format!("\n  kept {}, which {}", it.path.display(), it.reason));
    format!("Landfall {VERSION}: {state}.{}", String::from_iter(changed.chain(kept)))
}
