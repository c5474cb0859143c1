//! Whether each planned fault is proven, and what it explains.

mod exits;
mod parts;
mod witnesses;

use std::ops::RangeInclusive;

use landfall_protocol::{Evidence, Exit, Nanos, nanos};
use serde::Serialize;

use self::{exits::KILLED, witnesses::JudgedWitness};
pub use self::{
    parts::{Intent, combine, trigger_doubts},
    witnesses::Sighting,
};
use crate::{
    base::{Link, NodeId, text::list},
    cluster::Member,
    facts::{Fact, Facts, Part},
    faults::{Exits, Fault, Kind, Moment, Window},
};

/// A restart is over in an instant, but its node is away for a moment longer. What a command
/// sets off outlasts it too.
const RESTART_WINDOW: Nanos = 1_000_000_000;

#[derive(Clone, Serialize)]
pub struct JudgedFault {
    pub number: usize,
    pub kind: Kind,
    pub targets: Vec<NodeId>,
    pub proven: bool,
    /// Why not.
    pub doubts: Vec<String>,
    /// How long after its planned time, or its trigger, it was armed.
    pub late_by: Nanos,
    /// If it was on several hosts, how long after the first the last one armed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<Nanos>,
    /// Of all its parts together.
    #[serde(flatten)]
    pub evidence: Evidence,
    /// What set it off, if it waited for something.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Sighting>,
    /// The file of the call that did.
    #[serde(skip)]
    pub caught_on: Option<String>,
    pub witnesses: Vec<JudgedWitness>,
    pub links: Vec<Link>,
    pub parts: Vec<Part>,
    /// When the nodes suffered it, if it was armed at all.
    #[serde(skip)]
    pub window: Option<RangeInclusive<Nanos>>,
    /// From then on, a node that it held down may run.
    #[serde(skip)]
    pub healed_at: Nanos,
    #[serde(skip)]
    pub planned: Fault,
    /// The exits that it brought about, by node and time.
    #[serde(skip)]
    own_exits: Vec<(NodeId, Nanos)>,
}

impl JudgedFault {
    pub fn is_active(&self, at: Nanos) -> bool {
        self.window.as_ref().is_some_and(|window| window.contains(&at))
    }

    /// Its window without the moment that is allowed for its aftermath.
    pub fn in_force(&self) -> Option<RangeInclusive<Nanos>> {
        let window = self.window.as_ref()?;
        let end = match self.kind.window {
            _ if self.kind.removes => Nanos::MAX,
            Window::UntilHealed => *window.end(),
            Window::WhileArmed | Window::Lingers => self.evidence.ended_at,
        };
        Some(*window.start()..=end)
    }

    /// Whether this fault is the cause of an exit of `node` at `at`.
    pub fn killed(&self, node: &NodeId, at: Nanos, exit: Exit) -> bool {
        if self.own_exits.contains(&(node.clone(), at)) {
            return true;
        }
        // The exit is timed by another thread, which can be a little late.
        let near = self.evidence.armed_at..=self.evidence.ended_at + RESTART_WINDOW;
        self.kind.exits == Exits::Kills && exit == KILLED && self.hits(node) && near.contains(&at)
    }

    /// It was in force as planned, whether or not it hit anything.
    pub fn ran_its_course(&self) -> bool {
        self.window.is_some() && self.evidence.lapsed_at.is_none() && self.evidence.gaps.is_empty()
    }

    pub fn hits(&self, node: &str) -> bool {
        self.targets.iter().any(|target| target == node)
    }
}

pub fn judge_faults(planned: &[Fault], facts: &Facts) -> Vec<JudgedFault> {
    let mut faults: Vec<_> =
        planned.iter().zip(1..).map(|(fault, number)| from_counts(fault, number, facts)).collect();
    if facts.has_pods() {
        faults.iter_mut().for_each(|fault| fault.last_until_restarts(facts));
    }
    for (index, fault) in planned.iter().enumerate() {
        let seen =
            fault.witnesses.iter().map(|one| witnesses::judge_witness(one, index, &faults, facts));
        let witnesses: Vec<_> = seen.flatten().collect();
        let missed_overlaps = missed_overlaps(&faults[index], &faults);
        let judged = &mut faults[index];
        judged.doubts.extend(missed_overlaps);
        let missing = witnesses.iter().filter(|witness| witness.seen.is_none());
        judged.doubts.extend(missing.map(|witness| format!("no witness: {}", witness.wanted)));
        judged.witnesses = witnesses;
        judged.proven = judged.doubts.is_empty();
    }
    faults
}

/// Those on which a PASS would rest. If no fault is proven, that is all of them.
pub fn counted(faults: &[JudgedFault]) -> impl Iterator<Item = &JudgedFault> + Clone {
    let any_is_proven = faults.iter().any(|fault| fault.proven);
    faults.iter().filter(move |fault| fault.proven || !fault.planned.is_optional || !any_is_proven)
}

/// Faults that were planned together and came one after the other did not test their combination.
fn missed_overlaps(own: &JudgedFault, faults: &[JudgedFault]) -> Vec<String> {
    let (fault, Some(window)) = (&own.planned, &own.window) else { return Vec::new() };
    let missed = faults.iter().filter(|judged| {
        let other = &judged.planned;
        let is_timed = [fault, other]
            .iter()
            .all(|it| it.when.is_none() && it.moment == Moment::Timed && it.tolerance.is_none());
        let together = (is_timed && !other.ends_before(fault) && !fault.ends_before(other))
            || (fault.moment == Moment::Meanwhile && judged.number + 1 == own.number);
        // A command's window outlasts its program.
        let end = |other: &RangeInclusive<Nanos>| {
            if judged.kind.has_output { judged.evidence.ended_at } else { *other.end() }
        };
        together && judged.window.as_ref().is_some_and(|other| end(other) < *window.start())
    });
    let doubt =
        |other: &JudgedFault| format!("it was armed only after fault {} had ended", other.number);
    missed.map(doubt).collect()
}

/// A node that joins during a partition, and is on no side of it, reaches every side.
fn joined_uncut(judged: &JudgedFault, facts: &Facts) -> Option<String> {
    let window = judged.window.as_ref().filter(|_| !judged.links.is_empty())?;
    let is_placed =
        |node: &NodeId| judged.links.iter().any(|link| link.from == *node || link.to == *node);
    let node = facts.events.iter().find_map(|event| match &event.fact {
        Fact::NodeStarted { node, .. } if window.contains(&event.at) && !is_placed(node) => {
            (!facts.is_member(node, event.at..=event.at)).then_some(node)
        }
        _ => None,
    })?;
    Some(format!("{node} joined meanwhile, and none of its links was cut"))
}

/// A fault that was aimed inside an action has to be in force while that runs, and a trigger to fire in it.
fn missed_action(judged: &JudgedFault, facts: &Facts) -> Option<String> {
    let (action, window) = (judged.planned.during?, judged.window.as_ref()?);
    let Some(span) = facts.action_span(action) else {
        return Some("its action never started".into());
    };
    let is_inside = match &judged.trigger {
        Some(trigger) => span.contains(&trigger.at),
        None => window.start() <= span.end() && span.start() <= window.end(),
    };
    (!is_inside).then(|| "it was not in force while its action ran".into())
}

fn caught_call(node: &NodeId, parts: &[Part]) -> String {
    let caught = parts.iter().filter(|part| part.node == *node).map(|Part { evidence, .. }| {
        let file = evidence.by_file.keys().map(|file| format!(" on {file}"));
        format!("a call by {}{}", list(evidence.by_thread.keys()), String::from_iter(file))
    });
    caught.collect()
}

fn from_counts(planned: &Fault, number: usize, facts: &Facts) -> JudgedFault {
    let mut judged = JudgedFault {
        number,
        kind: planned.kind,
        targets: Vec::new(),
        proven: false,
        doubts: Vec::new(),
        late_by: 0,
        spread: None,
        evidence: Evidence::default(),
        trigger: None,
        caught_on: None,
        witnesses: Vec::new(),
        links: Vec::new(),
        parts: Vec::new(),
        window: None,
        healed_at: 0,
        planned: planned.clone(),
        own_exits: Vec::new(),
    };
    let (mut needs_hits, mut healed_at) = (&[][..], None);
    for event in &facts.events {
        match &event.fact {
            Fact::FaultArmed { fault, targets, must_hit, links, .. } if *fault == number => {
                (judged.targets, judged.links, needs_hits) =
                    (targets.clone(), links.clone(), must_hit);
            }
            Fact::Triggered { fault, node, line, parts } if *fault == number => {
                let text = line.clone().unwrap_or_else(|| caught_call(node, parts));
                judged.trigger = Some(Sighting { node: node.to_string(), at: event.at, text });
                let caught = parts.iter().filter(|part| part.node == *node);
                judged.caught_on = caught.flat_map(|it| it.evidence.by_file.keys()).next().cloned();
                judged.doubts.extend(trigger_doubts(parts));
            }
            Fact::FaultHealed { fault, parts } if *fault == number => {
                (judged.parts, healed_at) = (parts.clone(), Some(event.at));
            }
            Fact::Spread { fault, spread } if *fault == number => judged.spread = Some(*spread),
            Fact::FaultFailed { fault, cause } if *fault == number => {
                judged.doubts.push(cause.clone())
            }
            _ => {}
        }
    }
    let (Some(healed_at), Some(evidence)) = (healed_at, combine(&judged.parts)) else {
        if judged.doubts.is_empty() {
            judged.doubts.push("the run ended before the fault was carried out".into());
        }
        return judged;
    };

    judged.own_exits = exits::caused(planned, &judged.parts, facts);
    judged.doubts.extend(exits::doubts(planned, &judged.parts, facts));
    if planned.kind.holds_down() {
        // The start that follows the heal at once is timed by the agent's clock.
        let down = evidence.armed_at..healed_at.saturating_sub(facts.clock_error().unwrap_or(0));
        let too_soon = facts.events.iter().filter_map(|event| match &event.fact {
            Fact::NodeStarted { node, .. } if down.contains(&event.at) => {
                judged.hits(node).then(|| format!("{node} was started while it was to be down"))
            }
            _ => None,
        });
        judged.doubts.extend(Vec::from_iter(too_soon));
    }
    let end = match planned.kind.window {
        Window::UntilHealed => healed_at,
        Window::WhileArmed if !planned.lasts.is_zero() => evidence.ended_at,
        _ => evidence.ended_at + RESTART_WINDOW,
    };
    let started = facts.time_of(|fact| matches!(fact, Fact::WorkloadStarted)).unwrap_or(0);
    let planned_for = match planned.moment {
        Moment::Timed => started + nanos(planned.at),
        _ => evidence.armed_at,
    };
    let due = judged.trigger.as_ref().map_or(planned_for, |trigger| trigger.at);
    judged.late_by = evidence.armed_at.saturating_sub(due);
    (judged.window, judged.healed_at) = (Some(evidence.armed_at..=end), healed_at);
    let at_either_end = planned.action.hits_at_either_end;
    let members = &Vec::from_iter(facts.nodes().iter().map(Member::from));
    let intent = Intent { members, must_hit: needs_hits, at_either_end, links: &judged.links };
    judged.doubts.extend(intent.doubts(&evidence, &judged.parts));
    judged
        .doubts
        .extend(missed_action(&judged, facts).into_iter().chain(joined_uncut(&judged, facts)));
    if planned.kind.elects {
        let leader = facts.leaders().take_while(|(at, ..)| *at <= healed_at).last();
        let lost = judged.targets.iter().find(|node| leader.is_none_or(|(_, it, _)| it != *node));
        judged
            .doubts
            .extend(lost.map(|node| format!("{node} did not come to lead; lengthen `for`")));
    }
    judged.evidence = evidence;
    judged
}
