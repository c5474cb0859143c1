//! The nodes of a run: which are members, whether they serve, and who leads.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use landfall_drivers::{CallError, Client, Driver, Endpoint, Fate, Peer};
use landfall_protocol::{Account, LabNode, Launch};
use parking_lot::{Mutex, RwLock};

use super::{
    deadline::Deadline,
    other_user,
    program::{Program, find_at},
    recorder::Recorder,
    single::SingleRun,
};
use crate::{
    agents::Fleet,
    base::{NodeId, secrets, text::cut},
    cluster::{Cluster, Provisioned},
    facts::{Fact, LogLine},
    faults::ClusterView,
    plan::Scenario,
    runtime::{Done, beside},
    store::RunFiles,
    workloads::{Generator, is_blank},
};

pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
const STATUS_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a fault that needs the leader waits for an election.
const LEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// Of a log that is quoted: the first and the last lines.
const LINES_SHOWN: [usize; 2] = [5, 15];

pub struct LiveCluster<'a> {
    pub plan: &'a Cluster,
    pub provisioned: Provisioned,
    pub fleet: &'a Fleet,
    pub program: &'a Program,
    pub recorder: &'a Recorder,
    pub driver: Box<dyn Driver>,
    pub endpoints: BTreeMap<NodeId, Endpoint>,
    /// What each node was last started with.
    pub launches: Mutex<BTreeMap<NodeId, Launch>>,
    /// Who the controller's own commands run as.
    pub user: Option<Account>,
    pub has_volumes: bool,
    /// The nodes that actions have taken to add or replace. Each says whether it has been started.
    pub changing: Mutex<BTreeMap<NodeId, bool>>,
    members: RwLock<BTreeSet<NodeId>>,
    status: Mutex<StatusClients>,
}

/// Asks nodes about themselves, outside the history.
struct StatusClients {
    clients: BTreeMap<NodeId, Box<dyn Client>>,
    /// The latest leader on record, with its term.
    recorded: Option<(u64, NodeId)>,
}

impl<'a> LiveCluster<'a> {
    pub fn new(
        run: &SingleRun<'a>,
        provisioned: Provisioned,
        fleet: &'a Fleet,
        recorder: &'a Recorder,
    ) -> Result<Self> {
        let Scenario { cluster: plan, workload, .. } = run.scenario;
        let peer = |node: &LabNode| {
            let ip = plan
                .address(node)
                .context("IPv6 is turned off on this host: set cluster.ip = \"v4\"")?;
            let role = plan.role_of(&NodeId::from(&node.name));
            Ok(Peer {
                name: node.name.clone(),
                ip,
                role: role.name.clone(),
                clients: role.serves_clients,
            })
        };
        let peers: Arc<[_]> = provisioned.nodes.iter().map(peer).collect::<Result<_>>()?;
        let (user, members) = (other_user(plan.user.as_deref())?, plan.first_members());
        let endpoint = |peer: &Peer| Endpoint {
            name: peer.name.clone(),
            ip: peer.ip,
            nodes: plan.serving(&members).len(),
            cluster: peers.clone(),
            user: user.clone(),
            timeout: workload.timeout,
            folder: plan.folder.clone(),
            log: Some(recorder.files.log("driver")),
            key_prefix: plan.key_prefix.clone(),
        };
        let endpoints =
            BTreeMap::from_iter(peers.iter().map(|it| (NodeId::from(&it.name), endpoint(it))));
        if workload.driver.is_built_in() {
            let password =
                landfall_drivers::password_in(workload.driver.options.clone().into(), &plan.folder);
            password.map_err(anyhow::Error::msg)?.iter().for_each(|it| secrets::learn_password(it));
        }
        let driver = run.options.environment.driver(workload);
        // The way through an API server can take longer than that by itself.
        let timeout = if plan.features.has_pods { workload.timeout } else { STATUS_TIMEOUT };
        let clients = endpoints.iter().map(|(node, it)| {
            (node.clone(), Endpoint { timeout, ..it.clone() }.client_of(&*driver))
        });
        let status = Mutex::new(StatusClients { clients: clients.collect(), recorded: None });
        let (program, launches) = (run.program, Mutex::default());
        Ok(Self {
            plan,
            provisioned,
            fleet,
            program,
            recorder,
            driver,
            endpoints,
            launches,
            user,
            has_volumes: run.scenario.volume.is_some(),
            changing: Mutex::default(),
            members: RwLock::new(members.into_iter().collect()),
            status,
        })
    }

    pub fn client(&self, node: &NodeId) -> Box<dyn Client> {
        Endpoint { nodes: self.serving().len().max(1), ..self.endpoints[node].clone() }
            .client_of(&*self.driver)
    }

    /// The members that clients talk to.
    pub fn serving(&self) -> Vec<NodeId> {
        self.plan.serving(&self.members())
    }

    pub fn is_member(&self, node: &NodeId) -> bool {
        self.members.read().contains(node)
    }

    pub fn set_member(&self, node: &NodeId, is_member: bool) {
        let (mut members, node) = (self.members.write(), node.clone());
        _ = if is_member { members.insert(node.clone()) } else { members.remove(&node) };
        self.recorder.record(if is_member { Fact::Joined { node } } else { Fact::Left { node } });
    }

    /// Whether a node serves, or why not.
    pub fn ready(&self, node: &NodeId) -> Result<(), CallError> {
        self.status.lock().clients.get_mut(node).map_or(Ok(()), |client| client.ready())
    }

    /// Asks the nodes whether they serve, for as long as `work` lasts. Some leave a part of their
    /// start until the first client comes.
    pub fn poll_ready_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let poll = |done: &Done| {
            while done.outlasts(POLL_INTERVAL) {
                self.serving().iter().for_each(|node| _ = self.ready(node));
            }
        };
        beside(self.fleet.clock, poll, work).1
    }

    /// For the start of a run. `outwaits_exits` says whether nodes will be started again.
    pub fn require_no_exit(&self, outwaits_exits: &dyn Fn() -> bool) -> Result<()> {
        let first = self.recorder.exited().pop_first().filter(|_| !outwaits_exits());
        let Some((node, exit)) = first else { return Ok(()) };
        // This lets the node's last lines arrive.
        self.fleet.clock.pause(POLL_INTERVAL);
        let help =
            if self.plan.features.starts_nodes { " Correct the plan's cluster.start." } else { "" };
        bail!("{node} {exit} at start.{help} {}", output_of(&node, &self.recorder.files))
    }

    pub fn await_ready(&self, timeout: Duration, outwaits_exits: &dyn Fn() -> bool) -> Result<()> {
        let deadline = Deadline::after(self.recorder, timeout);
        let (files, features) = (&self.recorder.files, self.plan.features);
        for node in &self.serving() {
            let (ready, require_no_exit) =
                (|| self.ready(node), || self.require_no_exit(outwaits_exits));
            let Err(error) = self.retry(node, deadline, ready, require_no_exit)? else { continue };
            let listens = match features.private_network {
                true => "cluster.start makes it listen on {ip}".into(),
                false => format!(
                    "it listens on {}, and can be reached there from this host",
                    self.endpoints[node].ip
                ),
            };
            bail!(
                "{node} did not serve within {} ({}). Check that {listens}, or raise \
                 cluster.ready_within. {}",
                humantime::format_duration(timeout),
                error.message,
                output_of(node, files)
            );
        }
        // Nothing else would notice the end of a node without clients.
        self.require_no_exit(outwaits_exits)
    }

    /// Has the keys set up, and finds them empty. Values from an earlier run would look like values
    /// that nobody wrote.
    pub fn prepare(&self, keys: &[String], generator: &Generator, timeout: Duration) -> Result<()> {
        let deadline = Deadline::after(self.recorder, timeout);
        let mut writer = self.writer();
        let mut client = self.client(&writer);
        // Nodes can serve before one of them leads.
        let prepare = || {
            client.prepare(keys).inspect_err(|_| {
                if let Some(leader) = self.leader().filter(|leader| *leader != writer) {
                    (client, writer) = (self.client(&leader), leader);
                }
            })
        };
        self.retry_until(&self.writer(), "sets up no keys", deadline, prepare)?;
        if !generator.properties.has_reads() {
            return Ok(());
        }
        for node in &self.serving() {
            let mut client = self.client(node);
            for key in keys {
                let read = generator.read(key);
                let value =
                    self.retry_until(node, "serves no read", deadline, || client.call(&read))?;
                ensure!(
                    is_blank(&value),
                    "{node} started with old data: {key} holds {}. Make cluster.start \
                     keep all data under {{data}}",
                    cut(&value, 200)
                );
            }
        }
        Ok(())
    }

    /// Repeats a call until it succeeds. `failing` says what the node does if it never does.
    pub fn retry_until<T>(
        &self,
        node: &NodeId,
        failing: &str,
        deadline: Deadline,
        call: impl FnMut() -> Result<T, CallError>,
    ) -> Result<T> {
        self.retry(node, deadline, call, || Ok(()))?
            .map_err(|error| anyhow::anyhow!("{node} {failing}: {}", error.message))
    }

    /// Gives the last error at the deadline, and fails sooner if there is no use in going on.
    pub fn retry<T>(
        &self,
        node: &NodeId,
        deadline: Deadline,
        mut call: impl FnMut() -> Result<T, CallError>,
        can_go_on: impl Fn() -> Result<()>,
    ) -> Result<Result<T, CallError>> {
        loop {
            let error = match call() {
                Err(error) => error,
                result => return Ok(result),
            };
            self.fleet.require_whole()?;
            self.recorder.note_error(node, &error);
            ensure!(error.fate != Fate::DriverBroke, "{}", error.message);
            can_go_on()?;
            if deadline.has_run_out().with_context(|| format!("{node}: {}", error.message))? {
                return Ok(Err(error));
            }
            ensure!(self.fleet.clock.pause(POLL_INTERVAL), "interrupted");
        }
    }

    /// The leader, or else the first node that clients talk to.
    pub fn writer(&self) -> NodeId {
        self.leader()
            .or_else(|| self.serving().into_iter().next())
            .unwrap_or(self.plan.nodes[0].clone())
    }

    /// For nodes that go back to an earlier state, and so to an earlier term.
    pub fn forget_leader(&self) {
        self.status.lock().recorded = None;
    }

    /// The node that claims to lead in the highest term. A change goes on record.
    pub fn leader(&self) -> Option<NodeId> {
        let (serving, mut status) = (self.serving(), self.status.lock());
        let asked = status.clients.iter_mut().filter(|(node, _)| serving.contains(node));
        let claims = asked.filter_map(|(node, client)| {
            let term =
                client.leads_in_term().inspect_err(|error| self.recorder.note_error(node, error));
            Some((term.ok()??, node.clone()))
        });
        let highest @ (term, _) = &claims.max()?;
        match &status.recorded {
            // A deposed leader that has not noticed, while its successor did not answer.
            Some((latest, _)) if term < latest => return None,
            Some(recorded) if recorded == highest => {}
            _ => self.recorder.record(Fact::Leader { node: highest.1.clone(), term: *term }),
        }
        Some(status.recorded.insert(highest.clone()).1.clone())
    }
}

impl ClusterView for LiveCluster<'_> {
    fn plan(&self) -> &Cluster {
        self.plan
    }

    fn provisioned(&self) -> &Provisioned {
        &self.provisioned
    }

    fn await_leader(&self) -> Option<NodeId> {
        let deadline = self.fleet.after(LEADER_TIMEOUT);
        loop {
            let leader = self.leader();
            if leader.is_some() || !self.fleet.sleep(POLL_INTERVAL) || self.fleet.now() >= deadline
            {
                return leader;
            }
        }
    }

    fn members(&self) -> Vec<NodeId> {
        self.members.read().iter().cloned().collect()
    }

    fn stopped(&self) -> Vec<NodeId> {
        let should_run =
            |node: &NodeId| self.is_member(node) || self.changing.lock().get(node) == Some(&true);
        self.recorder.exited().into_keys().filter(should_run).collect()
    }

    fn joining(&self) -> Vec<NodeId> {
        let taken = Vec::from_iter(self.changing.lock().keys().cloned());
        taken.into_iter().filter(|node| !self.is_member(node)).collect()
    }

    fn last_launch(&self, node: &NodeId) -> Option<Launch> {
        self.launches.lock().get(node).cloned()
    }

    fn launch_of(&self, name: &str, node: &NodeId) -> Result<Launch> {
        let agent = self.fleet.host_of(node);
        let (found, search_path) = if agent.host.is_remote() {
            let (found, search_path) = find_at(agent, self.plan, node, name)?;
            (found.map(|found| found.path), search_path)
        } else {
            (self.program.paths.get(name).cloned(), self.program.search_path.clone())
        };
        let program = found.with_context(|| format!("{} lacks {name:?}", agent.host))?;
        let environment = [("PATH".into(), search_path)].into();
        Ok(Launch { program, environment, user: self.user_of(node)?, ..Launch::default() })
    }
}

/// The start and the end of a log: a usage error comes first, a crash last.
pub fn output_of(name: &str, files: &RunFiles) -> String {
    let path = files.log(name);
    let log = fs::read_to_string(&path).unwrap_or_default();
    let parsed = log.lines().filter_map(|line| line.parse::<LogLine>().ok());
    let mut lines: Vec<_> =
        parsed.map(|line| line.text).filter(|text| !text.trim().is_empty()).collect();
    if lines.is_empty() {
        return "It printed nothing.".into();
    }
    let [first, last] = LINES_SHOWN;
    if lines.len() > first + last {
        lines.splice(first..lines.len() - last, ["...".into()]);
    }
    let quoted: String = lines.iter().map(|line| format!("\n    | {}", cut(line, 300))).collect();
    format!("Its output, from {}:{quoted}", path.display())
}
