//! The cluster as its administrator sees it, and `landfall` as a tester runs it.

use std::{
    env,
    io::Write,
    process::{Command, Stdio},
    time::Duration,
};

use landfall_testkit::eventually_within;
use serde_json::{Value, json};

use crate::support::{Finished, LANDFALL, Running};

/// Waits for an event on the node, which is emulated. Each look takes from its processor.
#[track_caller]
pub fn slowly(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_within(Duration::from_mins(4), what, || {
        let has_come = holds();
        std::thread::sleep(Duration::from_secs((!has_come).into()));
        has_come
    });
}

#[track_caller]
pub fn kubectl(words: &str) -> String {
    output(Command::new("kubectl").args(words.split(' ')))
}

#[track_caller]
pub fn on_node(script: &str) -> String {
    output(Command::new("on-node").arg(script))
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn apply(object: &Value) {
    let mut kubectl = Command::new("kubectl");
    let mut child = kubectl.args(["apply", "-f", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(object.to_string().as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}

/// With no more rights than the chart gives.
pub fn as_tester(command: &mut Command) -> &mut Command {
    command.env("KUBECONFIG", env::var_os("LANDFALL_TESTER_KUBECONFIG").unwrap())
}

pub fn landfall(words: &str) -> Running {
    Running::start(as_tester(Command::new(LANDFALL).args(words.split(' '))))
}

/// Returns once the fault is in force. It lasts until it is healed.
pub fn armed(fault: &str) -> Running {
    let mut running = landfall(&format!("inject {fault} --for 10m --json"));
    running.await_line("armed");
    running
}

pub fn heal(running: Running) -> Finished {
    running.signal(nix::sys::signal::Signal::SIGINT);
    running.finish()
}

/// Kills all that is in the agent's pod. No agent runs until `checks` are over, so none can be what heals.
pub fn kill_agent_until(checks: impl FnOnce()) {
    let agent = kubectl("-n landfall get pods -o jsonpath={.items[0].metadata.uid}");
    let cgroup = on_node(&format!("echo /sys/fs/cgroup/kubepods/*/pod{agent}"));
    on_node(&format!("echo 1 >{cgroup}/cgroup.freeze; echo 1 >{cgroup}/cgroup.kill"));
    checks();
    on_node(&format!("echo 0 >{cgroup}/cgroup.freeze"));
    kubectl("-n landfall delete pods --all");
    kubectl("-n landfall rollout status daemonset/landfall-agent --timeout=3m");
}

/// The one pod of a Deployment. Dropping it removes them.
pub struct Victim {
    namespace: &'static str,
    app: &'static str,
}

impl Victim {
    pub fn idle(app: &'static str) -> Self {
        Self::start("victims", app, "exec sleep 9999", false)
    }

    pub fn start(namespace: &'static str, app: &'static str, script: &str, on_host: bool) -> Self {
        let container =
            json!({"name": "main", "image": "victim:test", "command": ["sh", "-c", script]});
        let spec = json!({
            "containers": [container],
            "hostNetwork": on_host,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
        });
        apply(&json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": app, "namespace": namespace},
            "spec": {
                "selector": {"matchLabels": {"app": app}},
                "template": {"metadata": {"labels": {"app": app}}, "spec": spec},
            },
        }));
        let victim = Self { namespace, app };
        victim.await_where("the pod to run", |_| true);
        victim
    }

    /// Returns its pod, once that runs and fits.
    pub fn await_where(&self, what: &str, fits: impl Fn(&Value) -> bool) -> Value {
        let mut found = None;
        slowly(what, || {
            let listed =
                kubectl(&format!("-n {} get pods -l app={} -o json", self.namespace, self.app));
            let runs = |pod: &&Value| {
                pod["metadata"]["deletionTimestamp"].is_null()
                    && pod["status"]["containerStatuses"][0]["state"]["running"].is_object()
            };
            let listed: Value = listed.parse().unwrap();
            found = listed["items"]
                .as_array()
                .unwrap()
                .iter()
                .filter(runs)
                .find(|it| fits(it))
                .cloned();
            found.is_some()
        });
        found.unwrap()
    }

    pub fn field(&self, pointer: &str) -> String {
        self.await_where("the pod to run", |_| true)
            .pointer(pointer)
            .unwrap()
            .as_str()
            .unwrap()
            .into()
    }

    /// As `--pod` takes it.
    pub fn name(&self) -> String {
        format!("{}/{}", self.namespace, self.field("/metadata/name"))
    }

    pub fn address(&self) -> String {
        self.field("/status/podIP")
    }

    /// Makes a ClusterIP service for this UDP port, and returns its address.
    pub fn serve(&self, port: u16) -> String {
        let Self { namespace, app } = self;
        kubectl(&format!("-n {namespace} expose deployment {app} --port={port} --protocol=UDP"));
        kubectl(&format!("-n {namespace} get service {app} -o jsonpath={{.spec.clusterIP}}"))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let (name, mut kubectl) = (self.field("/metadata/name"), Command::new("kubectl"));
        output(kubectl.args(["-n", self.namespace, "exec", &name, "--", "sh", "-c", script]))
    }

    /// How many datagrams its own kernel stack has had, for ports that nobody listens on.
    pub fn datagrams(&self) -> u64 {
        let counters = self.sh("grep ^Udp: /proc/net/snmp");
        counters.lines().last().unwrap().split(' ').nth(2).unwrap().parse().unwrap()
    }

    /// Each from the next of these ports.
    pub fn send(&self, to: &str, from_ports: impl IntoIterator<Item = u16>) {
        let ports = String::from_iter(from_ports.into_iter().map(|port| format!(" {port}")));
        let send = format!("socat -u - UDP-SENDTO:{},bind=:$port", to.replace(' ', ":"));
        self.sh(&format!("set -e; for port in{ports}; do echo x | {send}; done"));
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let all = ["delete", "deployment,service", self.app, "--ignore-not-found"];
        _ = Command::new("kubectl").args(["-n", self.namespace]).args(all).output();
    }
}
