//! An agent, its nodes and their driver, all in memory.
//!
//! The agent never waits on the clock: the nemesis holds a lock while it asks, and a thread that
//! waits for that lock keeps the time from passing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use landfall_checker::Model;
use landfall_drivers::{self as drivers, CallError, Client, Driver, Endpoint, Fate};
use landfall_protocol::{
    AgentLink, ClockMap, Connection, ConnectionError, Event, Evidence, Exit, Fault, FaultId, Lab,
    LabNode, Liveness, Nanos, Refusal, Reply, Request, Target,
};
use parking_lot::Mutex;
use serde_json::Value;

use super::{MILLISECOND, clock::VirtualClock};
use crate::{
    agents::{Agent, Environment, EventSink},
    cluster::Host,
    runtime::Clock,
    workloads::{Answer, DriverChoice, WorkloadOptions},
};

/// How far the agent's clock is ahead of the controller's.
const AHEAD: Nanos = 3_600_000 * MILLISECOND;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Flaw {
    #[default]
    None,
    /// The agent's faults hit nothing.
    Missing,
    /// The agent prepares no pause of n1.
    Refusing,
    /// The agent takes 500 ms to prepare a pause.
    SlowToPrepare,
    /// The agent is gone 450 ms into the session.
    Lost,
    /// A node exits at its start.
    Failing,
    /// The same at each restart.
    FailingAgain,
    /// A node never serves.
    Mute,
    /// A node never serves after a restart.
    Stuck,
    /// A node serves only 490 ms after a restart.
    SlowToRestart,
    /// The same after every start.
    SlowToStart,
    /// The same after a restart, and it spends that time in waiting for a processor.
    Starved,
    /// As with `Hollow`, on a host that gives the nodes no processor at all.
    HollowAndStarved,
    /// A node exits at the fifth write.
    Crashing,
    /// A node logs a panic at the fifth write.
    Panicking,
    /// From the fifth write on, a node has no data and takes no writes.
    Wiping,
    /// A node drops every fourth write.
    Stale,
    /// A node shows each write only after 300 ms.
    Lagging,
    /// A node takes 20 ms for a call.
    Slow,
    /// The stdio driver acknowledges every second write without sending it.
    Lying,
    /// The controller stands still for 1.5 s in the fifth write.
    Stalling,
    /// n2 holds nothing of its own, and has the others answer its reads.
    Hollow,
}

#[derive(Clone)]
pub struct Fake {
    flaw: Flaw,
    /// How many runs have the flaw.
    flawed_runs: usize,
    clock: Arc<VirtualClock>,
    world: Arc<Mutex<World>>,
}

/// The state of one run.
#[derive(Default)]
struct World {
    run: usize,
    flaw: Flaw,
    clock: Arc<VirtualClock>,
    on_event: Option<EventSink>,
    /// The nodes that run, each with the time from which it serves.
    up: BTreeMap<String, Nanos>,
    /// The latest term, and its leader.
    leader: (u64, String),
    /// Those that are not healed, each with its node and, once it is armed, the time.
    faults: BTreeMap<FaultId, (String, Fault, Option<Nanos>)>,
    last_id: u32,
    /// What all nodes hold.
    data: Option<Box<dyn Client>>,
    writes: usize,
    /// Writes that do not show yet, each with the time from which it does.
    late: Vec<(Nanos, drivers::Request)>,
}

impl Fake {
    pub fn new(flaw: Flaw, flawed_runs: usize) -> Self {
        Self { flaw, flawed_runs, clock: Arc::default(), world: Arc::default() }
    }
}

impl Environment for Fake {
    fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    fn connect(&self, _: &Host, _: bool, on_event: EventSink) -> Result<Agent> {
        let mut world = self.world.lock();
        let flaw = if world.run < self.flawed_runs { self.flaw } else { Flaw::None };
        let (run, clock) = (world.run + 1, self.clock.clone());
        *world = World { run, flaw, clock, on_event: Some(on_event), ..World::default() };
        Ok(Agent::behind(Connection(Box::new(self.clone()))))
    }

    fn driver(&self, workload: &WorkloadOptions) -> Box<dyn Driver> {
        let anywhere = Endpoint::alone([127, 0, 0, 1].into(), Duration::ZERO);
        let mut world = self.world.lock();
        world.data = Some(workload.make(&DriverChoice::default()).client(&anywhere));
        if world.flaw == Flaw::Lying && workload.driver.is_built_in() {
            world.flaw = Flaw::None;
        }
        Box::new(self.clone())
    }
}

impl AgentLink for Fake {
    fn call(&self, request: Request) -> Result<Reply, ConnectionError> {
        if self.liveness().has_stopped {
            return Err(ConnectionError::Lost("it closed the connection".into()));
        }
        if self.flaw == Flaw::SlowToPrepare
            && matches!(request, Request::Prepare { fault: Fault::Pause, .. })
        {
            self.clock.sleep(Duration::from_millis(500));
        }
        Ok(self.world.lock().answer(request)?)
    }

    fn measure_clock(&self) -> Result<ClockMap, ConnectionError> {
        Ok(ClockMap { offset: AHEAD.cast_signed(), error: 0 })
    }

    fn ping(&self) {}

    fn liveness(&self) -> Liveness {
        let has_stopped = self.flaw == Flaw::Lost && self.clock.now() > 450 * MILLISECOND;
        Liveness { has_stopped, ..Liveness::default() }
    }
}

impl World {
    fn now(&self) -> Nanos {
        self.clock.now() + AHEAD
    }

    fn answer(&mut self, request: Request) -> Result<Reply, Refusal> {
        let now = self.now();
        Ok(match request {
            Request::CreateLab { nodes, .. } => {
                let node = |name: &String| LabNode::reached_at(name, Vec::new(), "/data".into());
                let nodes = nodes.iter().map(node).collect();
                Reply::Lab(Lab { client_netns: "/".into(), client_addresses: Vec::new(), nodes })
            }
            Request::StartNode { node, launch } => {
                if launch.as_ref().is_some_and(|launch| launch.arguments == ["sound"]) {
                    self.flaw = Flaw::None;
                }
                self.start(&node, launch.is_none(), now);
                Reply::Done
            }
            Request::Prepare { target: Target::Node(node), fault } => {
                if (self.flaw, &*node, &fault) == (Flaw::Refusing, "n1", &Fault::Pause) {
                    return Err(Refusal::bad_request("n1 cannot be paused", "pause another"));
                }
                self.last_id += 1;
                self.faults.insert(self.last_id.into(), (node, fault, None));
                Reply::Prepared(self.last_id.into())
            }
            Request::Arm { faults, .. } => {
                faults.iter().for_each(|id| self.arm(*id, now));
                Reply::Time(now)
            }
            Request::SetUpNode { node, .. } => {
                assert!(!self.up.contains_key(&node), "{node} runs");
                Reply::Done
            }
            Request::Listens(node) => Reply::Listens(self.up.contains_key(&node)),
            Request::WatchStarvation => Reply::Done,
            Request::Over(_) => Reply::Over(true),
            Request::Heal(ids) => {
                Reply::Evidence(ids.iter().map(|id| self.heal(*id, now)).collect())
            }
            Request::DestroyLab => {
                assert!(self.faults.is_empty(), "not healed: {:?}", self.faults);
                Reply::Done
            }
            other => panic!("the fake agent lacks {other:?}"),
        })
    }

    fn arm(&mut self, id: FaultId, now: Nanos) {
        let (node, fault, armed_at) = self.faults.get_mut(&id).unwrap();
        *armed_at = Some(now);
        let node = &node.clone();
        match fault.clone() {
            _ if self.flaw == Flaw::Missing => {}
            Fault::Kill => self.exit(node, Exit::Signal(9), now),
            Fault::Stop(_) => self.exit(node, Exit::Code(0), now),
            Fault::Restart | Fault::Start => {
                self.exit(node, Exit::Signal(9), now);
                self.start(node, true, now + 1);
            }
            Fault::Command(it) => self.log(&it.log, &it.launch.arguments.join(" "), now),
            _ => {}
        }
    }

    fn heal(&mut self, id: FaultId, ended_at: Nanos) -> Evidence {
        let (node, fault, armed_at) = self.faults.remove(&id).unwrap();
        // `true` stands for a command that needs its node.
        let is_paused = self
            .faults
            .values()
            .any(|it| matches!(it, (own, Fault::Pause, Some(_)) if *own == node));
        let fails = matches!(fault, Fault::Command(it) if it.launch.program.ends_with("false") || (it.launch.program.ends_with("true") && is_paused));
        let gaps = Vec::from_iter(fails.then(|| "it exited with code 1".into()));
        let last_hit_at = armed_at.filter(|_| self.flaw != Flaw::Missing);
        let counted = Evidence::counted("fake", last_hit_at.is_some().into(), 0, 0);
        Evidence { armed_at: armed_at.unwrap_or(ended_at), ended_at, last_hit_at, gaps, ..counted }
    }

    fn start(&mut self, node: &str, is_restart: bool, at: Nanos) {
        let ready_at = match (self.flaw, is_restart) {
            (Flaw::Mute, _) | (Flaw::Stuck, true) => Nanos::MAX,
            (Flaw::SlowToRestart | Flaw::Starved, true) | (Flaw::SlowToStart, _) => {
                at + 490 * MILLISECOND
            }
            _ => at,
        };
        assert!(self.up.insert(node.into(), ready_at).is_none(), "{node} runs already");
        self.tell(Event::Started { node: node.into(), at, pid: 1 });
        let fails = self.flaw == Flaw::Failing || (self.flaw == Flaw::FailingAgain && is_restart);
        self.log(node, if fails { "no port" } else { "starting" }, at);
        if self.flaw == Flaw::Starved && is_restart {
            self.tell(Event::Starved { at: ready_at, lasted: ready_at - at });
        }
        if fails {
            self.exit(node, Exit::Code(1), at);
        }
    }

    fn exit(&mut self, node: &str, exit: Exit, at: Nanos) {
        if self.up.remove(node).is_some() {
            self.tell(Event::Exited { node: node.into(), at, exit });
        }
    }

    fn log(&mut self, node: &str, line: &str, at: Nanos) {
        self.tell(Event::Log { node: node.into(), at, line: line.into() });
    }

    fn tell(&mut self, event: Event) {
        self.on_event.as_mut().unwrap()(event);
    }

    /// Any fault that is armed keeps its node from serving, other than a command.
    fn serves(&self, node: &str) -> Result<(), CallError> {
        let is_hit = self.faults.values().any(|(target, fault, armed_at)| {
            target == node && armed_at.is_some() && !matches!(fault, Fault::Command(_))
        });
        let is_ready = self.up.get(node).is_some_and(|from| *from <= self.now());
        let serves = is_ready && (!is_hit || self.flaw == Flaw::Missing);
        serves.then_some(()).ok_or(CallError { fate: Fate::Definite, message: "refused".into() })
    }

    fn serve(&mut self, node: &str, request: &drivers::Request) -> Answer {
        self.serves(node)?;
        let (now, is_write) = (self.now(), request.op_type == "write");
        let data = self.data.as_mut().unwrap();
        self.late.extract_if(.., |(due, _)| *due <= now).for_each(|(_, it)| _ = data.call(&it));
        self.writes += usize::from(is_write);
        let may_drop = is_write && request.key != "recovery";
        let is_fifth = is_write && self.writes == 5;
        match self.flaw {
            Flaw::Crashing if is_fifth => self.exit(node, Exit::Code(9), now),
            Flaw::Panicking if is_fifth => self.log(node, "thread 1 panicked", now),
            Flaw::Stalling if is_fifth => self.clock.skip(Duration::from_millis(1_500)),
            Flaw::Wiping if self.writes >= 5 => {
                let read_only = CallError { fate: Fate::Unknown, message: "read-only".into() };
                return if is_write { Err(read_only) } else { Ok(Value::Null) };
            }
            Flaw::Stale if may_drop && self.writes.is_multiple_of(4) => return Ok(Value::Null),
            Flaw::Lying if may_drop && self.writes.is_multiple_of(2) => return Ok(Value::Null),
            Flaw::Lagging if is_write => {
                self.late.push((now + 300 * MILLISECOND, request.clone()));
                return Ok(Value::Null);
            }
            _ => {}
        }
        self.data.as_mut().unwrap().call(request)
    }
}

impl Driver for Fake {
    fn client(&self, endpoint: &Endpoint) -> Box<dyn Client> {
        Box::new(FakeClient { fake: self.clone(), node: endpoint.name.clone() })
    }

    fn serves(&self, _: Model) -> bool {
        true
    }

    fn has_own_reads(&self) -> bool {
        matches!(self.flaw, Flaw::Hollow | Flaw::HollowAndStarved)
    }
}

struct FakeClient {
    fake: Fake,
    node: String,
}

impl Client for FakeClient {
    fn ready(&mut self) -> Result<(), CallError> {
        self.fake.world.lock().serves(&self.node)
    }

    /// The first node that is asked takes over from a leader that does not serve.
    fn leads_in_term(&mut self) -> Result<Option<u64>, CallError> {
        let mut world = self.fake.world.lock();
        world.serves(&self.node)?;
        if world.serves(&world.leader.1).is_err() {
            world.leader = (world.leader.0 + 1, self.node.clone());
        }
        Ok((world.leader.1 == self.node).then_some(world.leader.0))
    }

    fn call(&mut self, request: &drivers::Request) -> Answer {
        let Fake { clock, world, .. } = &self.fake;
        let is_slow = world.lock().flaw == Flaw::Slow;
        clock.sleep(Duration::from_micros(if is_slow { 20_000 } else { 500 }));
        world.lock().serve(&self.node, request)
    }

    fn read_own(&mut self, read: &drivers::Request) -> Answer {
        if self.fake.flaw == Flaw::HollowAndStarved {
            let mut world = self.fake.world.lock();
            let at = world.now();
            world.tell(Event::Starved { at, lasted: 250 * MILLISECOND });
        }
        if self.node == "n2" { Ok(Value::Null) } else { self.call(read) }
    }
}
