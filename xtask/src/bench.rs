//! Builds Landfall and its peers for release, and runs the benchmark.

use anyhow::Result;
use xshell::{Shell, cmd};

const ADYA: &str = "adya@0.1.0";

pub fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    if !shell.path_exists("target/tools/bin/adya") {
        cmd!(shell, "cargo install {ADYA} --no-default-features --root target/tools").run()?;
    }
    cmd!(shell, "cargo build --release --locked --target-dir target -p landfall -p landfall-bench")
        .run()?;
    Ok(cmd!(
        shell,
        "target/release/landfall-bench compare --landfall target/release/landfall
         --adya target/tools/bin/adya {arguments...}"
    )
    .run()?)
}
