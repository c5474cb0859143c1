#![allow(dead_code, reason = "each test file uses a part")]

pub mod network;

use std::{
    fs,
    io::{BufRead, BufReader, Lines, Read},
    path::{Path, PathBuf},
    process::{Child, ChildStderr, Command, Stdio},
    sync::{Condvar, Mutex},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

pub const LANDFALL: &str = env!("CARGO_BIN_EXE_landfall");
pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/etcd/plan.toml");

/// A `landfall` process whose progress the test follows.
pub struct Running {
    process: Child,
    progress: Lines<BufReader<ChildStderr>>,
    seen: String,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let progress = BufReader::new(process.stderr.take().unwrap()).lines();
        Self { process, progress, seen: String::new() }
    }

    #[track_caller]
    pub fn await_line(&mut self, wanted: &str) {
        for line in &mut self.progress {
            self.seen += &(line.unwrap() + "\n");
            if self.seen.lines().last().unwrap().contains(wanted) {
                return;
            }
        }
        panic!("no line with {wanted:?} in:\n{}", self.seen);
    }

    /// Empty at the end.
    pub fn next_line(&mut self) -> String {
        self.progress.next().map(Result::unwrap).unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
    }

    /// Waits for the agent and its helpers too, because they share the stderr pipe.
    pub fn finish(mut self) -> Finished {
        let mut pipe = self.process.stdout.take().unwrap();
        let mut stdout = String::new();
        thread::scope(|scope| {
            scope.spawn(|| pipe.read_to_string(&mut stdout).unwrap());
            self.seen.extend((&mut self.progress).map(|line| line.unwrap() + "\n"));
        });
        Finished { code: self.process.wait().unwrap().code(), stdout, stderr: self.seen.clone() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Finished {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

pub fn landfall(arguments: &[&str]) -> Finished {
    Running::start(Command::new(LANDFALL).args(arguments)).finish()
}

pub fn inject(words: &str) -> Finished {
    landfall(&[&["inject"], &Vec::from_iter(words.split(' '))[..]].concat())
}

#[track_caller]
pub fn assert_refused(run: &Finished, cause: &str, cure: &str) {
    let (error, help) = run.stderr.split_once("help: ").unwrap_or_else(|| panic!("{run:?}"));
    assert!(run.code == Some(2) && error.contains(cause) && help.contains(cure), "{run:?}");
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// One test's turn on the host. Turns overlap, and when the last of them ends, the host must be as it
/// was before the first.
pub struct Turn {
    pub folder: TempDir,
}

/// How many turns there are, and the host's state before them.
static TURNS: Mutex<(usize, Vec<String>)> = Mutex::new((0, Vec::new()));
/// More clusters at once would starve one another.
const MOST_TURNS: usize = 2;
static TURN_ENDED: Condvar = Condvar::new();

impl Turn {
    pub fn take() -> Self {
        let turns = TURNS.lock().unwrap();
        let (count, before) =
            &mut *TURN_ENDED.wait_while(turns, |turns| turns.0 == MOST_TURNS).unwrap();
        if *count == 0 {
            *before = host_state();
        }
        *count += 1;
        Self { folder: TempDir::new().unwrap() }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// `landfall run` on this plan, with the session in `out`.
    pub fn command(&self, plan: &str) -> Command {
        fs::write(self.path("plan.toml"), plan).unwrap();
        let mut command = Command::new(LANDFALL);
        command.current_dir(&self.folder).args(["run", "plan.toml", "--out", "out"]);
        command
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path("out").join(relative)).unwrap()
    }

    pub fn report(&self) -> Value {
        serde_json::from_str(&self.read("findings/report.json")).unwrap()
    }

    pub fn lines(&self, relative: &str) -> Vec<Value> {
        self.read(relative).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The first process of a node in the first run of S1.
    pub fn pid_of(&self, node: &str) -> u64 {
        let events = self.lines("artifacts/S1/run-1/events.jsonl");
        let started =
            events.iter().find(|event| event["event"] == "node_started" && event["node"] == node);
        started.unwrap()["pid"].as_u64().unwrap()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut turns = TURNS.lock().unwrap();
        turns.0 -= 1;
        let states = (turns.0 == 0).then(|| (host_state(), turns.1.clone()));
        drop(turns);
        TURN_ENDED.notify_one();
        if let Some((now, before)) = states.filter(|_| !thread::panicking()) {
            assert_eq!(now, before, "the host was left changed");
        }
    }
}

/// Links, routes, mounts, and all that bears Landfall's name. A cgroup cannot be removed while it
/// has processes, so this covers those too.
fn host_state() -> Vec<String> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    // The other columns of these two are counters.
    let first_words =
        |path| read(path).lines().flat_map(|line| line.split_whitespace().next()).collect();
    let mut state = vec![read("/proc/self/mountinfo"), read("/proc/net/route")];
    state.extend::<[String; 2]>(["/proc/net/dev", "/proc/net/ipv6_route"].map(first_words));
    for folder in [&cgroup_of("self"), Path::new("/var/tmp"), Path::new("/run")] {
        let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
        state.extend(
            names
                .filter_map(|name| name.into_string().ok())
                .filter(|name| name.starts_with("landfall")),
        );
    }
    state
}

pub fn cgroup_of(process: impl std::fmt::Display) -> PathBuf {
    let mounts = procfs::process::Process::myself().unwrap().mountinfo().unwrap();
    let root = mounts.into_iter().find(|mount| mount.fs_type == "cgroup2").unwrap().mount_point;
    let groups = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap();
    root.join(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap())
}

/// The example's cluster and claims, with one scenario of this length and these faults.
pub fn etcd_plan(duration: &str, faults: &str) -> String {
    let example = fs::read_to_string(EXAMPLE).unwrap();
    example.split_once("[[claim]]").unwrap().0.to_owned() + &etcd_scenario(duration, faults)
}

/// The same without the cluster.
pub fn etcd_scenario(duration: &str, faults: &str) -> String {
    let example = fs::read_to_string(EXAMPLE).unwrap();
    let claims =
        &example[example.find("[[claim]]").unwrap()..example.find("[[scenario]]").unwrap()];
    format!(
        r#"{claims}[[scenario]]
id = "S1"
name = "under_test"
falsifies = ["C1"]
workload = {{ driver = "etcd", model = "register" }}
checkers = ["linearizable"]
budget.smoke = {{ duration = "{duration}" }}
fault = [{faults}]
"#
    )
}

/// A plan without faults, for one toy server with this flaw.
pub fn toy_to_sweep(flaw: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/method");
    format!(
        "format = 1
        folder = '{folder}'
        cluster = {{ nodes = 1, start = ['python3', '{{folder}}/toy.py', 'server', '{flaw}', '{{ip}}'] }}
        claim = [{{ id = 'C1', category = 'safety', text = 'It works.' }}]
        [[scenario]]
        id = 'S1'
        name = 'toy'
        falsifies = ['C1']
        checkers = ['linearizable']
        workload = {{ driver = 'stdio', model = 'register', mix = {{ read = 1, write = 1 }}, options.run = ['python3', 'toy.py', 'driver', 'none'] }}
        budget.smoke.duration = '700ms'"
    )
}

/// These options of `landfall run`, or none where a whole example is wanted.
pub fn scenarios_to_try<'a>(some: &'a [&'a str]) -> &'a [&'a str] {
    if std::env::var_os("LANDFALL_WHOLE_EXAMPLES").is_some() { &[] } else { some }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
