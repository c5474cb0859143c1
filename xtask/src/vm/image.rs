//! A guest's whole filesystem: the tests, the host's own tools, and a kernel's modules.

use std::{
    env,
    fmt::Display,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, TempDir, cmd};

use super::{binaries::Binaries, kernel::Kernel};

/// Commands and their packages. Busybox supplies the rest; its versions of these can do too little.
pub const TOOLS: [(&str, &str); 13] = [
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
    ("unshare", "util-linux"),
];
const FOLDERS: [&str; 9] =
    ["dev", "proc", "run", "sys", "tmp", "var/tmp", "usr/bin", "usr/lib", "usr/lib64"];
const LINKS: [(&str, &str); 6] = [
    ("bin", "usr/bin"),
    ("sbin", "usr/bin"),
    ("usr/sbin", "bin"),
    ("lib", "usr/lib"),
    ("lib64", "usr/lib64"),
    ("var/run", "../run"),
];

pub struct Image {
    scratch: TempDir,
}

impl Image {
    pub fn assemble(shell: &Shell, binaries: &Binaries, arguments: &[String]) -> Result<Self> {
        let image = Self { scratch: shell.create_temp_dir()? };
        for folder in FOLDERS {
            shell.create_dir(image.inside(folder))?;
        }
        for (link, original) in LINKS {
            symlink(original, image.inside(link))?;
        }
        image.add_tools(shell)?;
        for binary in binaries.tests.iter().chain(&binaries.programs) {
            let copy = image.add_program(shell, binary, binary)?;
            cmd!(shell, "strip --strip-debug {copy}").quiet().run()?;
        }
        shell.copy_file("scripts/guest-init", image.inside("init"))?;
        let tests = binaries.tests.iter().map(|test| test.display());
        shell.write_file(image.inside("tests"), lines(tests))?;
        shell.write_file(image.inside("arguments"), lines(arguments))?;
        Ok(image)
    }

    /// Writes an initramfs. It has every module, so that a test gets whichever it makes the kernel
    /// ask for.
    pub fn pack(&self, shell: &Shell, kernel: &Kernel) -> Result<PathBuf> {
        let (modules, copies) = (kernel.modules(), self.inside("lib/modules"));
        shell.remove_path(&copies)?;
        shell.create_dir(&copies)?;
        cmd!(shell, "cp -R {modules} {copies}").quiet().run()?;

        let archive = self.scratch.path().join(format!("initramfs-{}", kernel.version));
        let _inside = shell.push_dir(self.inside("/"));
        let files = cmd!(shell, "find .").read()?;
        let cpio = cmd!(shell, "cpio --create --quiet --format newc --owner 0:0 -O {archive}");
        cpio.stdin(files).quiet().run()?;
        Ok(archive)
    }

    fn add_tools(&self, shell: &Shell) -> Result<()> {
        let (search_path, folder) = (shell.var("PATH")?, Path::new("/usr/bin"));
        for (tool, _) in TOOLS {
            let mut candidates = env::split_paths(&search_path).map(|folder| folder.join(tool));
            let found = candidates.find(|path| path.is_file());
            let found = found.with_context(|| format!("{tool} is not on PATH"))?;
            self.add_program(shell, &found, &folder.join(tool))?;
        }
        for applet in cmd!(shell, "busybox --list").read()?.lines() {
            let link = self.inside(folder.join(applet));
            if !link.exists() {
                symlink("busybox", link)?;
            }
        }
        Ok(())
    }

    /// Copies a program with its libraries, and returns where the copy is on the host.
    fn add_program(&self, shell: &Shell, program: &Path, destination: &Path) -> Result<PathBuf> {
        // ldd fails on a static program, which needs nothing.
        let listing = cmd!(shell, "ldd {program}").ignore_status().ignore_stderr().read()?;
        for library in listing.split_whitespace().filter(|word| word.starts_with('/')) {
            self.add_file(shell, Path::new(library), Path::new(library))?;
        }
        self.add_file(shell, program, destination)
    }

    fn add_file(&self, shell: &Shell, file: &Path, destination: &Path) -> Result<PathBuf> {
        let copy = self.inside(destination);
        if !copy.exists() {
            shell.create_dir(copy.parent().context("a file has a folder")?)?;
            shell.copy_file(file, &copy)?;
        }
        Ok(copy)
    }

    /// Where a path of the guest is on the host.
    fn inside(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.scratch.path().join("root").join(path.strip_prefix("/").unwrap_or(path))
    }
}

fn lines(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| format!("{item}\n")).collect()
}
