//! How nodes come into being, who they run as, and what is shown when they do not start.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use nix::sys::signal::Signal;

use crate::{
    SOUND, Toy, assert_verdict, run,
    support::{Running, TestDir},
};

/// The example's server and driver, where any user can read them.
fn open_folder() -> TestDir {
    let dir = TestDir::new();
    fs::set_permissions(&dir.folder, fs::Permissions::from_mode(0o755)).unwrap();
    for name in ["server.py", "driver.py"] {
        fs::copy(format!("../examples/stdio/{name}"), dir.path(name)).unwrap();
    }
    dir
}

const PLAN: &str = r#"format = 1
    claim = [{ id = 'C1', category = 'safety', text = 'It works.' }]
    [cluster]
    observe = false
    files.'etc/greeting' = '{name} is {role} at {ip}'
    setup = ['sh', '-ec', 'cat etc/greeting; echo " as $(id -u)"; test ! -e made; touch made']
    init = { on = 'n2', run = ['sh', '-c', 'echo init on {name} for {peers.data} as $(id -u)'] }
    [[cluster.role]]
    name = 'data'
    nodes = 1
    start = ['sh', '-c', 'echo start "$*" as $(id -u); exec /usr/bin/python3 {folder}/server.py {ip}', '-']
    first_arguments = ['fresh']
    [[cluster.role]]
    name = 'watcher'
    nodes = 1
    clients = false
    user = 'root'
    start = ['/usr/bin/python3', '{folder}/server.py', '{ip}']
    [[cluster.action]]
    name = 'look'
    on = 'data'
    run = ['sh', '-ec', 'touch note {data}/note; echo action as $(id -u)']
    [[cluster.action]]
    name = 'renew'
    on = 'watcher'
    change = 'replace'
    [[scenario]]
    id = 'S1'
    name = 'toy'
    falsifies = ['C1']
    checkers = ['linearizable']
    workload = { driver = 'stdio', model = 'register', mix = { read = 1, write = 1 }, options.run = ['sh', '-c', 'echo driver as $(id -u) >/dev/stderr; exec /usr/bin/python3 -B driver.py'] }
    oracle = [{ kind = 'final-state', run = ['sh', '-c', 'id -u >/dev/stdout'], equals = '4321' }]
    budget.smoke.duration = '2s'
    action = [{ name = 'look', at = '200ms' }, { name = 'renew', at = '200ms' }]
    fault = [
        { kind = 'power-loss', target = 'data', at = '1s', for = '100ms' },
        { kind = 'command', target = 'n1', run = ['id', '-u'], at = '500ms', for = '400ms', witness = { log = '4321', on = 'command' } }]"#;

#[test]
#[ignore = "needs root"]
fn all_runs_as_whoever_ran_sudo_and_a_node_is_set_up_once_for_each_disk() {
    let dir = open_folder();
    let mut command = dir.command(PLAN);
    command.arg("--json").env("SUDO_UID", "4321").env("SUDO_GID", "4321");
    assert_verdict(&Running::start(&mut command).finish(), "PASS-smoke", "faults proven: 2");
    for (log, wanted) in [
        ("setup-n1", &["n1 is data at 10.77.0.1 as 4321"][..]),
        ("setup-n2", &["n2 is watcher at 10.77.0.2 as 0"; 2]),
        ("n1", &["start fresh as 4321", "start as 4321"]),
        ("init", &["init on n2 for 10.77.0.1 as 0"]),
        ("action-1-n1", &["action as 4321"]),
    ] {
        let text = dir.read(&format!("logs/S1/run-1/{log}.log"));
        let lines = text.lines().filter(|line| line.contains(" as "));
        let lines = Vec::from_iter(
            lines.map(|line| Vec::from_iter(line.split_whitespace().skip(1)).join(" ")),
        );
        assert_eq!(lines, wanted);
    }
    let drivers = dir.read("logs/S1/run-1/driver.log");
    assert!(
        drivers.lines().count() > 1 && drivers.lines().all(|line| line == "driver as 4321"),
        "{drivers}"
    );
}

#[test]
#[ignore = "needs root"]
fn a_cluster_that_does_not_start_shows_the_cause() {
    for (more, cause) in [
        ("cluster.setup = ['sh', '-c', 'echo no room for {name}; exit 4']", "| no room for n1"),
        ("cluster.init.run = ['sh', '-c', 'echo no quorum >&2; exit 1']", "| no quorum"),
        ("cluster.start = ['sh', '-c', 'seq 99; echo bad option; exit 1']", "| bad option"),
        ("cluster.user = 'no-such-user'", "no user \"no-such-user\""),
    ] {
        Toy { more, ..SOUND }.expect("NOT-RUN", cause);
    }
    let (dir, plan) = (
        TestDir::new(),
        SOUND.plan().replace("'toy.py', 'driver'", "'-c', 'import no_such_client'"),
    );
    assert_verdict(&run(&dir, &plan, &[]), "NOT-RUN", "| ModuleNotFoundError");
}

#[test]
#[ignore = "needs root"]
fn a_cluster_is_kept_after_a_failure_or_on_request_until_ctrl_c_or_its_time_is_up() {
    assert!(!run(&TestDir::new(), &SOUND.plan(), &["--keep"]).stderr.contains("is kept"));
    let brief = run(&TestDir::new(), &SOUND.plan(), &["--keep=always", "--keep-for=200ms"]);
    assert!(brief.stderr.contains("is kept for 200ms"));
    assert_verdict(&brief, "PASS-smoke", "");

    let dir = TestDir::new();
    let mut kept = Running::start(
        dir.command(&Toy { server: "stale", ..SOUND }.plan()).args(["--keep", "--json"]),
    );
    let mut shell = String::new();
    kept.await_line_where("a shell", |line| {
        line.split_once("sudo ").map(|(_, it)| shell = it.into()).is_some()
    });
    let beside =
        Command::new("sh").args(["-c", &format!("{shell} sh -c 'ls; ss -ltn'")]).output().unwrap();
    let seen = String::from_utf8(beside.stdout).unwrap();
    assert!(seen.contains("writes.jsonl") && seen.contains("10.77.0.1:7000"), "{seen}");
    kept.signal(Signal::SIGINT);
    let ended = kept.finish();
    assert!(
        ended.code == Some(1)
            && ended.json()["scenarios"][0]["verdict"].as_str().unwrap().starts_with("FAIL"),
        "{ended:?}"
    );
}

#[test]
#[ignore = "needs root"]
fn a_power_loss_at_the_first_start_keeps_the_set_up_and_a_spare_keeps_no_crash_state_from_being_tried()
 {
    let more = "cluster.volume.filesystem = 'ext4'\ncluster.files.marker = 'set up'
        fault = [{ kind = 'power-loss', target = 'all', at = 'start-up', when = { log = 'serving' }, for = '100ms' }]
        oracle = [{ kind = 'final-state', run = ['cat', '{data}/marker'], equals = 'set up' }]";
    Toy { more, ..SOUND }.expect("PASS-smoke", "faults proven: 1");
    let more = "cluster.spares = 1\ncrash_states.count = 3\nfault = [{ kind = 'power-loss', target = 'all', at = '400ms', for = '100ms' }]";
    let dir = TestDir::new();
    assert_verdict(
        &run(
            &dir,
            &Toy { more, ..SOUND }.plan().replace("'none', '{ip}'", "'compacting', '{ip}'"),
            &[],
        ),
        "PASS-smoke",
        "",
    );
    assert!(dir.read("artifacts/S1/run-1/events.jsonl").contains("exploring"));
}
