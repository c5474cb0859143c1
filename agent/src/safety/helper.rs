//! Starts the agent's own executable in another mode.

use std::{
    io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use anyhow::Result;

static PREFIX: OnceLock<&[&str]> = OnceLock::new();

/// What a helper process runs. `daemon` finds the program by its name.
#[derive(Clone, Copy)]
pub struct HelperProgram {
    pub name: &'static str,
    pub run: fn() -> Result<()>,
}

impl HelperProgram {
    /// The arguments that select it.
    pub fn mode(self) -> [&'static str; 2] {
        ["helper", self.name]
    }

    /// Starts it with pipes for its stdin and stdout.
    pub fn spawn(self) -> io::Result<Child> {
        command(&self.mode()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
    }
}

/// `prefix` holds the arguments that come before a mode's own.
pub fn set_prefix(prefix: &'static [&'static str]) {
    PREFIX.get_or_init(|| prefix);
}

/// This very executable, even if its file has been replaced since it started.
pub fn program() -> PathBuf {
    "/proc/self/exe".into()
}

pub fn arguments(mode: &[&str]) -> Vec<String> {
    let prefix = PREFIX.get().copied().unwrap_or_default();
    prefix.iter().chain(mode).map(ToString::to_string).collect()
}

/// A helper in its own process group, out of reach of the signals that end the agent's.
pub fn command(mode: &[&str]) -> Command {
    let mut command = Command::new(program());
    command.arg0(std::env::args_os().next().unwrap_or_default());
    command.args(arguments(mode)).process_group(0);
    command
}
