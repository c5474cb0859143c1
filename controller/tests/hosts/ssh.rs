//! Nodes that Landfall starts on hosts, and the way there.

use std::{fs, io::Write, time::Duration};

use landfall_testkit::{TIMEOUT, eventually, process::signal};
use nix::sys::signal::Signal;

use crate::{
    machines::{Host, Site, checkout, stdout_of},
    runs::{Run, THREE, on_host, scenario},
    support::{LANDFALL, assert_refused, number, scenarios_to_try},
};

const ISOLATE_FOR_LONG: &str = "{ kind = 'isolate', target = 'n1', at = '200ms', for = '10m' }";

fn leftovers(host: &Host) -> String {
    host.shell("find /run /tmp /var/tmp -maxdepth 1 -name 'landfall*' ! -name '*.sock'")
}

fn with_agents(count: usize) -> Site {
    let site = Site::new(count);
    site.hosts().iter().for_each(|host| _ = host.start_agent());
    site
}

#[test]
#[ignore = "needs root, sshd and etcd"]
fn the_etcd_example_runs_on_three_hosts_however_each_is_reached() {
    let site = Site::new(3);
    site.host(1).start_agent();
    site.host(3).install_agent();
    let mut config = fs::File::options().append(true).open(site.ssh_config()).unwrap();
    writeln!(config, "Host h3\n  ProxyJump h1").unwrap();
    // The stand-ins share one clock, so two are made to seem to have their own.
    let skewed = |host: &str, seconds: i32| {
        let (script, config) =
            (checkout().join("controller/tests/hosts/skew.py"), site.ssh_config());
        format!(
            "{{ host = '{host}', ssh = ['python3', {script:?}, '{seconds}', 'ssh', '-F', {config:?}] }}"
        )
    };
    let nodes = format!(
        "{}, {{ host = 'admin@h2', sudo = true }}, {}",
        skewed("h1", -20),
        skewed("h3", 86_400)
    );
    let (run, command) = (Run::of(&site, "plan.toml", &nodes, None), site.command(LANDFALL));
    let session =
        run.start_with(command, scenarios_to_try(&["--scenario=S1", "--scenario=S5"])).finish();
    assert_eq!(session.code, Some(0), "{}\n{:.2000}", session.stderr, session.stdout);

    let report = session.json();
    let agents = report["session"]["hosts"].as_array().unwrap().iter().map(|host| &host["agent"]);
    assert_eq!(Vec::from_iter(agents), ["serving", "temporary", "private"]);
    let first = scenario(&session, "PASS-smoke");
    let hosts = first["runs"][0]["hosts"].as_array().unwrap();
    assert!(hosts.len() == 3 && hosts.iter().all(|host| number(&host["clock_error"]) > 0));
    let markdown = run.read("findings/report.md");
    assert!(first["faults"][0]["spread"].is_u64() && markdown.contains("spread across hosts"));
    assert!(markdown.contains("clock error"));
    // Each host has timed its own part, and all fall between the controller's own events.
    let events = run.read("artifacts/S1/run-1/events.jsonl");
    let time_of = |name: &str| {
        let line = events.lines().find(|line| line.contains(name)).unwrap();
        number(&serde_json::from_str::<serde_json::Value>(line).unwrap()["at"])
    };
    let during = time_of("workload_started")..time_of("fault_healed");
    for part in first["faults"][0]["parts"].as_array().unwrap() {
        let times = ["armed_at", "ended_at"].map(|time| number(&part["evidence"][time]));
        assert!(during.contains(&times[0]) && times[1] < time_of("workload_ended"), "{part}");
    }
    assert!(number(&hosts[2]["clock_error"]) >= 2_000_000, "half its round trip: {hosts:?}");
    let scenarios = report["scenarios"].as_array().unwrap();
    let power_loss = scenarios.iter().find(|it| it["id"] == "S5").unwrap()["reason"].to_string();
    assert!(power_loss.contains("crash states recovered"), "{power_loss}");
    for host in site.hosts() {
        assert_eq!(leftovers(host), "");
        assert!(!host.listens_on(2379));
        assert!(host.shell("cat /var/log/landfall-agent.jsonl").contains("\"arm\""));
    }
}

#[test]
#[ignore = "needs root, sshd and etcd"]
fn an_agent_that_dies_or_falls_silent_ends_the_run_and_the_other_hosts_heal() {
    for (is_killed, told) in [(true, "on h2, "), (false, "h2 was silent for 6 s")] {
        let site = with_agents(3);
        let run = Run::of(&site, "plan.toml", THREE, Some(("11m", ISOLATE_FOR_LONG)));
        let mut running = run.start(&site);
        running.await_line("fault 1 armed");
        if is_killed {
            let agent = site.host(2).agent_pid().unwrap();
            signal(agent, Signal::SIGKILL);
        } else {
            stdout_of(&site.command("ip").args(["link", "set", "h2", "down"]).output().unwrap());
        }
        let session = running.finish();
        let reason = scenario(&session, "INCONCLUSIVE-fault-not-proven")["reason"].to_string();
        assert!(session.code == Some(3) && reason.contains(told), "{reason}");
        for host in [site.host(1), site.host(3)] {
            assert!(leftovers(host).is_empty() && !host.listens_on(2379));
        }
        if is_killed {
            eventually("the watchdog has cleaned up", || leftovers(site.host(2)).is_empty());
        } else {
            signal(site.host(2).agent_pid().unwrap(), Signal::SIGKILL);
        }
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn the_control_connection_outlasts_arp_entries_in_a_total_partition() {
    let site = with_agents(2);
    let short_timers =
        "ntable change name arp_cache dev eth0 base_reachable 200 delay_probe 100 retrans 100";
    site.host(1).shell(&format!("ip {short_timers}"));
    // Only a connection that is to fail gets a short timeout.
    let connects_within = |timeout: Duration| {
        let seconds = timeout.as_secs_f64();
        let script =
            format!("import socket; socket.create_connection(('10.88.0.1', 22), {seconds})");
        site.host(2).run(&["python3", "-c", &script]).status.success()
    };
    assert!(connects_within(TIMEOUT));
    // For longer than the lease too, which only heartbeats that arrive can renew.
    let words = "inject drop --netns /proc/self/ns/net --allow-host-network --for 5s";
    let mut running = on_host(&site, "h1", words);
    running.await_line("armed");
    assert!(!connects_within(Duration::from_millis(500)));
    site.host(1).shell("ip neighbour flush all");
    let evidence = running.finish().json();
    assert!(evidence["proven"] == true && evidence["lapsed_at"].is_null(), "{evidence}");
    assert!(
        number(&evidence["by_peer"]["10.88.0.2"]) > 0
            && evidence["by_peer"]["10.88.0.254"].is_null()
    );
    assert!(evidence["caveats"].to_string().contains("10.88.0.254, where the controller is"));
    assert!(connects_within(TIMEOUT));
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_cannot_be_used_is_refused_with_its_cause_before_anything_is_made() {
    let site = Site::new(1);
    let refusal =
        |node: &str| Run::of(&site, "plan.toml", node, Some(("1s", ""))).start(&site).finish();
    assert_refused(&refusal("{ host = 'h1', upload = false }"), "h1 has no agent", "install-agent");
    assert_refused(&refusal("{ host = 'stranger@h1' }"), "Permission denied", "without a prompt");
    assert_refused(&refusal("{ host = 'h1; id' }"), "cannot name a host", "as for ssh");
    site.host(1).install_agent();
    assert_refused(&refusal("{ host = 'guest@h1' }"), "needs root", "sudo");
    assert_refused(&refusal("{ host = 'guest@h1', sudo = true }"), "password is required", "sudo");
    assert_eq!(leftovers(site.host(1)), "");
}

#[test]
#[ignore = "needs root and sshd"]
fn any_command_can_carry_the_connection_and_a_group_needs_no_root() {
    let site = Site::new(1);
    site.host(1).shell("groupadd testers && usermod -aG testers guest");
    let agent = site.host(1).start_agent_with(&["--group", "testers"]);
    assert_eq!(on_host(&site, "guest@h1", "volume list").finish().code, Some(0));
    assert_refused(
        &on_host(&site, "admin@h1", "volume list").finish(),
        "cannot reach an agent",
        "group",
    );

    let via = format!("{{ via = ['nsenter', '--all', '--target', '{agent}'] }}");
    let kill = "{ kind = 'kill', target = 'n1', at = '500ms', for = '100ms' }";
    let run = Run::of(&site, "plan.toml", &via, Some(("1s", kill)));
    scenario(&run.start(&site).finish(), "PASS-smoke");
}
