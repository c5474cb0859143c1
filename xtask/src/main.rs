//! Development tasks, run as `cargo xtask`. Each installs what it lacks.

mod arm64;
mod bench;
mod bpf_toolchain;
mod cpu;
mod cross;
mod dist;
mod ebpf;
mod findings;
mod folders;
mod fuzz;
mod host_state;
mod known_bugs;
mod kubernetes;
mod notices;
mod rustc;
mod setup;
mod test;
mod trials;
mod vm;

use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks. Each installs what it lacks.")]
enum Task {
    /// Build for arm64, and run the agent's tests in QEMU, on Debian's kernel for it
    Arm64(arm64::Arguments),
    /// Measure the checkers and faults beside their peers
    Bench {
        /// `network [CASE]...` or `calls [CASE]...` for those faults alone. Others go to the checker
        /// benchmark. Each explains itself, as in `cargo xtask bench -- network --help`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Build static binaries, and pack them as a tarball and a .deb
    Dist(dist::Arguments),
    /// Build the kernel programs into agent/bpf
    Ebpf {
        /// Change nothing: lint the programs, and fail if the committed objects are stale
        #[arg(long)]
        check: bool,
    },
    /// Show a bug of findings/ again, or sweep one of its systems
    Findings(findings::Arguments),
    /// Fuzz the parsers of frames, plans and histories
    Fuzz(fuzz::Arguments),
    /// Reproduce publicly known bugs, by written plans and by sweeps
    KnownBugs(known_bugs::Arguments),
    /// Run the Kubernetes tests on a cluster of one node, which is a QEMU guest
    Kubernetes(kubernetes::Arguments),
    /// Check the licences of all that the programs contain, and write the notices to target/notices
    Notices,
    /// Install the packages, servers and kernels that `test` and `vm` would, ahead of them
    Setup,
    /// Run the fast tests, and those on real systems
    Test {
        /// `fast` or `real` for one tier. The rest go to nextest, such as a name to filter by
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run the agent's kernel tests in QEMU, on Debian's kernels
    Vm(vm::Arguments),
}

fn main() -> Result<()> {
    let task = Task::parse();
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no workspace")?);
    match task {
        Task::Arm64(arguments) => arm64::run(&shell, &arguments),
        Task::Bench { arguments } => bench::run(&shell, &arguments),
        Task::Dist(arguments) => dist::run(&shell, &arguments),
        Task::Ebpf { check: false } => ebpf::write(&shell),
        Task::Ebpf { check: true } => ebpf::check(&shell),
        Task::Findings(arguments) => findings::run(&shell, &arguments),
        Task::Fuzz(arguments) => fuzz::run(&shell, &arguments),
        Task::KnownBugs(arguments) => known_bugs::run(&shell, &arguments),
        Task::Kubernetes(arguments) => kubernetes::run(&shell, &arguments),
        Task::Notices => notices::write(&shell, cpu::Cpu::HOST),
        Task::Setup => setup::run(&shell),
        Task::Test { arguments } => test::run(&shell, &arguments),
        Task::Vm(arguments) => vm::run(&shell, &arguments),
    }
}
