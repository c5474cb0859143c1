//! A trigger holds the thread of exactly the call that it waits for.

use landfall_protocol::{CallEffect, CallSelection, Event, Fault, FaultId, FunctionCall};

use crate::{
    agents,
    support::{
        Agent, assert_proven,
        victim::{Victim, calls_on, fail},
    },
};

fn await_firing(agent: &Agent, wanted: FaultId) {
    let event = agent.next_event();
    assert!(matches!(event, Event::Triggered { fault, .. } if fault == wanted), "{event:?}");
}

fn function(name: &str, nth: u64) -> Fault {
    Fault::Function(FunctionCall { name: name.into(), nth: Some(nth) })
}

#[test]
#[ignore = "needs root"]
fn the_nth_call_is_held_before_or_after_it_runs() {
    for agent in agents() {
        for (before, writes_done) in [(true, 2), (false, 3)] {
            let mut victim = Victim::start();
            let third = CallSelection { nth: Some(3), ..calls_on("write", "log") };
            let trigger = agent.arm(victim.target(), CallEffect::Hold { before }.on(third));
            victim.call(5, "write", "other");
            victim.begin_calls("here", 1, 10, "write", "log");
            await_firing(&agent, trigger);
            assert_eq!(victim.size("log"), 8 * writes_done);
            let evidence = agent.heal(trigger);
            assert_proven(&evidence);
            assert_eq!((evidence.landed, evidence.spared), (1, 2));
            assert_eq!(victim.results(), [(8, 10)].into());
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_nth_call_of_a_function_is_held_and_a_twin_process_runs_on() {
    let (agent, mut victim, mut twin) = (Agent::start(), Victim::start(), Victim::start());
    let trigger = agent.arm(victim.target(), function("victim::append_line", 4));
    assert_eq!(twin.call(10, "function", "log"), [(1, 10)].into());
    victim.begin_calls("here", 1, 10, "function", "log");
    await_firing(&agent, trigger);
    assert_eq!(victim.size("log"), 3);
    let evidence = agent.heal(trigger);
    assert_proven(&evidence);
    assert_eq!((evidence.landed, evidence.spared, &*evidence.mechanism), (1, 3, "uprobe trap"));
    assert_eq!(victim.results(), [(1, 10)].into());
}

#[test]
#[ignore = "needs root"]
fn a_function_that_the_target_does_not_have_is_refused() {
    let (agent, victim) = (Agent::start(), Victim::start());
    let refusal = agent.refusal(victim.target(), function("append_lines", 1));
    assert_eq!(refusal, "the target runs no function \"append_lines\"");
    assert!(victim.is_free());
}

#[test]
#[ignore = "needs root"]
fn the_call_that_sets_off_a_fault_is_hit_by_it() {
    let (agent, mut victim) = (Agent::with_tracepoints(), Victim::start());
    let writes = || calls_on("write", "log");
    let trigger = agent.arm(victim.target(), CallEffect::Hold { before: true }.on(writes()));
    victim.begin_calls("here", 1, 5, "write", "log");
    await_firing(&agent, trigger);
    let fault = agent.arm(victim.target(), fail(writes()));
    agent.heal(trigger);
    assert_eq!((victim.results(), agent.heal(fault).landed), ([(-libc::EIO, 5)].into(), 5));
}
