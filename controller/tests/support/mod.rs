//! Running `landfall`, and the folders and plans that the test binaries share.
#![allow(dead_code, reason = "each test file uses a part")]

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Lines, Read},
    path::{Path, PathBuf},
    process::{self, ChildStderr, Command, Stdio},
    thread,
};

use landfall_testkit::process::{KillOnDrop, cgroup_of, signal};
use nix::sys::signal::Signal;
use regex::Regex;
use serde_json::Value;
use tempfile::TempDir;

pub const LANDFALL: &str = env!("CARGO_BIN_EXE_landfall");
pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/etcd/plan.toml");

/// A `landfall` process whose progress the test follows.
pub struct Running {
    process: KillOnDrop,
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
        let mut process = KillOnDrop::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        let progress = BufReader::new(process.stderr.take().unwrap()).lines();
        Self { process, progress, seen: String::new() }
    }

    #[track_caller]
    pub fn await_line(&mut self, wanted: &str) {
        self.await_line_where(wanted, |line| line.contains(wanted));
    }

    #[track_caller]
    pub fn await_line_where(&mut self, what: &str, mut is_it: impl FnMut(&str) -> bool) {
        for line in (&mut self.progress).map(Result::unwrap) {
            // The test runner shows this if the test fails or hangs.
            eprintln!("{line}");
            self.seen += &format!("{line}\n");
            if is_it(&line) {
                return;
            }
        }
        panic!("landfall ended without a line with {what}");
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, sent: Signal) {
        signal(self.process.id(), sent);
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

impl Finished {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

pub fn landfall(arguments: &[&str]) -> Finished {
    Running::start(Command::new(LANDFALL).args(arguments)).finish()
}

/// A copy that any user can run. The checkout may be out of an ordinary user's reach.
pub fn copy_of_landfall(folder: &Path) -> PathBuf {
    let copy = folder.join("landfall");
    fs::hard_link(LANDFALL, &copy).or_else(|_| fs::copy(LANDFALL, &copy).map(drop)).unwrap();
    copy
}

pub fn inject(words: &str) -> Finished {
    landfall(&[&["inject"], &Vec::from_iter(words.split(' '))[..]].concat())
}

#[track_caller]
pub fn assert_refused(run: &Finished, cause: &str, advice: &str) {
    let (error, help) = run.stderr.split_once("help: ").unwrap_or_else(|| panic!("{run:?}"));
    assert!(run.code == Some(2) && error.contains(cause) && help.contains(advice), "{run:?}");
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// A folder for a test's plans and sessions. When it is dropped, the labs of those sessions must be
/// gone from the host. If the test fails, the reasons in its reports are printed.
pub struct TestDir {
    pub folder: TempDir,
}

impl TestDir {
    pub fn new() -> Self {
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

    #[track_caller]
    pub fn read(&self, relative: &str) -> String {
        let text = fs::read_to_string(self.path("out").join(relative));
        text.unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    pub fn report(&self) -> Value {
        serde_json::from_str(&self.read("findings/report.json")).unwrap()
    }

    /// Each whole line of a file of JSON lines, which may still be growing.
    pub fn lines(&self, relative: &str) -> Vec<Value> {
        let text = self.read(relative);
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The first process of a node in that run of S1.
    pub fn pid_of(&self, node: &str, run: u32) -> u32 {
        let events = self.lines(&format!("artifacts/S1/run-{run}/events.jsonl"));
        let started =
            events.iter().find(|event| event["event"] == "node_started" && event["node"] == node);
        number(&started.unwrap()["pid"]) as u32
    }
}

impl Drop for TestDir {
    fn drop(&mut self) {
        let files = files_in(self.folder.path());
        let read = |name: &'static str| {
            files.iter().filter(move |path| path.ends_with(name)).flat_map(fs::read_to_string)
        };
        if thread::panicking() {
            let reports = read("report.json").flat_map(|text| text.parse::<Value>());
            return reports.for_each(|report| print_reasons(&report["scenarios"]));
        }
        let pattern = Regex::new("landfall-[0-9a-f]{16}").unwrap();
        for events in read("events.jsonl") {
            pattern.find(&events).into_iter().for_each(|lab| assert_lab_is_gone(lab.as_str()));
        }
    }
}

/// Of each scenario and arm: the verdict and its reason, and what each run's faults and audits lack.
fn print_reasons(scenarios: &Value) {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    for scenario in items(scenarios) {
        eprintln!("{} {}: {}", scenario["id"], scenario["verdict"], scenario["reason"]);
        for run in items(&scenario["runs"]) {
            let doubts =
                Value::from_iter(items(&run["faults"]).iter().flat_map(|it| items(&it["doubts"])));
            let open =
                Value::from_iter(items(&run["audits"]).into_iter().filter(|it| it["open"] == true));
            eprintln!("  {}: {}, doubts {doubts}, open {open}", run["name"], run["operations"]);
        }
        print_reasons(&scenario["arms"]);
    }
}

/// A cgroup cannot be removed while it has processes, so this covers the nodes too. What no lab's
/// name ties to a test, `cargo xtask test` checks around the whole tier.
fn assert_lab_is_gone(name: &str) {
    let parents = [cgroup_of(process::id()), "/var/tmp".into()];
    let left = Vec::from_iter(parents.iter().map(|it| it.join(name)).filter(|it| it.exists()));
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(left.is_empty() && !mounts.contains(name), "{name} was left: {left:?} in\n{mounts}");
}

/// At any depth. Links are not followed.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_folder = |path: &Path| path.is_dir() && !path.is_symlink();
    paths.flat_map(|path| if is_folder(&path) { files_in(&path) } else { vec![path] }).collect()
}

/// A folder that `build` fills once for all the tests of a run, though each has its own process.
pub fn shared_folder(name: &str, build: impl FnOnce(&Path)) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let [lock, stamp] = ["lock", "stamp"].map(|extension| folder.with_extension(extension));
    let lock = File::create(lock).unwrap();
    lock.lock().unwrap();
    let run = env::var("NEXTEST_RUN_ID").unwrap_or_else(|_| process::id().to_string());
    if !fs::read_to_string(&stamp).is_ok_and(|built_in| built_in == run) {
        _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder).unwrap();
        build(&folder);
        fs::write(stamp, run).unwrap();
    }
    folder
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
    if env::var_os("LANDFALL_WHOLE_EXAMPLES").is_some() { &[] } else { some }
}
