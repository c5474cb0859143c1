//! Stopping, restarting and relaunching.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use landfall_protocol::{Exit, Fault, Launch, Stop, nanos};
use landfall_testkit::{
    eventually,
    process::{children, state},
};

use crate::{
    fixtures::{Node, Tree, run_to_end},
    support::{Agent, assert_proven, node, shell},
};

fn stop(signal: &str, grace: Duration) -> Fault {
    Fault::Stop(Stop { signal: signal.into(), grace: nanos(grace) })
}

#[test]
#[ignore = "needs root"]
fn a_stop_signals_only_the_main_process_and_lets_it_end_in_order() {
    // The child's status shows that it was the parent who ended it.
    let lab = Node::start(
        "trap 'kill -USR1 $!; wait $! 2>&-; exit $?' HUP; sleep 60 & echo up; while :; do wait; done",
    );
    let evidence = run_to_end(&lab.agent, node(), stop("HUP", Duration::from_secs(15)));
    assert_proven(&evidence);
    assert_eq!((evidence.landed, lab.exit()), (2, Exit::Code(128 + libc::SIGUSR1)));
    assert_eq!(evidence.read_back, [format!("SIGHUP went to sh ({})", lab.pid)]);
}

#[test]
#[ignore = "needs root"]
fn a_node_that_outlives_its_grace_escapes_and_is_killed() {
    let lab = Node::start("trap '' TERM; echo up; exec sleep 60");
    let evidence = run_to_end(&lab.agent, node(), stop("TERM", Duration::from_millis(200)));
    assert_eq!((evidence.landed, evidence.escaped.unwrap(), lab.exit()), (0, 1, Exit::Signal(9)));
    assert!(evidence.gaps[0].contains("outlived SIGTERM by"), "{evidence:?}");
}

#[test]
#[ignore = "needs root"]
fn a_child_that_a_stopped_tree_leaves_behind_escapes_and_is_left_running() {
    let (agent, (tree, child)) = (Agent::start(), Tree::with_child("sleep 60 & exec sleep 60"));
    let evidence = run_to_end(&agent, tree.target(), stop("TERM", Duration::from_secs(1)));
    assert_eq!((evidence.landed, evidence.escaped.unwrap(), state(child)), (1, 1, Some('S')));
    assert!(evidence.gaps[0].ends_with("was left running"), "{evidence:?}");
}

#[test]
#[ignore = "needs root"]
fn a_relaunch_is_read_back_and_stays_for_later_restarts() {
    let lab = Node::start("echo old; exec sleep 60");
    let mut launch = shell(r#"echo "$MOOD $1"; exec sleep 60"#);
    launch.arguments.extend(["sh".into(), "--password=hunter2".into()]);
    launch.environment.insert("MOOD".into(), "sunny".into());
    let evidence = run_to_end(&lab.agent, node(), Fault::Relaunch(launch));
    assert_proven(&evidence);
    assert_eq!(lab.line().1, "sunny --password=hunter2");
    let told = &evidence.read_back[0];
    assert!(told.contains(fs::canonicalize("/bin/sh").unwrap().to_str().unwrap()), "{told}");
    assert!(told.ends_with("sh --password=***, with a new MOOD"), "{told}");

    assert_proven(&run_to_end(&lab.agent, node(), Fault::Restart));
    assert_eq!(lab.line().1, "sunny --password=hunter2");
}

#[test]
#[ignore = "needs root"]
fn a_script_can_be_launched_and_a_missing_program_leaves_the_node_running() {
    let lab = Node::start("echo old; exec sleep 60");
    let program = lab.data.join("upgraded");
    let launch = Launch { program: program.clone(), arguments: vec![String::new()], ..shell("") };
    let refusal = lab.agent.refusal(node(), Fault::Relaunch(launch.clone()));
    assert!(refusal.ends_with("is not an executable file") && state(lab.pid).is_some());

    // Written by another process: a descriptor that this one's forks inherit makes it busy.
    let write = format!(r"printf '#!/bin/sh\nsleep 60\n' >{}", program.display());
    assert!(Tree::start(&write).0.wait().unwrap().success());
    fs::set_permissions(&program, PermissionsExt::from_mode(0o700)).unwrap();
    let evidence = run_to_end(&lab.agent, node(), Fault::Relaunch(launch));
    assert_proven(&evidence);
    assert!(evidence.read_back[0].contains("upgraded under /"), "{evidence:?}");
    let pid = lab.started();
    eventually("the script's work", || children(pid).len() == 1);
}
