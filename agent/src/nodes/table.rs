//! A connection's nodes, and what each target comes to: processes, a namespace or a folder.

use std::{
    collections::BTreeMap,
    net::TcpStream,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use landfall_protocol::{
    Adopted, Adoption, LabNetwork, Launch, Refusal, Resource, Target, VolumeInfo, VolumeSpec,
};
use parking_lot::Mutex;

use super::{
    cri::LivePod,
    external::ExternalNode,
    incarnations::Incarnations,
    lab::{self, Lab, Node},
    logs::EventSink,
};
use crate::{
    safety::{HostLock, HostLocks, Leases},
    sys::{Netns, warn},
    target::Processes,
    volume::Journalled,
};

/// Each service takes a few threads and a helper process.
const MAX_SERVICES: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection's adopted pods, by node, for the threads that carry their clients' connections.
#[derive(Clone, Default)]
pub struct Pods(Arc<Mutex<BTreeMap<String, Arc<Incarnations>>>>);

impl Pods {
    /// From inside the pod to its own address, a way that no fault between nodes lies on.
    pub fn connect(&self, node: &str, port: u16) -> Option<TcpStream> {
        let netns = self.0.lock().get(node)?.latest().netns.clone();
        let address = (*netns.addresses().ok()?.first()?, port).into();
        netns.enter(|| Ok(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?)).ok()
    }
}

/// Dropping it removes the lab, and leaves every service running.
pub struct Nodes {
    /// The controller's process, or its bridge's. No target may hold it.
    pub peer: u32,
    pub events: EventSink,
    lab: Option<Lab>,
    services: BTreeMap<String, ExternalNode>,
    pub pods: Pods,
    pub locks: HostLocks,
    /// On the folders of the lab's volumes.
    volume_locks: Vec<HostLock>,
}

impl Nodes {
    pub fn new(peer: u32, events: EventSink) -> Self {
        let (services, pods, locks, volume_locks) = Default::default();
        Self { peer, events, lab: None, services, pods, locks, volume_locks }
    }

    pub fn create_lab(
        &mut self,
        names: &[String],
        network: LabNetwork,
        limits: &[Resource],
    ) -> Result<landfall_protocol::Lab> {
        if self.lab.is_some() {
            bail!(Refusal::bad_request("this connection has a lab", "destroy it first"));
        }
        Ok(self.lab.insert(Lab::create(names, network, limits, &self.events)?).describe())
    }

    pub fn add_volume(&mut self, node: &str, spec: VolumeSpec) -> Result<VolumeInfo> {
        let node = self.in_lab(node)?.clone();
        let lock = self.locks.on_folder(&node.description.data)?;
        let volume = self.lab.as_mut().expect("it has the node").add_volume(&node, spec)?;
        self.volume_locks.push(lock);
        Ok(volume)
    }

    pub fn watch_starvation(&mut self) -> Result<()> {
        self.lab.iter_mut().try_for_each(|lab| lab.watch_starvation(self.events.clone()))
    }

    pub fn start(&self, name: &str, launch: Option<Launch>) -> Result<()> {
        match self.services.get(name).filter(|it| it.is_adopted() && launch.is_none()) {
            Some(service) => service.incarnations.start().map(drop),
            None => self.in_lab(name)?.start(launch, false).map(drop),
        }
    }

    /// Sees to it that each adopted node is started, if it is down, as soon as `leases` lapse.
    pub fn ensure_undo_helpers(&mut self, leases: &Leases) -> Result<()> {
        self.services.values_mut().try_for_each(|service| service.ensure_undo_helper(leases))
    }

    pub fn adopt(&mut self, adoption: Adoption) -> Result<Adopted> {
        let name = adoption.node.clone();
        lab::check_names(std::slice::from_ref(&name))?;
        self.require_room_for(&name)?;
        let (external, adopted) =
            ExternalNode::adopt(adoption, &self.locks, self.peer, self.events.clone())?;
        let is_same = |(_, other): &(&String, &ExternalNode)| {
            other.incarnations.service == external.incarnations.service
        };
        if let Some((other_name, _)) = self.services.iter().find(is_same) {
            let cause =
                format!("{other_name} and {name} are both {}", external.incarnations.service);
            bail!(Refusal::bad_request(cause, "name it once"));
        }
        if external.incarnations.latest().pod.is_some() {
            self.pods.0.lock().insert(name.clone(), external.incarnations.clone());
        }
        self.services.insert(name, external);
        Ok(adopted)
    }

    /// Turns a service into a node that bears its name. Other targets stay as they are.
    pub fn name(&mut self, target: &Target) -> Result<Target> {
        let Target::Service(service) = target else { return Ok(target.clone()) };
        let name = service.to_string();
        if !self.services.contains_key(&name) {
            self.require_room_for(&name)?;
            let watched = ExternalNode::watch(&name, service, self.events.clone())?;
            self.services.insert(name.clone(), watched);
        }
        Ok(Target::Node(name))
    }

    fn require_room_for(&self, name: &str) -> Result<()> {
        if self.services.contains_key(name) || self.in_lab(name).is_ok() {
            bail!(Refusal::bad_request(format!("there is a node {name}"), "give it another name"));
        }
        if self.services.len() >= MAX_SERVICES {
            let cause = format!("over {MAX_SERVICES} units, containers and pods on one connection");
            bail!(Refusal::bad_request(cause, "name fewer"));
        }
        Ok(())
    }

    /// Removes the lab, and leaves every service running. One failure does not stop the rest.
    pub fn release(&mut self) -> Result<()> {
        self.volume_locks.clear();
        self.pods.0.lock().clear();
        let services = std::mem::take(&mut self.services).into_values().map(ExternalNode::release);
        let results = Vec::from_iter(services.chain(self.lab.take().map(Lab::destroy)));
        results.into_iter().collect()
    }

    pub fn in_lab(&self, name: &str) -> Result<&Arc<Node>> {
        let node = self.lab.as_ref().and_then(|lab| lab.node(name));
        let unknown = || Refusal::bad_request(format!("no node {name}"), "name a node of the lab");
        Ok(node.ok_or_else(unknown)?)
    }

    /// For work that mounts or unmounts on the host, which a lab's namespace would keep to itself.
    pub fn require_host_mounts(&self) -> Result<()> {
        if self.lab.as_ref().is_some_and(|lab| lab.mounts.is_some()) {
            let cause = "this connection's lab has volumes, so it cannot change the host's mounts";
            bail!(Refusal::bad_request(cause, "use another connection"));
        }
        Ok(())
    }

    pub fn lab_node(&self, target: &Target) -> Result<(&Lab, &Arc<Node>)> {
        let (Some(lab), Target::Node(name)) = (&self.lab, target) else {
            let cause = format!("the agent did not start {target}");
            bail!(Refusal::bad_request(cause, "aim this fault at a lab node"));
        };
        Ok((lab, self.in_lab(name)?))
    }

    pub fn journalled(&self, target: &Target) -> Option<&Arc<Journalled>> {
        self.lab_node(target).ok()?.1.journalled.get()
    }

    pub fn service(&self, target: &Target) -> Option<&ExternalNode> {
        let Target::Node(name) = target else { return None };
        self.services.get(name)
    }

    /// The pod that the target is now, or was last.
    pub fn pod(&self, target: &Target) -> Result<(&ExternalNode, LivePod)> {
        let found =
            self.service(target).and_then(|it| Some((it, it.incarnations.latest().pod.clone()?)));
        Ok(found
            .ok_or_else(|| Refusal::bad_request(format!("{target} is no pod"), "name a pod"))?)
    }

    /// Whether all packets of its namespace are the target's.
    pub fn has_own_network(&self, target: &Target) -> bool {
        match (self.service(target), target) {
            (Some(service), _) => service.incarnations.latest().has_own_network,
            (_, Target::Node(_)) => {
                self.lab.as_ref().is_some_and(|lab| lab.network == LabNetwork::Bridge)
            }
            (_, other) => matches!(other, Target::Netns(_)),
        }
    }

    pub fn netns(&self, target: &Target) -> Result<Netns> {
        match (self.service(target), target) {
            (Some(service), _) => Ok(service.incarnations.latest().netns.clone()),
            (_, Target::Node(name)) => Ok(self.in_lab(name)?.netns.clone()),
            (_, Target::Netns(path)) => Netns::open(path),
            _ => self.members(target)?.netns(target),
        }
    }

    /// The target's processes, once the guards have passed them.
    pub fn processes(&self, target: &Target) -> Result<Processes> {
        let processes = self.members(target)?;
        processes.guard(target, self.peer)?;
        Ok(processes)
    }

    pub fn members(&self, target: &Target) -> Result<Processes> {
        match (self.service(target), target) {
            (Some(service), _) => Ok(service.incarnations.latest().processes.clone()),
            (_, Target::Node(name)) => Ok(Processes::Cgroup(self.in_lab(name)?.cgroup.clone())),
            (_, Target::Process(pid)) => Processes::tree(*pid),
            (_, Target::Cgroup(path)) => Processes::cgroup(path),
            _ => bail!(Refusal::bad_request(
                format!("processes are needed here, not a {target}"),
                "name a process or a cgroup"
            )),
        }
    }

    pub fn folder(&self, target: &Target) -> Result<PathBuf> {
        match (self.service(target), target) {
            (Some(service), _) => service.data_folder().map(Path::to_owned),
            (_, Target::Node(name)) => Ok(self.in_lab(name)?.description.data.clone()),
            (_, Target::Folder(path)) => Ok(path.canonicalize().map_err(|error| {
                Refusal::bad_request(format!("{}: {error}", path.display()), "give a folder")
            })?),
            _ => bail!(Refusal::bad_request(
                format!("a folder is needed here, not a {target}"),
                "name a folder or a lab node"
            )),
        }
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            warn(format_args!("{error:#}; run `landfall cleanup`"));
        }
    }
}
