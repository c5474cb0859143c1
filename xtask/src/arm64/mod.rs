//! Builds Landfall for arm64, and tests it in QEMU guests.

mod remote;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use xshell::{Shell, cmd};

use crate::{
    cpu::Cpu,
    cross, folders,
    vm::{
        self,
        binaries::Binaries,
        kernel::{Kernel, Series},
        tools::Tools,
    },
};

const CPU: Cpu = Cpu::Arm64;
/// Unoptimised and emulated, the agent takes too long to find that a glob is too complex.
const FOR_GLOBS: &str = "profile.dev.package.regex-automata.opt-level=2";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Build and lint the agent and the controller
    Build,
    /// Have this host's controller drive the guest's agent
    Remote,
    /// Run the agent's tests
    Tests,
}

#[derive(Args)]
pub struct Arguments {
    /// Do just this part. A name to filter the tests by implies `tests`
    #[arg(long, value_name = "PART")]
    only: Option<Part>,
    /// The kernel to boot
    #[arg(long, value_name = "SERIES", default_value = "6.12")]
    kernel: Series,
    /// The CPU to emulate. `max,pauth-impdef=on` has SVE, guarded branches and signed pointers
    #[arg(long, value_name = "MODEL", default_value = "cortex-a72")]
    model: String,
    #[command(flatten)]
    tests: vm::Tests,
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    ensure!(Cpu::HOST != CPU, "this host is arm64 itself: use scripts/test");
    let is_filtered = !arguments.tests.arguments.is_empty();
    let only = arguments.only.or(is_filtered.then_some(Part::Tests));
    let (flags, target) = (cross::install(shell)?.join("\x1f"), CPU.target());
    let build = || {
        cmd!(shell, "cargo build --target {target} --target-dir target --config {FOR_GLOBS}")
            .env("CARGO_ENCODED_RUSTFLAGS", &flags)
    };
    // An example brings the tests' features, with which the host's macros have been built already.
    let programs = "--locked --workspace --bin landfall --bin landfall-agent --example victim";
    let build_programs = || build().args(programs.split(' '));
    if only == Some(Part::Build) {
        // No other linter sees the code for this CPU, and as the compiler it costs no second pass.
        let linting = [("RUSTC_WORKSPACE_WRAPPER", "clippy-driver"), ("CLIPPY_ARGS", "-Dwarnings")];
        return Ok(build_programs().envs(linting).run()?);
    }

    folders::extend_path(shell)?;
    cmd!(shell, "scripts/need qemu-system-aarch64:qemu-system-arm cpio:cpio objdump:binutils")
        .run()?;
    let kernel = Kernel::fetch_for(shell, arguments.kernel, CPU)?;
    let (tools, model) = (Tools::fetch(shell, CPU)?, ["-cpu", &arguments.model]);
    if only != Some(Part::Tests) {
        build_programs().run()?;
        let built = shell.current_dir().join("target").join(&target).join("debug");
        remote::run(shell, (&kernel, &tools), &built, &model)?;
    }
    if only != Some(Part::Remote) {
        let binaries = Binaries::build(shell, build())?;
        vm::run_tests(shell, (&[kernel], &tools), &binaries, &arguments.tests, &model)?;
    }
    Ok(())
}
