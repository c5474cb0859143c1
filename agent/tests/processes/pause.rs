//! Pausing a process and its descendants.

use std::thread;

use landfall_protocol::{Fault, LEASE, nanos};
use landfall_testkit::{
    eventually,
    process::{children, signal, state},
};
use nix::sys::signal::Signal;

use crate::{
    fixtures::{Node, STOPPED, Tree},
    support::{
        Agent, assert_proven, in_guest, node,
        victim::{self, Victim, calls},
    },
};

#[test]
#[ignore = "needs root"]
fn the_victim_misses_its_heartbeats_for_as_long_as_the_evidence_says() {
    let lab = Node::with_load(None);
    let fault = lab.agent.arm(node(), Fault::Pause);
    // Time is the subject: the pause outlasts a lease, and the pauser's own timer.
    thread::sleep(LEASE);
    assert_eq!(state(lab.pid), STOPPED);
    let evidence = lab.agent.heal(fault);
    let gap = lab.ask("gap");
    assert_proven(&evidence);
    assert_eq!(evidence.landed, 1);
    assert!(evidence.longest_hold.unwrap() > nanos(LEASE), "{evidence:?}");
    assert!(gap >= evidence.longest_hold.unwrap() / 1_000_000, "{gap} ms in {evidence:?}");
}

#[test]
#[ignore = "needs root"]
fn forks_under_way_are_paused_too_and_a_sibling_is_not() {
    let (agent, sibling) = (Agent::start(), Tree::start("exec sleep 60"));
    let tree = Tree::start("for _ in 1 2; do (while :; do (sleep 0; :); done) & done; wait");
    eventually("the children", || children(tree.pid()).len() == 2);
    for _ in 0..if in_guest() { 2 } else { 20 } {
        let fault = agent.arm(tree.target(), Fault::Pause);
        let (mut members, mut visited) = (vec![tree.pid()], 0);
        while let Some(parent) = members.get(visited) {
            members.extend(children(*parent).into_iter().filter(|pid| state(*pid).is_some()));
            visited += 1;
        }
        // The parent of a vfork waits in the kernel for its child.
        assert!(members.iter().all(|pid| matches!(state(*pid), Some('T' | 'D'))));
        assert_ne!(state(sibling.pid()), STOPPED);
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert!(evidence.landed >= members.len() as u64, "{members:?} in {evidence:?}");
        assert!(members.iter().all(|pid| state(*pid) != STOPPED));
    }
}

#[test]
#[ignore = "needs root"]
fn the_shortest_wake_up_by_somebody_else_leaves_it_unproven() {
    let (agent, tree) = (Agent::start(), Tree::start("exec sleep 60"));
    let fault = agent.arm(tree.target(), Fault::Pause);
    signal(tree.pid(), Signal::SIGCONT);
    signal(tree.pid(), Signal::SIGSTOP);
    eventually("the new stop", || state(tree.pid()) == STOPPED);
    let evidence = agent.heal(fault);
    assert_eq!((evidence.landed, evidence.escaped.unwrap()), (0, 1));
    assert!(evidence.gaps[0].contains("woken by somebody else"), "{evidence:?}");
}

#[test]
#[ignore = "needs root"]
fn a_process_that_was_stopped_before_stays_stopped() {
    let (agent, (tree, child)) = (Agent::start(), Tree::with_child("sleep 60 & exec sleep 60"));
    signal(child, Signal::SIGSTOP);
    eventually("the stop", || state(child) == STOPPED);
    let evidence = agent.heal(agent.arm(tree.target(), Fault::Pause));
    assert_proven(&evidence);
    assert_eq!((evidence.landed, evidence.spared, state(child)), (1, 1, STOPPED));

    let fault = agent.arm(tree.target(), Fault::Pause);
    signal(agent.helper("pauser"), Signal::SIGKILL);
    assert!(agent.heal(fault).gaps[0].contains("the pauser died"));
    eventually("the parent's release", || state(tree.pid()) != STOPPED);
    assert_eq!(state(child), STOPPED);
}

#[test]
#[ignore = "needs root"]
fn a_node_that_is_started_during_its_pause_escapes_it() {
    let lab = Node::start("echo up; exec sleep 60");
    let fault = lab.agent.arm(node(), Fault::Pause);
    lab.agent.heal(lab.agent.arm(node(), Fault::Restart));
    let evidence = lab.agent.heal(fault);
    assert_eq!((evidence.landed, evidence.escaped.unwrap()), (1, 1), "{evidence:?}");
}

#[test]
#[ignore = "needs root"]
fn a_pause_holds_under_a_syscall_fault_and_while_that_comes_and_goes() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let fail = || victim::fail(calls("fdatasync"));
    let failing = agent.arm(victim.target(), fail());
    assert_eq!(victim.sync("here", 2, 5, "log").eio, 10);
    let pause = agent.arm(victim.target(), Fault::Pause);
    assert_proven(&agent.heal(pause));
    assert_eq!(victim.sync("here", 2, 5, "log").eio, 10);

    let pause = agent.arm(victim.target(), Fault::Pause);
    victim.begin("here", 1, 3, "log");
    assert_eq!(agent.heal(failing).landed, 20);
    eventually("a plain stop", || state(victim.pid()) == STOPPED);
    let failing = agent.arm(victim.target(), fail());
    assert_proven(&agent.heal(pause));
    assert_eq!((victim.finish().eio, agent.heal(failing).landed), (3, 3));
}

#[test]
#[ignore = "needs root"]
fn pauses_amid_failing_calls_are_proven_and_lose_no_error() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let (pauses, each) = if in_guest() { (2, 100) } else { (30, 10_000) };
    let failing = agent.arm(victim.target(), victim::fail(calls("fdatasync")));
    victim.begin("here", 4, each, "log");
    for _ in 0..pauses {
        assert_proven(&agent.heal(agent.arm(victim.target(), Fault::Pause)));
    }
    let (seen, evidence) = (victim.finish(), agent.heal(failing));
    // The SIGCONT that ends a pause can discard a trap that is under way.
    assert_eq!((seen.eio, seen.ok), (evidence.landed, evidence.escaped.unwrap()), "{evidence:?}");
}

#[test]
#[ignore = "needs root"]
fn a_traced_process_that_was_stopped_before_stays_stopped() {
    let (agent, victim) = (Agent::start(), Victim::start());
    signal(victim.pid(), Signal::SIGSTOP);
    eventually("the stop", || state(victim.pid()) == STOPPED);
    let failing = agent.arm(victim.target(), victim::fail(calls("fdatasync")));
    eventually("the traced stop", || state(victim.pid()) == Some('t'));
    agent.await_tracer(victim.target());
    let evidence = agent.heal(agent.arm(victim.target(), Fault::Pause));
    assert_eq!((evidence.landed, evidence.spared), (0, 1));
    agent.heal(failing);
    eventually("a plain stop", || state(victim.pid()) == STOPPED);
}
