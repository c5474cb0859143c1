//! An agent knows single effects on single targets. A fault is several that start and end together,
//! on one host or many.

mod crossings;

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use landfall_protocol::{
    ConnectionError, Fault, FaultId, Nanos, PacketEffect, PacketFault, Stray, Target, Trace, nanos,
};

use self::crossings::Share;
use crate::{
    agent::{Fleet, Station},
    session::Part,
};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// For a host to wake up and act.
const REACTION: Duration = Duration::from_millis(10);

pub struct Effect {
    /// What evidence calls the target.
    pub node: String,
    pub target: Target,
    pub fault: Fault,
}

impl Effect {
    pub fn watches(&self) -> bool {
        matches!(self.fault, Fault::Packets(PacketFault { effect: PacketEffect::Watch { .. }, .. }))
    }

    pub fn trace(&self) -> Option<&Trace> {
        if let Fault::Packets(fault) = &self.fault { fault.packets.trace.as_ref() } else { None }
    }

    /// It is there for its trace alone, and is no part of the fault's evidence.
    pub fn only_traces(&self) -> bool {
        let observes = |fault: &PacketFault| fault.effect == PacketEffect::Observe;
        self.trace().is_some() && matches!(&self.fault, Fault::Packets(fault) if observes(fault))
    }
}

/// Effects that agents hold. Half a fault is worse than none, so if one fails, all are healed.
pub struct Prepared<'a> {
    fleet: &'a Fleet,
    effects: Vec<(Effect, OnceLock<FaultId>)>,
    /// If they are on several hosts, how far apart those may act.
    slack: Option<Nanos>,
}

pub struct Armed {
    /// When the first effect went live.
    pub at: Nanos,
    /// How much later the last host's did, if there are several.
    pub spread: Option<Nanos>,
}

type Choice = fn(&Effect) -> bool;
const ALL: Choice = |_| true;
const WATCHERS: Choice = Effect::watches;
const OTHERS: Choice = |effect| !effect.watches();

impl<'a> Prepared<'a> {
    pub fn new(fleet: &'a Fleet, mut effects: Vec<Effect>) -> Result<Self, ConnectionError> {
        let host = |effect: &Effect| fleet.station_of(&effect.node).number;
        let spans_hosts = effects.windows(2).any(|pair| host(&pair[0]) != host(&pair[1]));
        let slack = spans_hosts.then(|| 2 * fleet.clock_error() + nanos(REACTION));
        for effect in &mut effects {
            if let Fault::Packets(PacketFault { effect: PacketEffect::Watch { settle }, .. }) =
                &mut effect.fault
            {
                *settle += 2 * slack.unwrap_or(0);
            }
        }
        let effects = effects.into_iter().map(|effect| (effect, OnceLock::new())).collect();
        let prepared = Self { fleet, effects, slack };
        // Watchers come first in the list and are prepared last. One that knew of a socket which
        // closed before its sender was prepared would count that socket's goodbye as an escape.
        prepared.or_heal(fleet.on_each(|station| {
            prepared.at(station, ALL).rev().try_for_each(|(Effect { target, fault, .. }, id)| {
                let new = station.ask(|agent| agent.prepare(target.clone(), fault.clone()))?;
                id.get_or_init(|| new);
                Ok::<_, ConnectionError>(())
            })
        }))?;
        Ok(prepared)
    }

    pub fn nodes_and_ids(&self) -> impl Iterator<Item = (&str, FaultId)> {
        self.effects.iter().filter_map(|(effect, id)| Some((effect.node.as_str(), *id.get()?)))
    }

    /// Several hosts are given one moment to wait for, so that how far away each is plays no part.
    /// Their watchers run ahead by the slack, and so never outlast another host's drop.
    pub fn arm(&self, until: Nanos) -> Result<Armed, ConnectionError> {
        // Each host gets two requests before then.
        let moment = self.slack.map(|slack| self.fleet.now() + 2 * slack);
        let arm = |station: &Station, choice, ahead: Nanos| {
            let (ids, clock) = (self.ids(station, choice), station.clock());
            let there = |time: Nanos| clock.to_agent(time.saturating_sub(ahead));
            let ask = || station.ask(|agent| agent.arm_at(&ids, there(until), moment.map(there)));
            Ok::<_, ConnectionError>(
                (!ids.is_empty()).then(ask).transpose()?.map(|at| clock.to_controller(at)),
            )
        };
        let times = self.or_heal(self.fleet.on_each(|station| match self.slack {
            Some(slack) => arm(station, WATCHERS, slack).and_then(|_| arm(station, OTHERS, 0)),
            None => arm(station, ALL, 0),
        }))?;
        let times = times.into_iter().flatten();
        let at = times.clone().min().unwrap_or_else(|| self.fleet.now());
        Ok(Armed { at, spread: self.slack.and(times.max()).map(|last| last - at) })
    }

    /// Waits until they have ended by themselves, as a stop does, but no longer than `span`.
    pub fn await_end(&self, span: Duration) -> Result<(), ConnectionError> {
        if !self.effects.iter().all(|(effect, _)| effect.fault.ends_by_itself()) {
            self.fleet.sleep(span);
            return Ok(());
        }
        let are_over = |station: &Station| {
            let ids = self.ids(station, ALL);
            Ok::<_, ConnectionError>(ids.is_empty() || station.ask(|agent| agent.are_over(&ids))?)
        };
        let began = Instant::now();
        while let Some(left) = span.checked_sub(began.elapsed()) {
            let answers = self.or_heal(self.fleet.on_each(are_over))?;
            if !answers.contains(&false) || !self.fleet.sleep(left.min(POLL_INTERVAL)) {
                break;
            }
        }
        Ok(())
    }

    /// Stops them in their order.
    pub fn heal(self) -> Result<Vec<Part>, ConnectionError> {
        self.heal_everywhere()
    }

    /// For a step on which the effects depend.
    pub fn or_heal<T, E: From<ConnectionError>>(&self, result: Result<T, E>) -> Result<T, E> {
        if result.is_err() {
            self.heal_everywhere()?;
        }
        result
    }

    fn heal_everywhere(&self) -> Result<Vec<Part>, ConnectionError> {
        let heal = |station: &Station, choice| {
            let (ids, clock) = (self.ids(station, choice), station.clock());
            let healed =
                (!ids.is_empty()).then(|| station.ask(|agent| agent.heal(&ids))).transpose()?;
            let effects = self.at(station, choice).map(|(effect, _)| effect);
            let mut shares = Vec::new();
            for (mut evidence, effect) in healed.into_iter().flatten().zip(effects) {
                evidence.convert_times(|time| clock.to_controller(time));
                let part = Part { watcher: effect.watches(), node: effect.node.clone(), evidence };
                shares.push(Share {
                    part,
                    trace: effect.trace(),
                    only_traces: effect.only_traces(),
                });
            }
            Ok::<_, ConnectionError>(shares)
        };
        let rounds: &[Choice] = if self.slack.is_some() { &[WATCHERS, OTHERS] } else { &[ALL] };
        // A host that is lost in the first round does not keep the others from the second.
        let rounds =
            Vec::from_iter(rounds.iter().map(|choice| self.fleet.on_each(|it| heal(it, *choice))));
        let shares = rounds.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(crossings::count(shares.into_iter().flatten().flatten().collect(), &self.strays()?))
    }

    fn strays(&self) -> Result<Vec<Stray>, ConnectionError> {
        if self.effects.iter().all(|(effect, _)| effect.trace().is_none()) {
            return Ok(Vec::new());
        }
        let strays = self.fleet.on_each(|station| {
            let traces = self.at(station, ALL).filter_map(|(effect, _)| effect.trace());
            let ids = Vec::from_iter(traces.map(|trace| trace.id));
            if ids.is_empty() { Ok(Vec::new()) } else { station.ask(|agent| agent.strays(&ids)) }
        })?;
        Ok(strays.concat())
    }

    fn at(
        &self,
        station: &Station,
        choice: Choice,
    ) -> impl DoubleEndedIterator<Item = &(Effect, OnceLock<FaultId>)> {
        let number = station.number;
        let is_there = move |effect: &Effect| self.fleet.station_of(&effect.node).number == number;
        self.effects.iter().filter(move |(effect, _)| choice(effect) && is_there(effect))
    }

    fn ids(&self, station: &Station, choice: Choice) -> Vec<FaultId> {
        self.at(station, choice).filter_map(|(_, id)| id.get().copied()).collect()
    }
}
