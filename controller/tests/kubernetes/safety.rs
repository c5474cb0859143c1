//! What the agent refuses, and that no fault outlives whoever holds it.

use std::{
    io,
    net::{TcpListener, TcpStream},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use nix::sys::signal::Signal;

use crate::{
    cluster::{Victim, armed, as_tester, kill_agent_until, kubectl, landfall, on_node, slowly},
    support::{self, LANDFALL, Running, assert_refused},
};

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn only_ordinary_pods_of_the_chosen_namespaces_can_be_faulted() {
    // As the administrator, whom the API server lets see every pod.
    let pause = |pod: &Victim| support::inject(&format!("pause --pod {} --for 1s", pod.name()));
    let start =
        |namespace, on_host| Victim::start(namespace, "stand-in", "exec sleep 9999", on_host);
    assert_refused(&pause(&start("default", false)), "has not been opted in", "`namespaces`");
    assert_refused(&pause(&start("kube-system", false)), "the cluster's own", "system under test");
    let on_host = start("victims", true);
    assert_refused(&pause(&on_host), "uses the network of its node", "hostNetwork");
    let deletion = landfall(&format!("inject delete-pod --pod {}", on_host.name())).finish();
    assert_refused(&deletion, "uses the network of its node", "hostNetwork");

    let pid = on_node("pidof sleep").split(' ').next().unwrap().to_owned();
    for aim in [format!("pause --pid {pid}"), "drop --netns /proc/1/ns/net --port 9".into()] {
        let run = landfall(&format!("inject {aim} --for 1s --kubernetes-node node")).finish();
        assert_refused(&run, "faults only pods", "name a pod");
    }
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn a_denied_request_and_a_token_that_is_no_longer_valid_are_clear_errors() {
    kubectl("-n victims create serviceaccount stranger");
    let with_token = |token: &str| {
        let server = kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
        let kubectl =
            format!("kubectl --server={server} --insecure-skip-tls-verify --token={token}");
        let mut command = Command::new(LANDFALL);
        command.args(["inject", "kill", "--pod", "etcd/etcd-0", "--kubectl", &kubectl]);
        Running::start(command.env("KUBECONFIG", "/dev/null")).finish()
    };
    let token = kubectl("-n victims create token stranger");
    assert_refused(&with_token(&token), "forbidden", "`testers`");
    kubectl("-n victims delete serviceaccount stranger");
    // The API server remembers a token for some seconds.
    slowly("the token to lapse", || !with_token(&token).stderr.contains("forbidden"));
    let run = with_token(&token);
    assert_refused(&run, "logged in", "log in again");
    assert!(!run.stderr.contains(&token));
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn the_agent_goes_on_after_a_restart_of_the_container_runtime() {
    let pod = Victim::idle("patient");
    on_node("kill -9 $(cat /run/containerd.pid)");
    let pause = format!("inject pause --pod {} --for 1s", pod.name());
    slowly("a fault to be proven", || landfall(&pause).finish().code == Some(0));
}

/// A pod that others cannot reach, that stands still, and that is short of CPU.
struct Faulted {
    pod: Victim,
    other: Victim,
    /// The node's id of its process.
    pid: String,
}

impl Faulted {
    fn faults(&self) -> [String; 3] {
        let name = self.pod.name();
        ["drop", "pause", "limit --cpu 50%"].map(|kind| format!("{kind} --pod {name}"))
    }

    fn start(app: &'static str, other: &'static str) -> Self {
        let pod = Victim::idle(app);
        let id = pod.field("/status/containerStatuses/0/containerID").replace("containerd://", "");
        let pid = on_node(&format!("cat /sys/fs/cgroup/kubepods/*/*/{id}/cgroup.procs"));
        Self { pod, other: Victim::idle(other), pid }
    }

    /// Whether each of the faults is in force.
    fn state(&self) -> [bool; 3] {
        let (pid, address) = (&self.pid, self.pod.address());
        let cgroup = format!("/sys/fs/cgroup$(cut -d : -f 3 /proc/{pid}/cgroup)");
        let seen =
            on_node(&format!("cut -d ' ' -f 3 /proc/{pid}/stat; cut -d ' ' -f 1 {cgroup}/cpu.max"));
        let ping = self.other.sh(&format!("ping -c 1 -W 2 {address} >/dev/null; echo $?"));
        [ping != "0", seen.starts_with('T'), !seen.ends_with("max")]
    }

    fn await_recovery(&self) {
        slowly("every fault to end", || self.state() == [false; 3]);
    }
}

/// Relays to the API server until it is told to go silent.
fn relay(is_silent: Arc<AtomicBool>) -> String {
    let server =
        kubectl("config view -o jsonpath={.clusters[0].cluster.server}").replace("https://", "");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let option = format!("--server=https://{}", listener.local_addr().unwrap());
    let name = format!("--tls-server-name={}", server.split(':').next().unwrap());
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(&server).unwrap();
            for (mut from, mut to) in
                [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
            {
                let (is_silent, mut piece) = (is_silent.clone(), [0; 4096]);
                thread::spawn(move || {
                    while let Ok(length @ 1..) = io::Read::read(&mut from, &mut piece) {
                        if !is_silent.load(Relaxed) {
                            _ = io::Write::write_all(&mut to, &piece[..length]);
                        }
                    }
                });
            }
        }
    });
    format!("kubectl {option} {name}")
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn faults_end_with_their_controller_and_when_the_api_server_goes_silent() {
    let faulted = Faulted::start("orphan", "onlooker");
    let controllers = faulted.faults().map(|fault| armed(&fault));
    assert_eq!(faulted.state(), [true; 3]);
    controllers.iter().for_each(|controller| controller.signal(Signal::SIGKILL));
    faulted.await_recovery();

    let is_silent = Arc::new(AtomicBool::new(false));
    let kubectl = relay(is_silent.clone());
    let controllers = faulted.faults().map(|fault| {
        let mut command = Command::new(LANDFALL);
        command.arg("inject").args(fault.split(' ')).args(["--for", "10m", "--kubectl", &kubectl]);
        let mut running = Running::start(as_tester(&mut command));
        running.await_line("armed");
        running
    });
    assert_eq!(faulted.state(), [true; 3]);
    is_silent.store(true, Relaxed);
    faulted.await_recovery();
    for run in controllers.map(Running::finish) {
        assert!(run.code == Some(3) && run.stderr.contains("was silent"), "{run:?}");
    }
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn faults_end_when_all_in_the_agents_pod_is_killed_and_no_agent_follows() {
    let faulted = Faulted::start("survivor", "witness");
    let controllers = faulted.faults().map(|fault| armed(&fault));
    assert_eq!(faulted.state(), [true; 3]);
    kill_agent_until(|| faulted.await_recovery());
    for run in controllers.map(Running::finish) {
        assert!(run.code == Some(3) && run.stderr.contains("the agent was lost"), "{run:?}");
    }
}
