//! This host's controller drives the agent of a guest. In place of ssh, each login takes a serial port.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{
    notices,
    vm::{binaries::Binaries, guest::Guest, image::Image, kernel::Kernel, tools::Tools},
};

/// The guest ends with the login on the first.
const PORTS: [&str; 4] = ["own", "victim", "refused", "inject"];
const SECONDS: u32 = 600;
/// How many of the victim's calls are to fail.
const FAILURES: u64 = 7;

struct Trial {
    /// It holds a socket for each port.
    folder: PathBuf,
    /// This host's controller, and the folder of the guest's programs.
    controller: PathBuf,
    built: PathBuf,
    agent: PathBuf,
    ssh: PathBuf,
}

/// A command that runs in the guest.
struct Login(BufReader<UnixStream>);

pub fn run(
    shell: &Shell,
    (kernel, tools): (&Kernel, &Tools),
    built: &Path,
    qemu_options: &[&str],
) -> Result<()> {
    cmd!(shell, "scripts/need socat:socat").run()?;
    cmd!(
        shell,
        "cargo build --locked --workspace --target-dir target --bin landfall --example victim"
    )
    .run()?;
    let (scratch, checkout) = (shell.create_temp_dir()?, shell.current_dir());
    let agent = packaged_agent(shell, built, scratch.path())?;
    let programs = [built.join("landfall"), built.join("examples/victim"), agent.clone()];
    let binaries = Binaries { programs: programs.into(), tests: Vec::new() };
    let image = Image::assemble(shell, tools, &binaries, &[])?;
    image.run_only(shell, "scripts/guest-logins")?;

    let ports = PORTS.iter().flat_map(|name| {
        let path = scratch.path().join(name);
        let socket = format!("socket,id={name},path={},server=on,wait=off", path.display());
        let port = format!("virtserialport,chardev={name},name={name}");
        ["-chardev".into(), socket, "-device".into(), port]
    });
    let guest = Guest::new(shell, kernel, &image.pack(shell, kernel)?, SECONDS);
    let mut guest = guest.with(qemu_options).with(ports);
    let trial = Trial {
        folder: scratch.path().into(),
        controller: checkout.join("target/debug/landfall"),
        built: built.into(),
        agent,
        ssh: checkout.join("scripts/guest-ssh"),
    };
    thread::scope(|scope| {
        let guest = scope.spawn(|| guest.run());
        let outcome = trial.run();
        guest.join().expect("no panic").and(outcome)
    })
}

/// Packs a .deb, and returns the agent that comes out of it.
fn packaged_agent(shell: &Shell, built: &Path, folder: &Path) -> Result<PathBuf> {
    notices::write_if_missing(shell, super::CPU)?;
    let xtask = std::env::current_exe()?;
    cmd!(shell, "{xtask} dist --cpu arm64 --prebuilt {built} --out {folder}").run()?;
    let deb = folder.join(format!("landfall_{}_arm64.deb", env!("CARGO_PKG_VERSION")));
    let architecture = cmd!(shell, "dpkg-deb --field {deb} Architecture").read()?;
    ensure!(architecture == "arm64", "the package is for {architecture}");
    cmd!(shell, "dpkg-deb --extract {deb} {folder}/package").run()?;
    Ok(folder.join("package/usr/bin/landfall-agent"))
}

impl Trial {
    fn run(&self) -> Result<()> {
        let (mut own, built) = (self.log_in("own", "sh")?, self.built.display());
        let machine = own.ask("uname -m")?;
        ensure!(machine == "aarch64", "the guest is {machine}");
        let mut victim =
            self.log_in("victim", &format!("echo $$; exec {built}/examples/victim"))?;
        let pid = victim.answer()?;

        let refused = self.inject("refused", &pid).output()?;
        let said = String::from_utf8_lossy(&refused.stdout);
        let is_clear = said.contains("this program does not run on aarch64");
        ensure!(!refused.status.success() && is_clear, "with no agent there, it said: {said}");
        eprintln!("The controller did not upload itself: {}", said.trim());

        own.ask(&format!("ln -s {} /usr/bin && echo installed", self.agent.display()))?;
        let mut inject = self.inject("inject", &pid).stdout(Stdio::piped()).spawn()?;
        let mut failed = 0;
        while inject.try_wait()?.is_none() {
            match &*victim.ask("here 1 1 rename /dev/shm/log")? {
                "-28:1" => failed += 1,
                answer => ensure!(answer == "0:1", "the victim saw {answer}"),
            }
            thread::sleep(Duration::from_millis(20));
        }
        let output = inject.wait_with_output()?;
        let said = String::from_utf8_lossy(&output.stdout);
        ensure!(output.status.success(), "the fault was not proven: {said}");
        let landed = serde_json::from_str::<Value>(&said)?["landed"].as_u64();
        ensure!(
            (failed, landed) == (FAILURES, Some(FAILURES)),
            "{failed} calls failed, and: {said}"
        );
        eprintln!(
            "It had the guest's agent fail {FAILURES} renames, and the victim saw just as many."
        );

        let status = own.ask(&format!("{built}/landfall doctor >&2; echo $?"))?;
        ensure!(status == "0", "the guest's own controller found a fault that does not work there");
        Ok(())
    }

    fn inject(&self, port: &str, pid: &str) -> Command {
        let mut inject = Command::new(&self.controller);
        inject.args("inject fail --syscall rename --errno ENOSPC --for 10s --json".split(' '));
        inject.args(["--count", &FAILURES.to_string(), "--pid", pid, "--host", port, "--ssh"]);
        inject.arg(&self.ssh).current_dir(&self.folder);
        inject
    }

    fn log_in(&self, port: &str, command: &str) -> Result<Login> {
        let began = Instant::now();
        let mut stream = loop {
            match UnixStream::connect(self.folder.join(port)) {
                Ok(stream) => break stream,
                Err(error) => ensure!(began.elapsed().as_secs() < 30, "QEMU has no port: {error}"),
            }
            thread::sleep(Duration::from_millis(50));
        };
        writeln!(stream, "{command}")?;
        Ok(Login(BufReader::new(stream)))
    }
}

impl Login {
    fn ask(&mut self, line: &str) -> Result<String> {
        writeln!(self.0.get_mut(), "{line}")?;
        self.answer()
    }

    fn answer(&mut self) -> Result<String> {
        Ok((&mut self.0).lines().next().context("the guest has ended")??)
    }
}
