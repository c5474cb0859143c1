//! Runs the two tiers of tests with cargo-nextest. Both are built as the user.

use std::{
    env, fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{cpu::Cpu, folders, host_state::HostState, notices, setup};

const NEXTEST_VERSION: &str = "0.9.143";
/// How nextest exits when its filter matches no test.
const NO_TESTS: i32 = 4;
const BUILT: [&str; 2] = ["target/nextest/cargo.json", "target/nextest/binaries.json"];

#[derive(Clone, Copy, PartialEq)]
enum Tier {
    Fast,
    Real,
}

pub fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    let (tiers, arguments) = match arguments.split_first() {
        Some((first, rest)) if first == "fast" => (&[Tier::Fast][..], rest),
        Some((first, rest)) if first == "real" => (&[Tier::Real][..], rest),
        _ => (&[Tier::Fast, Tier::Real][..], arguments),
    };
    let nextest = find_nextest(shell)?;
    build(shell, &nextest, tiers.contains(&Tier::Real))?;

    let mut codes = Vec::new();
    if tiers.contains(&Tier::Fast) {
        let options = ["--profile=fast"];
        codes.push(run_tier(cmd!(shell, "{nextest}"), &options, arguments)?);
        // nextest runs no doc tests, and its options would mean nothing to rustdoc.
        if arguments.is_empty() {
            codes.push(exit_code(cmd!(shell, "cargo test --locked --workspace --doc"))?);
        }
    }
    if tiers.contains(&Tier::Real) {
        let (before, options) = (HostState::read(), ["--profile=real", "--run-ignored=only"]);
        // nextest itself is root, so that it can kill a test that hangs.
        // The tests' nodes run as root too, whether or not sudo was needed.
        let as_root = cmd!(shell, "scripts/as-root env -u SUDO_UID -u SUDO_GID {nextest}");
        codes.push(run_tier(as_root, &options, arguments)?);
        before.ensure_unchanged()?;
    }
    // A filter may well match in one tier only.
    codes.retain(|code| *code != NO_TESTS || arguments.is_empty());
    ensure!(!codes.is_empty(), "no test matches {}", arguments.join(" "));
    ensure!(codes.iter().all(|code| *code == 0), "the tests did not pass");
    Ok(())
}

/// Writes down what was built, so that running the tests takes no cargo, which root may not have.
fn build(shell: &Shell, nextest: &Path, with_real_tier: bool) -> Result<()> {
    let mut build = Command::from(cmd!(shell, "cargo test --locked --workspace --no-run"));
    let mut build = build.stderr(Stdio::piped()).spawn()?;
    // The build needs none of the packages. Its output waits, so that sudo's prompt is seen.
    if with_real_tier {
        prepare_real_tier(shell).inspect_err(|_| _ = build.kill())?;
    }
    io::copy(build.stderr.as_mut().context("cargo has no stderr")?, &mut io::stderr())?;
    ensure!(build.wait()?.success(), "the tests do not build");

    let listings = [
        cmd!(shell, "cargo metadata --locked --format-version 1 --no-deps"),
        cmd!(
            shell,
            "{nextest} nextest list --locked --workspace --cargo-quiet
             --list-type binaries-only --message-format json"
        ),
    ];
    for (file, listing) in BUILT.into_iter().zip(listings) {
        shell.write_file(file, listing.read()?)?;
    }
    // Otherwise root would make it, and own it.
    shell.create_dir("target/nextest/real")?;
    Ok(())
}

fn run_tier(nextest: Cmd, options: &[&str], arguments: &[String]) -> Result<i32> {
    let built = ["--cargo-metadata", BUILT[0], "--binaries-metadata", BUILT[1]];
    exit_code(nextest.args(["nextest", "run"]).args(built).args(options).args(arguments))
}

fn exit_code(command: Cmd) -> Result<i32> {
    eprintln!("$ {command}");
    Command::from(command).status()?.code().context("the tests were interrupted")
}

/// The one on PATH if it is new enough, or else one that is built into the user's cache folder.
fn find_nextest(shell: &Shell) -> Result<PathBuf> {
    let root = folders::cache()?.join(format!("cargo-nextest-{NEXTEST_VERSION}"));
    let (own, search_path) = (root.join("bin/cargo-nextest"), shell.var("PATH")?);
    let release = |text: &str| Vec::from_iter(text.split('.').map(|it| it.parse::<u32>().ok()));
    let is_new_enough = |program: &PathBuf| {
        let told = cmd!(shell, "{program} nextest --version").ignore_stderr().read();
        let found = told.ok().and_then(|told| Some(release(told.split_whitespace().nth(1)?)));
        found >= Some(release(NEXTEST_VERSION))
    };
    let installed = env::split_paths(&search_path).map(|folder| folder.join("cargo-nextest"));
    if let Some(found) = installed.chain([own.clone()]).find(is_new_enough) {
        return Ok(found);
    }
    cmd!(
        shell,
        "cargo install cargo-nextest@{NEXTEST_VERSION} --locked --root {root}
         --no-default-features --features default-no-update --debug --config=profile.dev.debug=false"
    )
    .run()?;
    Ok(own)
}

fn prepare_real_tier(shell: &Shell) -> Result<()> {
    setup::for_real_tier(shell)?;
    // The tests pack these as root, who may have no cargo.
    notices::write_if_missing(shell, Cpu::HOST)?;
    bypass_python_shim(shell)
}

/// The tests start Python hundreds of times, and a version manager's shim doubles each start.
fn bypass_python_shim(shell: &Shell) -> Result<()> {
    let interpreter = cmd!(shell, "python3 -c 'import sys; print(sys.executable)'").read()?;
    let folder = shell.create_dir("target/tools/interpreter")?;
    let link = folder.join("python3");
    let interpreter = fs::canonicalize(interpreter)?;
    _ = fs::remove_file(&link);
    symlink(interpreter, link)?;
    shell.set_var("PATH", format!("{}:{}", folder.display(), shell.var("PATH")?));
    Ok(())
}
