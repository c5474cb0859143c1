//! The method from end to end, on a small real server whose flaws each test chooses.

mod blame;
mod leftovers;
mod moments;
mod oracles;
mod reports;
mod sessions;
mod set_up;
#[path = "../support/mod.rs"]
mod support;
mod systems;
mod verdicts;

use serde_json::Value;
use support::{Finished, Running, TestDir};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/method");
const KILL: &str = r#"{ kind = "kill", target = "n1", at = "400ms", for = "100ms" }"#;

/// A plan of one scenario. `more` are further keys of it.
#[derive(Clone, Copy)]
struct Toy<'a> {
    server: &'a str,
    driver: &'a str,
    category: &'a str,
    checkers: &'a str,
    smoke: &'a str,
    more: &'a str,
}

const SOUND: Toy = Toy {
    server: "none",
    driver: "none",
    category: "safety",
    checkers: "'linearizable'",
    smoke: "duration = '700ms'",
    more: "",
};

fn driver(flaw: &str) -> String {
    format!("driver = 'stdio', options = {{ run = ['python3', 'toy.py', 'driver', '{flaw}'] }}")
}

fn start(flaw: &str) -> String {
    format!("start = ['python3', '{{folder}}/toy.py', 'server', '{flaw}', '{{ip}}']")
}

impl Toy<'_> {
    fn plan(self) -> String {
        let Self { category, checkers, smoke, more, .. } = self;
        let (start, driver) =
            (start(self.server), driver(self.driver).replace(", options", "\nworkload.options"));
        format!(
            "format = 1\nfolder = {FOLDER:?}\n[cluster]\nnodes = 1\nobserve = false\n{start}\n\
             [[claim]]\nid = 'C1'\ncategory = '{category}'\ntext = 'It works.'\n\
             [[scenario]]\nid = 'S1'\nname = 'toy'\nfalsifies = ['C1']\ncheckers = [{checkers}]\n\
             workload.{driver}\nworkload.model = 'register'\nworkload.mix = {{ read = 1, write = 1 }}\n\
             budget.smoke = {{ {smoke} }}\n{more}\n"
        )
    }

    /// Its scenario in the report.
    #[track_caller]
    fn expect(self, verdict: &str, reason: &str) -> Value {
        self.expect_with(&[], verdict, reason)
    }

    #[track_caller]
    fn expect_with(self, options: &[&str], verdict: &str, reason: &str) -> Value {
        let dir = TestDir::new();
        assert_verdict(&run(&dir, &self.plan(), options), verdict, reason)
    }
}

fn run(dir: &TestDir, plan: &str, options: &[&str]) -> Finished {
    Running::start(dir.command(plan).arg("--json").args(options)).finish()
}

/// Also that the exit code goes with it.
#[track_caller]
fn assert_verdict(run: &Finished, verdict: &str, reason: &str) -> Value {
    let scenario = run.json()["scenarios"][0].clone();
    let is_told = scenario["reason"].as_str().is_some_and(|told| told.contains(reason));
    assert!(
        scenario["verdict"] == verdict && is_told,
        "expected {verdict} with {reason:?}, got {} {}\n{}",
        scenario["verdict"],
        scenario["reason"],
        run.stderr
    );
    let code = [("PASS", 0), ("FAIL", 1)].into_iter().find(|(word, _)| verdict.starts_with(word));
    assert_eq!(run.code, Some(code.map_or(3, |(_, code)| code)), "{}", run.stderr);
    scenario
}

fn purposes(scenario: &Value) -> Vec<&str> {
    scenario["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["purpose"].as_str().unwrap())
        .collect()
}

fn checker(flaw: &str) -> String {
    format!(
        "oracle = [{{ kind = 'command', run = ['python3', 'toy.py', 'checker', '{flaw}', '{{history}}'] }}]"
    )
}
