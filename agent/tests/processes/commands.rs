//! Commands that run as faults.

use std::{fs, time::Duration};

use landfall_protocol::{Command, Fault};
use landfall_testkit::{
    eventually,
    process::{signal, state},
};
use nix::{
    mount::{MsFlags, mount},
    sys::signal::Signal,
};

use crate::{
    fixtures::{Node, run_to_end},
    support::{assert_proven, node, shell},
};

const IDLE: &str = "echo up; exec sleep 60";

fn command(script: &str, on_node: bool) -> Fault {
    Fault::Command(Command {
        launch: shell(script),
        on_node,
        log: "out".into(),
        folder: Default::default(),
    })
}

#[test]
#[ignore = "needs root"]
fn a_command_runs_where_it_is_told_and_leaves_no_child() {
    let lab = Node::start(IDLE);
    let of_node = fs::read_link(format!("/proc/{}/ns/net", lab.pid)).unwrap();
    let of_host = fs::read_link("/proc/self/ns/net").unwrap();
    for on_node in [true, false] {
        let script = "readlink /proc/self/ns/net; setsid sleep 60 & echo $! >&2";
        assert_proven(&run_to_end(&lab.agent, node(), command(script, on_node)));
        let ((source, netns), (_, child)) = (lab.line(), lab.line());
        assert_eq!((&*source, *netns == *of_node, *netns == *of_host), ("out", on_node, false));
        assert_eq!(state(child.parse().unwrap()), None);
    }
    let failed = run_to_end(&lab.agent, node(), command("exit 3", false));
    assert!(failed.doubts()[0].ends_with("exited with code 3"), "{failed:?}");
    assert!(state(lab.pid).is_some());
}

#[test]
#[ignore = "needs root"]
fn a_command_is_killed_when_its_time_is_up_even_if_the_agent_is_frozen() {
    let lab = Node::start(IDLE);
    let endless = command("echo $$; exec sleep 60", false);
    let fault = lab.agent.arm_for(node(), endless, Duration::from_millis(2_500));
    let pid = lab.line().1.parse().unwrap();
    signal(lab.agent.pid(), Signal::SIGSTOP);
    eventually("the command's end", || state(pid).is_none());
    signal(lab.agent.pid(), Signal::SIGCONT);
    let gaps = lab.agent.heal(fault).gaps;
    assert!(gaps[0].contains("still running when its time was up"), "{gaps:?}");
}

#[test]
#[ignore = "needs root"]
fn removing_the_lab_spares_what_was_mounted_in_it() {
    let (lab, outside) = (Node::start(IDLE), tempfile::TempDir::new().unwrap());
    let (precious, backup, none) =
        (outside.path().join("precious"), lab.data.join("a b"), None::<&str>);
    fs::write(&precious, "").unwrap();
    fs::create_dir(&backup).unwrap();
    mount(Some(outside.path()), &backup, none, MsFlags::MS_BIND, none).unwrap();
    lab.agent.connection.destroy_lab().unwrap();
    assert!(precious.exists() && !lab.data.exists());
}
