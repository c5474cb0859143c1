//! Runs the Kubernetes tests on a real cluster of one node.
//!
//! The control plane runs in private namespaces. The node is a QEMU guest, since a kubelet changes
//! settings of its whole host.

mod cluster;
mod control_plane;
mod credentials;
mod daemons;
mod images;
mod node;
mod programs;
mod tools;

use std::{
    env::{self, consts::ARCH},
    fs::File,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use xshell::{Shell, cmd};

/// What is built for the cluster, and its logs. Only one cluster at a time can use it.
const FOLDER: &str = "target/kubernetes";

#[derive(Args)]
pub struct Arguments {
    /// Run no test, and leave the cluster up until interrupted
    #[arg(long, conflicts_with = "arguments")]
    keep: bool,
    /// Be the first process of the cluster's namespaces
    #[arg(long, hide = true)]
    inside: bool,
    /// Passed on to the tests, such as a name to filter by. Their options go after `--`
    arguments: Vec<String>,
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    let folder = shell.create_dir(FOLDER)?;
    let tests = (!arguments.keep).then_some(&*arguments.arguments);
    if arguments.inside {
        return cluster::run(shell, &folder, tests);
    }
    ensure!(ARCH == "x86_64", "the node runs this host's programs, so it has to be x86-64");
    let lock = File::open(&folder)?;
    lock.try_lock().ok().context("this checkout's cluster is running already: interrupt it")?;
    shell.read_dir(&folder)?.iter().try_for_each(|old| shell.remove_path(old))?;

    tools::install(shell, &folder)?;
    programs::build(shell, &folder)?;
    if let Some(arguments) = tests {
        programs::build_tests(shell, &folder, arguments)?;
    }

    // When the first process of these namespaces ends, the kernel removes all that is in them. It
    // ends when its input does, and so never outlives this process.
    let (xtask, keep) = (env::current_exe()?, arguments.keep.then_some("--keep"));
    let passed_on = &arguments.arguments;
    let inside = cmd!(
        shell,
        "scripts/as-root unshare --mount --net --pid --fork --kill-child
         {xtask} kubernetes --inside {keep...} -- {passed_on...}"
    );
    let mut inside = Command::from(inside).stdin(Stdio::piped()).spawn()?;
    let _lifeline = inside.stdin.take();
    ensure!(inside.wait()?.success(), "not all held; the cluster's logs are in {FOLDER}");
    Ok(())
}
