//! Every node serves again within a bound after a heal.

use landfall_checker::Row;
use landfall_protocol::{Nanos, Refusal};
use schemars::JsonSchema;
use serde::Deserialize;

use super::spec::{Check, Oracle, OracleContext, Period, Properties, RunView, Subject, Violation};
use crate::{
    base::{Anomaly, Category, NodeId, Time, text::seconds},
    facts::Fact,
    proof::Sighting,
};

/// After each fault, a read and a write have to succeed on every node within a bound. Where only
/// the leader takes writes, a write on any node will do. A fault that another follows sooner than
/// the bound is not timed.
///
/// A FAIL (`slow-recovery` or `no-recovery`) needs an attempt that began after the bound and
/// failed, or a first success that ended after it. If no client asked in time, the oracle is
/// undecided. After a fault at start-up, the bound counts from when the clients begin.
#[derive(Deserialize, JsonSchema)]
pub struct Recovery {
    /// How soon after the end of a fault the nodes have to serve.
    within: Time,
}

/// Reads or writes, on one node or on any.
struct Service<'a> {
    name: String,
    node: Option<NodeId>,
    /// By the time that they began.
    attempts: Vec<Row<'a>>,
}

impl Oracle for Recovery {
    fn check(&mut self, _: &OracleContext) -> Result<(), Refusal> {
        self.within.positive("within").map(drop)
    }

    fn properties(&self) -> Properties {
        let usual = Properties::of(Subject::Health, &[Category::Liveness]);
        Properties { recovery_bound: Some(self.within.0), ..usual }
    }

    fn judge(&self, view: RunView, _: usize) -> Result<Check, String> {
        let (windows, within) = (view.spans(Period::Faults), self.within.nanos());
        let next_faults = windows.iter().skip(1).map(|window| window.start).chain([Nanos::MAX]);
        // A heal that another fault follows sooner than that promises nothing.
        // After a fault at start-up, the time until the clients begin is partly the harness's.
        let began = view.facts.workload().start;
        let recoveries = windows.iter().map(|window| window.end.max(began)).zip(next_faults);
        let recoveries = Vec::from_iter(recoveries.filter(|(heal, next)| heal + within < *next));
        if recoveries.is_empty() {
            return Ok(Check::unchecked("there was no heal to recover from"));
        }
        let (mut violations, mut untried, mut slowest, mut checked) = (Vec::new(), None, 0, 0);
        for service in services(view) {
            let is_due = |(heal, _): &&(Nanos, Nanos)| {
                service
                    .node
                    .iter()
                    .all(|node| view.facts.serving(*heal..=heal + within).contains(node))
            };
            for &(heal, next_fault) in recoveries.iter().filter(is_due) {
                let from = service.attempts.partition_point(|op| op.invoke_ts() < heal);
                let attempts = service.attempts[from..].iter().copied();
                let attempts = attempts.take_while(|op| op.invoke_ts() < next_fault);
                let back =
                    attempts.clone().filter(|op| op.succeeded()).min_by_key(|op| op.complete_ts());
                let deadline = view.facts.unstarved_end(heal, within);
                let back_at = back.map_or(Nanos::MAX, |op| view.end_of(op));
                // Time in which nobody asked is no evidence.
                let spans_deadline =
                    back.filter(|op| op.invoke_ts() <= deadline && deadline < back_at);
                let mut failures =
                    attempts.filter(|op| !op.succeeded() && op.invoke_ts() < back_at);
                let (first, last) = (failures.next(), failures.last());
                let too_late =
                    |op: &Row| op.invoke_ts() >= deadline && view.end_of(*op) < next_fault;
                let late_failure = last.or(first).filter(too_late);
                let witness = late_failure.or(spans_deadline.filter(|_| back_at < next_fault));
                if back_at <= heal + within {
                    (slowest, checked) = (slowest.max(back_at - heal), checked + 1);
                } else if let Some(witness) = witness {
                    checked += 1;
                    let (name, heal_at, bound) = (&service.name, seconds(heal), seconds(within));
                    let took = seconds(back.map_or(witness.invoke_ts(), |_| back_at) - heal);
                    let (anomaly, told) = match back {
                        Some(_) => {
                            (Anomaly::SlowRecovery, format!("{name} succeeded again only {took}"))
                        }
                        None => (Anomaly::NoRecovery, format!("{name} were still failing {took}")),
                    };
                    let sentence =
                        format!("{told} after the heal at {heal_at}. The bound is {bound}.");
                    let shown = first.into_iter().chain([witness]).chain(back);
                    let violation = Violation::new(anomaly, sentence).shown_by(shown);
                    let exits = last_exits(view, witness.invoke_ts());
                    violations.push(exits.fold(violation, Violation::seen));
                } else if deadline > heal + within {
                    let (name, lost) = (&service.name, seconds(deadline - heal - within));
                    untried = Some(format!(
                        "{name} missed the bound, but the nodes waited {lost} for a processor; \
                         use a host with less load"
                    ));
                } else {
                    untried = Some(format!("{} were not tried at the bound", service.name));
                }
            }
        }
        let untimed = match windows.len() - recoveries.len() {
            0 => String::new(),
            more => format!("; {more} more were not timed, as a fault followed within the bound"),
        };
        let (slowest, heals) = (seconds(slowest), recoveries.len());
        let summary = match violations.first() {
            Some(violation) => violation.explanation[0].clone(),
            None => format!("served again within {slowest} of each heal ({heals}){untimed}"),
        };
        Ok(Check::of(checked, summary)
            .with(violations)
            .undecided(untried)
            .blind_to("One success ends the wait. Audit R8 sees whether service lasts."))
    }
}

/// How each member that is down at that time has ended, after its last line, which tends to say why.
fn last_exits(view: RunView<'_>, time: Nanos) -> impl Iterator<Item = Sighting> {
    view.facts.node_ids().flat_map(move |node| {
        let mut earlier = view.facts.events.iter().rev().filter(|event| event.at <= time);
        let exit = earlier.find_map(|event| match &event.fact {
            Fact::NodeStarted { node: own, .. } if *own == node => Some(None),
            Fact::NodeExited { node: own, exit } if *own == node => Some(Some((event.at, *exit))),
            _ => None,
        });
        let exit = exit.flatten().filter(|_| view.facts.is_member(&node, time..=time));
        let Some((at, exit)) = exit else { return Vec::new() };
        view.last_line(&node, time).into_iter().chain([Sighting::new(&node, at, exit)]).collect()
    })
}

fn services(view: RunView<'_>) -> Vec<Service<'_>> {
    let service = |name, node: Option<NodeId>, writes: bool| {
        let mut attempts = Vec::from_iter(view.facts.operations().filter(|op| {
            view.is_write(*op) == writes
                && node.as_deref().is_none_or(|node| op.node_seen() == Some(node))
        }));
        attempts.sort_unstable_by_key(|op| (op.invoke_ts(), op.index()));
        Service { name, node, attempts }
    };
    let nodes = || view.facts.node_ids();
    let mut services = match view.driver().writes_only_on_leader() {
        true => vec![service("Writes".into(), None, true)],
        false => {
            nodes().map(|node| service(format!("Writes on {node}"), Some(node), true)).collect()
        }
    };
    let readers = nodes().filter(|_| view.workload.properties().has_reads());
    services.extend(readers.map(|node| service(format!("Reads on {node}"), Some(node), false)));
    services
}
