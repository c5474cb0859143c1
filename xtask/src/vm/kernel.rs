//! Debian 12's cloud kernels, unpacked into the user's cache folder.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::{cpu::Cpu, folders};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Series {
    /// Has no tcx, so packets are hooked through clsact
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

pub struct Kernel {
    pub version: &'static str,
    pub cpu: Cpu,
    /// As `uname -r` gives it.
    release: String,
    /// The package's files.
    folder: PathBuf,
}

impl Kernel {
    pub fn fetch(shell: &Shell, series: Series) -> Result<Self> {
        Self::fetch_for(shell, series, Cpu::Amd64)
    }

    pub fn fetch_for(shell: &Shell, series: Series, cpu: Cpu) -> Result<Self> {
        let (version, package) = match series {
            Series::Linux6_1 => ("6.1", "linux-image-cloud"),
            Series::Linux6_12 => ("6.12", "linux-image-6.12-cloud"),
        };
        let package = format!("{package}-{}", cpu.debian_name());
        let foreign = (cpu != Cpu::HOST).then_some(cpu.debian_name());
        let suffix = foreign.map(|name| format!("-{name}")).unwrap_or_default();
        let folder = folders::cache()?.join(format!("linux-{version}{suffix}"));
        let help = || {
            format!(
                "no Linux {version} for the guest. Get the package that Debian 12's {package} \
                 depends on, and unpack it with `dpkg-deb -x FILE {}`",
                folder.display()
            )
        };
        if !folder.exists() {
            let options = foreign.into_iter().flat_map(|name| ["--architecture", name]);
            let unpack =
                cmd!(shell, "scripts/unpack {options...} --dependency-of {package} {folder}");
            unpack.run().with_context(help)?;
        }
        // In another release of Debian the same package stands for another series.
        let release =
            shell.read_dir(folder.join("boot")).with_context(help)?.iter().find_map(|path| {
                let release = path.file_name()?.to_str()?.strip_prefix("vmlinuz-")?;
                release.starts_with(&format!("{version}.")).then(|| release.to_owned())
            });
        let kernel = Self { version, cpu, release: release.with_context(help)?, folder };
        kernel.index_modules(shell)?;
        Ok(kernel)
    }

    pub fn program(&self) -> PathBuf {
        self.folder.join(format!("boot/vmlinuz-{}", self.release))
    }

    pub fn modules(&self) -> PathBuf {
        self.folder.join("lib/modules").join(&self.release)
    }

    /// The package leaves this to its installation.
    fn index_modules(&self, shell: &Shell) -> Result<()> {
        let Self { release, folder, .. } = self;
        if !self.modules().join("modules.dep.bin").exists() {
            cmd!(shell, "scripts/need depmod:kmod").run()?;
            cmd!(shell, "depmod --basedir {folder} {release}").run()?;
        }
        Ok(())
    }
}
