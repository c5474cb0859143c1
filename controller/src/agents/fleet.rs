//! The agents of a cluster's hosts, as one. Its times are on the controller's clock, from its origin.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Result;
use landfall_protocol::{
    Adopted, Adoption, ClockMap, Connection, ConnectionError, Event, HEARTBEAT, LEASE, Lab,
    LabNetwork, Liveness, Move, Nanos, Refusal, Resource, monotonic_now, nanos,
};
use parking_lot::Mutex;

use super::{
    Agent,
    environment::{Environment, RealEnvironment},
    local_port::{self, LocalPort},
    trigger::Listeners,
};
use crate::{
    base::NodeId,
    cluster::{Agents, Host, Route},
    runtime::{Clock, interrupt, side_by_side},
};

/// Counted in pings and not in time, since it may be the controller that stood still.
const MOST_UNANSWERED: u32 = (2 * LEASE.as_millis() / HEARTBEAT.as_millis()) as u32;
/// One ping may merely be on its way.
const STALL_PINGS: u32 = 2;
/// How often a sleep looks for trouble.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub enum AgentEvent {
    Event(Event),
    /// A host's clock has drifted from where it was measured, and has been measured anew.
    Drift {
        host: String,
        by: Nanos,
    },
    /// The connection that carries the clients of pods has stood still for this long.
    Stall(Nanos),
}

pub struct Fleet {
    pub clock: &'static dyn Clock,
    pub listeners: Arc<Listeners>,
    hosts: Arc<Vec<HostAgent>>,

    origin: Nanos,
    lost_node: Arc<OnceLock<String>>,
    watcher: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    /// `None` ends the thread that passes moves on.
    mover: (mpsc::Sender<Option<Vec<Move>>>, Option<JoinHandle<()>>),
    local_ports: Mutex<Vec<LocalPort>>,
}

/// One host's agent.
pub struct HostAgent {
    pub host: Host,
    pub agent: Agent,
    /// Those that are on this host.
    pub nodes: Vec<NodeId>,
    clock: Arc<Mutex<ClockMap>>,
    /// Its pings without an answer, at the latest look.
    unanswered: AtomicU32,
}

impl Fleet {
    /// For one command, which records no events.
    pub fn of(nodes: &[(NodeId, Host)], verbose: bool) -> Result<Self> {
        Self::connect(nodes, monotonic_now(), &RealEnvironment, verbose, drop)
    }

    /// `nodes` has each one's id and host.
    pub fn connect(
        nodes: &[(NodeId, Host)],
        origin: Nanos,
        environment: &'static dyn Environment,
        verbose: bool,
        tell: impl Fn(AgentEvent) + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut hosts = Vec::<(&Host, Vec<NodeId>)>::new();
        for (node, host) in nodes {
            match hosts.iter_mut().find(|(known, _)| *known == host) {
                Some((_, own)) => own.push(node.clone()),
                None => hosts.push((host, vec![node.clone()])),
            }
        }
        let (tell, listeners) = (Arc::new(tell), Arc::<Listeners>::default());
        let lost_node = Arc::<OnceLock<String>>::default();
        let (moved, moves) = mpsc::channel();
        let connect = |(host, nodes): (&Host, Vec<NodeId>)| -> Result<HostAgent> {
            let clock = Arc::new(Mutex::new(ClockMap { offset: 0, error: 0 }));
            let (tell, listeners, lost_node, map) =
                (tell.clone(), listeners.clone(), lost_node.clone(), clock.clone());
            let (first, moved) = (nodes[0].clone(), moved.clone());
            let on_event = move |mut event: Event| {
                let map = *map.lock();
                event.convert_time(|at| map.to_controller(at));
                if let Event::Lost { node, cause } = &event {
                    lost_node.get_or_init(|| format!("{node} was lost: {cause}"));
                }
                if let Event::VolumeLost { node } = &event {
                    lost_node.get_or_init(|| {
                        format!("the process that serves the volume of {node} died or froze")
                    });
                }
                if let Event::Moved(moves) = &event {
                    _ = moved.send(Some(moves.clone()));
                }
                if listeners.offer(&first, &event) {
                    environment.clock().notify();
                }
                tell(AgentEvent::Event(event));
            };
            let agent = environment.connect(host, verbose, Box::new(on_event))?;
            let connected =
                HostAgent { host: host.clone(), agent, nodes, clock, unanswered: 0.into() };
            *connected.clock.lock() = connected.ask(|agent| agent.measure_clock())?.since(origin);
            Ok(connected)
        };
        let clock = environment.clock();
        let hosts: Arc<Vec<_>> =
            Arc::new(side_by_side(clock, hosts, connect).into_iter().collect::<Result<_>>()?);

        let watcher = hosts.iter().any(|it| it.host.is_remote()).then(|| {
            let ((watching, ended), hosts) = (mpsc::channel(), hosts.clone());
            let watch = move || {
                while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                    let remote = hosts.iter().filter(|it| it.host.is_remote());
                    remote.clone().filter_map(HostAgent::check_for_stall).for_each(&*tell);
                    remote.filter_map(|host| host.check_liveness(origin)).for_each(&*tell);
                }
            };
            (watching, thread::spawn(watch))
        });
        // Not on a connection's own thread, which would wait for an answer that it has to read.
        let mover = watcher.is_some().then(|| {
            let hosts = hosts.clone();
            thread::spawn(move || {
                for moves in moves.into_iter().map_while(|moves| moves) {
                    // An agent that does not take them is lost, which ends the run.
                    hosts.iter().for_each(|host| _ = host.agent.readdress(moves.clone()));
                }
            })
        });
        let (mover, local_ports) = ((moved, mover), Mutex::default());
        Ok(Self { clock, listeners, hosts, origin, lost_node, watcher, mover, local_ports })
    }

    pub fn now(&self) -> Nanos {
        self.clock.now() - self.origin
    }

    /// The time when this span from now has passed.
    pub fn after(&self, span: Duration) -> Nanos {
        self.now().saturating_add(nanos(span))
    }

    pub fn time_to(&self, time: Nanos) -> Duration {
        Duration::from_nanos(time.saturating_sub(self.now()))
    }

    pub fn hosts(&self) -> &[HostAgent] {
        &self.hosts
    }

    /// Any name will do in a fleet of one.
    pub fn host_of(&self, node: &NodeId) -> &HostAgent {
        self.hosts.iter().find(|host| host.nodes.contains(node)).unwrap_or(&self.hosts[0])
    }

    /// Asks every host at once. One that fails does not keep the others from it.
    pub fn on_each<T: Send, E: Send>(
        &self,
        work: impl Fn(&HostAgent) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        side_by_side(self.clock, &*self.hosts, work).into_iter().collect()
    }

    /// The most that any host's times are off by.
    pub fn clock_error(&self) -> Nanos {
        self.hosts.iter().map(|host| host.clock().error).max().unwrap_or(0)
    }

    /// Fails once an agent or a node is lost.
    pub fn require_whole(&self) -> Result<()> {
        if let Some(gone) = self.hosts.iter().find(|it| it.agent.liveness().has_stopped) {
            gone.ask(|_| Err(ConnectionError::Lost("it closed the connection".into())))?
        }
        self.lost_node.get().map_or(Ok(()), |cause| Err(anyhow::anyhow!(cause.clone())))
    }

    /// Says whether the whole span passed without an interrupt or a loss.
    pub fn sleep(&self, span: Duration) -> bool {
        self.wait(span, || false).is_some()
    }

    /// Waits as [`Clock::wait`] does. `None` after an interrupt or a loss.
    pub fn wait(&self, span: Duration, mut is_over: impl FnMut() -> bool) -> Option<bool> {
        let (deadline, mut has_come) = (self.after(span), false);
        while self.require_whole().is_ok() {
            self.clock.wait(self.time_to(deadline).min(CHECK_INTERVAL), &mut || {
                has_come = is_over();
                has_come || interrupt::requested()
            });
            interrupt::require_none().ok()?;
            if has_come || self.now() >= deadline {
                return Some(has_come);
            }
        }
        None
    }
}

impl Agents for Fleet {
    fn create_labs(&self, network: LabNetwork, limits: &[Resource]) -> Result<Vec<Lab>> {
        Ok(self.on_each(|host| {
            let names = host.nodes.iter().map(NodeId::to_string).collect();
            host.ask(|agent| agent.create_limitable_lab(names, network, limits.into()))
        })?)
    }

    fn adopt(&self, adoptions: &[Adoption]) -> Result<Vec<Adopted>> {
        let adopted = self.on_each(|host| {
            let own = adoptions.iter().filter(|it| host.nodes.contains(&NodeId::from(&it.node)));
            own.map(|it| host.ask(|agent| agent.adopt(it.clone()))).collect::<Result<Vec<_>, _>>()
        });
        Ok(adopted?.concat())
    }

    fn tunnel(&self, node: &NodeId, ports: &[u16]) -> Result<Ipv4Addr> {
        let address = local_port::fresh_address();
        let position = self.hosts.iter().position(|it| it.nodes.contains(node)).unwrap_or(0);
        for &port in ports {
            let (hosts, node) = (self.hosts.clone(), node.clone());
            let carry = move |client| hosts[position].agent.tunnel(&node, port, client);
            self.local_ports.lock().push(LocalPort::open(address, port, carry)?);
        }
        Ok(address)
    }

    fn ssh_address(&self, node: &NodeId) -> Option<IpAddr> {
        self.host_of(node).agent.ssh.map(|ends| ends.server.to_canonical())
    }

    /// Connecting a UDP socket sends nothing.
    fn source_towards(&self, node: IpAddr) -> Option<IpAddr> {
        let any: IpAddr = match node {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect((node, 9)).and_then(|()| socket.local_addr()).ok().map(|local| local.ip())
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        // These threads share the connections, which have to end now.
        self.local_ports.lock().clear();
        _ = self.mover.0.send(None);
        _ = self.mover.1.take().map(JoinHandle::join);
        if let Some((watching, thread)) = self.watcher.take() {
            drop(watching);
            _ = thread.join();
        }
    }
}

impl HostAgent {
    /// Tells it from the fleet's other hosts.
    pub fn first_node(&self) -> &NodeId {
        &self.nodes[0]
    }

    /// An error names the host.
    pub fn ask<T>(
        &self,
        request: impl FnOnce(&Connection) -> Result<T, ConnectionError>,
    ) -> Result<T, ConnectionError> {
        let host = &self.host;
        request(&self.agent).map_err(|error| match error {
            _ if !host.is_remote() => error,
            ConnectionError::Lost(_) if self.agent.liveness().unanswered >= MOST_UNANSWERED => {
                ConnectionError::Lost(format!("{host} was silent for {} s", 2 * LEASE.as_secs()))
            }
            ConnectionError::Lost(cause) => ConnectionError::Lost(format!("on {host}, {cause}")),
            ConnectionError::Refused(refusal) => {
                Refusal { cause: format!("on {host}, {}", refusal.cause), ..refusal }.into()
            }
        })
    }

    pub fn clock(&self) -> ClockMap {
        *self.clock.lock()
    }

    /// It is told once it is over.
    fn check_for_stall(&self) -> Option<AgentEvent> {
        let now = self.agent.liveness().unanswered;
        let before = self.unanswered.swap(now, Relaxed);
        let carries_clients = matches!(self.host.route, Route::Kubernetes { .. });
        (carries_clients && before >= STALL_PINGS && now < before)
            .then(|| AgentEvent::Stall(nanos(HEARTBEAT * before)))
    }

    fn check_liveness(&self, origin: Nanos) -> Option<AgentEvent> {
        let Liveness { has_stopped, unanswered, clock } = self.agent.liveness();
        match unanswered {
            _ if has_stopped => {}
            MOST_UNANSWERED.. => self.agent.hang_up(),
            _ => self.agent.ping(),
        }
        let (old, new) = (self.clock(), clock?.since(origin));
        let corrected = old.corrected_by(new)?;
        *self.clock.lock() = corrected;
        let by = corrected.offset.abs_diff(old.offset);
        Some(AgentEvent::Drift { host: self.host.to_string(), by })
    }
}
