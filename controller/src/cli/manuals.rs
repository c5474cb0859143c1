//! `landfall manuals`: writes the man pages and shell completions that go into a package.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{
    Args, Command,
    builder::Resettable::{Reset, Value},
};
use clap_complete::Shell;

use super::outcome::Outcome;
use crate::base::UserError;

#[derive(Args)]
pub struct Arguments {
    /// Stands for /usr/share
    share: PathBuf,
}

pub fn run(arguments: &Arguments, landfall: &Command) -> Result<Outcome> {
    // `landfall-agent` has the modes of `landfall agent`, and of the global options only this one.
    let modes = landfall.find_subcommand("agent").context("no agent is linked")?;
    let verbose = landfall.get_arguments().filter(|option| option.get_id() == "verbose");
    let agent = published("landfall-agent", modes).args(verbose);
    for program in [published("landfall", landfall), agent] {
        write(program, &arguments.share)
            .map_err(|error| UserError::in_file("cannot write to", &arguments.share, error))?;
    }
    Ok(Outcome::Holds)
}

/// Without the hidden subcommands, which completions would offer.
fn published(name: &'static str, command: &Command) -> Command {
    Command::new(name)
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .after_help(command.get_after_help().cloned().map_or(Reset, Value))
        .args(command.get_arguments())
        .subcommands(command.get_subcommands().filter(|it| !it.is_hide_set()).cloned())
        .subcommand_required(true)
}

fn write(mut program: Command, share: &Path) -> Result<()> {
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(program.clone(), folder("man/man1")?)?;
    let name = program.get_name().to_owned();
    for (shell, path) in [
        (Shell::Bash, folder("bash-completion/completions")?.join(&name)),
        (Shell::Zsh, folder("zsh/site-functions")?.join(format!("_{name}"))),
        (Shell::Fish, folder("fish/vendor_completions.d")?.join(format!("{name}.fish"))),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut program, &name, &mut script);
        fs::write(path, script)?;
    }
    Ok(())
}
