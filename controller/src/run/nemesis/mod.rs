//! Carries out a scenario's faults and actions on time.

mod actions;
mod overlap;
mod schedule;
mod steps;
mod supervisor;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use landfall_protocol::{
    Capability, ConnectionError, Direction, Nanos, PacketEffect, PacketSelection,
};
use parking_lot::{Mutex, MutexGuard};

use self::schedule::Stages;
use super::{
    cluster::LiveCluster, observation::Observation, recorder::Recorder, single::SingleRun,
};
use crate::{
    agents::{
        Armed, Fleet, Prepared,
        trigger::{self, Firing, Trigger},
    },
    base::NodeId,
    cluster::{Naming, Provisioned},
    facts::{Fact, Phase},
    faults::{ClusterView, Effect, Exits, Fault, Layout, Moment, Place, When},
    runtime::{interrupt, side_by_side},
};

pub struct Nemesis<'a> {
    pub cluster: &'a LiveCluster<'a>,
    fleet: &'a Fleet,
    recorder: &'a Recorder,
    pub observation: &'a Observation<'a>,
    seed: u64,
    optional_until: Duration,
    /// A fault holds this lock from preparing to arming. If its request to arm had to wait behind
    /// those of another, the wait would come out of its length.
    requests: Mutex<()>,
    /// By fault, the nodes that are to stay down for now.
    held_down: Mutex<BTreeMap<usize, Vec<NodeId>>>,
    /// By fault, the nodes that it will start again by itself.
    restarting: Mutex<BTreeMap<usize, Vec<NodeId>>>,
    /// By random fault that may overlap others, its nodes.
    under_fault: Mutex<BTreeMap<usize, Vec<NodeId>>>,
    stages: Mutex<Stages>,
    /// How many faults were over when a node had last used up its restarts.
    abandoned_after: Mutex<Option<usize>>,
}

/// A fault that is prepared, with its trigger set. Its layout's effects have become `effects`.
struct Pending<'a> {
    fault: &'a Fault,
    number: usize,
    layout: Layout,
    effects: Prepared<'a>,
    trigger: Option<Trigger<'a>>,
}

type RequestGuard<'a> = MutexGuard<'a, ()>;

impl<'a> Nemesis<'a> {
    pub fn new(
        cluster: &'a LiveCluster<'a>,
        observation: &'a Observation<'a>,
        run: &SingleRun,
    ) -> Self {
        let LiveCluster { fleet, recorder, .. } = cluster;
        let (requests, held_down, restarting, under_fault, stages, abandoned_after) =
            Default::default();
        Self {
            cluster,
            fleet,
            recorder,
            observation,
            seed: run.seed,
            optional_until: run.options.optional_until,
            requests,
            held_down,
            restarting,
            under_fault,
            stages,
            abandoned_after,
        }
    }

    /// A namespace's first network fault is slow to prepare. One that is never armed takes that
    /// slowness out of the planned ones, which then start on time.
    pub fn warm_up(&self, faults: &[Fault]) -> Result<()> {
        let Provisioned { naming, may_cross_a_nat, client_addresses, .. } =
            &self.cluster.provisioned;
        let needed =
            faults.iter().any(|fault| fault.action.needs.capabilities.contains(&Capability::Drop));
        if !needed || *naming != Naming::Address || *may_cross_a_nat {
            return Ok(());
        }
        let peers = client_addresses.iter().map(|address| (*address).into()).collect();
        let packets = PacketSelection { peers, direction: Direction::In, ..Default::default() };
        let watch = PacketEffect::Watch { settle: 0 }.on(packets);
        for node in &self.cluster.plan.nodes {
            Prepared::new(self.fleet, vec![Effect::on(node, watch.clone())])
                .and_then(Prepared::heal)
                .with_context(|| format!("cannot set {node} up for network faults"))?;
        }
        Ok(())
    }

    /// Starts the nodes under the faults that are planned for that. Says whether any was armed.
    pub fn run_at_start_up(&self, faults: &'a [Fault]) -> Result<bool> {
        let mut pending = Vec::new();
        for (fault, number) in faults.iter().zip(1..).filter(|it| it.0.moment == Moment::StartUp) {
            pending.extend(self.prepare(fault, number, &[])?.map(|(ready, _guard)| ready));
        }
        self.cluster.start(true)?;
        let carry_out = |ready| self.carry_out(ready, None, |_| Ok(()));
        let armed =
            self.cluster.poll_ready_during(|| side_by_side(self.fleet.clock, pending, carry_out));
        Ok(armed.into_iter().collect::<Result<Vec<_>>>()?.contains(&true))
    }

    /// Each fault after the one at `first` is in the recovery from the one before it.
    fn run_chain(&self, faults: &'a [Fault], first: usize, end: impl Fn(usize)) -> Result<()> {
        let followed = match faults[first].during {
            Some(action) => self.nodes_of_action(action),
            None => self.stages.lock().armed.get(&first).cloned().unwrap_or_default(),
        };
        let prepared = self.prepare(&faults[first], first + 1, &followed)?;
        let (mut next, mut guard) = prepared.unzip();
        while let Some(pending) = next.take() {
            let number = pending.number;
            self.carry_out(pending, guard.take(), |targets| {
                if let Some(follower) = faults.get(number)
                    && !interrupt::requested()
                {
                    next =
                        self.prepare(follower, number + 1, targets)?.map(|(ready, _guard)| ready);
                }
                Ok(())
            })?;
            end(number - 1);
        }
        Ok(())
    }

    /// Puts an error on record, and passes on only the loss of an agent.
    fn on_record<T>(&self, fault: usize, result: Result<T>) -> Result<Option<T>> {
        let Err(error) = result else { return result.map(Some) };
        self.recorder.record(Fact::FaultFailed { fault, cause: format!("{error:#}") });
        match error.downcast_ref() {
            Some(ConnectionError::Lost(_)) => Err(error),
            _ => Ok(None),
        }
    }

    /// `followed` are the nodes that its target `same` stands for.
    fn prepare(
        &self,
        fault: &'a Fault,
        number: usize,
        followed: &[NodeId],
    ) -> Result<Option<(Pending<'a>, RequestGuard<'_>)>> {
        let prepared = self.lay_out(fault, number, followed).and_then(|mut layout| {
            let guard = self.requests.lock();
            let effects = Prepared::new(self.fleet, std::mem::take(&mut layout.effects))?;
            let trigger = fault.when.as_ref().map(|when| self.set_trigger(when, &layout.targets));
            let trigger = effects.or_heal(trigger.transpose())?;
            Ok((Pending { fault, number, layout, effects, trigger }, guard))
        });
        self.on_record(number, prepared)
    }

    fn set_trigger(&self, when: &When, targets: &[NodeId]) -> Result<Trigger<'a>> {
        let members = [self.cluster.members(), self.cluster.joining()].concat();
        let watched = members.iter().filter(|node| match &when.on {
            Place::Target => targets.contains(node),
            Place::Others => !targets.contains(node),
            Place::Any => true,
            Place::Command => false,
            Place::Named(named) => **node == *named,
        });
        let watched = Vec::from_iter(watched.map(|node| {
            (node.clone(), node.target(), when.condition.for_node(self.cluster, node))
        }));
        ensure!(!watched.is_empty(), "no node is left for the trigger to watch");
        Ok(Trigger::set(self.fleet, watched)?)
    }

    /// Says whether it was armed. `before_start` is called with its targets when it has ended, and
    /// they are yet to be started.
    fn carry_out(
        &self,
        mut pending: Pending<'a>,
        guard: Option<RequestGuard>,
        before_start: impl FnOnce(&[NodeId]) -> Result<()>,
    ) -> Result<bool> {
        let number = pending.number;
        let label = format!("{number}:{}", pending.fault.kind);
        let armed = self
            .arm(&mut pending, guard, &label)
            .inspect_err(|_| self.recorder.mark_fault(&label, false));
        let Some(until) = self.on_record(number, armed)? else { return Ok(false) };
        let finished = self.finish(pending, until, &label, before_start);
        for nodes in [&self.held_down, &self.restarting] {
            nodes.lock().remove(&number);
        }
        self.on_record(number, finished).map(|_| true)
    }

    /// Returns its planned end. Other faults can take the lock while it waits for its trigger.
    fn arm(
        &self,
        pending: &mut Pending<'a>,
        mut guard: Option<RequestGuard>,
        label: &str,
    ) -> Result<Nanos> {
        let Pending { fault, number, layout, effects, trigger } = pending;
        let (number, mut fired) = (*number, None);
        if let Some((trigger, when)) = trigger.take().zip(fault.when.as_ref()) {
            drop(guard.take());
            self.note(|stages| stages.in_place.insert(number));
            fired = Some(effects.or_heal(self.await_trigger(trigger, when))?);
        }
        let own_guard = guard.is_none().then(|| self.requests.lock());
        self.recorder.mark_fault(label, true);
        if fault.kind.removes {
            layout.targets.iter().for_each(|node| self.cluster.set_member(node, false));
        }
        let until = self.fleet.after(fault.lasts);
        let armed = self.arm_effects(effects, until);
        if let Some((trigger, Firing { node, at, line })) = fired {
            let parts = trigger.release()?;
            self.recorder.record_at(at, Fact::Triggered { fault: number, node, line, parts });
        }
        let (Armed { at, spread }, targets) = (armed?, layout.targets.clone());
        if fault.kind.holds_down() {
            self.held_down.lock().insert(number, targets.clone());
        }
        if fault.kind.holds_down() || fault.kind.restarts {
            self.restarting.lock().insert(number, targets.clone());
        }
        // A stalled terminal must not hold up another fault's heal.
        drop((guard, own_guard));
        let (kind, must_hit, links) = (fault.kind, layout.must_hit.clone(), layout.links.clone());
        self.recorder
            .record_at(at, Fact::FaultArmed { fault: number, kind, targets, must_hit, links });
        if let Some(spread) = spread {
            self.recorder.record_at(at, Fact::Spread { fault: number, spread });
        }
        self.note(|stages| {
            stages.armed.insert(number, layout.targets.clone());
            stages.in_place.insert(number)
        });
        Ok(until)
    }

    fn await_trigger(&self, trigger: Trigger<'a>, when: &When) -> Result<(Trigger<'a>, Firing)> {
        let Some(firing) = trigger.wait(when.within) else {
            let _guard = self.requests.lock();
            bail!(trigger::never_fired(when.within, &trigger.release()?))
        };
        Ok((trigger, firing))
    }

    fn finish(
        &self,
        Pending { fault, number, layout, effects, .. }: Pending,
        until: Nanos,
        label: &str,
        before_start: impl FnOnce(&[NodeId]) -> Result<()>,
    ) -> Result<()> {
        let (Layout { targets, healed, steps, .. }, mut parts) = (layout, Vec::new());
        let taken = self.heal(effects, healed, until).and_then(|first| {
            parts = first;
            self.take_steps(steps, until, &mut parts)
        });
        // A node stays down while its start is being readied, and that time is not the system's.
        let is_over = taken.is_ok();
        let readied = taken.and_then(|()| {
            self.observation.begin(Phase::Restart)?;
            before_start(&targets)
        });
        self.recorder.mark_fault(label, false);
        let was_ended = |node: &NodeId| {
            fault.kind.holds_down()
                || parts.iter().any(|part| part.node == *node && part.ran_out_of_memory())
        };
        let mut down = Vec::from_iter(targets.iter().filter(|node| was_ended(node)).cloned());
        if is_over || !parts.is_empty() {
            self.recorder.record(Fact::FaultHealed { fault: number, parts });
        }
        readied?;

        let guard = self.requests.lock();
        let free = self.release_nodes(number);
        down.retain(|node| free.contains(node) && !interrupt::requested());
        // A plain start would not wait for the kubelet.
        if fault.kind.exits != Exits::Kills || self.cluster.plan.features.has_pods {
            return self.restart(&down, guard);
        }
        Ok(down.iter().try_for_each(|node| {
            self.fleet.host_of(node).ask(|agent| agent.start_node(node, None))
        })?)
    }

    /// Ends a fault's hold on its nodes, and returns the stopped nodes that no other fault holds.
    fn release_nodes(&self, fault: usize) -> Vec<NodeId> {
        let (mut stopped, mut held) = (self.cluster.stopped(), self.held_down.lock());
        held.remove(&fault);
        stopped.retain(|node| !held.values().any(|nodes| nodes.contains(node)));
        stopped
    }
}
