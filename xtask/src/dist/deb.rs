//! The Debian package.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::{Release, VERSION, tree};
use crate::notices::{self, NOTICES};

/// Returns the file's name.
pub fn pack(shell: &Shell, release: &Release) -> Result<String> {
    let root = release.scratch.join("deb");
    let usr = root.join("usr");
    tree::copy(&release.common, &usr)?;
    tree::add_service(shell, &root, &usr, "/usr")?;
    let sources = shell.current_dir().join("packaging/deb");
    let maintainer = maintainer(shell)?;
    // To dpkg, a tilde is what marks a pre-release.
    let version = VERSION.replace('-', "~");
    let seconds = release.seconds()?;
    let date = cmd!(shell, "date --utc --rfc-email --date @{seconds}").read()?;

    let _inside = shell.push_dir(&root);
    // Debian has places of its own for these three.
    let licence = shell.read_file("usr/share/doc/landfall/LICENSE")?;
    let others =
        format!("{NOTICES}, in this folder, has the terms of what else the programs contain.");
    shell.write_file("usr/share/doc/landfall/copyright", format!("{licence}\n{others}\n"))?;
    let changelog = format!(
        "landfall ({version}) unstable; urgency=medium\n\n  \
         * CHANGELOG.md, in this folder, lists the changes and the upgrade steps.\n\n \
         -- {maintainer}  {date}\n"
    );
    shell.write_file("usr/share/doc/landfall/changelog", changelog)?;
    cmd!(shell, "gzip -9 --no-name usr/share/doc/landfall/changelog").quiet().run()?;
    cmd!(shell, "mv usr/share/zsh/site-functions usr/share/zsh/vendor-completions")
        .quiet()
        .run()?;

    let files = tree::files(&root)?;
    let sums =
        cmd!(shell, "md5sum").args(files.iter().filter(|it| it.starts_with("usr"))).read()?;
    let sizes = files.iter().map(|file| Ok(root.join(file).metadata()?.len().div_ceil(1024)));
    let kilobytes = sizes.sum::<Result<u64>>()?;
    let architecture = release.cpu.debian_name();
    tree::copy(&sources, &root.join("DEBIAN"))?;
    let control = shell
        .read_file("DEBIAN/control")?
        .replace("@VERSION@", &version)
        .replace("@MAINTAINER@", &maintainer)
        .replace("@GLIBC@", &notices::glibc_version(shell)?)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@KILOBYTES@", &kilobytes.to_string());
    shell.write_file("DEBIAN/control", control)?;
    shell.write_file("DEBIAN/md5sums", sums + "\n")?;
    tree::normalise(&root, release.time)?;

    let file = format!("landfall_{version}_{architecture}.deb");
    let path = release.out.join(&file);
    let compression = if release.is_quick { "-Znone" } else { "-Zxz" };
    cmd!(shell, "dpkg-deb --root-owner-group {compression} --build . {path}")
        .env("SOURCE_DATE_EPOCH", seconds)
        .read()?;
    Ok(file)
}

fn maintainer(shell: &Shell) -> Result<String> {
    let address = shell
        .var("DEBEMAIL")
        .or_else(|_| cmd!(shell, "git log -1 --format=%ce").read())
        .context("outside a git checkout, set DEBEMAIL to the maintainers' address")?;
    Ok(format!("The Landfall maintainers <{address}>"))
}
