//! Builds the release: a tarball, a .deb, their sources and their checksums.

mod binaries;
mod deb;
mod sources;
mod tarball;
mod tree;

use std::{
    path::{self, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{cpu::Cpu, cross, notices};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Arguments {
    /// Build nothing, and pack the binaries in this folder quickly, static or not. For tests
    #[arg(long, value_name = "FOLDER")]
    prebuilt: Option<PathBuf>,
    /// The CPU to build for
    #[arg(long, value_enum, default_value_t = Cpu::HOST)]
    cpu: Cpu,
    /// Where the packages go [default: target/dist, or target/dist-arm64 for another CPU]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

/// What both formats are made from.
struct Release {
    cpu: Cpu,
    /// The files that go below /usr or /usr/local, but for the unit.
    common: PathBuf,
    scratch: PathBuf,
    out: PathBuf,
    /// That of every file.
    time: SystemTime,
    is_quick: bool,
}

impl Release {
    /// Its time as tools take it: in seconds since 1970.
    fn seconds(&self) -> Result<String> {
        Ok(self.time.duration_since(SystemTime::UNIX_EPOCH)?.as_secs().to_string())
    }
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    cmd!(shell, "scripts/need cc:build-essential strip:binutils dpkg-deb:dpkg").quiet().run()?;
    let (time, cpu) = (time_of_source(shell)?, arguments.cpu);
    let mut usual_out = "target/dist".to_owned();
    if cpu != Cpu::HOST {
        ensure!(cpu == Cpu::Arm64, "packages for {} are built on such a host", cpu.debian_name());
        cross::install_tools(shell)?;
        usual_out += "-arm64";
    }
    let built = match &arguments.prebuilt {
        Some(folder) => path::absolute(folder)?,
        None => notices::write(shell, cpu).and_then(|()| binaries::build_static(shell, cpu))?,
    };
    let out = arguments.out.as_ref().map(path::absolute).transpose()?;
    let scratch = shell.create_temp_dir()?;
    let common = scratch.path().join("common");
    let is_quick = arguments.prebuilt.is_some();
    tree::gather(shell, (&built, cpu), &common, is_quick)?;
    let release = Release {
        cpu,
        common,
        scratch: scratch.path().into(),
        out: shell.create_dir(out.unwrap_or(usual_out.into()))?,
        time,
        is_quick,
    };
    let mut packages = vec![tarball::pack(shell, &release)?, deb::pack(shell, &release)?];
    if !is_quick {
        packages.extend(sources::pack(shell, &release)?);
    }

    let _inside = shell.push_dir(&release.out);
    let sums = cmd!(shell, "sha256sum").args(&packages).read()?;
    shell.write_file("SHA256SUMS", sums + "\n")?;
    for package in packages.iter().map(|name| release.out.join(name)) {
        println!("{} ({:.1} MB)", package.display(), package.metadata()?.len() as f64 / 1e6);
    }
    Ok(())
}

fn time_of_source(shell: &Shell) -> Result<SystemTime> {
    let seconds = shell
        .var("SOURCE_DATE_EPOCH")
        .or_else(|_| cmd!(shell, "git log -1 --format=%ct").read())
        .context("outside a git checkout, set SOURCE_DATE_EPOCH to the time of the source")?;
    let seconds: u32 = seconds
        .parse()
        .with_context(|| format!("SOURCE_DATE_EPOCH is {seconds:?}, not seconds since 1970"))?;
    Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()))
}
