//! A cluster that runs already, under a real systemd.

use std::{fs, process::Stdio};

use landfall_protocol::{Adoption, Connection, Fault, Nanos, Service, Target};
use landfall_testkit::eventually;
use nix::sys::signal::Signal;

use crate::{
    machines::{Host, Site},
    runs::{Run, THREE, on_host, scenario},
    support::{LANDFALL, assert_refused, number, scenarios_to_try},
};

const ONE: &str = "{ host = 'h1' }";
const KILL_FOR_LONG: &str = "{ kind = 'kill', target = 'n1', at = '200ms', for = '10m' }";

/// With a unit `needy` that requires etcd's, on each host.
fn etcd_site(count: usize, restart: &str, before_start: fn(&Host)) -> Site {
    let site = Site::with_systemd(count);
    let peers = site.hosts().iter().map(|it| format!("{}=http://{}:2380", it.name(), it.address()));
    let peers = Vec::from_iter(peers).join(",");
    for host in site.hosts() {
        let (name, at, etcd) = (host.name(), host.address(), host.shell("command -v etcd"));
        let unit = format!(
            "[Service]\nRestart={restart}\nRestartSec=500ms\nExecStart={etcd} --name {name} --data-dir /var/lib/etcd \
             --initial-cluster {peers} --listen-peer-urls http://{at}:2380 \
             --initial-advertise-peer-urls http://{at}:2380 --listen-client-urls http://{at}:2379 \
             --advertise-client-urls http://{at}:2379\n"
        );
        fs::write(host.path("/etc/systemd/system/etcd.service"), unit).unwrap();
        let needy = "[Unit]\nRequires=etcd.service\n[Service]\nExecStart=/bin/sleep 1000\n";
        fs::write(host.path("/etc/systemd/system/needy.service"), needy).unwrap();
        host.start_agent();
        host.shell("mkdir -m 700 /var/lib/etcd");
        before_start(host);
        host.shell("systemctl start needy");
    }
    site.hosts().iter().for_each(|host| eventually("etcd listens", || host.listens_on(2379)));
    site
}

fn main_pid(host: &Host, unit: &str) -> String {
    host.shell(&format!("systemctl show --value -p MainPID {unit}"))
}

#[test]
#[ignore = "needs root, sshd, systemd and etcd"]
fn the_etcd_example_runs_on_units_and_leaves_them_running() {
    let site = etcd_site(3, "on-abnormal", |host| {
        host.shell(&format!("{} volume create /var/lib/etcd --size 512MiB", LANDFALL));
    });
    let run = Run::of(&site, "units.toml", THREE, None);
    let some = scenarios_to_try(&["--scenario=S1", "--scenario=S5", "--scenario=S6"]);
    let session = run.start_with(site.command(LANDFALL), some).finish();
    let report = session.json();
    for one in report["scenarios"].as_array().unwrap() {
        let is_as_planned = match one["id"].as_str().unwrap() {
            "S6" => {
                one["verdict"] == "INCONCLUSIVE-env"
                    && one["reason"].to_string().contains("`arguments`")
            }
            _ => one["verdict"] == "PASS-smoke" || one["control"]["met"] == true,
        };
        assert!(is_as_planned, "{}: {}\n{}", one["id"], one["reason"], session.stderr);
    }
    // Its witness is a line from the journal.
    assert!(scenario(&session, "PASS-smoke")["faults"][0]["witnesses"][0]["seen"].is_object());
    for host in site.hosts() {
        assert!(host.listens_on(2379) && main_pid(host, "needy") != "0");
        host.shell(&format!("systemctl stop etcd && {} volume remove /var/lib/etcd", LANDFALL));
    }
}

#[test]
#[ignore = "needs root, sshd, systemd and etcd"]
fn a_unit_stays_down_for_its_fault() {
    let site = etcd_site(1, "always", |_| ());
    let faults = "{ kind = 'kill', target = 'n1', at = '300ms', for = '1s' },
        { kind = 'stop', target = 'n1', at = '4s', for = '1s' },
        { kind = 'restart', target = 'n1', at = '7s' }";
    let session = Run::of(&site, "units.toml", ONE, Some(("8s", faults))).start(&site).finish();
    scenario(&session, "PASS-smoke");
    assert_ne!(main_pid(site.host(1), "needy"), "0");
}

/// Makes seven syncs in each life, and notes each result. A later life first idles for as long as
/// `/tmp/pause` says, and then stays.
const SYNCER: &str = "import os, time
is_first = not os.path.exists('/tmp/f')
while not os.path.exists('/tmp/pause'): time.sleep(0.01)
time.sleep(0 if is_first else int(open('/tmp/pause').read()))
file = os.open('/tmp/f', os.O_CREAT | os.O_WRONLY)
for _ in range(7):
    try: result = os.fsync(file) or 'o'
    except OSError: result = 'x'
    print(result, end='', file=open('/tmp/results', 'a'))
time.sleep(0 if is_first else 600)
";

#[test]
#[ignore = "needs root, sshd and systemd"]
fn a_fault_follows_a_restart_and_is_proven_only_if_the_unit_did_no_work_without_it() {
    let site = etcd_site(1, "always", |_| ());
    let host = site.host(1);
    fs::write(host.path("/tmp/syncer.py"), SYNCER).unwrap();
    let unit = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nExecStart=/usr/bin/python3 -B /tmp/syncer.py\n";
    fs::write(host.path("/etc/systemd/system/syncer.service"), unit).unwrap();
    let results = || fs::read_to_string(host.path("/tmp/results")).unwrap_or_default();
    let through_a_restart = |options: &str, pause: u32| {
        host.shell("rm -f /tmp/f /tmp/pause /tmp/results && systemctl start syncer");
        let words = format!("inject fail --unit syncer --syscall fsync --errno EIO {options}");
        let mut running = on_host(&site, "h1", &words);
        running.await_line("armed");
        host.shell(&format!("echo {pause} > /tmp/next && mv /tmp/next /tmp/pause"));
        eventually("both lives have synced", || results().len() == 14);
        running.signal(Signal::SIGINT);
        let evidence = running.finish().json();
        host.shell("systemctl stop syncer");
        assert_eq!(number(&evidence["landed"]), results().matches('x').count() as u64);
        evidence
    };

    let idle = through_a_restart("--count 10 --for 1m", 3);
    assert!(idle["proven"] == true && results() == "xxxxxxxxxxoooo", "{}: {idle}", results());
    assert!(idle["caveats"].to_string().contains("was started meanwhile"), "{idle}");
    let busy = through_a_restart("--for 1m", 0);
    assert!(busy["proven"] == false || !results().contains('o'), "{}: {busy}", results());
}

#[test]
#[ignore = "needs root, sshd, systemd and etcd"]
fn a_start_that_fails_at_once_is_an_exit_whoever_makes_the_next() {
    let site = etcd_site(1, "always", |_| ());
    let (host, unit) = (site.host(1), "/etc/systemd/system/etcd.service");
    let once = "ExecStart=/bin/sh -c 'rm /tmp/stale && exit 1; exec \"$$0\" \"$$@\"' ";
    let text = fs::read_to_string(host.path(unit)).unwrap().replace("ExecStart=", once);
    fs::write(host.path(unit), text).unwrap();
    host.shell("systemctl daemon-reload && touch /tmp/stale");
    let kill = "{ kind = 'kill', target = 'n1', at = '300ms', for = '100ms' }";
    let session = Run::of(&site, "units.toml", ONE, Some(("2s", kill))).start(&site).finish();
    let reason = scenario(&session, "INCONCLUSIVE-oracle-too-weak")["reason"].to_string();
    assert!(reason.contains("no fault explains that n1 "), "{reason}");
}

#[test]
#[ignore = "needs root, sshd, systemd and etcd"]
fn a_killed_unit_is_started_again_when_its_controller_dies_or_freezes() {
    let site = etcd_site(1, "no", |_| ());
    let host = site.host(1);
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        let run = Run::of(&site, "units.toml", ONE, Some(("11m", KILL_FOR_LONG)));
        let mut running = run.start(&site);
        running.await_line("n1 was killed by signal 9");
        let second = Run::of(&site, "units.toml", ONE, Some(("1s", ""))).start(&site).finish();
        assert_refused(&second, "etcd.service is in use by another", "wait");
        assert_eq!(main_pid(host, "etcd"), "0");
        running.signal(signal);
        eventually("etcd is back", || host.listens_on(2379));
        drop(running);
        eventually("the agent has let go", || !host.path("/run/landfall").exists());
    }
}

#[test]
#[ignore = "needs root, sshd, systemd and etcd"]
fn a_unit_that_stops_only_after_its_lease_has_lapsed_is_started_again() {
    let site = etcd_site(1, "no", |host| {
        let unit = host.path("/etc/systemd/system/etcd.service");
        let slow = "ExecStart=/bin/sh -c 'trap \"touch /tmp/asked; sleep 5\" TERM; \"$$0\" \"$$@\" & wait' ";
        fs::write(&unit, fs::read_to_string(&unit).unwrap().replace("ExecStart=", slow)).unwrap();
    });
    let (host, stop) = (site.host(1), KILL_FOR_LONG.replace("kill", "stop"));
    let (first, run) =
        (main_pid(host, "etcd"), Run::of(&site, "units.toml", ONE, Some(("11m", &stop))));
    let running = run.start(&site);
    eventually("the signal", || host.path("/tmp/asked").exists());
    running.signal(Signal::SIGSTOP);
    eventually("a new process", || !["0", &first].contains(&&*main_pid(host, "etcd")));
    drop(running);
    eventually("the agent has let go", || !host.path("/run/landfall").exists());
}

#[test]
#[ignore = "needs root, sshd, systemd and etcd"]
fn a_start_spares_a_unit_that_is_back_already_and_a_restart_does_not() {
    let site = etcd_site(1, "no", |_| ());
    let host = site.host(1);
    let mut bridge = host.command("landfall-agent");
    let bridge = bridge.arg("bridge").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut bridge = bridge.spawn().unwrap();
    let (reader, writer) = (bridge.stdout.take().unwrap(), bridge.stdin.take().unwrap());
    let agent = Connection::open(reader, writer, drop).unwrap();
    let service = Service::Unit("etcd".into());
    agent.adopt(Adoption { node: "n1".into(), service, data: None, log: None }).unwrap();

    let first = main_pid(host, "etcd");
    for (fault, is_spared) in [(Fault::Start, true), (Fault::Restart, false)] {
        let fault = [agent.prepare(Target::Node("n1".into()), fault).unwrap()];
        agent.arm(&fault, Nanos::MAX).unwrap();
        eventually("its end", || agent.are_over(&fault).unwrap());
        assert_eq!(agent.heal(&fault).unwrap()[0].landed, 1);
        assert_eq!(main_pid(host, "etcd") == first, is_spared);
    }
    drop(agent);
    bridge.wait().unwrap();
}

#[test]
#[ignore = "needs root, sshd, systemd and etcd"]
fn a_plan_cannot_lead_the_agent_to_other_files_or_units() {
    let site = etcd_site(1, "no", |_| ());
    let host = site.host(1);
    host.shell(
        "mkdir /srv/other && echo precious >/srv/other/file && ln -s /srv/other /var/lib/etcd/link",
    );
    host.shell("ln -s /etc/shadow /var/log/etcd.log && systemd-run --unit passing sleep 1000");
    let flip =
        "{ kind = 'bit-flip', target = 'n1', path = '**/file', at = '100ms', for = '100ms' }";
    let run = |keys: &str| {
        Run::of(&site, "units.toml", &format!("{{ host = 'h1', {keys} }}"), Some(("500ms", flip)))
            .start(&site)
            .finish()
    };
    for data in ["/srv/other", "/var/lib/etcd/link", "/var/lib"] {
        let reason =
            scenario(&run(&format!("data = '{data}'")), "INCONCLUSIVE-env")["reason"].to_string();
        assert!(reason.contains("the files of n1 are out of reach"), "{reason}");
    }
    scenario(&run("data = '/var/lib/etcd'"), "INCONCLUSIVE-fault-not-proven");
    assert_eq!(host.shell("cat /srv/other/file"), "precious");
    assert_refused(&run("log = '/etc/shadow'"), "it lies elsewhere", "/var/log");
    assert_refused(&run("log = '/var/log/etcd.log'"), "symbolic links", "/var/log");
    assert_refused(&run("unit = 'passing'"), "is removed when it ends", "unit file");
    assert_refused(&run("unit = 'absent'"), "there is no unit absent", "list-units");
    assert_refused(&run("unit = 'etc*'"), "cannot name a unit", "letters");
}

#[test]
#[ignore = "needs root, sshd, systemd and etcd"]
fn a_log_file_is_followed_through_its_rotation() {
    let site = etcd_site(1, "no", |host| drop(host.shell("echo old >/var/log/etcd.log")));
    let script = "echo one >>$0; mv $0 $0.1; echo two >$0; sleep 0.2";
    let rotate = format!(
        "{{ kind = 'command', target = 'n1', run = ['sh', '-c', '{script}', '/var/log/etcd.log'], \
         at = '200ms', for = '1s', witness = {{ log = 'two', on = 'target' }} }}"
    );
    let run = Run::of(
        &site,
        "units.toml",
        "{ host = 'h1', log = '/var/log/etcd.log' }",
        Some(("1500ms", &rotate)),
    );
    scenario(&run.start(&site).finish(), "PASS-smoke");
    let log = run.read("logs/S1/run-1/n1.log");
    let texts = log.lines().map(|line| line.split_once(' ').unwrap().1);
    assert_eq!(Vec::from_iter(texts.filter(|text| text.len() == 3)), ["one", "two"]);
}
