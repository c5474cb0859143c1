//! What one controller owns: its nodes and its faults. Dropping a session undoes both.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use landfall_protocol::{
    self as protocol, Adopted, Adoption, Event, Evidence, Fault, FaultId, LabNetwork, Launch,
    Nanos, Refusal, Resource, Target, VolumeSpec,
};

use crate::{
    claims::{self, Claim, Claims},
    faults::{self, Injector, Workshop, network},
    lab::{EventSink, Lab, Node},
    lease::Leases,
    nodes::Nodes,
    volume::Volume,
};

const MAX_FAULTS: usize = 1_024;
/// How soon a service's restart is noticed, for the faults that follow it.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(2);

pub struct Session {
    nodes: Nodes,
    faults: BTreeMap<FaultId, Prepared>,
    workshop: Workshop,
    last_fault: FaultId,
    pub claims: Claims,
}

struct Prepared {
    injector: Box<dyn Injector>,
    armed: bool,
    _claim: Claim,
}

impl Session {
    pub fn new(peer: u32, events: EventSink) -> Self {
        let (faults, workshop, claims) = Default::default();
        Self { nodes: Nodes::new(peer, events), faults, workshop, last_fault: 0, claims }
    }

    pub fn leases(&self) -> Arc<Leases> {
        self.workshop.leases.clone()
    }

    pub fn create_lab(
        &mut self,
        names: &[String],
        network: LabNetwork,
        limits: &[Resource],
    ) -> Result<protocol::Lab> {
        let Nodes { lab, events, .. } = &mut self.nodes;
        if lab.is_some() {
            bail!(Refusal::bad_request("this connection has a lab", "destroy it first"));
        }
        Ok(lab.insert(Lab::create(names, network, limits, events)?).describe())
    }

    pub fn adopt(&mut self, adoption: Adoption) -> Result<Adopted> {
        let adopted = self.nodes.adopt(adoption, &self.claims)?;
        self.insure().map(|()| adopted)
    }

    fn insure(&mut self) -> Result<()> {
        self.nodes.services.values_mut().try_for_each(|it| it.insure(&self.workshop.leases))
    }

    pub fn destroy_lab(&mut self) -> Result<()> {
        self.claims.of_lab.clear();
        self.workshop.engines.forget_lab();
        self.nodes.release()
    }

    pub fn node(&self, name: &str) -> Result<&Arc<Node>> {
        self.nodes.in_lab(name)
    }

    pub fn start_node(&self, name: &str, launch: Option<Launch>) -> Result<()> {
        match self.nodes.services.get(name).filter(|it| it.is_cared_for() && launch.is_none()) {
            Some(service) => service.lives.start().map(drop),
            None => self.node(name)?.start(launch).map(drop),
        }
    }

    pub fn addresses(&mut self, target: &Target) -> Result<Vec<IpAddr>> {
        let target = self.nodes.name(target)?;
        self.nodes.netns(&target)?.addresses()
    }

    pub fn data_folder(&self, node: &str) -> Result<PathBuf> {
        self.nodes.folder(&Target::Node(node.into()))
    }

    pub fn add_volume(&mut self, node: &str, spec: VolumeSpec) -> Result<Volume> {
        let folder = self.node(node)?.description.data.clone();
        self.nodes.lab.as_mut().expect("it has the node").add_volume(&folder, spec)
    }

    pub fn require_host_mounts(&self) -> Result<()> {
        self.nodes.require_host_mounts()
    }

    pub fn prepare(&mut self, target: &Target, mut fault: Fault) -> Result<FaultId> {
        if self.faults.len() >= MAX_FAULTS {
            bail!(Refusal::bad_request(format!("{MAX_FAULTS} faults at once"), "heal some first"));
        }
        let target = self.nodes.name(target)?;
        if let Fault::Packets(fault) = &mut fault {
            for peer in &mut fault.packets.peer_targets {
                *peer = self.nodes.name(peer)?;
            }
        }
        // A lapse may have used the last insurance up.
        self.insure()?;
        let (events, id) = (self.nodes.events.clone(), self.last_fault + 1);
        let on_fire = Box::new(move |at| events(Event::Triggered { fault: id, at }));
        let _claim = claims::for_fault(&self.claims, &self.nodes, &target, &fault)?;
        let injector = self.workshop.prepare(&self.nodes, &target, fault, on_fire)?;
        self.last_fault += 1;
        self.faults.insert(self.last_fault, Prepared { injector, armed: false, _claim });
        Ok(self.last_fault)
    }

    pub fn arm(&mut self, ids: &[FaultId], until: Nanos) -> Result<Nanos> {
        self.require(ids, "arm prepared faults, once each", |fault| !fault.armed)?;
        let now = protocol::monotonic_now();
        let lasts = Duration::from_nanos(until.saturating_sub(now));
        for id in ids {
            self.faults.get_mut(id).map_or(Ok(()), |fault| fault.injector.brace(lasts))?;
        }
        for id in ids {
            let Some(fault) = self.faults.get_mut(id) else { continue };
            fault.armed = true;
            if let Some(lease) = fault.injector.lease() {
                lease.arm(now, until)?;
                self.workshop.leases.add(lease);
            }
            fault.injector.strike()?;
            // The next start of a service may take long.
            self.follow_restarts();
        }
        Ok(now)
    }

    pub fn are_over(&self, ids: &[FaultId]) -> Result<bool> {
        self.require(ids, "ask about armed faults, once each", |fault| fault.armed)?;
        Ok(ids.iter().all(|id| self.faults[id].injector.is_over()))
    }

    pub fn heal(&mut self, ids: &[FaultId]) -> Result<Vec<Evidence>> {
        self.require(ids, "heal prepared faults, once each", |_| true)?;
        let healed: Vec<_> = ids.iter().filter_map(|id| self.faults.remove(id)).collect();
        // Finishing is slow, so every fault stops before the first is finished.
        healed.iter().for_each(|fault| fault.injector.disarm());
        Ok(healed.into_iter().map(|fault| faults::finish(fault.injector)).collect())
    }

    pub fn strays(&self, traces: &[u64]) -> Vec<protocol::Stray> {
        self.workshop.engines.strays.take(traces)
    }

    fn require(&self, ids: &[FaultId], cure: &str, fits: fn(&Prepared) -> bool) -> Result<()> {
        for (position, id) in ids.iter().enumerate() {
            if !self.faults.get(id).is_some_and(fits) || ids[..position].contains(id) {
                bail!(Refusal::bad_request(format!("fault {id} is unknown or used up"), cure));
            }
        }
        Ok(())
    }

    /// Follows restarts, unhooks what is no longer in use, and says when to call again.
    pub fn tidy(&mut self) -> Option<Duration> {
        let (follows, lingers) = (self.follow_restarts(), self.workshop.engines.retire_idle());
        follows.then_some(FOLLOW_INTERVAL).or(lingers.then_some(network::LINGER / 4))
    }

    /// Says whether any fault does.
    fn follow_restarts(&mut self) -> bool {
        let all = self.faults.values_mut().filter_map(|fault| fault.injector.followed());
        all.map(|followed| self.workshop.follow(&self.nodes, followed)).count() > 0
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let ids: Vec<_> = self.faults.keys().copied().collect();
        if let Err(error) = self.heal(&ids).and_then(|_| self.destroy_lab()) {
            crate::complain(format_args!("{error:#}; run `landfall cleanup`"));
        }
    }
}
