//! The tarball: one folder, which runs where it is unpacked and which its installer puts in /usr/local.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{Release, VERSION, tree};

/// Returns the file's name.
pub fn pack(shell: &Shell, release: &Release) -> Result<String> {
    let machine = release.cpu.machine();
    let name = format!("landfall-{VERSION}-{machine}-linux");
    let root = release.scratch.join(&name);
    tree::copy(&release.common, &root)?;
    tree::add_service(shell, &root, &root, "/usr/local")?;
    shell.copy_file("scripts/install-agent", &root)?;

    let _inside = shell.push_dir(&root);
    shell.write_file("RELEASE", format!("{VERSION} {machine}\n"))?;
    let sums = cmd!(shell, "sha256sum").args(tree::files(&root)?).read()?;
    shell.write_file("SHA256SUMS", sums + "\n")?;
    tree::normalise(&root, release.time)?;

    let file = format!("{name}.tar.gz");
    let path = release.out.join(&file);
    let gzip = if release.is_quick { "gzip -1 --no-name" } else { "gzip -9 --no-name" };
    cmd!(
        shell,
        "tar --create --file {path} --use-compress-program {gzip} --format gnu --sort name
         --owner 0 --group 0 --numeric-owner --directory .. {name}"
    )
    .quiet()
    .run()?;
    Ok(file)
}
