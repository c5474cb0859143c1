//! Which exits of nodes a fault on processes brought about, and what they say about it.

use landfall_protocol::{Exit, Nanos, Stop};

use crate::{
    plan::{ProcessEffect, ProcessFault},
    session::{Fact, Facts, Part},
};

/// An exit is timed by another thread than its fault, which can be a little late.
const LATE_BY: Nanos = 1_000_000_000;
const KILLED: Exit = Exit::Signal(9);

/// Each as its node and its time.
pub fn caused(planned: &ProcessFault, parts: &[Part], facts: &Facts) -> Vec<(String, Nanos)> {
    let explains = |part: &Part, at: Nanos, exit: Exit| {
        let (armed_at, ended_at) = (part.evidence.armed_at, part.evidence.ended_at);
        // A process that was started since was not the one asked to end, or killed.
        let was_hit = part.evidence.matched > 0
            && !facts.events.iter().any(|event| {
                matches!(&event.fact, Fact::NodeStarted { node, .. } if *node == part.node)
                    && (armed_at..at).contains(&event.at)
            });
        let fits = match planned.effect {
            ProcessEffect::Stop(_)
            | ProcessEffect::Restart(_)
            | ProcessEffect::RollingRestart(..) => {
                was_hit
                    && planned.stop().map_or(exit.fits_a_kill(), |stop| follows(stop, part, exit))
            }
            ProcessEffect::Limit(_) => part.ran_out_of_memory() && exit.fits_a_kill(),
            ProcessEffect::Pause | ProcessEffect::Clock(_) | ProcessEffect::Command { .. } => false,
        };
        fits && (armed_at..=ended_at + LATE_BY).contains(&at)
    };
    let own = facts.exits().filter(|(at, node, exit)| {
        parts.iter().any(|part| part.node == **node && explains(part, *at, *exit))
    });
    own.map(|(at, node, _)| (node.clone(), at)).collect()
}

/// A graceful stop finds a process gone, whatever ended it.
pub fn doubts(planned: &ProcessFault, parts: &[Part], facts: &Facts) -> Vec<String> {
    let Some(stop) = planned.stop() else { return Vec::new() };
    let foreign = facts.exits().filter(|(at, node, exit)| {
        parts.iter().any(|part| {
            let during = part.evidence.armed_at..=part.evidence.ended_at;
            part.node == **node && during.contains(at) && !follows(stop, part, *exit)
        })
    });
    foreign.map(|(_, node, exit)| format!("{node} {exit} while it was asked to stop")).collect()
}

/// A crash on the way out is no graceful stop. The agent kills only what outlives its grace.
fn follows(stop: &Stop, part: &Part, exit: Exit) -> bool {
    match exit {
        Exit::Code(_) => true,
        KILLED => part.evidence.escapes().is_some(),
        Exit::Signal(signal) => stop.parse_signal().is_ok_and(|sent| sent as i32 == signal),
        Exit::Unknown => false,
    }
}

#[cfg(test)]
mod tests {
    use landfall_protocol::{Evidence, Limit, Resource};

    use super::*;
    use crate::{plan::Restart, session::Stamped};

    const SECOND: Nanos = 1_000_000_000;

    /// n1 exits at 2 s, is started at 3 s and exits at 4 s, under a fault from 1 s to 5 s.
    fn run(effect: ProcessEffect, exit: Exit, oom_kills: u64) -> (ProcessFault, [Part; 1], Facts) {
        let node = || "n1".to_owned();
        let (armed_at, ended_at, oom_kills) = (SECOND, 5 * SECOND, Some(oom_kills));
        let evidence = Evidence { armed_at, ended_at, oom_kills, ..Evidence::counted("", 1, 0, 0) };
        let events = [
            (2, Fact::NodeExited { node: node(), exit }),
            (2, Fact::NodeExited { node: "n2".into(), exit }),
            (3, Fact::NodeStarted { node: node(), pid: 1 }),
            (4, Fact::NodeExited { node: node(), exit }),
        ];
        let events = events.map(|(at, fact)| Stamped { at: at * SECOND, fact }).into();
        let parts = [Part { node: node(), watcher: false, evidence }];
        let planned = ProcessFault { target: Vec::new(), effect };
        (planned, parts, Facts { events, ..Facts::default() })
    }

    fn own_exits(effect: ProcessEffect, exit: Exit, oom_kills: u64) -> Vec<u64> {
        let (planned, parts, facts) = run(effect, exit, oom_kills);
        caused(&planned, &parts, &facts).iter().map(|(_, at)| at / SECOND).collect()
    }

    fn stop() -> Stop {
        Stop { signal: Stop::SIGNAL.into(), grace: 1 }
    }

    #[test]
    fn a_crash_or_another_kill_during_a_stop_is_a_doubt_and_is_not_explained() {
        for (exit, is_foreign) in [(Exit::Signal(11), true), (KILLED, true), (Exit::Code(1), false)]
        {
            let (planned, parts, facts) = run(ProcessEffect::Stop(stop()), exit, 0);
            assert_eq!(caused(&planned, &parts, &facts).is_empty(), is_foreign);
            assert_eq!(!doubts(&planned, &parts, &facts).is_empty(), is_foreign);
        }
    }

    #[test]
    fn a_stop_or_restart_explains_only_the_exit_of_the_process_that_it_hit() {
        let restart = |graceful| ProcessEffect::Restart(Restart { graceful, change: None });
        assert_eq!(own_exits(ProcessEffect::Stop(stop()), Exit::Code(0), 0), [2]);
        assert_eq!(own_exits(restart(Some(stop())), Exit::Signal(15), 0), [2]);
        assert_eq!(own_exits(restart(None), KILLED, 0), [2]);
        assert_eq!(own_exits(restart(None), Exit::Code(1), 0), [0; 0]);
        assert_eq!(own_exits(ProcessEffect::Pause, KILLED, 0), [0; 0]);
    }

    #[test]
    fn a_limit_explains_a_kill_only_if_the_kernel_counted_one() {
        let limit =
            || ProcessEffect::Limit(Limit { resource: Resource::Memory, amount: 1, path: None });
        assert_eq!(own_exits(limit(), KILLED, 2), [2, 4]);
        assert_eq!(own_exits(limit(), KILLED, 0), [0; 0]);
        assert_eq!(own_exits(limit(), Exit::Code(2), 1), [0; 0]);
    }
}
