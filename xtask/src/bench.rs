//! Builds Landfall and its peers for release, and runs the benchmarks.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::folders;

const ADYA: &str = "adya@0.1.0";
const AGENT: &str = "--agent=target/release/landfall-agent";
const LANDFALL: &str = "--landfall=target/release/landfall";
/// Those that need root, each with the programs that it drives.
const AS_ROOT: [(&str, &[&str]); 12] = [
    ("network", &[AGENT]),
    ("calls", &[AGENT]),
    ("clock", &[AGENT]),
    ("agent", &[AGENT, LANDFALL]),
    ("crashes", &[LANDFALL]),
    ("recorder", &[LANDFALL]),
    ("judge", &[LANDFALL]),
    ("record", &[LANDFALL]),
    ("sweep", &[LANDFALL]),
    ("shards", &[LANDFALL]),
    ("mistakes", &[LANDFALL]),
    ("random", &[LANDFALL]),
];

pub fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    cmd!(
        shell,
        "cargo build --release --locked --target-dir target
         -p landfall -p landfall-agent -p landfall-bench"
    )
    .run()?;
    let Some((first, cases)) = arguments.split_first() else {
        checkers(shell, &[])?;
        return AS_ROOT.into_iter().try_for_each(|family| as_root(shell, family, &[]));
    };
    match AS_ROOT.into_iter().find(|(name, _)| name == first) {
        Some(family) => as_root(shell, family, cases),
        None => checkers(shell, arguments),
    }
}

fn checkers(shell: &Shell, arguments: &[String]) -> Result<()> {
    if !shell.path_exists("target/tools/bin/adya") {
        cmd!(shell, "cargo install {ADYA} --no-default-features --root target/tools").run()?;
    }
    Ok(cmd!(
        shell,
        "target/release/landfall-bench compare --landfall target/release/landfall
         --adya target/tools/bin/adya {arguments...}"
    )
    .run()?)
}

fn as_root(shell: &Shell, (family, programs): (&str, &[&str]), arguments: &[String]) -> Result<()> {
    cmd!(shell, "scripts/need ip:iproute2 nft:nftables strace:strace setpriv:util-linux").run()?;
    cmd!(shell, "scripts/need mkfs.ext4:e2fsprogs mkfs.xfs:xfsprogs faketime:faketime").run()?;
    let more = if family == "sweep" { " mongodb" } else { "" };
    folders::add_servers(shell, &format!("etcd nats postgres redis{more}"))?;
    Ok(cmd!(
        shell,
        "scripts/as-root target/release/landfall-bench {family} {programs...} {arguments...}"
    )
    .run()?)
}
