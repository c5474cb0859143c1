//! Command scenarios, from a plan to its reports.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
};

use landfall_testkit::{eventually, process::state};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Finished, LANDFALL, Running, assert_refused, copy_of_landfall};

const PLAN: &str = r#"format = 1
[[claim]]
id = "C1"
category = "safety"
text = "It holds."

[[scenario]]
id = "S1"
name = "it_holds"
falsifies = ["C1"]
budget.smoke = { duration = "1ms" }
budget.hardening = { duration = "20ms", seeds = 3 }
command.run = ["sh", "test.sh", "{seed}", "{artifacts}"]
command.checked = '^ran ([0-9,]+)$'
command.violation.broken = '^BUG'
"#;

/// A folder with a plan and the script that it runs.
struct Project(TempDir);

impl Project {
    fn new(script: &str, more_keys: &str) -> Self {
        Self::with_plan(script, &format!("{PLAN}{more_keys}\n"))
    }

    fn with_plan(script: &str, plan: &str) -> Self {
        let project = Self(TempDir::new().unwrap());
        fs::write(project.path("test.sh"), script).unwrap();
        fs::write(project.path("plan.toml"), plan).unwrap();
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(LANDFALL);
        command.current_dir(&self.0).env_remove("SUDO_UID").args(words.split_whitespace());
        command
    }

    fn landfall(&self, words: &str) -> Finished {
        Running::start(&mut self.command(words)).finish()
    }

    /// The exit code, and S1 in the report.
    fn run(&self, options: &str) -> (i32, Value) {
        let run = self.landfall(&format!("run plan.toml --out out --seed 7 --json {options}"));
        (run.code.unwrap(), run.json()["scenarios"][0].clone())
    }

    /// Of the process whose id the script wrote to `pid`.
    fn await_end(&self) {
        let pid = self.read("pid").trim().parse().unwrap();
        eventually("its end", || state(pid).is_none());
    }
}

#[track_caller]
fn assert_verdict(scenario: &Value, verdict: &str, reason: &str) {
    let says_why = scenario["reason"].as_str().unwrap().contains(reason);
    assert!(scenario["verdict"] == verdict && says_why, "{scenario:#}");
}

#[test]
fn a_pass_takes_a_count_and_a_failure_without_a_witness_is_inconclusive() {
    let (pass, weak, env) = ("PASS-smoke", "INCONCLUSIVE-oracle-too-weak", "INCONCLUSIVE-env");
    for (script, keys, verdict, reason) in [
        (r"printf 'ran 2\r\033[32mran 1,200\033[0m' >&2", "", pass, "a count of 1200 "),
        ("echo ran 2; echo ran 3", "command.tally = 'sum'\ncommand.at_least = 5", pass, "of 5 "),
        ("echo ran 2; echo ran 3", "command.at_least = 5", weak, "counted 3, and a PASS takes 5"),
        ("true", "", weak, "R2: `checked` counted 0"),
        ("echo ran 1; echo panicked", "", weak, "R7: the command printed \"panicked\""),
        ("echo ran 1; echo panicked", "expected_logs = ['panicked']", pass, "a count of 1 "),
        ("echo ran 1; kill -9 $$", "", weak, "killed by signal 9, and no line matches"),
        ("echo ran 1; yes", "command.max_output = '1KiB'", weak, "over 1024 bytes"),
        ("echo no compiler; exit 101", "", env, "its last line is \"no compiler\""),
        (
            "echo ran 1",
            "command.needs = ['no-such-tool']",
            env,
            "lacks the program \"no-such-tool\"",
        ),
        ("echo ran 1", "arm = [{ id = 'a', command.run = ['./absent'] }]", env, "S1/a"),
        (
            "echo a; echo a",
            "arm = [{ id = 'a', command = { checked = 'a', at_least = 2 } }]",
            pass,
            "S1/a",
        ),
        (
            "echo ran 1",
            "arm = [{ id = 'a' }, { id = 'b', not_run = 'No tool yet.' }]",
            "PARTIAL-surface",
            "S1/a: PASS",
        ),
    ] {
        let (code, scenario) = Project::new(script, keys).run("");
        assert_verdict(&scenario, verdict, reason);
        assert_eq!(code, if verdict == pass { 0 } else { 3 }, "{script}");
    }

    let project = Project::with_plan("#!/no/such/shell", &PLAN.replace(r#""sh", "t"#, r#""./t"#));
    fs::set_permissions(project.path("test.sh"), Permissions::from_mode(0o755)).unwrap();
    assert_verdict(&project.run("").1, env, "./test.sh cannot be started");
}

#[test]
fn a_witness_is_rerun_with_its_seed_and_reaches_every_report() {
    let script = r#"echo ran 1; if [ $1 = 8 ]; then echo 'BUG <b>'; echo $1 >"$2/input"; fi"#;
    let project = Project::new(script, "");
    let (code, scenario) = project.run("--tier hardening");
    assert_verdict(&scenario, "FAIL-reproducible", "broken; recurred in 2 of 2");
    assert_eq!((code, &scenario["finding"]["id"]), (1, &json!("F1")));
    assert_eq!(
        scenario["reproduce"],
        "landfall run plan.toml --scenario S1 --tier hardening --seed 8"
    );
    assert_eq!(project.read("out/artifacts/S1/run-2/files/input"), "8\n");
    assert!(project.read("out/logs/S1/run-2/command.log").ends_with(" BUG <b>\n"));
    for (report, shows) in [
        ("report.md", r"The command printed: BUG \<b\>"),
        ("report.html", "The command printed: BUG &lt;b&gt;"),
        ("junit.xml", r#"type="FAIL-reproducible">"#),
    ] {
        assert!(project.read(&format!("out/findings/{report}")).contains(shows), "{report}");
    }
    assert_eq!(project.landfall("report out --json").json()["scenarios"][0], scenario);
    assert_refused(&project.landfall("reduce out"), "S1 runs a command", "own shrinker");

    let once = Project::new("if mkdir once; then echo BUG; exit 1; fi; echo ran 1", "");
    assert_verdict(&once.run("").1, "FAIL-nondeterministic", "recurred in 0 of 2");
}

#[test]
fn a_control_is_met_only_by_its_own_anomaly() {
    let keys = "command.violation.other = '^ODD'\n\
                expect = { verdict = 'FAIL-reproducible', anomaly = 'broken' }";
    for (script, code, met) in
        [("echo BUG; false", 3, true), ("echo ODD", 1, false), ("false", 3, false)]
    {
        let (found, scenario) = Project::new(script, keys).run("");
        assert_eq!((found, &scenario["control"]["met"]), (code, &json!(met)), "{script}");
    }
}

#[test]
fn hardening_takes_the_whole_duration_and_a_reason_for_what_landfall_cannot_see() {
    let timed = "command.env.TIME = '{milliseconds}'";
    let project = Project::new("sleep ${TIME}e-3; echo ran $TIME", timed);
    let (_, scenario) = project.run("--tier hardening");
    assert_verdict(&scenario, "PARTIAL-model", "W15: no run shows");
    let load = scenario["runs"][0]["audits"][0]["evidence"].as_str().unwrap();
    assert!(load.starts_with("does not apply"), "{load}");
    let mut settle = project.command("report out --json --settle S1 W15");
    let settled = Running::start(settle.arg("A control finds a bug.")).finish();
    assert_verdict(&settled.json()["scenarios"][0], "PASS-hardening", "a count of 60 ");

    let hasty = Project::with_plan("echo ran 1", &(PLAN.replace("20ms", "1h") + timed));
    assert_verdict(&hasty.run("--tier hardening").1, "INCONCLUSIVE-oracle-too-weak", "R6");
    let unseeded = Project::with_plan("echo ran 1", &PLAN.replace("{seed}", "1"));
    assert_verdict(&unseeded.run("--tier hardening").1, "PARTIAL-model", "not given the seed");
}

#[test]
fn nothing_that_it_started_outlives_a_command() {
    let project = Project::new("setsid sleep 600 & echo $! >pid; echo ran 1", "");
    assert_verdict(&project.run("").1, "PASS-smoke", "a count of 1 ");
    project.await_end();
    let (_, slow) = Project::new("echo ran 1; sleep 600", "command.grace = '0s'").run("");
    assert_verdict(&slow, "INCONCLUSIVE-oracle-too-weak", "it took over 1ms");
}

#[test]
fn a_daemon_of_a_command_can_tidy_up() {
    // Time is the subject: the daemon is slow to end.
    let script = r#"setsid sh -c 'trap "sleep 0.2; touch tidied; exit" TERM; touch ready; sleep 600 & wait' &
        until [ -e ready ]; do sleep 0.01; done; echo ran 1"#;
    let project = Project::new(script, "");
    assert_verdict(&project.run("").1, "PASS-smoke", "a count of 1 ");
    assert!(project.path("tidied").exists());
}

#[test]
fn an_interrupted_or_killed_run_ends_its_command_accuses_nobody_and_resumes() {
    let script = "if [ -e pid ]; then echo ran 1; exit; fi
        trap 'echo BUG; exit 1' TERM; (trap '' TERM; exec setsid sleep 600) & echo $! >new; mv new pid; wait";
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let project = Project::new(script, "");
        let mut running = Running::start(&mut project.command("run plan.toml --out out"));
        running.await_line("sh started as");
        eventually("its child", || project.path("pid").exists());
        running.signal(signal);
        running.finish();
        project.await_end();
        let report = project.landfall("report out --json").json();
        assert_verdict(&report["scenarios"][0], "INCONCLUSIVE-oracle-too-weak", "cut short");
        let log = project.read("out/logs/S1/run-1/command.log");
        assert_eq!(log.contains("BUG"), signal == Signal::SIGINT);

        fs::write(project.path("test.sh"), "echo ran 1").unwrap();
        assert_refused(&project.landfall("run --resume out"), "test.sh has changed", "anew");
        fs::write(project.path("test.sh"), script).unwrap();
        assert_eq!(project.landfall("run --resume out").code, Some(0));
    }
}

#[test]
fn a_command_that_could_prove_nothing_is_refused_with_its_line() {
    for (from, to, cause) in [
        ("command.checked", "#", "8:6: the command needs `checked`"),
        ("command.violation", "#", "needs a `violation`"),
        ("'^BUG'", "'x*'", "15:28: \"x*\" matches an empty line"),
        ("^ran", "(ran)", "several groups"),
        ("{seed}", "{name}", "no placeholder {name}"),
        ("\"sh\"", "\"{folder}/sh\"", "takes no placeholder"),
        ("name =", "command.at_least = 0\nname =", "no proof"),
        ("name =", "command.max_output = '2GiB'\nname =", "cannot be 2GiB"),
        ("name =", "checkers = []\nname =", "`checkers` has no meaning beside a `command`"),
        (
            "name =",
            "expect = { verdict = 'FAIL-reproducible', anomaly = 'x' }\nname =",
            "no anomaly \"x\"",
        ),
    ] {
        let project = Project::with_plan("", &PLAN.replace(from, to));
        assert_refused(&project.landfall("run plan.toml --out out"), cause, "");
        assert!(!project.path("out").exists());
    }
}

#[test]
#[ignore = "needs root"]
fn a_command_needs_no_root_and_under_sudo_runs_as_the_user() {
    let script = r#"echo $(id -u) $(id -G) $USER >"$2/id"; echo ran 1 >/dev/stdout"#;
    let project = Project::new(script, "");
    fs::set_permissions(&project.0, Permissions::from_mode(0o777)).unwrap();
    let mut sudo = project.command("run plan.toml --out out");
    let run = Running::start(sudo.env("SUDO_UID", "65534").env("SUDO_GID", "65534")).finish();
    assert_eq!(run.code, Some(0), "{run:?}");
    assert_eq!(project.read("out/artifacts/S1/run-1/files/id"), "65534 65534 nobody\n");

    let mut plain = Command::new(copy_of_landfall(project.0.path()));
    plain.current_dir(&project.0).args(["run", "plan.toml", "--out", "own"]).uid(65534);
    let run = Running::start(plain.env_remove("SUDO_UID")).finish();
    let owner = fs::metadata(project.path("own/session.json")).unwrap().uid();
    assert_eq!((run.code, owner), (Some(0), 65534), "{run:?}");
}
