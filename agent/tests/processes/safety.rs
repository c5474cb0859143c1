//! What is left when the agent or a helper fails, and what they refuse to touch.

use std::{process::Command, thread, time::Duration};

use landfall_protocol::{Fault, LEASE, Limit, Resource, Stop, Target, monotonic_now, nanos};
use landfall_testkit::{
    eventually,
    process::{children, signal, state},
};
use nix::sys::signal::Signal;

use crate::{
    fixtures::{STOPPED, Tree},
    support::{AGENT, Agent, in_guest},
};

/// Says whether the victim was seen paused.
fn signal_during_pause(trial: u64) -> bool {
    let (agent, tree) = (Agent::start(), Tree::start("exec sleep 600"));
    let fault = agent.connection.prepare(tree.target(), Fault::Pause).unwrap();
    let whom = if trial.is_multiple_of(2) { agent.pid() } else { agent.helper("pauser") };
    let sent = if trial % 4 < 2 { Signal::SIGKILL } else { Signal::SIGSTOP };
    let mut random = fastrand::Rng::with_seed(trial);
    thread::scope(|scope| {
        let connection = &agent.connection;
        let arm = move || connection.arm(&[fault], monotonic_now() + nanos(100 * LEASE));
        // One in three comes while the pause is being armed.
        if trial.is_multiple_of(3) {
            scope.spawn(arm);
        } else {
            arm().unwrap();
        }
        // A random moment in the pause.
        thread::sleep(Duration::from_micros(random.u64(..10_000)));
        let was_paused = state(tree.pid()) == STOPPED;
        signal(whom, sent);
        // Time is the subject: a pause that is still being armed is over within the lease too.
        thread::sleep(LEASE);
        eventually("a running victim", || state(tree.pid()) == Some('S'));
        signal(agent.pid(), Signal::SIGCONT);
        was_paused
    })
}

#[test]
#[ignore = "needs root"]
fn no_victim_is_left_paused_when_the_agent_or_the_pauser_is_killed_or_frozen() {
    let (batches, size) = if in_guest() { (1, 4) } else { (4, 50) };
    let mut seen_paused = 0;
    for batch in 0..batches {
        let trials =
            (1..=size).map(|at| thread::spawn(move || signal_during_pause(batch * size + at)));
        for trial in Vec::from_iter(trials) {
            seen_paused += u64::from(trial.join().unwrap());
        }
    }
    assert!(2 * seen_paused > batches * size, "only {seen_paused} were paused at all");
}

/// Sends the signal as soon as the root is stopped, and says whether the tree lived.
fn signal_during_kill(at_killer: bool, sent: Signal) -> bool {
    let size = if in_guest() { 5 } else { 200 };
    let tree = Tree::start(&format!("for _ in $(seq {size}); do read -r _ <&3 & done 3<&0; wait"));
    eventually("the children", || children(tree.pid()).len() == size);
    let (agent, members) = (Agent::start(), [children(tree.pid()), vec![tree.pid()]].concat());
    let fault = agent.connection.prepare(tree.target(), Fault::Kill).unwrap();
    let whom = if at_killer { agent.helper("killer") } else { agent.pid() };
    thread::scope(|scope| {
        let connection = &agent.connection;
        let arming = scope.spawn(move || connection.arm(&[fault], 0));
        while matches!(state(tree.pid()), Some('S' | 'R')) && !arming.is_finished() {}
        signal(whom, sent);
        eventually("none stopped", || members.iter().all(|pid| state(*pid) != STOPPED));
        signal(agent.pid(), Signal::SIGCONT);
    });
    state(tree.pid()).is_some()
}

#[test]
#[ignore = "needs root"]
fn a_kill_that_is_cut_short_leaves_nothing_stopped() {
    for sent in [Signal::SIGKILL, Signal::SIGSTOP] {
        assert!(!signal_during_kill(false, sent), "the killer did not finish without the agent");
        // An emulated CPU seldom gets its turn in time.
        let was_cut_short = (0..20).any(|_| signal_during_kill(true, sent) || in_guest());
        assert!(was_cut_short, "{sent} always came too late");
    }
}

#[test]
#[ignore = "needs root"]
fn pid_1_and_the_agent_are_refused() {
    // In a PID namespace of its own, a shell stands in for init and another for the controller.
    let script = r#"sh -c '"$0" stdio; :' "$0"; :"#;
    let unshare = ["--pid", "--fork", "--mount-proc", "sh", "-c", script, AGENT];
    let agent = Agent::from(Command::new("unshare").args(unshare));
    let stop = Fault::Stop(Stop { signal: Stop::SIGNAL.into(), grace: 1 });
    let limit = Fault::Limit(Limit { resource: Resource::Cpu, amount: 500_000, path: None });
    for fault in [Fault::Kill, Fault::Pause, stop, limit] {
        for (pid, held) in [(1, "PID 1"), (2, "the controller"), (3, "the agent")] {
            let refusal = agent.refusal(Target::Process(pid), fault.clone());
            assert_eq!(refusal, format!("process {pid} holds {held}"));
        }
    }
    let refusal = agent.refusal(Target::Process(1), Fault::Restart);
    assert_eq!(refusal, "the agent did not start process 1");
}
