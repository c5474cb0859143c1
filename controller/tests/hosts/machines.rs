//! Stand-in hosts, each with its own network, files and sshd, on a bridge that leads nowhere else.
//!
//! `root`, `admin` (who has sudo) and `guest` (who has not) can log in. A host sees the machine's
//! files, but what it writes stays in its own memory. Its /run, /tmp, /var/tmp and /home start empty.

#![allow(dead_code, reason = "each test uses a part")]

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::{net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use landfall_testkit::{eventually, process::cgroup_of};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use procfs::process::Process;
use tempfile::TempDir;

use crate::support::LANDFALL;

pub const HUB_ADDRESS: &str = "10.88.0.254";
pub const SOCKET: &str = "/run/landfall-agent.sock";
const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosts/scripts");
/// How long agents get to undo their journals before they are killed with their hosts.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);

/// A hub and its hosts. Dropping it kills all that runs in them.
pub struct Site {
    hosts: Vec<Host>,
    hub: Child,
    cgroups: Cgroups,
    folder: TempDir,
}

pub struct Host {
    number: usize,
    init: Init,
    cgroups: Cgroups,
    boot_process: Child,
    /// The first process, as the machine numbers it.
    pid: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Init {
    Plain,
    Systemd,
}

#[derive(Clone)]
struct Cgroups {
    v2: PathBuf,
    /// On a hybrid machine, an agent makes cgroups for limits below these.
    v1: Vec<PathBuf>,
}

impl Site {
    /// Hosts `h1`, `h2` and so on, in the machine's PID namespace.
    pub fn new(count: usize) -> Self {
        Self::start(count, Init::Plain)
    }

    /// Hosts with their own PID and cgroup namespaces, under a real systemd.
    pub fn with_systemd(count: usize) -> Self {
        Self::start(count, Init::Systemd)
    }

    fn start(count: usize, init: Init) -> Self {
        let sshd = checkout().join("target/tools/sshd");
        assert!(sshd.exists(), "there is no {}: run `scripts/get-servers sshd`", sshd.display());
        let folder = TempDir::with_prefix("site-").unwrap();
        write_keys_and_names(folder.path(), count);
        let cgroups = Cgroups::below_own(folder.path().file_name().unwrap());
        let mut hub = Command::new("unshare");
        hub.args(["--net", &format!("{SCRIPTS}/hub"), HUB_ADDRESS]).args(cgroups.all());
        // In its own group, Ctrl-C does not reach it: it has to outlive us to clean up.
        hub.env("PATH", search_path()).process_group(0);
        let hub = hub.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut site = Self { hosts: Vec::new(), hub, cgroups, folder };
        announced_pid(&mut site.hub).expect("the hub did not start");
        site.hosts = (1..=count).map(|number| site.boot(number, init)).collect();
        for host in &mut site.hosts {
            let log = site.folder.path().join(host.name()).with_extension("log");
            host.pid = announced_pid(&mut host.boot_process).unwrap_or_else(|| {
                panic!("{} did not boot: {}", host.name(), fs::read_to_string(log).unwrap())
            });
            eventually("sshd listens", || host.listens_on(22));
        }
        site
    }

    fn boot(&self, number: usize, init: Init) -> Host {
        let name = format!("h{number}");
        let cgroups = self.cgroups.child(&name);
        fs::create_dir(&cgroups.v2).unwrap();
        let mut command = cgroups.command("unshare");
        command.args(["--net", "--mount", "--uts", "--ipc"]);
        if init == Init::Systemd {
            command.args(["--cgroup", "--pid", "--fork"]);
        }
        command.arg(format!("{SCRIPTS}/boot"));
        command.arg(if init == Init::Systemd { "systemd" } else { "plain" });
        command.args([&name, &address(number), &self.hub.id().to_string()]);
        command.env_clear().env("PATH", search_path()).env("CHECKOUT", checkout());
        let log = File::create(self.folder.path().join(name).with_extension("log")).unwrap();
        command.current_dir(&self.folder).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        Host { number, init, cgroups, boot_process: command.spawn().unwrap(), pid: 0 }
    }

    /// `host(1)` is `h1`.
    pub fn host(&self, number: usize) -> &Host {
        &self.hosts[number - 1]
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// Runs in the hub's network, with the machine's files. The child's id is the program's.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.cgroups.child("hub").command("nsenter");
        command.args(["--net", "--target", &self.hub.id().to_string(), "--"]).arg(program);
        command
    }

    /// For `ssh -F`. The user is root unless one is named.
    pub fn ssh_config(&self) -> PathBuf {
        self.folder.path().join("ssh_config")
    }

    /// Runs a line of shell on `[user@]host`.
    pub fn ssh(&self, destination: &str, line: &str) -> Output {
        let mut ssh = self.command("ssh");
        ssh.arg("-F").arg(self.ssh_config()).args([destination, line]).output().unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Loop devices are the machine's, so a disk fault must be undone and not just killed.
        _ = fs::write(self.cgroups.v2.join("hub/cgroup.kill"), "1");
        let deadline = Instant::now() + CLEANUP_TIMEOUT;
        let has_journal = |host: &Host| host.path("/run/landfall").exists();
        while self.hosts.iter().any(has_journal) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
        // Waiting closes the hub's stdin, at which it writes cgroup.kill.
        _ = self.hub.wait();
        for host in &mut self.hosts {
            _ = host.boot_process.wait();
        }
        let left = Vec::from_iter(self.cgroups.all().filter(|group| group.exists()));
        assert!(left.is_empty() || thread::panicking(), "the site left {left:?}");
    }
}

impl Host {
    pub fn name(&self) -> String {
        format!("h{}", self.number)
    }

    /// That of its `eth0`. The other end is a link in the hub that bears the host's name.
    pub fn address(&self) -> String {
        address(self.number)
    }

    /// Where the machine sees the cgroup that holds all of the host's processes.
    pub fn cgroup(&self) -> &Path {
        &self.cgroups.v2
    }

    /// Where the test can read and write one of the host's files.
    pub fn path(&self, absolute: &str) -> PathBuf {
        format!("/proc/{}/root{absolute}", self.pid).into()
    }

    /// Runs as root in the host, without ssh. On a plain host, the child's id is the program's.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.cgroups.command("nsenter");
        command.args(["--net", "--mount", "--uts", "--ipc", "--target", &self.pid.to_string()]);
        if self.init == Init::Systemd {
            command.args(["--cgroup", "--pid"]);
        }
        command.arg("--").arg(program).stdin(Stdio::null());
        command.env_clear().env("PATH", search_path()).env("HOME", "/home/root");
        command
    }

    pub fn run(&self, words: &[&str]) -> Output {
        self.command(words[0]).args(&words[1..]).output().unwrap()
    }

    /// What a line of shell prints. It has to succeed.
    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        stdout_of(&self.run(&["sh", "-ec", line]))
    }

    pub fn listens_on(&self, port: u16) -> bool {
        let process = Process::new(self.pid.cast_signed()).unwrap();
        let mut sockets = process.tcp().unwrap().into_iter();
        sockets.any(|it| it.local_address.port() == port && it.remote_address.port() == 0)
    }

    /// Puts the agent that was just built on the host's PATH.
    pub fn install_agent(&self) {
        let built = Path::new(LANDFALL).with_file_name("landfall-agent");
        let installed = self.path("/usr/local/bin/landfall-agent");
        _ = fs::remove_file(&installed);
        fs::copy(built, installed).expect("no agent is built: test with --workspace");
    }

    /// Installs the agent, and has it serve. Returns its process id on the machine.
    pub fn start_agent(&self) -> u32 {
        self.start_agent_with(&[])
    }

    /// With these options for `serve`. Its stderr goes to the host's /var/log/agent.stderr.
    pub fn start_agent_with(&self, options: &[&str]) -> u32 {
        self.install_agent();
        let line = r#"landfall-agent serve "$@" >/var/log/agent.stderr 2>&1 &"#;
        stdout_of(&self.run(&[&["sh", "-c", line, "sh"], options].concat()));
        eventually("the agent listens", || self.agent_pid().is_some());
        self.agent_pid().unwrap()
    }

    /// The process that listens on the agent's socket, as the machine numbers it.
    pub fn agent_pid(&self) -> Option<u32> {
        let stream = UnixStream::connect(self.path(SOCKET)).ok()?;
        Some(getsockopt(&stream, PeerCredentials).unwrap().pid().cast_unsigned())
    }
}

impl Cgroups {
    fn below_own(name: &OsStr) -> Self {
        let myself = Process::myself().unwrap();
        let (mounts, groups) = (myself.mountinfo().unwrap(), myself.cgroups().unwrap().0);
        let in_v1 = |controller: &str| {
            let is_it = |name: &String| name == controller;
            let group = groups.iter().find(|group| group.controllers.iter().any(is_it))?;
            let mount = mounts.iter().find(|mount| mount.super_options.keys().any(is_it))?;
            let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
            Some(mount.mount_point.join(below).join(name))
        };
        let v1 = ["cpu", "memory", "blkio"].into_iter().filter_map(in_v1).collect();
        Self { v2: cgroup_of(std::process::id()).join(name), v1 }
    }

    fn child(&self, name: &str) -> Self {
        Self { v2: self.v2.join(name), v1: self.v1.clone() }
    }

    fn all(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.v2].into_iter().chain(&self.v1)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(format!("{SCRIPTS}/join"));
        command.args(self.all()).args(["--", program]);
        command
    }
}

/// The stdout of a command that has to have succeeded, without the last newline.
#[track_caller]
pub fn stdout_of(output: &Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn address(number: usize) -> String {
    format!("10.88.0.{number}")
}

/// The usual folders and the unpacked servers, but none that may hold a Landfall of the user's.
fn search_path() -> String {
    let inherited = env::var("PATH").unwrap();
    let servers = inherited.split(':').filter(|folder| folder.contains("/target/tools/"));
    let usual = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    Vec::from_iter(servers.chain([usual])).join(":")
}

fn announced_pid(child: &mut Child) -> Option<u32> {
    BufReader::new(child.stdout.take()?).lines().next()?.ok()?.parse().ok()
}

fn write_keys_and_names(folder: &Path, count: usize) {
    for key in ["host_key", "user_key"] {
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-t", "ed25519", "-N", "", "-f"]).arg(folder.join(key));
        stdout_of(&keygen.output().unwrap());
    }
    let mut names = format!("127.0.0.1 localhost\n{HUB_ADDRESS} hub\n");
    let mut config = String::new();
    for number in 1..=count {
        names += &format!("{} h{number}\n", address(number));
        config += &format!("Host h{number}\n  HostName {}\n", address(number));
    }
    // The default key exchange costs a tenth of a second of CPU.
    config += &format!(
        r#"Host *
  User root
  BatchMode yes
  IdentityAgent none
  IdentityFile "{0}/user_key"
  UserKnownHostsFile "{0}/known_hosts"
  KexAlgorithms curve25519-sha256
"#,
        folder.display()
    );
    let host_key = fs::read_to_string(folder.join("host_key.pub")).unwrap();
    fs::write(folder.join("known_hosts"), format!("10.88.0.* {host_key}")).unwrap();
    fs::write(folder.join("ssh_config"), config).unwrap();
    fs::write(folder.join("hosts"), names).unwrap();
    fs::create_dir(folder.join("layer")).unwrap();
}
