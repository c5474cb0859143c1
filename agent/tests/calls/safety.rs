//! Whatever happens to the agent or the tracer, the target goes on unharmed.

use std::{collections::BTreeMap, fs, io::Write, process::Command, thread, time::Duration};

use landfall_protocol::{CallEffect, Fault, Target};
use landfall_testkit::{
    eventually,
    process::{children, context_switches, signal, state},
    wait_for,
};
use libc::{EBADF, EIO, ENOSYS};
use nix::sys::signal::Signal;

use crate::{
    IS_ARM64, fail_fdatasync, scaled,
    support::{
        AGENT, Agent, assert_proven, in_guest,
        victim::{Victim, calls, calls_on, fail},
    },
};

/// A fault for each of the tracer's mechanisms, with the victim's call and its result when not hit.
fn mechanisms() -> [(Fault, &'static str, i32); 4] {
    [
        (fail_fdatasync(), "fdatasync", 0),
        (fail(calls_on("write", "log")), "write", 8),
        (CallEffect::Lie.on(calls("sync")), "fdatasync", 0),
        (CallEffect::Slow { by: 200_000 }.on(calls("sync")), "fdatasync", 0),
    ]
}

fn run_trial(trial: u64, hits_tracer: bool, sent: Signal) {
    let (fault, call, plain) = mechanisms()[trial as usize % 4].clone();
    let (agent, mut victim) = (Agent::with_tracepoints(), Victim::start());
    agent.arm(victim.target(), fault);
    let tracer = agent.helper("tracer");
    victim.begin_calls("here", 3, scaled(2_000), call, "log");
    eventually("stops", || victim.has_slept(20));
    // A random moment in the tracer's work.
    thread::sleep(Duration::from_micros(fastrand::Rng::with_seed(trial).u64(..5_000)));
    signal(if hits_tracer { tracer } else { agent.pid() }, sent);

    eventually(&format!("a free victim after {sent} in trial {trial}"), || victim.is_free());
    let mut results = victim.results();
    results.retain(|result, _| ![plain, -libc::EIO].contains(result));
    // There it takes three requests to skip a call, and the one call that is half skipped fails.
    results.retain(|result, count| !(IS_ARM64 && hits_tracer && (*result, *count) == (-ENOSYS, 1)));
    assert_eq!(results, BTreeMap::new(), "trial {trial}");
    if call == "write" {
        assert_eq!(victim.size("log") % 8, 0);
    }
    assert_eq!(victim.call(10, call, "log"), [(plain, 10)].into(), "trial {trial}");
}

#[test]
#[ignore = "needs root"]
fn no_victim_is_left_stopped_or_sees_a_wrong_result_when_agent_or_tracer_is_killed_or_frozen() {
    // Most of a trial is the wait for a lease or a timer.
    let (threads, trials) = if in_guest() { (1, 4) } else { (10, 50) };
    for hits_tracer in [true, false] {
        for sent in [Signal::SIGKILL, Signal::SIGSTOP] {
            thread::scope(|scope| {
                for first in 0..threads {
                    let own = (first..trials).step_by(threads as usize);
                    scope.spawn(move || own.for_each(|trial| run_trial(trial, hits_tracer, sent)));
                }
            });
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_shortened_vector_call_that_is_restarted_after_the_tracers_death_reads_into_its_buffer() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let pipe = victim.make_pipe("pipe");
    let short = CallEffect::ShortRead { bytes: Some(2) }.on(calls_on("read", "pipe"));
    agent.arm(victim.target(), short);
    victim.begin_calls("here", 1, 1, "scatter", "pipe");
    eventually("the shortened read", || victim.waiting_calls().any(|call| call[3] == "0x2"));
    let tracer = agent.helper("tracer");
    signal(tracer, Signal::SIGKILL);
    eventually("a free victim", || state(tracer).is_none() && victim.is_free());
    eventually("a stop", || {
        signal(victim.pid(), Signal::SIGSTOP);
        victim.threads().all(|tid| state(tid) == Some('T'))
    });
    signal(victim.pid(), Signal::SIGCONT);
    (&pipe).write_all(b"12345678").unwrap();
    assert_eq!(victim.results(), [(2, 1)].into());
}

#[test]
#[ignore = "needs root"]
fn a_target_that_is_already_traced_is_refused() {
    let (agent, victim) = (Agent::start(), Victim::start());
    let pid = nix::unistd::Pid::from_raw(victim.pid().cast_signed());
    nix::sys::ptrace::seize(pid, nix::sys::ptrace::Options::empty()).unwrap();
    let refusal = agent.refusal(victim.target(), fail_fdatasync());
    assert!(refusal.contains("already traced"), "{refusal}");
}

#[test]
#[ignore = "needs root"]
fn a_tracer_killed_at_any_moment_leaves_its_victim_running() {
    let (agent, mut random) = (Agent::start(), fastrand::Rng::with_seed(1));
    for _ in 0..scaled(25) {
        let mut victim = Victim::start();
        let fault = agent.arm(victim.target(), fail_fdatasync());
        victim.begin("here", 4, 20_000, "log");
        eventually("traps", || victim.has_slept(20));
        // A random moment in the tracer's work.
        thread::sleep(Duration::from_micros(random.u64(..5_000)));
        // The agent is frozen so that only the dead-man pipe can help.
        let tracer = agent.helper("tracer");
        signal(agent.pid(), Signal::SIGSTOP);
        signal(tracer, Signal::SIGKILL);
        eventually("the tracer's end", || state(tracer).is_none());
        eventually("a free victim", || victim.is_free());
        assert!(victim.finish().ok > 0);
        signal(agent.pid(), Signal::SIGCONT);
        let gaps = agent.heal(fault).gaps;
        assert_eq!(gaps, ["the tracer died during the fault, and its last counts are lost"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_pause_by_somebody_else_outlasts_the_fault() {
    let (agent, mut victim) = (Agent::start(), Victim::start());
    let fault = agent.arm(victim.target(), fail_fdatasync());
    assert_eq!(victim.sync("here", 1, 1, "log").eio, 1);
    signal(victim.pid(), Signal::SIGSTOP);
    assert_proven(&agent.heal(fault));
    eventually("a plain stop", || state(victim.pid()) == Some('T'));
    signal(victim.pid(), Signal::SIGCONT);
    assert_eq!(victim.sync("here", 1, 1, "log").ok, 1);
}

#[test]
#[ignore = "needs root"]
fn a_target_that_holds_the_agent_or_its_controller_is_refused() {
    // The inner shell stands in for the controller, and the outer for whatever started that.
    let script = r#"sh -c '"$0" stdio; :' "$0"; :"#;
    let agent = Agent::from(Command::new("sh").args(["-c", script, AGENT]));
    let controller = children(agent.pid())[0];
    for (pid, held) in [
        (agent.pid(), "the controller"),
        (controller, "the controller"),
        (children(controller)[0], "the agent"),
    ] {
        for fault in [fail_fdatasync(), Fault::Kill] {
            let refusal = agent.refusal(Target::Process(pid), fault);
            assert_eq!(refusal, format!("process {pid} holds {held}"));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn inside_a_pid_namespace_the_trap_works_and_its_init_is_refused() {
    let unshare = ["--pid", "--fork", "--mount-proc", "sh", "-c", r#""$0" stdio; :"#, AGENT];
    let agent = Agent::from(Command::new("unshare").args(unshare));
    assert_eq!(agent.refusal(Target::Process(1), fail_fdatasync()), "process 1 holds PID 1");
    let probe = agent.connection.probe(landfall_protocol::Capability::Fail).unwrap();
    assert!(probe.works, "{probe:?}");
}

#[test]
#[ignore = "needs root"]
fn a_process_that_is_moved_out_of_the_cgroup_is_hit_no_more() {
    let (agent, mut victim) = (Agent::with_tracepoints(), Victim::start());
    let ([inside, outside], pid) = (agent.two_cgroups(), victim.pid().to_string());
    fs::write(inside.join("cgroup.procs"), &pid).unwrap();
    let fault = agent.arm(Target::Cgroup(inside.clone()), fail(calls_on("write", "log")));
    assert_eq!(victim.call(2, "write", "log"), [(-libc::EIO, 2)].into());
    fs::write(outside.join("cgroup.procs"), &pid).unwrap();
    assert_eq!(victim.call(3, "write", "log"), [(8, 3)].into());
    assert_eq!(agent.heal(fault).matched, 2);
}

#[test]
#[ignore = "needs root"]
fn a_dead_tracer_fakes_no_success_under_seccomp_and_frees_a_child_of_any_name() {
    for trial in 0..scaled(10) {
        let (agent, mut victim) = (Agent::with_tracepoints(), Victim::start());
        let (fault, how, call, allowed) = match trial % 2 {
            0 => (fail(calls_on("write", "log")), "sandboxed", "write", [8, -EIO, -EBADF]),
            _ => (fail_fdatasync(), "misnamed", "fdatasync", [0, -EIO, -EIO]),
        };
        agent.arm(victim.target(), fault);
        let tracer = agent.helper("tracer");
        victim.begin_calls(how, 3, 5_000, call, "log");
        let child = wait_for("the child", || children(victim.pid()).pop());
        eventually("its stops", || context_switches(child).is_none_or(|count| count > 20));
        signal(agent.pid(), Signal::SIGSTOP);
        signal(tracer, Signal::SIGSTOP);
        signal(tracer, Signal::SIGKILL);
        eventually("the child's end", || children(victim.pid()).is_empty());
        let results = victim.results();
        assert!(results.keys().all(|result| allowed.contains(result)), "{results:?}");
        signal(agent.pid(), Signal::SIGCONT);
    }
}
