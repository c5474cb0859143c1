//! Which exits of nodes a fault brought about or excuses, and what they say about it.

use landfall_protocol::{Exit, Nanos, Stop};

use super::JudgedFault;
use crate::{
    base::NodeId,
    facts::{Facts, Part},
    faults::{Availability, Exits, Fault},
};

/// An exit is timed by another thread than its fault, which can be a little late.
const LATE_BY: Nanos = 1_000_000_000;
/// A node may take this long to act on an error after the fault has ended.
const REACTION_TIME: Nanos = 5_000_000_000;
pub const KILLED: Exit = Exit::Signal(9);
const TERMINATED: Exit = Exit::Signal(15);

/// Each as its node and its time.
pub fn caused(planned: &Fault, parts: &[Part], facts: &Facts) -> Vec<(NodeId, Nanos)> {
    let explains = |part: &Part, at: Nanos, exit: Exit| {
        let (armed_at, ended_at) = (part.evidence.armed_at, part.evidence.ended_at);
        // A process that was started since was not the one asked to end, or killed.
        let was_hit = part.evidence.matched > 0
            && !facts.starts_of(&part.node).any(|start| (armed_at..at).contains(&start));
        let is_by_kill = (was_hit && planned.kind.restarts) || part.ran_out_of_memory();
        let fits = match &planned.action.stop {
            Some(stop) => was_hit && follows(stop, part, exit),
            None if planned.kind.exits == Exits::Ends => was_hit,
            // The kubelet ends a container that does not answer its liveness probe.
            None if planned.kind.availability == Availability::Paused && facts.has_pods() => {
                was_hit && [KILLED, TERMINATED].contains(&exit)
            }
            None => is_by_kill && exit.fits_a_kill(),
        };
        fits && (armed_at..=ended_at + LATE_BY).contains(&at)
    };
    let own = facts.exits().filter(|(at, node, exit)| {
        parts.iter().any(|part| part.node == **node && explains(part, *at, *exit))
    });
    own.map(|(at, node, _)| (node.clone(), at)).collect()
}

/// A graceful stop finds a process gone, whatever ended it.
pub fn doubts(planned: &Fault, parts: &[Part], facts: &Facts) -> Vec<String> {
    let Some(stop) = &planned.action.stop else { return Vec::new() };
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

impl JudgedFault {
    /// The kubelet's wait before it restarts what this fault has ended is not the system's time.
    pub(super) fn last_until_restarts(&mut self, facts: &Facts) {
        let own = facts.exits().filter(|(at, node, exit)| {
            self.killed(node, *at, *exit) || self.gave_an_error(node, *at, true, facts)
        });
        let restarts = own.filter_map(|(at, node, _)| facts.starts_of(node).find(|it| *it > at));
        if let Some((latest, window)) = restarts.max().zip(self.window.as_mut()) {
            *window = *window.start()..=latest.max(*window.end());
        }
    }

    /// Whether it had just handed the node an error, which the node may report or stop for.
    /// `any_process` takes in those that were started since.
    pub fn gave_an_error(
        &self,
        node: &NodeId,
        at: Nanos,
        any_process: bool,
        facts: &Facts,
    ) -> bool {
        let own = || self.parts.iter().filter(|part| part.node == *node).map(|part| &part.evidence);
        let (armed_at, ended_at) = (self.evidence.armed_at, self.evidence.ended_at);
        let was_hit = own().any(|evidence| evidence.landed > 0);
        let is_soon_after = |since: Nanos| (since..=ended_at + REACTION_TIME).contains(&at);
        match self.kind.exits {
            Exits::None | Exits::Kills | Exits::Ends => false,
            Exits::AfterAnError => own().next().is_some_and(|hits| {
                // A process that was started before the last hit can be the one that met it.
                let since_hit = hits.last_hit_at.unwrap_or(0)..at;
                let replaced = facts.starts_of(node).any(|start| since_hit.contains(&start));
                (any_process || !replaced) && hits.first_hit_at.is_some_and(is_soon_after)
            }),
            Exits::WhileArmed => was_hit && is_soon_after(armed_at),
            Exits::AlsoAtStart { lasts } => {
                let was_undone = !lasts && !self.planned.lasts.is_zero();
                let is_damaged =
                    |start: &Nanos| *start > armed_at && !(was_undone && *start > ended_at);
                let next = facts.starts_of(node).find(is_damaged);
                was_hit
                    && (is_soon_after(armed_at)
                        || next.is_some_and(|start| (start..=start + REACTION_TIME).contains(&at)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use landfall_protocol::Evidence;

    use super::*;
    use crate::facts::{Fact, Stamped};

    const SECOND: Nanos = 1_000_000_000;

    /// n1 exits at 2 s, is started at 3 s and exits at 4 s, under a fault from 1 s to 5 s.
    fn run(keys: &str, exit: Exit, oom_kills: u64) -> (Fault, [Part; 1], Facts) {
        let node = || NodeId::from("n1");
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
        let planned = crate::faults::tests::fault(&format!("target = 'n1'; {keys}"));
        (planned, parts, Facts { events, ..Facts::default() })
    }

    fn own_exits(keys: &str, exit: Exit, oom_kills: u64) -> Vec<u64> {
        let (planned, parts, facts) = run(keys, exit, oom_kills);
        caused(&planned, &parts, &facts).iter().map(|(_, at)| at / SECOND).collect()
    }

    #[test]
    fn a_crash_or_another_kill_during_a_stop_is_a_doubt_and_is_not_explained() {
        for (exit, is_foreign) in [(Exit::Signal(11), true), (KILLED, true), (Exit::Code(1), false)]
        {
            let (planned, parts, facts) = run("kind = 'stop'", exit, 0);
            assert_eq!(caused(&planned, &parts, &facts).is_empty(), is_foreign);
            assert_eq!(!doubts(&planned, &parts, &facts).is_empty(), is_foreign);
        }
    }

    #[test]
    fn a_stop_or_restart_explains_only_the_exit_of_the_process_that_it_hit() {
        let restart = |graceful| format!("kind = 'restart'; env.A = 'b'; graceful = {graceful}");
        assert_eq!(own_exits("kind = 'stop'", Exit::Code(0), 0), [2]);
        assert_eq!(own_exits(&restart(true), Exit::Signal(15), 0), [2]);
        assert_eq!(own_exits(&restart(false), KILLED, 0), [2]);
        assert_eq!(own_exits(&restart(false), Exit::Code(1), 0), [0; 0]);
        assert_eq!(own_exits("kind = 'pause'", KILLED, 0), [0; 0]);
    }

    fn on_pods(keys: &str, exit: Exit, oom_kills: u64) -> JudgedFault {
        let (planned, parts, mut facts) = run(keys, exit, oom_kills);
        let (node, kind, targets) = (NodeId::from("n1"), planned.kind, vec!["n1".into()]);
        let armed = Fact::FaultArmed { fault: 1, kind, targets, must_hit: vec![], links: vec![] };
        let more = [
            (0, Fact::PodFound { node: node.clone(), pod: "db/db-0".into() }),
            (1, armed),
            (5, Fact::FaultHealed { fault: 1, parts: parts.into() }),
            (40, Fact::NodeStarted { node, pid: 2 }),
        ];
        facts.events.extend(more.map(|(at, fact)| Stamped { at: at * SECOND, fact }));
        facts.events.sort_by_key(|event| event.at);
        super::super::judge_faults(&[planned], &facts).remove(0)
    }

    #[test]
    fn a_fault_lasts_until_the_kubelet_has_restarted_what_it_ended() {
        let limit = "kind = 'limit'; memory = '1MiB'; for = '4s'";
        let end = |oom_kills| on_pods(limit, KILLED, oom_kills).window.unwrap().end() / SECOND;
        assert_eq!([end(2), end(0)], [40, 5]);
    }

    #[test]
    fn a_pause_of_a_pod_explains_the_kubelets_signals_and_no_crash() {
        let explained = |exit| on_pods("kind = 'pause'; for = '4s'", exit, 0).own_exits.len();
        assert_eq!([KILLED, TERMINATED, Exit::Signal(11)].map(explained), [1, 1, 0]);
    }

    #[test]
    fn a_limit_explains_a_kill_only_if_the_kernel_counted_one() {
        let limit = "kind = 'limit'; memory = '1MiB'";
        assert_eq!(own_exits(limit, KILLED, 2), [2, 4]);
        assert_eq!(own_exits(limit, KILLED, 0), [0; 0]);
        assert_eq!(own_exits(limit, Exit::Code(2), 1), [0; 0]);
    }
}
