//! Fuzzes the parsers with libFuzzer, starting from the inputs of the examples and tests.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::{Shell, cmd};

const FOLDER: &str = "target/fuzz";

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: each in turn]
    target: Option<Target>,
    /// How long to fuzz each target
    #[arg(long = "for", value_name = "TIME", default_value = "5m")]
    time: humantime::Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    Frame,
    Plan,
    History,
}

impl Target {
    /// Its binary's name, and the tests that offer their inputs as seeds.
    fn name_and_seeds(self) -> (&'static str, &'static str) {
        match self {
            Self::Frame => ("frame", "--test fuzzing -- each_kind_of_frame"),
            Self::Plan => ("plan", "--lib -- plan:: faults::"),
            Self::History => ("history", "--test checker -- formats:: examples::"),
        }
    }
}

pub fn run(shell: &Shell, Arguments { target, time }: &Arguments) -> Result<()> {
    cmd!(shell, "scripts/need c++:build-essential").run()?;
    // So that the dependencies are fuzzed in the versions that are shipped.
    shell.copy_file("Cargo.lock", "fuzz/Cargo.lock")?;
    let targets = target.as_ref().map_or(Target::value_variants(), std::slice::from_ref);
    targets.iter().try_for_each(|target| fuzz(shell, *target, **time))
}

fn fuzz(shell: &Shell, target: Target, time: Duration) -> Result<()> {
    let (name, seeding_tests) = target.name_and_seeds();
    // Naming the host keeps the instrumentation out of build scripts and macros.
    let host = cmd!(shell, "rustc --print host-tuple").read()?;
    cmd!(
        shell,
        "cargo build --config fuzz/config.toml --manifest-path fuzz/Cargo.toml --bin {name}
         --target {host} --target-dir {FOLDER}"
    )
    .env_remove("RUSTFLAGS")
    .run()?;
    let corpus = shell.create_dir(format!("{FOLDER}/corpus/{name}"))?;
    seed(shell, seeding_tests, &corpus)?;
    // To libFuzzer, no time means no end.
    let seconds = time.as_secs().max(1).to_string();
    cmd!(
        shell,
        "{FOLDER}/{host}/debug/{name} {corpus} -max_total_time={seconds} -max_len=8192
         -timeout=30 -rss_limit_mb=1024 -print_final_stats=1 -artifact_prefix={FOLDER}/{name}-"
    )
    .run()
    .with_context(|| format!("fuzzing failed; an input that did it is kept as {FOLDER}/{name}-*"))
}

fn seed(shell: &Shell, tests: &str, corpus: &Path) -> Result<()> {
    let tests = tests.split_whitespace();
    let tests = cmd!(shell, "cargo test --quiet --locked --workspace {tests...}");
    Ok(tests.env("LANDFALL_CORPUS", corpus).run()?)
}
