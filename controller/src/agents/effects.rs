//! An agent knows single effects on single targets. A fault is several that start and end together,
//! on one host or many.

use std::{sync::OnceLock, time::Duration};

use landfall_protocol::{
    ConnectionError, Fault, FaultId, Nanos, PacketEffect, PacketFault, Refusal, Stray, nanos,
};

use super::{
    crossings::{EffectResult, count_crossings},
    fleet::{Fleet, HostAgent},
    kubectl,
};
use crate::{base::NodeId, cluster::Route, facts::Part, faults::Effect, runtime::side_by_side};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// For a host to wake up and act.
const REACTION: Duration = Duration::from_millis(10);

/// Effects that agents hold. Half a fault is worse than none, so if one fails, all are healed.
pub struct Prepared<'a> {
    fleet: &'a Fleet,
    effects: Vec<(Effect, OnceLock<FaultId>)>,
    /// If they are on several hosts, how far apart those may act.
    slack: Option<Nanos>,
    flaps: bool,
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
        let host = |effect: &Effect| fleet.host_of(&effect.node).first_node();
        let spans_hosts = effects.windows(2).any(|pair| host(&pair[0]) != host(&pair[1]));
        let slack = spans_hosts.then(|| 2 * fleet.clock_error() + nanos(REACTION));
        let flaps = effects.iter().any(Effect::flaps);
        for effect in &mut effects {
            if flaps
                && let Fault::Packets(PacketFault {
                    effect: PacketEffect::Watch { settle }, ..
                }) = &mut effect.fault
            {
                *settle += 2 * slack.unwrap_or(0);
            }
        }
        let effects = effects.into_iter().map(|effect| (effect, OnceLock::new())).collect();
        let prepared = Self { fleet, effects, slack, flaps };
        // Watchers come first in the list and are prepared last. One that knew of a socket which
        // closed before its sender was prepared would count that socket's goodbye as an escape.
        prepared.or_heal(fleet.on_each(|host| {
            prepared.at(host, ALL).rev().try_for_each(|(Effect { target, fault, .. }, id)| {
                let new = host.ask(|agent| agent.prepare(target.clone(), fault.clone()))?;
                id.get_or_init(|| new);
                Ok::<_, ConnectionError>(())
            })
        }))?;
        Ok(prepared)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Effect> {
        self.effects.iter().map(|(effect, _)| effect)
    }

    pub fn nodes_and_ids(&self) -> impl Iterator<Item = (&NodeId, FaultId)> {
        self.effects.iter().filter_map(|(effect, id)| Some((&effect.node, *id.get()?)))
    }

    /// Several hosts are given one moment to wait for, so that how far away each is plays no part.
    /// Their watchers end sooner by the slack, and so never outlast another host's drop.
    pub fn arm(&self, until: Nanos) -> Result<Armed, ConnectionError> {
        // Each host gets two requests before then.
        let moment = self.slack.map(|slack| self.fleet.now() + 2 * slack);
        let arm = |host: &HostAgent, choice, ahead: Nanos| {
            let (ids, clock) = (self.ids(host, choice), host.clock());
            let there = |time: Nanos| clock.to_agent(time.saturating_sub(ahead));
            if ids.is_empty() {
                return Ok(None);
            }
            let armed_at = host.ask(|agent| agent.arm_at(&ids, there(until), moment.map(there)))?;
            Ok::<_, ConnectionError>(Some(clock.to_controller(armed_at)))
        };
        let times = self.or_heal(self.fleet.on_each(|host| match self.slack {
            // These watchers have to keep in step with the drops, so they cannot wait for them.
            Some(slack) if self.flaps => {
                arm(host, WATCHERS, slack).and_then(|_| arm(host, OTHERS, 0))
            }
            Some(_) => arm(host, OTHERS, 0),
            None => arm(host, ALL, 0),
        }))?;
        // A watcher that began sooner would count what a late host still sends as an escape.
        if let Some(slack) = self.slack
            && !self.flaps
        {
            self.or_heal(self.fleet.on_each(|host| arm(host, WATCHERS, slack)))?;
        }
        self.or_heal(self.delete_pods())?;
        let times = times.into_iter().flatten();
        let at = times.clone().min().unwrap_or_else(|| self.fleet.now());
        Ok(Armed { at, spread: self.slack.and(times.max()).map(|last| last - at) })
    }

    /// An agent has no rights at the API server, so this is done with the user's.
    fn delete_pods(&self) -> Result<(), ConnectionError> {
        let delete = |effect: &Effect| {
            let host = self.fleet.host_of(&effect.node);
            let Route::Kubernetes { access, .. } = &host.host.route else {
                let cause = "only the API server deletes a pod";
                return Err(
                    Refusal::bad_request(cause, "leave out --agent, --host and --via").into()
                );
            };
            let pod = host.ask(|agent| agent.pod(effect.target.clone()))?;
            kubectl::delete(access, &pod).map_err(|error| {
                let cause = format!("{error:#}");
                Refusal::failed(&cause, kubectl::help_for(&cause)).into()
            })
        };
        let deletions = self.iter().filter(|it| matches!(it.fault, Fault::Deletion { .. }));
        side_by_side(self.fleet.clock, deletions, delete).into_iter().collect()
    }

    /// Waits until they have ended by themselves, as a stop does, but no longer than `span`.
    pub fn await_end(&self, span: Duration) -> Result<(), ConnectionError> {
        if !self.effects.iter().all(|(effect, _)| effect.fault.ends_by_itself()) {
            self.fleet.sleep(span);
            return Ok(());
        }
        let are_over = |host: &HostAgent| {
            let ids = self.ids(host, ALL);
            Ok::<_, ConnectionError>(ids.is_empty() || host.ask(|agent| agent.are_over(&ids))?)
        };
        let deadline = self.fleet.after(span);
        while self.fleet.now() < deadline {
            let answers = self.or_heal(self.fleet.on_each(are_over))?;
            if !answers.contains(&false)
                || !self.fleet.sleep(self.fleet.time_to(deadline).min(POLL_INTERVAL))
            {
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
        let heal = |host: &HostAgent, choice| {
            let (ids, clock) = (self.ids(host, choice), host.clock());
            if ids.is_empty() {
                return Ok(Vec::new());
            }
            let healed = host.ask(|agent| agent.heal(&ids))?;
            let effects = self.at(host, choice).map(|(effect, _)| effect);
            let mut results = Vec::new();
            for (mut evidence, effect) in healed.into_iter().zip(effects) {
                evidence.convert_times(|time| clock.to_controller(time));
                let part = Part { watcher: effect.watches(), node: effect.node.clone(), evidence };
                let (trace, only_traces) = (effect.trace(), effect.only_traces());
                results.push(EffectResult { part, trace, only_traces });
            }
            Ok::<_, ConnectionError>(results)
        };
        let rounds: &[Choice] = if self.slack.is_some() { &[WATCHERS, OTHERS] } else { &[ALL] };
        // A host that is lost in the first round does not keep the others from the second.
        let rounds =
            Vec::from_iter(rounds.iter().map(|choice| self.fleet.on_each(|it| heal(it, *choice))));
        let results = rounds.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(count_crossings(results.into_iter().flatten().flatten().collect(), &self.strays()?))
    }

    fn strays(&self) -> Result<Vec<Stray>, ConnectionError> {
        if self.effects.iter().all(|(effect, _)| effect.trace().is_none()) {
            return Ok(Vec::new());
        }
        let strays = self.fleet.on_each(|host| {
            let traces = self.at(host, ALL).filter_map(|(effect, _)| effect.trace());
            let ids = Vec::from_iter(traces.map(|trace| trace.id));
            if ids.is_empty() { Ok(Vec::new()) } else { host.ask(|agent| agent.strays(&ids)) }
        })?;
        Ok(strays.concat())
    }

    fn at(
        &self,
        host: &HostAgent,
        choice: Choice,
    ) -> impl DoubleEndedIterator<Item = &(Effect, OnceLock<FaultId>)> {
        let here = host.first_node().clone();
        let is_there =
            move |effect: &Effect| *self.fleet.host_of(&effect.node).first_node() == here;
        self.effects.iter().filter(move |(effect, _)| choice(effect) && is_there(effect))
    }

    fn ids(&self, host: &HostAgent, choice: Choice) -> Vec<FaultId> {
        self.at(host, choice).filter_map(|(_, id)| id.get().copied()).collect()
    }
}
