//! What it takes to link the static programs with a changed C library, as its licence requires.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{Release, VERSION};
use crate::notices;

/// Returns the file's name, unless the library's source is not to be had.
pub fn pack(shell: &Shell, release: &Release) -> Result<Option<String>> {
    cmd!(shell, "scripts/need xz:xz-utils").quiet().run()?;
    let name = format!("landfall-{VERSION}-sources");
    let (file, root) = (format!("{name}.tar"), shell.create_dir(release.scratch.join(&name))?);
    let (path, glibc) = (release.out.join(&file), notices::glibc_version(shell)?);
    shell.remove_path(&path)?;
    if cmd!(shell, "scripts/unpack glibc-source={glibc} {root}/glibc").quiet().run().is_err() {
        eprintln!(
            "warning: the source of glibc {glibc} cannot be downloaded, so there is no {file}. \
             Keep these packages to yourself, or upgrade libc6-dev and build again"
        );
        return Ok(None);
    }
    let seconds = release.seconds()?;
    let tar = || {
        cmd!(
            shell,
            "tar --create --sort name --owner 0 --group 0 --numeric-owner --mtime @{seconds}"
        )
        .quiet()
    };
    // Only a checkout has files that are no part of the source, and there git knows them.
    let files = cmd!(shell, "git ls-files").ignore_stderr().read();
    let files =
        files.or_else(|_| cmd!(shell, "find . -path ./target -prune -o -type f -print").read())?;
    let own = root.join("landfall.tar.xz");
    tar().args(["--xz", "--files-from=-", "--file"]).arg(own).stdin(files).run()?;
    tar().arg("--file").arg(path).arg("--directory").arg(&release.scratch).arg(name).run()?;
    Ok(Some(file))
}
