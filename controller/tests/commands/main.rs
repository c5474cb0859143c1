//! The commands as a user meets them: output, exit codes and refusals.

mod histories;
mod plans;
mod privacy;
mod scenarios;
mod sessions;
mod shards;
mod skills;
#[path = "../support/mod.rs"]
mod support;

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use landfall_testkit::{eventually, process::KillOnDrop};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use support::{
    LANDFALL, Running, TestDir, assert_refused, copy_of_landfall, etcd_plan, inject, landfall,
};

/// Ends the process's stdin, and returns its output.
fn finish(mut process: KillOnDrop) -> String {
    drop(process.stdin.take());
    std::io::read_to_string(process.stdout.take().unwrap()).unwrap()
}

#[test]
#[ignore = "needs root"]
fn a_run_that_cannot_start_says_why_and_makes_nothing() {
    let (dir, plan) = (TestDir::new(), etcd_plan("1s", ""));
    let run = |command: &mut Command| Running::start(command).finish();
    let typo = run(&mut dir.command(&plan.replace("nodes = 3", "nodse = 3")));
    assert_refused(&typo, "plan.toml:5:1: unknown field `nodse`", "correct that line");
    let absent = run(&mut dir.command(&plan.replace("  \"etcd\",", "  \"no-such-db\",")));
    assert_refused(&absent, "\"no-such-db\", which is not on PATH", "install it");
    assert_refused(&run(dir.command(&plan).arg("--scenario=S9")), "no scenario \"S9\"", "S1");

    fs::set_permissions(&dir.folder, Permissions::from_mode(0o777)).unwrap();
    let mut as_nobody = Command::new(copy_of_landfall(dir.folder.path()));
    as_nobody.current_dir(&dir.folder).args(["run", "plan.toml", "--out", "out"]).uid(65534);
    assert_refused(&run(&mut as_nobody), "needs root", "sudo");
    assert!(!dir.path("out").exists());

    fs::create_dir(dir.path("out")).unwrap();
    fs::write(dir.path("out/mine"), "kept").unwrap();
    let runnable = plan.replace("  \"etcd\",", "  \"true\",");
    assert_refused(&run(&mut dir.command(&runnable)), "out is not empty", "--out");
    let mut roundabout = Command::new(LANDFALL);
    roundabout.current_dir(&dir.folder).args(["run", "plan.toml", "--out", "out/new/.."]);
    assert_refused(&run(&mut roundabout), "is not empty", "--out");
    assert_eq!(
        (dir.read("mine").as_str(), fs::read_dir(dir.path("out")).unwrap().count()),
        ("kept", 1)
    );
}

#[test]
#[ignore = "needs root"]
fn doctor_finds_every_capability_and_cleanup_finds_nothing() {
    // With a /run of its own, `cleanup` finds no journal of another test's agent.
    let script = r#"mount -t tmpfs tmpfs /run && "$0" doctor --json && "$0" cleanup --json"#;
    let mut unshare = Command::new("unshare");
    let run = Running::start(unshare.args(["--mount", "sh", "-c", script, LANDFALL])).finish();
    assert_eq!(run.code, Some(0), "{run:?}");
    let mut outputs = serde_json::Deserializer::from_str(&run.stdout).into_iter::<Value>();
    let [doctor, cleanup] = [(); 2].map(|()| outputs.next().unwrap().unwrap());
    let probes = doctor["capabilities"].as_array().unwrap();
    assert!(probes.len() >= 4 && probes.iter().all(|probe| probe["works"] == true), "{doctor}");
    assert_eq!(cleanup["removed"], json!([]));
}

#[test]
#[ignore = "needs root"]
fn inject_drop_counts_logs_and_heals_on_ctrl_c() {
    let send = "ip link set lo up; read -r; for _ in 1 2 3; do echo >/dev/udp/127.0.0.9/9; done";
    let sender = KillOnDrop::piped(Command::new("unshare").args(["--net", "bash", "-c", send]));
    let process = format!("/proc/{}", sender.id());
    eventually("the namespace", || {
        fs::read_to_string(format!("{process}/comm")).unwrap() == "bash\n"
    });
    let mut command = Command::new(LANDFALL);
    command.args("inject drop --peer 127.0.0.9 --for 10m --json --verbose --netns".split(' '));
    let mut running = Running::start(command.arg(format!("{process}/ns/net")));
    running.await_line("armed");
    finish(sender);
    running.signal(Signal::SIGINT);

    let run = running.finish();
    assert_eq!(
        (run.code, &run.json()["landed"], &run.json()["escaped"]),
        (Some(0), &json!(3), &json!(0))
    );
    assert!(run.stderr.contains("dropped 43 bytes, peer ::ffff:127.0.0.9"), "{run:?}");
}

#[test]
#[ignore = "needs root"]
fn inject_fail_exits_0_when_it_lands_and_3_when_it_does_not() {
    let dir = TestDir::new();
    fs::write(dir.path("file"), "").unwrap();
    for (syscall, code, results) in [("fdatasync", 0, "0\n1\n0\n"), ("fsync", 3, "0\n0\n0\n")] {
        let sync = "read -r _; for _ in 1 2 3; do sync --data file 2>/dev/null; echo $?; done";
        let victim =
            KillOnDrop::piped(Command::new("sh").args(["-c", sync]).current_dir(&dir.folder));
        let mut command = Command::new(LANDFALL);
        command.args("inject fail --errno EIO --nth 2 --for 10m --syscall".split(' ')).arg(syscall);
        let mut running = Running::start(command.arg(format!("--pid={}", victim.id())));
        running.await_line("armed");
        assert_eq!(finish(victim), results);
        running.signal(Signal::SIGINT);

        let run = running.finish();
        let told = if code == 0 { "landed      1\n" } else { "0 fsync calls; 3 fdatasync calls" };
        assert!(run.code == Some(code) && run.stdout.contains(told), "{run:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn inject_refuses_what_it_cannot_aim_at() {
    assert_refused(
        &inject("drop --netns no-such --for 1s"),
        "no-such is not a network",
        "ip netns",
    );
    assert_refused(&inject("kill --pid 99999999"), "no process 99999999", "running process");
    let victim = KillOnDrop::piped(&mut Command::new("cat"));
    let fail = format!("fail --pid {} --syscall fsync --for 1s", victim.id());
    assert_refused(&inject(&format!("{fail} --errno EOI")), "not an errno", "EIO");
    assert_refused(
        &inject(&format!("{fail} --errno EIO --probability 2")),
        "probability",
        "0 to 1",
    );
    assert_eq!(inject(&format!("kill --json --pid {}", victim.id())).json()["landed"], 1);
}

#[test]
fn check_gives_a_line_per_file_and_the_worst_exit_code() {
    let folder = tempfile::TempDir::new().unwrap();
    let file = |name: &str, read: &str| {
        let path = folder.path().join(name).display().to_string();
        let history = format!(
            r#"{{"op_id":1,"process_id":1,"invoke_ts":1,"complete_ts":2,"op_type":"write","input":1}}
            {{"op_id":2,"process_id":1,"invoke_ts":3,"complete_ts":4,"op_type":"read","output":{read}}}"#
        );
        fs::write(&path, history).unwrap();
        path
    };
    let (good, bad, broken) = (file("good", "1"), file("bad", "null"), file("broken", "?"));
    assert_eq!(landfall(&["check", &good, "--model", "register"]).code, Some(0));

    let run = landfall(&["check", &bad, &good, "--model", "register", "--json"]);
    let lines: Vec<Value> =
        run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((run.code, lines.len()), (Some(1), 2));
    assert_eq!(
        (&lines[0]["result"], &lines[0]["anomalies"]),
        (&json!("invalid"), &json!(["stale-read"]))
    );
    assert_eq!((&lines[1]["result"], &lines[1]["file"]), (&json!("valid"), &json!(good)));

    let run = landfall(&["check", &broken, "--model", "register"]);
    assert!(run.code == Some(2) && run.stderr.contains("line 2"), "{run:?}");
}

#[test]
fn an_exported_history_can_be_piped_into_check() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let history = r#"{"op_id":1,"process_id":1,"invoke_ts":1,"complete_ts":2,"op_type":"read","key":"k","output":5}"#;
    fs::write(&file, history).unwrap();
    let mut export = KillOnDrop::piped(Command::new(LANDFALL).arg("export").arg(file.path()));
    let mut check = Command::new(LANDFALL);
    check
        .args(["check", "-", "--model", "register", "--json"])
        .stdin(export.stdout.take().unwrap());
    let run = Running::start(&mut check).finish();
    assert_eq!((run.code, &run.json()["violations"][0]["key"]), (Some(1), &json!("k")));

    let unfit = landfall(&["check", "-", "--model", "mutex", "--consistency", "serializable"]);
    assert!(
        unfit.code == Some(2) && unfit.stderr.contains("choose one of: linearizable"),
        "{unfit:?}"
    );
}
