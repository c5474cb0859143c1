//! Heals a fault's first effects, and takes the steps that follow them.

use std::time::Duration;

use anyhow::{Result, bail};
use landfall_protocol::{Fault, Nanos, Stop, nanos};

use super::{Nemesis, RequestGuard};
use crate::{
    agents::{Armed, Prepared},
    base::NodeId,
    facts::Part,
    faults::{ClusterView, Effect, Healed, Step},
    run::cluster::POLL_INTERVAL,
    run::deadline::Deadline,
    runtime::interrupt,
};

impl Nemesis<'_> {
    /// `until` is the fault's planned end.
    pub(super) fn heal(
        &self,
        effects: Prepared,
        healed: Healed,
        until: Nanos,
    ) -> Result<Vec<Part>> {
        match healed {
            Healed::AtPlannedEnd => _ = self.fleet.sleep(self.fleet.time_to(until)),
            Healed::After(span) => _ = self.fleet.sleep(span),
            Healed::WhenOver => effects.await_end(Duration::MAX)?,
            Healed::WhenOverOrAtPlannedEnd => effects.await_end(self.fleet.time_to(until))?,
        }
        let _guard = self.requests.lock();
        Ok(effects.heal()?)
    }

    /// Adds their evidence to `parts`, where it stays if a later step fails.
    pub(super) fn take_steps(
        &self,
        steps: Vec<Step>,
        until: Nanos,
        parts: &mut Vec<Part>,
    ) -> Result<()> {
        for step in steps {
            match step {
                Step::Run(effects) => {
                    interrupt::require_none()?;
                    parts.extend(self.run_effects(effects, self.requests.lock())?);
                }
                Step::AwaitPlannedEnd => {
                    // After an interrupt or a loss the run is over, and there is nothing to undo.
                    if !self.fleet.sleep(self.fleet.time_to(until)) {
                        break;
                    }
                }
                Step::AwaitService(node, timeout) => self.await_service(&node, timeout)?,
                Step::Elect(node) => self.elect(&node, until, parts)?,
            }
        }
        Ok(())
    }

    /// Gives up at `until`, which leaves the fault unproven.
    fn elect(&self, chosen: &NodeId, until: Nanos, parts: &mut Vec<Part>) -> Result<()> {
        let await_leader = |other_than: Option<&NodeId>| loop {
            let leader = self.cluster.leader().filter(|leader| Some(leader) != other_than);
            if leader.is_some() || self.fleet.now() >= until || !self.fleet.sleep(POLL_INTERVAL) {
                break leader;
            }
        };
        let mut leader = await_leader(None);
        while let Some(rival) = leader.filter(|leader| leader != chosen && self.fleet.now() < until)
        {
            let guard = self.requests.lock();
            let pause = Prepared::new(self.fleet, vec![Effect::on(&rival, Fault::Pause)])?;
            pause.arm(until)?;
            drop(guard);
            leader = await_leader(Some(&rival));
            parts.extend(self.heal(pause, Healed::After(Duration::ZERO), until)?);
        }
        Ok(())
    }

    /// Ends every member as an operator would, for `meanwhile`, and starts them again.
    pub fn with_all_stopped(&self, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        let all = &self.cluster.members();
        let stop = Stop { signal: Stop::SIGNAL.into(), grace: nanos(Stop::GRACE) };
        self.run_effects(on_each(all, &Fault::Stop(stop)), self.requests.lock())?;
        meanwhile()?;
        self.restart(all, self.requests.lock())
    }

    /// For nodes that have ended. Unlike a plain start, this also ends what they left behind.
    pub(super) fn restart(&self, nodes: &[NodeId], guard: RequestGuard) -> Result<()> {
        if !nodes.is_empty() {
            self.run_effects(on_each(nodes, &Fault::Start), guard)?;
        }
        Ok(())
    }

    /// Arms effects that end by themselves, and waits for that.
    fn run_effects(&self, effects: Vec<Effect>, guard: RequestGuard) -> Result<Vec<Part>> {
        let prepared = Prepared::new(self.fleet, effects)?;
        self.arm_effects(&prepared, self.fleet.now())?;
        drop(guard);
        self.heal(prepared, Healed::WhenOver, Nanos::MAX)
    }

    /// Notes what the nodes run from now on, for a later fault that is to change or undo it.
    pub(super) fn arm_effects(&self, effects: &Prepared, until: Nanos) -> Result<Armed> {
        let armed = effects.arm(until)?;
        for Effect { node, fault, .. } in effects.iter() {
            if let Fault::Relaunch(launch) = fault {
                self.cluster.launches.lock().insert(node.clone(), launch.clone());
            }
        }
        Ok(armed)
    }

    pub(super) fn await_service(&self, node: &NodeId, timeout: Duration) -> Result<()> {
        let mut client = self.cluster.client(node);
        let require_no_exit = || match self.recorder.exited().get(node) {
            Some(exit) => bail!("{node} {exit} after its restart, so the roll went no further"),
            None => Ok(()),
        };
        let deadline = Deadline::after(self.recorder, timeout);
        let served = self.cluster.retry(node, deadline, || client.ready(), require_no_exit)?;
        let Err(error) = served else { return Ok(()) };
        bail!(
            "{node} did not serve within {} of its restart ({}), so the roll went no further",
            humantime::format_duration(timeout),
            error.message
        )
    }
}

fn on_each(nodes: &[NodeId], fault: &Fault) -> Vec<Effect> {
    nodes.iter().map(|node| Effect::on(node, fault.clone())).collect()
}
