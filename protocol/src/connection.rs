//! The controller's end of a connection to an agent: a method for each request.

use std::{
    io::{Read, Write},
    net::{IpAddr, TcpStream},
    ops::Deref,
};

use crate::{
    Adopted, Adoption, Capability, Cleanup, ClockMap, CrashReply, CrashRequest, Event, Evidence,
    Executable, Fault, FaultId, HostInfo, Lab, LabNetwork, Launch, Move, Nanos, Pod, Probe,
    Refusal, Reply, Request, Resource, Stray, Target, VolumeInfo, VolumeRequest,
    stream::StreamLink,
};

/// Why a request gave no result.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The agent answered no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The agent is gone, frozen or unintelligible.
    #[error("the agent was lost: {0}")]
    Lost(String),
}

impl ConnectionError {
    pub(crate) fn unexpected(reply: &Reply) -> Self {
        Self::Lost(format!("it sent the unexpected reply {reply:?}"))
    }
}

/// What a request gives.
pub(crate) type Answer<T = Reply> = Result<T, ConnectionError>;

/// What carries requests to an agent. A test can put a fake agent behind it.
pub trait AgentLink: Send + Sync {
    /// Sends a request, and waits for its reply.
    fn call(&self, request: Request) -> Answer<Reply>;

    /// Relates the agent's clock to the controller's.
    fn measure_clock(&self) -> Answer<ClockMap>;

    /// Asks for a sign of life, which comes even while the agent is busy with a request.
    fn ping(&self);

    /// The signs of life so far.
    fn liveness(&self) -> Liveness;

    /// Carries a client's connection to a port of an adopted pod. A link that cannot closes it.
    fn tunnel(&self, _node: &str, _port: u16, _client: TcpStream) {}
}

/// A live connection. Dropping it makes the agent heal every fault and remove the lab.
pub struct Connection(pub Box<dyn AgentLink>);

impl Deref for Connection {
    type Target = dyn AgentLink;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// Signs of an agent's life.
#[derive(Clone, Copy, Default)]
pub struct Liveness {
    /// Whether its stream has ended.
    pub has_stopped: bool,
    /// Pings since the latest answer to one.
    pub unanswered: u32,
    /// What that answer says of its clock.
    pub clock: Option<ClockMap>,
}

/// Sends a request and unwraps the kind of reply that belongs to it.
macro_rules! call {
    ($connection:expr, $request:expr, $reply:pat => $value:expr) => {
        match $connection.call($request)? {
            $reply => Ok($value),
            other => Err(ConnectionError::unexpected(&other)),
        }
    };
}

impl Connection {
    /// Greets the agent. `on_event` runs on the reading thread, in order with the answers.
    pub fn open(
        reader: impl Read + Send + 'static,
        writer: impl Write + Send + 'static,
        on_event: impl FnMut(Event) + Send + 'static,
    ) -> Answer<Self> {
        Ok(Self(Box::new(StreamLink::open(reader, writer, on_event)?)))
    }

    /// See [`Request::Describe`].
    pub fn describe(&self) -> Answer<HostInfo> {
        call!(self, Request::Describe, Reply::Host(host) => host)
    }

    /// See [`Request::FindProgram`].
    pub fn find_program(&self, name: &str, search_path: &str) -> Answer<Option<Executable>> {
        let request = Request::FindProgram { name: name.into(), search_path: search_path.into() };
        call!(self, request, Reply::Program(found) => found)
    }

    /// See [`Request::Adopt`].
    pub fn adopt(&self, adoption: Adoption) -> Answer<Adopted> {
        call!(self, Request::Adopt(adoption), Reply::Adopted(adopted) => adopted)
    }

    /// See [`Request::Probe`].
    pub fn probe(&self, capability: Capability) -> Answer<Probe> {
        call!(self, Request::Probe(capability), Reply::Probe(probe) => probe)
    }

    /// See [`Request::Cleanup`].
    pub fn cleanup(&self) -> Answer<Cleanup> {
        call!(self, Request::Cleanup, Reply::Cleanup(cleanup) => cleanup)
    }

    /// See [`Request::CreateLab`].
    pub fn create_lab(&self, nodes: Vec<String>, network: LabNetwork) -> Answer<Lab> {
        self.create_limitable_lab(nodes, network, Vec::new())
    }

    /// See [`Request::CreateLab`].
    pub fn create_limitable_lab(
        &self,
        nodes: Vec<String>,
        network: LabNetwork,
        limits: Vec<Resource>,
    ) -> Answer<Lab> {
        call!(self, Request::CreateLab { nodes, network, limits }, Reply::Lab(lab) => lab)
    }

    /// See [`Request::Addresses`].
    pub fn addresses(&self, target: Target) -> Answer<Vec<IpAddr>> {
        call!(self, Request::Addresses(target), Reply::Addresses(addresses) => addresses)
    }

    /// See [`Request::Pod`].
    pub fn pod(&self, target: Target) -> Answer<Pod> {
        call!(self, Request::Pod(target), Reply::Pod(pod) => pod)
    }

    /// See [`Request::Readdress`].
    pub fn readdress(&self, moves: Vec<Move>) -> Answer<()> {
        call!(self, Request::Readdress(moves), Reply::Done => ())
    }

    /// See [`Request::Volumes`].
    pub fn volumes(&self, request: VolumeRequest) -> Answer<Vec<VolumeInfo>> {
        call!(self, Request::Volumes(request), Reply::Volumes(volumes) => volumes)
    }

    /// See [`Request::Crashes`].
    pub fn crashes(&self, node: &str, request: CrashRequest) -> Answer<CrashReply> {
        call!(self, Request::Crashes { node: node.into(), request }, Reply::Crashes(reply) => reply)
    }

    /// See [`Request::StartNode`].
    pub fn start_node(&self, node: &str, launch: Option<Launch>) -> Answer<()> {
        call!(self, Request::StartNode { node: node.into(), launch }, Reply::Done => ())
    }

    /// See [`Request::SetUpNode`].
    pub fn set_up_node(
        &self,
        node: &str,
        user: Option<String>,
        files: std::collections::BTreeMap<std::path::PathBuf, String>,
    ) -> Answer<()> {
        call!(self, Request::SetUpNode { node: node.into(), user, files }, Reply::Done => ())
    }

    /// See [`Request::Listens`].
    pub fn listens(&self, node: &str) -> Answer<bool> {
        call!(self, Request::Listens(node.into()), Reply::Listens(listens) => listens)
    }

    /// See [`Request::WatchStarvation`].
    pub fn watch_starvation(&self) -> Answer<()> {
        call!(self, Request::WatchStarvation, Reply::Done => ())
    }

    /// See [`Request::DestroyLab`].
    pub fn destroy_lab(&self) -> Answer<()> {
        call!(self, Request::DestroyLab, Reply::Done => ())
    }

    /// See [`Request::Prepare`].
    pub fn prepare(&self, target: Target, fault: Fault) -> Answer<FaultId> {
        call!(self, Request::Prepare { target, fault }, Reply::Prepared(id) => id)
    }

    /// See [`Request::Arm`].
    pub fn arm(&self, faults: &[FaultId], until: Nanos) -> Answer<Nanos> {
        self.arm_at(faults, until, None)
    }

    /// See [`Request::Arm`].
    pub fn arm_at(&self, faults: &[FaultId], until: Nanos, at: Option<Nanos>) -> Answer<Nanos> {
        call!(self, Request::Arm { faults: faults.to_vec(), until, at }, Reply::Time(at) => at)
    }

    /// See [`Request::Over`].
    pub fn are_over(&self, faults: &[FaultId]) -> Answer<bool> {
        call!(self, Request::Over(faults.to_vec()), Reply::Over(over) => over)
    }

    /// See [`Request::Heal`].
    pub fn heal(&self, faults: &[FaultId]) -> Answer<Vec<Evidence>> {
        call!(self, Request::Heal(faults.to_vec()), Reply::Evidence(evidence) => evidence)
    }

    /// Every page of [`Request::Strays`].
    pub fn strays(&self, traces: &[u64]) -> Answer<Vec<Stray>> {
        let next_page = || -> Answer<Vec<Stray>> {
            call!(self, Request::Strays(traces.to_vec()), Reply::Strays(page) => page)
        };
        let mut all = Vec::new();
        loop {
            let page = next_page()?;
            let is_last = page.len() < Stray::PAGE;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
    }
}
