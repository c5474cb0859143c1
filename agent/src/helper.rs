//! Starts the agent's own executable in another mode.

use std::{os::unix::process::CommandExt, path::PathBuf, process::Command, sync::OnceLock};

static PREFIX: OnceLock<&[&str]> = OnceLock::new();

pub fn set_prefix(prefix: &'static [&'static str]) {
    PREFIX.get_or_init(|| prefix);
}

/// This very executable, even if its file has been replaced since it started.
pub fn program() -> PathBuf {
    "/proc/self/exe".into()
}

pub fn arguments(mode: &str) -> Vec<String> {
    let prefix = PREFIX.get().copied().unwrap_or_default();
    prefix.iter().chain([&mode]).map(ToString::to_string).collect()
}

/// A helper in its own process group, out of reach of the signals that end the agent's.
pub fn command(mode: &str) -> Command {
    let mut command = Command::new(program());
    command.arg0(std::env::args_os().next().unwrap_or_default());
    command.args(arguments(mode)).process_group(0);
    command
}
