//! The packages and `scripts/install-agent`, as an administrator uses them.

use std::{
    fs,
    path::Path,
    process::{Child, Output, Stdio},
};

use landfall_protocol::{VERSION, frame};
use landfall_testkit::eventually;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    machines::{Host, SOCKET, Site, checkout, stdout_of},
    packages::{Packages, shell},
};

const SETTINGS: &str = "/etc/default/landfall-agent";
const AUDIT_LOG: &str = "/var/log/landfall-agent.jsonl";

/// A connection to a host's agent, through the installed bridge.
struct Bridge(Child);

impl Bridge {
    fn greet(host: &Host) -> Self {
        let mut bridge = host.command("landfall-agent");
        let bridge = bridge.arg("bridge").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut bridge = Self(bridge.spawn().unwrap());
        assert_eq!(bridge.ask(&json!({ "hello": { "version": VERSION } })), "done");
        bridge
    }

    fn ask(&mut self, request: &Value) -> Value {
        frame::write(self.0.stdin.as_mut().unwrap(), &json!({ "request": request })).unwrap();
        let answer: Value = frame::read(self.0.stdout.as_mut().unwrap()).unwrap().unwrap();
        answer.get("reply").unwrap_or_else(|| panic!("{answer}")).clone()
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

fn installer(site: &Site, arguments: &[&str]) -> Output {
    let mut installer = site.command(checkout().join("scripts/install-agent"));
    installer.arg("-F").arg(site.ssh_config()).args(arguments).output().unwrap()
}

fn install(site: &Site, package: &Path, destination: &str) -> Output {
    installer(site, &["--from", package.to_str().unwrap(), "--sudo", destination])
}

#[track_caller]
fn assert_fails(output: &Output, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && stderr.contains(cause), "{output:?}");
}

/// Each file that bears Landfall's name or lies in such a folder, with the time of its last change.
fn installed_files(host: &Host) -> String {
    host.shell(
        "find /etc/default /etc/logrotate.d /etc/systemd /usr/bin /usr/lib/systemd /usr/local/bin \
           /usr/local/lib/systemd /usr/local/share /usr/share/landfall /usr/share/doc/landfall /tmp \
           -path '*landfall*' -printf '%p %C@\n' 2>/dev/null || true",
    )
}

/// What holds for both formats, from a bare host back to a bare host.
fn install_upgrade_and_remove(site: &Site, first: &Path, later: &Path, prefix: &str) {
    let (host, version) = (site.host(1), env!("CARGO_PKG_VERSION"));
    let install = |package| stdout_of(&install(site, package, "admin@h1"));
    assert_eq!(install(first), format!("h1: installed landfall {version}"));
    Bridge::greet(host);
    assert_eq!(host.shell("systemctl is-enabled landfall-agent"), "enabled");
    let (agent, files) = (host.agent_pid(), installed_files(host));
    assert_eq!(install(first), format!("h1: landfall {version} is installed already"));
    assert_eq!((host.agent_pid(), installed_files(host)), (agent, files));

    let (settings, dropped) =
        ("LANDFALL_AGENT_OPTIONS=--verbose\n", format!("{prefix}/share/landfall/examples/nats"));
    fs::write(host.path(SETTINGS), settings).unwrap();
    assert!(host.path(&dropped).exists());
    assert_eq!(install(later), "h1: installed landfall 99");
    let started = fs::read_to_string(format!("/proc/{}/cmdline", host.agent_pid().unwrap()));
    assert_eq!(started.unwrap(), format!("{prefix}/bin/landfall-agent\0serve\0--verbose\0"));
    assert!(!host.path(&dropped).exists());

    // The agent is stopped with a lab in use, which its watchdog has to remove.
    let mut bridge = Bridge::greet(host);
    bridge.ask(&json!({ "create_lab": { "nodes": ["n1"], "network": "bridge", "limits": [] } }));
    assert_ne!(host.shell("ls /var/tmp"), "");
    host.shell(&format!("touch {AUDIT_LOG}"));
    let remove = |how| stdout_of(&installer(site, &[how, "h1"]));
    assert_eq!(remove("--remove"), "h1: removed landfall");
    assert_eq!(host.shell("ls /var/tmp"), "");
    assert_eq!(remove("--remove"), "h1: landfall is not installed");
    assert!(!host.path(SOCKET).exists() && host.path(AUDIT_LOG).exists());
    assert!(!host.run(&["systemctl", "is-active", "landfall-agent"]).status.success());
    assert_eq!(fs::read_to_string(host.path(SETTINGS)).unwrap(), settings);
    remove("--purge");
    assert!(!host.path(AUDIT_LOG).exists());
    assert_eq!(installed_files(host), "");
}

#[test]
#[ignore = "needs root"]
fn a_deb_is_installed_upgraded_and_removed() {
    let (packages, scratch) = (Packages::get(), TempDir::new().unwrap());
    let later = packages.later_deb(scratch.path());
    install_upgrade_and_remove(&Site::with_systemd(1), &packages.deb(), &later, "/usr");
}

#[test]
#[ignore = "needs root"]
fn a_tarball_is_installed_upgraded_and_removed() {
    let (packages, scratch) = (Packages::get(), TempDir::new().unwrap());
    let later = packages.later_folder(scratch.path());
    install_upgrade_and_remove(&Site::with_systemd(1), &packages.tarball(), &later, "/usr/local");
}

#[test]
#[ignore = "needs root"]
fn dpkg_alone_gives_a_lasting_agent_manuals_and_an_example_that_passes() {
    let (packages, site) = (Packages::get(), Site::with_systemd(1));
    let host = site.host(1);
    fs::copy(packages.deb(), host.path("/tmp/package.deb")).unwrap();
    host.shell("dpkg --install /tmp/package.deb");
    eventually("the agent listens", || host.agent_pid().is_some());
    let killed = host.agent_pid();
    host.shell("systemctl kill --signal KILL landfall-agent");
    eventually("it is restarted", || host.agent_pid().is_some_and(|pid| Some(pid) != killed));
    Bridge::greet(host);

    // Small images have dpkg leave out the manuals.
    let page = "./usr/share/man/man1/landfall-agent-serve.1.gz";
    let read = format!("dpkg-deb --fsys-tarfile /tmp/package.deb | tar -xO {page} | zcat");
    assert!(host.shell(&read).contains("socket"));
    let completion = ". /usr/share/bash-completion/completions/landfall
        COMP_WORDS=(landfall '') COMP_CWORD=1; _landfall landfall '' landfall; echo ${COMPREPLY[*]}";
    let offered = stdout_of(&host.run(&["bash", "-c", completion]));
    assert!(offered.contains("doctor") && !offered.contains("manuals"), "{offered}");

    let run =
        "cd /tmp; landfall run /usr/share/landfall/examples/etcd/plan.toml --scenario S5 --json";
    let report: Value = serde_json::from_str(&host.shell(run)).unwrap();
    assert_eq!(report["status"], "DONE");
}

#[test]
#[ignore = "needs root"]
fn an_unpacked_tarball_installs_itself_where_no_systemd_runs() {
    let (packages, site) = (Packages::get(), Site::new(1));
    let host = site.host(1);
    fs::copy(packages.tarball(), host.path("/tmp/package.tar.gz")).unwrap();
    stdout_of(&site.ssh("admin@h1", "umask 077; tar -xzf /tmp/package.tar.gz"));
    let install = |options| site.ssh("admin@h1", &format!("landfall-*/install-agent {options}"));
    assert_fails(&install(""), "add --sudo");

    host.shell(
        "mkdir -p /tmp/other/DEBIAN /tmp/other/usr/local/bin; cd /tmp/other
        echo theirs >usr/local/bin/landfall
        printf '%s\n' 'Package: other' 'Version: 1' 'Architecture: all' >DEBIAN/control
        dpkg-deb --build . ../other.deb; dpkg --install ../other.deb",
    );
    assert_fails(&install("--sudo"), "other: /usr/local/bin/landfall");
    assert_eq!(host.shell("cat /usr/local/bin/landfall"), "theirs");
    host.shell("dpkg --remove other");

    assert!(stdout_of(&install("--sudo")).contains("/usr/local/bin/landfall-agent serve"));
    assert!(stdout_of(&site.ssh("guest@h1", "landfall --version")).starts_with("landfall"));
    host.shell("landfall-agent serve >/dev/null 2>&1 &");
    eventually("the agent listens", || host.agent_pid().is_some());
    Bridge::greet(host);
    assert_fails(&self::install(&site, &packages.deb(), "h1"), "from a tarball");
}

#[test]
#[ignore = "needs root"]
fn bad_packages_and_names_are_refused_and_one_bad_host_stops_no_other() {
    let (site, scratch) = (Site::new(2), TempDir::new().unwrap());
    let at = |name| scratch.path().join(name);
    let steps = "echo one >p.deb; sha256sum p.deb >SHA256SUMS; echo two >p.deb; cp p.deb q.deb
        mkdir out; cd out; touch RELEASE; sha256sum ../p.deb >SHA256SUMS";
    shell(scratch.path(), steps, Path::new(""));
    assert_fails(&install(&site, &at("p.deb"), "h1"), "does not match its checksum");
    assert_fails(&install(&site, &at("q.deb"), "h1"), "does not list q.deb");
    assert_fails(&install(&site, &at("out"), "h1"), "not a checksum and a plain name");
    assert_fails(&installer(&site, &["--remove", "h1;true"]), "is not [USER@]HOST");
    assert_fails(&installer(&site, &["-oUser=guest", "h1"]), "there is no option");

    let partly = installer(&site, &["--remove", "--sudo", "guest@h1", "admin@h2"]);
    assert_fails(&partly, "could not remove landfall on: guest@h1\n");
    assert_eq!(partly.stdout, b"h2: landfall is not installed\n");
}

#[test]
#[ignore = "needs root"]
fn archives_bear_no_mark_of_their_builder() {
    let packages = Packages::get();
    let list = "tar --list --verbose --numeric-owner --utc";
    for (steps, package) in [
        (format!(r#"{list} --file "$1""#), packages.tarball()),
        (format!(r#"dpkg-deb --fsys-tarfile "$1" | {list}"#), packages.deb()),
    ] {
        let listing = shell(Path::new("/"), &steps, &package);
        let mut names = Vec::new();
        for line in listing.lines() {
            let words = Vec::from_iter(line.split_whitespace());
            assert!(["drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--"].contains(&words[0]), "{line}");
            assert_eq!([words[1], words[3], words[4]], ["0/0", "2001-09-09", "01:46"], "{line}");
            names.push(Path::new(words[5]));
        }
        assert!(names.is_sorted() && names.iter().any(|name| name.ends_with("LICENSE")));
    }
}

#[test]
#[ignore = "needs root"]
fn packages_name_their_maintainer_their_changes_and_others_terms() {
    let (packages, folder) = (Packages::get(), tempfile::tempdir().unwrap());
    let of_deb = |steps| shell(folder.path(), steps, &packages.deb());
    let maintainer = "The Landfall maintainers <packages@example.org>";
    assert_eq!(of_deb(r#"dpkg-deb --field "$1" Maintainer"#).trim(), maintainer);
    let changes = of_deb(
        r#"dpkg-deb --extract "$1" .; cd usr/share/doc/landfall; test -s CHANGELOG.md
           zcat changelog.gz | dpkg-parsechangelog --file -"#,
    );
    assert!(changes.contains(maintainer) && changes.contains("Timestamp: 1000000000"), "{changes}");

    let notices = of_deb("cat usr/share/doc/landfall/THIRD-PARTY-NOTICES");
    let in_tarball = r#"tar -xOzf "$1" --wildcards '*/THIRD-PARTY-NOTICES'"#;
    assert_eq!(shell(folder.path(), in_tarball, &packages.tarball()), notices);
    for part in ["GNU LESSER GENERAL PUBLIC LICENSE", "\n  aya ", "\n  aya-ebpf ", "\n  redis "] {
        assert!(notices.contains(part), "the notices lack {part:?}");
    }
}
