//! Single faults on pods, each counted against what the pod itself saw.

use serde_json::Value;

use crate::{
    cluster::{Victim, armed, heal, landfall, on_node, slowly},
    support::{Finished, number},
};

#[track_caller]
fn proven(run: &Finished) -> Value {
    assert_eq!(run.code, Some(0), "{run:?}");
    run.json()
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn packet_faults_hit_what_goes_through_a_service() {
    let (a, b) = (Victim::idle("sender"), Victim::idle("receiver"));
    let service = format!("{} 9", b.serve(9));
    slowly("the service to lead to its pod", || {
        a.send(&service, [fastrand::u16(20_000..30_000)]);
        b.datagrams() > 0
    });

    let (before, [from, to]) = (b.datagrams(), [a.name(), b.name()]);
    let cut = armed(&format!("partition --pod {from} --pod {to} --link {from}->{to} --port 9"));
    a.send(&service, 4001..=4003);
    a.send(&format!("{} 9", b.address()), 4004..=4005);
    assert_eq!((number(&proven(&heal(cut))["landed"]), b.datagrams()), (5, before));

    // The sender's side alone knows a flow's peer from the node's connection tracking.
    a.send(&service, [4010]);
    let twice = armed(&format!("duplicate --pod {from} --peer {} --protocol udp", b.address()));
    a.send(&service, [4010; 3]);
    assert_eq!((number(&proven(&heal(twice))["landed"]), b.datagrams()), (3, before + 1 + 6));

    let drop = armed(&format!("drop --pod {from} --peer {} --protocol udp", b.address()));
    a.send(&service, [4020]);
    let run = heal(drop);
    assert_eq!((run.code, number(&run.json()["escaped"])), (Some(3), 1), "{run:?}");
    assert_eq!(b.datagrams(), before + 8);
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn syscall_and_clock_faults_and_a_pause_are_what_the_pod_sees() {
    let pipes = "mkfifo /tmp/in /tmp/out; exec clock_reader <>/tmp/in 1<>/tmp/out";
    let pod = Victim::start("victims", "calls", &format!("mkdir -p /tmp; {pipes}"), false);
    let name = pod.name();

    let failing = armed(&format!("fail --pod {name} --syscall fdatasync --errno EIO"));
    assert_eq!(pod.sh("echo here 2 20 fdatasync /tmp/file | victim"), "-5:40");
    assert_eq!(number(&proven(&heal(failing))["landed"]), 40);

    let read_clock =
        || -> Value { pod.sh("echo here 1 50 0 >/tmp/in; head -n 1 /tmp/out").parse().unwrap() };
    let ahead = armed(&format!("clock --pod {name} --offset +1h"));
    let (seen, evidence) = (read_clock(), heal(ahead).json());
    let of_reader = evidence["by_process"].as_object().unwrap().iter();
    let of_reader = of_reader.filter(|(name, _)| name.starts_with("clock_reader"));
    assert_eq!((number(&seen["wrong"]), of_reader.map(|(_, it)| number(it)).sum()), (50, 50));
    assert_eq!(number(&read_clock()["wrong"]), 0);

    let pause = armed(&format!("pause --pod {name}"));
    let pid = on_node("pidof clock_reader");
    let state = || on_node(&format!("cut -d ' ' -f 3 /proc/{pid}/stat"));
    assert_eq!(state(), "T");
    assert_eq!(number(&proven(&heal(pause))["landed"]), 1);
    assert_eq!(state(), "S");
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn a_fault_follows_a_restarted_container_and_a_replaced_pod() {
    let (a, b) = (Victim::idle("follower"), Victim::idle("bystander"));
    let (name, to) = (a.name(), format!("{} 9", b.address()));
    let failing = armed(&format!("fail --pod {name} --syscall fdatasync --errno EIO"));
    let [briefly, throughout] =
        ["9", "10"].map(|port| armed(&format!("drop --pod {name} --port {port}")));
    let sync = || a.sh("mkdir -p /tmp; echo here 1 3 fdatasync /tmp/file | victim");
    let await_fault = || slowly("the fault to follow", || sync() == "-5:3");

    assert_eq!(
        number(&proven(&landfall(&format!("inject kill --pod {name} --json")).finish())["landed"]),
        1
    );
    a.await_where("a restart", |pod| pod["status"]["containerStatuses"][0]["restartCount"] == 1);
    await_fault();
    a.send(&to, 4001..=4002);
    // The pod's network outlives its container, so no moment was missed.
    let evidence = proven(&heal(briefly));
    assert_eq!((number(&evidence["landed"]), &evidence["uncovered"]), (2, &Value::Null));

    proven(&landfall(&format!("inject delete-pod --pod {name} --json")).finish());
    assert_ne!(a.name(), name);
    await_fault();
    a.send(&format!("{} 10", b.address()), 4003..=4005);
    let [calls, packets] = [failing, throughout].map(|fault| heal(fault).json());
    assert_eq!((number(&packets["landed"]), b.datagrams()), (3, 0));
    assert_eq!(packets["uncovered"].as_array().unwrap().len(), 1, "{packets}");
    assert_eq!(calls["uncovered"].as_array().unwrap().len(), 2, "{calls}");
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn a_partition_follows_a_peer_to_its_new_address_and_is_not_proven() {
    let (a, b) = (Victim::idle("stayer"), Victim::idle("mover"));
    let ([from, to], old_address) = ([a.name(), b.name()], b.address());
    let cut = armed(&format!("partition --pod {from} --pod {to} --link {from}->{to} --port 9"));
    proven(&landfall(&format!("inject delete-pod --pod {to} --json")).finish());
    let address = b.address();
    assert_ne!(address, old_address);
    // The agent writes each request down before it carries it out.
    slowly("the new address to be passed on", || {
        on_node("grep readdress /var/log/landfall/agent.jsonl; true")
            .contains(&format!("{address}\""))
    });
    a.send(&format!("{address} 9"), 4001..=4003);
    let run = heal(cut);
    let evidence = run.json();
    let at_sender =
        evidence["parts"].as_array().unwrap().iter().find(|it| it["node"] == from.as_str());
    assert_eq!(
        (number(&at_sender.unwrap()["evidence"]["landed"]), b.datagrams()),
        (3, 0),
        "{evidence}"
    );
    assert!(
        run.code == Some(3) && evidence["doubts"].to_string().contains("was replaced"),
        "{run:?}"
    );
}
