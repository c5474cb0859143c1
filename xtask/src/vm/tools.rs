//! Where a guest's commands and their libraries come from.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{cpu::Cpu, folders};

/// Commands and their packages. Busybox supplies the rest; its versions of these can do too little.
pub const TOOLS: [(&str, &str); 14] = [
    ("busybox", "busybox"),
    ("sh", "dash"),
    ("modprobe", "kmod"),
    ("mkfs.ext4", "e2fsprogs"),
    ("mkfs.xfs", "xfsprogs"),
    ("ip", "iproute2"),
    ("ss", "iproute2"),
    ("tc", "iproute2"),
    ("nft", "nftables"),
    ("chrt", "util-linux"),
    ("nsenter", "util-linux"),
    ("setsid", "util-linux"),
    ("taskset", "util-linux"),
    ("unshare", "util-linux"),
];

#[derive(Clone)]
pub enum Tools {
    Host,
    /// Another CPU's packages, in this folder.
    Unpacked(Cpu, PathBuf),
}

impl Tools {
    pub fn fetch(shell: &Shell, cpu: Cpu) -> Result<Self> {
        let (name, packages) = (cpu.debian_name(), TOOLS.map(|(_, package)| package).join(" "));
        let folder = folders::cache()?.join(format!("tools-{name}"));
        let tools = Self::Unpacked(cpu, folder.clone());
        if TOOLS.iter().any(|(tool, _)| tools.find(shell, tool).is_err()) {
            cmd!(
                shell,
                "scripts/unpack --architecture {name} --with-dependencies {packages} {folder}"
            )
            .run()?;
        }
        Ok(tools)
    }

    pub fn cpu(&self) -> Cpu {
        match self {
            Self::Host => Cpu::HOST,
            Self::Unpacked(cpu, _) => *cpu,
        }
    }

    pub fn find(&self, shell: &Shell, tool: &str) -> Result<PathBuf> {
        let found = match self {
            Self::Host => env::split_paths(&shell.var("PATH")?)
                .map(|folder| folder.join(tool))
                .find(|path| path.is_file()),
            Self::Unpacked(_, root) => find_below(root, &["bin", "sbin"], tool),
        };
        found.with_context(|| format!("there is no {tool} for the guest"))
    }

    /// The files that a program needs, each with its place in the guest.
    pub fn libraries(&self, shell: &Shell, program: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
        let Self::Unpacked(cpu, root) = self else {
            // ldd fails on a static program, which needs nothing.
            let listing = cmd!(shell, "ldd {program}").ignore_status().ignore_stderr().read()?;
            let paths = listing.split_whitespace().filter(|word| word.starts_with('/'));
            return Ok(paths.map(|path| (path.into(), path.into())).collect());
        };
        let folder = format!("lib/{}-linux-gnu", cpu.machine());
        let (mut found, mut unread) = (BTreeMap::new(), vec![program.to_owned()]);
        while let Some(file) = unread.pop() {
            let headers = cmd!(shell, "objdump --private-headers {file}").read()?;
            for name in headers.lines().filter_map(|line| line.trim().strip_prefix("NEEDED")) {
                let library = find_below(root, &[&folder], name.trim());
                let library = library.with_context(|| format!("no package has {}", name.trim()))?;
                // The loader is among them, and this is where programs look for it.
                if found.insert(library.clone(), Path::new("/lib").join(name.trim())).is_none() {
                    unread.push(library);
                }
            }
        }
        Ok(found)
    }
}

/// Looks below `usr` too, and follows links as if `root` were the root.
fn find_below(root: &Path, folders: &[&str], name: &str) -> Option<PathBuf> {
    let tops = [root.to_owned(), root.join("usr")];
    let mut all = tops.iter().flat_map(|top| folders.iter().map(|it| top.join(it).join(name)));
    let mut path = all.find(|path| path.symlink_metadata().is_ok())?;
    while let Ok(link) = fs::read_link(&path) {
        path = link.strip_prefix("/").map_or(path.with_file_name(&link), |rest| root.join(rest));
    }
    Some(path)
}
