//! The Compose example, against real containers.

use std::{fs, process::Command};

use landfall_testkit::eventually;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{
    Finished, Running, TestDir, assert_refused, etcd_scenario, inject, landfall, number,
    scenarios_to_try,
};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/compose");
const NAME: &str = "landfall-test";

struct Project {
    dir: TestDir,
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn docker(words: &str) -> String {
    output(Command::new("docker").args(words.split(' ')))
}

fn compose(words: &str) -> Command {
    let mut command = Command::new("docker-compose");
    command.current_dir(EXAMPLE).env("IMAGE", NAME).args(["-p", NAME]).args(words.split(' '));
    command
}

fn container(service: &str) -> String {
    let labels =
        format!("label=com.docker.compose.project={NAME} -f label=com.docker.compose.service");
    docker(&format!("ps -aq -f {labels}={service}"))
}

fn runs(container: &str) -> bool {
    docker(&format!("inspect -f {{{{.State.Pid}}}} {container}")) != "0"
}

impl Project {
    fn up() -> Self {
        let project = Self { dir: TestDir::new() };
        output(Command::new(format!("{EXAMPLE}/build-image")).arg(NAME));
        output(&mut compose("up -d"));
        project
    }

    /// Without `faults` it has the etcd example's scenarios.
    fn start(&self, faults: Option<(&str, &str)>, options: &[&str]) -> Running {
        let plan = fs::read_to_string(format!("{EXAMPLE}/plan.toml")).unwrap();
        let plan = plan.replace("project = \"etcd\"", &format!("project = {NAME:?}"));
        let plan = match faults {
            Some((duration, faults)) => {
                plan.replace("scenarios_from", "#") + &etcd_scenario(duration, faults)
            }
            None => plan.replace("../etcd", &format!("{EXAMPLE}/../etcd")),
        };
        _ = fs::remove_dir_all(self.dir.path("out"));
        Running::start(self.dir.command(&plan).arg("--json").args(options))
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        _ = compose("down -v -t 0 --rmi all").output();
    }
}

fn verdicts(session: &Finished) -> Vec<(Value, Value)> {
    let all = session.json()["scenarios"].as_array().unwrap().clone();
    all.into_iter().map(|mut one| (one["verdict"].take(), one["reason"].take())).collect()
}

#[test]
#[ignore = "needs root, Docker and etcd"]
fn the_etcd_example_runs_on_containers_and_leaves_them_running() {
    let project = Project::up();
    let containers = ["n1", "n2", "n3"].map(container);
    let some = scenarios_to_try(&["--scenario=S1", "--scenario=S5"]);
    let session = project.start(None, some).finish();
    let all = session.json()["scenarios"].as_array().unwrap().clone();
    assert!(all.len() >= 2, "{}", session.stderr);
    for one in all {
        let is_left_out =
            |why| one["verdict"] == "INCONCLUSIVE-env" && one["reason"].to_string().contains(why);
        let is_as_planned = match one["id"].as_str().unwrap() {
            "S5" => is_left_out("is not a volume that Landfall made"),
            "S6" => is_left_out("`arguments` cannot apply"),
            _ => one["verdict"] == "PASS-smoke" || one["control"]["met"] == true,
        };
        assert!(is_as_planned, "{}: {}\n{}", one["id"], one["reason"], session.stderr);
    }

    // Docker would start a killed container at once. The delay has to find the new namespace.
    docker(&format!("update --restart always {}", containers.join(" ")));
    let faults = "{ kind = 'delay', target = 'n1', by = '5ms', at = '100ms', for = '5s' },
        { kind = 'kill', target = 'n1', at = '500ms', for = '1500ms' }";
    let session = project.start(Some(("6s", faults)), &[]).finish();
    let [delay, kill] = &session.json()["scenarios"][0]["faults"].as_array().unwrap().clone()[..]
    else {
        panic!()
    };
    assert!(number(&delay["last_hit_at"]) > number(&kill["armed_at"]) + 2_500_000_000, "{delay}");
    // Whether etcd is at work before the delay is back is a race.
    let (told_in, code) = if delay["proven"] == true { ("caveats", 0) } else { ("gaps", 3) };
    assert!(delay[told_in].to_string().contains("n1 was started meanwhile"), "{delay}");
    assert_eq!(session.code, Some(code), "{:?}\n{}", verdicts(&session), session.stderr);

    let faults = "{ kind = 'limit', target = 'n3', cpu = '1%', at = '100ms', for = '1500ms' },
        { kind = 'kill', target = 'n3', at = '1s', for = '800ms' }";
    let limited = project.start(Some(("2s", faults)), &[]).finish();
    assert_eq!(
        limited.json()["scenarios"][0]["faults"][0]["proven"],
        true,
        "{:?}",
        verdicts(&limited)
    );

    let kill = "{ kind = 'kill', target = 'n2', at = '100ms', for = '10m' }";
    let mut running = project.start(Some(("11m", kill)), &[]);
    running.await_line("fault 1 armed");
    eventually("n2 is down", || !runs(&containers[1]));
    running.signal(Signal::SIGKILL);
    running.finish();
    eventually("all run", || containers.iter().all(|it| runs(it)));
    assert_eq!(["n1", "n2", "n3"].map(container), containers);

    let members = format!("--service {NAME}/n1 --service {NAME}/n2 --service {NAME}/n3");
    let cut = inject(&format!("partition {members} --shape isolate --target {NAME}/n3 --for 2s"));
    assert_eq!(cut.code, Some(0), "{cut:?}");
    assert_refused(
        &inject("pause --container no-such-thing --for 1s"),
        "no container",
        "docker ps",
    );

    let etcd = "/etcd --listen-peer-urls http://127.0.0.1:1 --listen-client-urls http://127.0.0.1:2 \
        --advertise-client-urls http://127.0.0.1:2";
    let sidecar =
        docker(&format!("run -d --rm --network container:{} {NAME} {etcd}", containers[0]));
    let refusals = [&sidecar, &containers[0]].map(|it| inject(&format!("kill --container {it}")));
    docker(&format!("rm -f {sidecar}"));
    assert_refused(&refusals[0], "is removed when it ends", "pause");
    assert_refused(&refusals[1], "lends its network", "pause");

    // Its owner may take a cluster down at any time, and nothing is then left to undo.
    let mut running = project.start(Some(("10m", "")), &[]);
    running.await_line("workload started");
    docker(&format!("rm -f {}", containers[2]));
    running.signal(Signal::SIGKILL);
    running.finish();
    assert_eq!(landfall(&["cleanup"]).code, Some(0));
}
