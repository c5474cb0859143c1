//! Packages of the binaries under test, and altered copies of them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    machines::stdout_of,
    support::{LANDFALL, shared_folder},
};

pub struct Packages(PathBuf);

impl Packages {
    pub fn get() -> Self {
        Self(shared_folder("packages", |out| {
            let built = Path::new(LANDFALL).parent().unwrap();
            let mut dist = Command::new(built.join("xtask"));
            dist.arg("dist").arg("--prebuilt").arg(built).arg("--out").arg(out);
            dist.env("SOURCE_DATE_EPOCH", "1000000000").env("DEBEMAIL", "packages@example.org");
            stdout_of(&dist.output().expect("no xtask is built: test with --workspace"));
        }))
    }

    pub fn deb(&self) -> PathBuf {
        self.with_extension("deb")
    }

    pub fn tarball(&self) -> PathBuf {
        self.with_extension("gz")
    }

    fn with_extension(&self, extension: &str) -> PathBuf {
        let mut paths = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        paths.find(|path| path.extension() == Some(extension.as_ref())).unwrap()
    }

    /// Version 99, which lacks the NATS example and has other default settings.
    pub fn later_deb(&self, folder: &Path) -> PathBuf {
        let steps = r#"dpkg-deb --raw-extract "$1" tree
            rm -r tree/usr/share/landfall/examples/nats
            sed -i /nats/d tree/DEBIAN/md5sums
            echo '# New.' >>tree/etc/default/landfall-agent
            sed -i 's/^Version:.*/Version: 99/' tree/DEBIAN/control
            dpkg-deb -Znone --build tree 'a later one.deb'
            sha256sum *.deb >SHA256SUMS"#;
        shell(folder, steps, &self.deb());
        folder.join("a later one.deb")
    }

    /// The same, as an unpacked tarball.
    pub fn later_folder(&self, folder: &Path) -> PathBuf {
        let steps = r#"mkdir 'a later one'
            cd 'a later one'
            tar -xzf "$1" --strip-components 1
            rm -r share/landfall/examples/nats
            echo '# New.' >>etc/default/landfall-agent
            echo "99 $(uname -m)" >RELEASE
            sums=$(cut -c 67- SHA256SUMS | grep -v /nats/ | xargs sha256sum)
            echo "$sums" >SHA256SUMS"#;
        shell(folder, steps, &self.tarball());
        folder.join("a later one")
    }
}

#[track_caller]
pub fn shell(folder: &Path, steps: &str, argument: &Path) -> String {
    let mut shell = Command::new("sh");
    stdout_of(&shell.current_dir(folder).args(["-ec", steps, "sh"]).arg(argument).output().unwrap())
}
