//! A guest's whole filesystem: the tests, some tools, and a kernel's modules.

use std::{
    fmt::Display,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, TempDir, cmd};

use super::{
    binaries::Binaries,
    kernel::Kernel,
    tools::{TOOLS, Tools},
};

const FOLDERS: [&str; 10] =
    ["dev", "proc", "run", "sys", "tmp", "var/log", "var/tmp", "usr/bin", "usr/lib", "usr/lib64"];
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
    tools: Tools,
}

impl Image {
    pub fn assemble(
        shell: &Shell,
        tools: &Tools,
        binaries: &Binaries,
        arguments: &[String],
    ) -> Result<Self> {
        let image = Self { scratch: shell.create_temp_dir()?, tools: tools.clone() };
        for folder in FOLDERS {
            shell.create_dir(image.inside(folder))?;
        }
        for (link, original) in LINKS {
            symlink(original, image.inside(link))?;
        }
        for (tool, _) in TOOLS {
            image.add_program(
                shell,
                &tools.find(shell, tool)?,
                &Path::new("/usr/bin").join(tool),
            )?;
        }
        let strip = tools.cpu().tool("strip");
        for binary in binaries.tests.iter().chain(&binaries.programs) {
            let copy = image.add_program(shell, binary, binary)?;
            cmd!(shell, "{strip} --strip-debug {copy}").quiet().run()?;
        }
        shell.copy_file("scripts/guest-init", image.inside("init"))?;
        let tests = binaries.tests.iter().map(|test| test.display());
        shell.write_file(image.inside("tests"), lines(tests))?;
        shell.write_file(image.inside("arguments"), lines(arguments))?;
        Ok(image)
    }

    /// Has the guest run this script as its one test.
    pub fn run_only(&self, shell: &Shell, script: &str) -> Result<()> {
        shell.copy_file(script, self.inside("script"))?;
        Ok(shell.write_file(self.inside("tests"), lines(["/script"]))?)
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

    /// Copies a program with its libraries, and returns where the copy is on the host.
    fn add_program(&self, shell: &Shell, program: &Path, destination: &Path) -> Result<PathBuf> {
        for (library, place) in self.tools.libraries(shell, program)? {
            self.add_file(shell, &library, &place)?;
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
