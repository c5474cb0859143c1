//! What a session shows of a plan's secrets, and whose its files are.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::Command,
};

use landfall_testkit::eventually;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{
    sessions::unpack,
    support::{LANDFALL, Running, TestDir, copy_of_landfall, files_in},
};

const NOBODY: u32 = 65534;
const PLAN: &str = r#"format = 1
claim = [{ id = "C1", category = "safety", text = "It logs no password." }]
[[scenario]]
id = "S1"
name = "it_holds"
falsifies = ["C1"]
budget.smoke.duration = "1s"
command.run = ["sh", "-c", 'echo ran 1; echo "got $0 $1 $2, then $2 and $TOKEN"', "--password=hunter2", "--secret", "hunter<3>"]
command.env.TOKEN = "hunter_4"
command.checked = '^ran (\d+)'
command.violation.leak = 'hunter\d'
"#;

fn landfall_in(folder: &Path, words: &str) -> Command {
    let mut command = Command::new(LANDFALL);
    command.current_dir(folder).env_remove("SUDO_UID").args(words.split(' '));
    command
}

fn with_sudo(mut command: Command) -> Running {
    // The nodes run as that user, who may not reach the checkout's Python.
    command.env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin");
    Running::start(command.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, NOBODY.to_string()))))
}

#[test]
fn a_secret_is_judged_but_reaches_no_report_and_no_terminal() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    unpack(folder);
    fs::write(folder.join("own.toml"), PLAN).unwrap();
    fs::write(folder.join("bad.toml"), PLAN.replace(r#""sh", "#, "1, ")).unwrap();
    for (words, code) in [
        ("run own.toml --out own", 1),
        ("report own --json", 1),
        ("report run --json", 1),
        ("plan check bad.toml", 2),
    ] {
        let run = Running::start(&mut landfall_in(folder, words)).finish();
        let shown = run.stdout + &run.stderr;
        assert!(
            run.code == Some(code) && shown.contains("=***") && !shown.contains("hunter"),
            "{shown}"
        );
    }
    let reports = ["own", "run"].map(|session| files_in(&folder.join(session).join("findings")));
    let others = ["session-log.md", "session.json", "artifacts/S1/run-1/events.jsonl"];
    for path in reports.concat().into_iter().chain(others.map(|it| folder.join("own").join(it))) {
        assert!(!fs::read_to_string(&path).unwrap().contains("hunter"), "{path:?}");
    }
    let report = fs::read_to_string(folder.join("own/findings/report.json")).unwrap();
    assert!(report.contains("got --password=*** --secret *** then *** and ***"), "{report}");
    serde_json::from_str::<serde_json::Value>(&report).unwrap();
}

#[test]
fn a_text_that_is_cut_shows_no_part_of_a_secret() {
    // Whatever length the line is cut to, in one of the scenarios that is inside a secret.
    let (head, scenario) = PLAN.split_once("[[scenario]]").unwrap();
    let (start, end) =
        (scenario.find("command.run").unwrap(), scenario.find("command.env").unwrap());
    let scenarios = [("S1", "", 0), ("S2", "xxxx", 0), ("S3", "", 1), ("S4", "xxxx", 1)];
    let scenarios = scenarios.map(|(id, shift, code)| {
        let run = format!(
            "command.run = ['sh', '-c', 'echo ran 1; printf {shift}; for i in $(seq 300); do printf $TOKEN; done; echo; exit {code}']\n"
        );
        let own = format!("[[scenario]]{}{run}{}", &scenario[..start], &scenario[end..]);
        own.replace("S1", id).replace(r"hunter\d", if code == 0 { "hunter" } else { "never" })
    });
    let folder = TempDir::new().unwrap();
    let plan = (head.to_owned() + &scenarios.concat()).replace("hunter_4", "QZ_hunter_4");
    fs::write(folder.path().join("plan.toml"), plan).unwrap();
    let run = Running::start(&mut landfall_in(folder.path(), "run plan.toml --out out")).finish();
    assert!(run.code == Some(1) && run.stdout.contains("its last line is \"***"), "{run:?}");
    let reports =
        files_in(&folder.path().join("out/findings")).into_iter().flat_map(fs::read_to_string);
    for text in reports.chain([run.stdout, run.stderr]) {
        assert_eq!(text.lines().find(|line| line.contains("QZ")), None);
    }
}

#[test]
fn a_session_is_as_private_as_its_plan_and_the_one_that_it_borrows_from() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    fs::write(folder.join("plan.toml"), PLAN).unwrap();
    fs::write(folder.join("other.toml"), "format = 1\nscenarios_from = 'plan.toml'").unwrap();
    let open = fs::metadata(folder.join("plan.toml")).unwrap().mode() & 0o777;
    for (out, plan, mode) in [("a", "plan", 0o644), ("b", "plan", 0o600), ("c", "other", 0o640)] {
        fs::set_permissions(folder.join("plan.toml"), Permissions::from_mode(mode)).unwrap();
        for words in [format!("run {plan}.toml --out {out}"), format!("report {out}")] {
            assert_eq!(Running::start(&mut landfall_in(folder, &words)).finish().code, Some(1));
            for path in files_in(&folder.join(out)) {
                let found = fs::metadata(&path).unwrap().mode() & 0o777;
                assert_eq!(found, if mode == 0o644 { open } else { 0o600 }, "{path:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_killed_sweep_under_sudo_stays_private_and_its_user_can_judge_and_delete_it() {
    let dir = TestDir::new();
    let folder = dir.folder.path();
    unpack(folder);
    chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
    fs::set_permissions(dir.path("plan.toml"), Permissions::from_mode(0o600)).unwrap();
    let mut sweep =
        with_sudo(landfall_in(folder, "sweep plan.toml --scenario=S1 --jobs=1 --out=new/out"));
    sweep.await_line("points found");
    let history = dir.path("new/out/artifacts/P1/run-1/history.jsonl");
    eventually("an operation", || history.metadata().is_ok_and(|it| it.len() > 0));
    sweep.signal(Signal::SIGKILL);
    sweep.finish();
    for name in ["", "logs", "plan.toml", "artifacts/P1/plan.toml"] {
        assert_eq!(dir.path("new/out").join(name).metadata().unwrap().mode() & 0o077, 0, "{name}");
    }
    let finished = files_in(&dir.path("new/out/artifacts/P0"));
    assert!(finished.iter().all(|path| path.metadata().unwrap().uid() == NOBODY), "{finished:?}");

    let copy = copy_of_landfall(folder);
    let as_user = |program: &Path, words: [&str; 2]| {
        let mut command = Command::new(program);
        Running::start(command.current_dir(folder).uid(NOBODY).gid(NOBODY).args(words)).finish()
    };
    let judged = as_user(&copy, ["report", "new/out"]);
    assert!(judged.code == Some(3) && judged.stderr.is_empty(), "{judged:?}");
    let removed = as_user("rm".as_ref(), ["-rf", "new"]);
    assert!(removed.code == Some(0) && !dir.path("new").exists(), "{removed:?}");
}
