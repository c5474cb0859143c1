//! A real server, on a loopback address of its own.

use std::{
    fs::{self, File},
    net::IpAddr,
    os::unix::process::CommandExt,
    process::{Child, Command},
    sync::atomic::{AtomicU8, Ordering},
    thread,
    time::Duration,
};

use landfall_checker::Model;
use landfall_drivers::{Client, Endpoint, by_name};
use landfall_testkit::eventually_within;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// No server's usual one, and below those that the kernel hands out.
pub const PORT: u16 = 23_790;
/// Long enough for a busy machine. Each test of silence lasts as long.
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct System {
    pub driver: &'static str,
    /// One whose reads return lists.
    pub model: Model,
}

pub struct Server {
    pub system: System,
    pub ip: IpAddr,
    pub folder: TempDir,
    /// What each of its clients gets beside a test's own.
    pub options: Value,
    process: Option<Child>,
}

impl System {
    pub fn client(self, ip: IpAddr, model: Model, options: Value) -> Box<dyn Client> {
        by_name(self.driver, options, model).unwrap().client(&Endpoint::alone(ip, CALL_TIMEOUT))
    }
}

impl Server {
    /// Returns once it serves.
    pub fn start(system: System, script: &str) -> Self {
        let mut server = Self::unstarted(system);
        server.run(script);
        server.await_ready();
        server
    }

    pub fn unstarted(system: System) -> Self {
        // The process id keeps tests apart, and this count the servers of one process.
        static STARTED: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = [127, high, low, STARTED.fetch_add(1, Ordering::Relaxed) + 1].into();
        Self { system, ip, folder: TempDir::new().unwrap(), options: json!({}), process: None }
    }

    /// The script runs in the server's folder, with `$IP` and `$PORT`.
    pub fn run(&mut self, script: &str) {
        let log = File::create(self.folder.path().join("log")).unwrap();
        let mut shell = self.command(script);
        shell.stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(shell.process_group(0).spawn().unwrap());
    }

    pub fn await_ready(&mut self) {
        eventually_within(STARTUP_TIMEOUT, "the server answers", || {
            assert_eq!(self.process.as_mut().unwrap().try_wait().unwrap(), None);
            self.client(self.system.model, json!({})).ready().is_ok()
        });
    }

    pub fn client(&self, model: Model, own: Value) -> Box<dyn Client> {
        let mut options = self.options.clone();
        options["port"] = PORT.into();
        own.as_object().unwrap().iter().for_each(|(name, value)| options[name] = value.clone());
        self.system.client(self.ip, model, options)
    }

    /// Runs a script to its end, as `run` would, and returns what it printed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = self.command(script).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    fn command(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("IP", self.ip.to_string()).env("PORT", PORT.to_string());
        shell.current_dir(&self.folder);
        shell
    }

    pub fn stop(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        // With SIGQUIT, PostgreSQL ends its children at once and frees its shared memory.
        let is_postgres = self.system.driver == "postgres";
        let signal = if is_postgres { Signal::SIGQUIT } else { Signal::SIGKILL };
        if matches!(process.try_wait(), Ok(None)) {
            _ = killpg(Pid::from_raw(process.id().cast_signed()), signal);
        }
        _ = process.wait();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        if thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.folder.path().join("log")).unwrap_or_default());
        }
    }
}
