//! Starts a run's nodes again on crash states of their journals, once its workload is over.

use std::{
    collections::BTreeMap,
    io::Write,
    ops::{Range, RangeInclusive},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use landfall_protocol::{
    ClockMap, CrashReply, CrashRequest, CrashState, CutClass, Loss, Nanos, Persistence,
    StateSummary,
};

use super::{
    clients::{Clients, PinnedClient},
    cluster::LiveCluster,
    recovery::{PROBE_KEY, await_agreement},
};
use crate::{
    base::NodeId,
    facts::{Fact, Recovery, Trial, Trouble},
    plan::Scenario,
    runtime::{interrupt, side_by_side},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// A driver's program is slow to start, so clients are kept from state to state. One that remembers
/// a later state may never be served, and so they are replaced after this long.
const KEPT_CLIENTS_TIMEOUT: Duration = Duration::from_secs(2);
/// For a node that has ended, in a plan that starts such nodes again.
const MOST_RESTARTS: u32 = 2;
const LINES_KEPT: usize = 6;

/// One crash state of every node, at one instant on the controller's clock.
#[derive(Clone)]
pub struct ClusterCrash {
    pub journal: usize,
    pub cut: Nanos,
    pub persistence: Persistence,
    pub loss: Loss,
    pub seed: u64,
    /// By node, as in [`CrashState`].
    pub kept: BTreeMap<NodeId, Vec<Range<usize>>>,
}

pub struct CrashLab<'a> {
    cluster: &'a LiveCluster<'a>,
    clients: &'a Clients<'a>,
    scenario: &'a Scenario,
    /// As they are at the start, so that a time names the same cut throughout.
    clocks: BTreeMap<NodeId, ClockMap>,
    pinned: BTreeMap<NodeId, PinnedClient<'a>>,
}

/// Unwraps the reply that belongs to a request.
macro_rules! expect {
    ($reply:expr, $pattern:pat) => {
        let $pattern = $reply else { bail!("the agent's reply does not fit the request") };
    };
}

impl<'a> CrashLab<'a> {
    pub fn new(
        cluster: &'a LiveCluster<'a>,
        clients: &'a Clients<'a>,
        scenario: &'a Scenario,
    ) -> Self {
        let nodes = cluster.plan.nodes.iter();
        let clocks =
            nodes.map(|node| (node.clone(), cluster.fleet.host_of(node).clock())).collect();
        Self { cluster, clients, scenario, clocks, pinned: BTreeMap::new() }
    }

    pub fn now(&self) -> Nanos {
        self.cluster.fleet.now()
    }

    pub fn record(&self, fact: Fact) {
        self.cluster.recorder.record(fact);
    }

    /// `searched` is how many states the search has tried by now.
    pub fn record_trial(&self, trial: &Trial, searched: usize) {
        self.cluster.recorder.record_trial(trial);
        self.cluster.recorder.progress.note_states(searched);
    }

    /// Whether the hosts' journals can be cut at slightly different instants.
    pub fn has_several_clocks(&self) -> bool {
        self.cluster.fleet.hosts().len() > 1
    }

    /// Fails if the run as a whole cannot go on.
    pub fn require_whole(&self) -> Result<()> {
        interrupt::require_none().and_then(|()| self.cluster.fleet.require_whole())
    }

    /// Kills every node.
    pub fn halt(&self) -> Result<()> {
        self.ask_each(|_| CrashRequest::Halt).map(drop)
    }

    /// The earliest time at which all journals can be cut, and their cuts, the best first.
    pub fn cuts(
        &self,
        journal: usize,
        span: &RangeInclusive<Nanos>,
        seed: u64,
    ) -> Result<(Nanos, Vec<CutClass>)> {
        let replies = self.ask_each(|node| {
            let [start, end] = [span.start(), span.end()].map(|at| self.clocks[node].to_agent(*at));
            CrashRequest::Cuts { journal, span: start..=end, seed }
        })?;
        let (mut latest, mut merged) = (0, BTreeMap::<_, Vec<Nanos>>::new());
        for (node, reply) in replies {
            expect!(reply, CrashReply::Cuts { earliest, classes });
            latest = latest.max(self.clocks[node].to_controller(earliest));
            for CutClass { rank, id, times } in classes {
                let times = times.into_iter().map(|at| self.clocks[node].to_controller(at));
                merged.entry((rank, id)).or_default().extend(times);
            }
        }
        let classes = merged.into_iter().map(|((rank, id), times)| CutClass { rank, id, times });
        Ok((latest, classes.collect()))
    }

    /// `None` if a journal cannot be cut there, or has a change within `margin` of it.
    pub fn look(
        &self,
        crash: &ClusterCrash,
        margin: Nanos,
    ) -> Result<Option<BTreeMap<NodeId, StateSummary>>> {
        let mut all = BTreeMap::new();
        for (node, reply) in
            self.ask_each(|node| CrashRequest::Look { state: self.state_of(crash, node), margin })?
        {
            expect!(reply, CrashReply::State(summary));
            let Some(summary) = summary else { return Ok(None) };
            all.insert(node.clone(), summary);
        }
        Ok(Some(all))
    }

    /// What it has lost, in sentences that each begin with their node.
    pub fn explain(&self, crash: &ClusterCrash) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for (node, reply) in
            self.ask_each(|node| CrashRequest::Explain(self.state_of(crash, node)))?
        {
            expect!(reply, CrashReply::Sentences(sentences));
            all.extend(sentences.iter().map(|sentence| format!("On {node}, {sentence}.")));
        }
        Ok(all)
    }

    /// Puts each node's files in the session.
    pub fn save(&self, crash: &ClusterCrash) -> Result<()> {
        self.load(crash)?;
        let files = &self.cluster.recorder.files;
        for node in &self.cluster.plan.nodes {
            let (mut archive, mut length) = (files.access.replace(&files.crash_state(node))?, 0);
            loop {
                expect!(self.ask(node, CrashRequest::Archive(length))?, CrashReply::Bytes(page));
                let page = BASE64_STANDARD.decode(page)?;
                if page.is_empty() {
                    break;
                }
                archive.write_all(&page).context("cannot write to the session folder")?;
                length += page.len();
            }
        }
        Ok(())
    }

    /// Starts the nodes on the state, has them take a write, and reads every key. `lost` is for the
    /// record. `sets_up` is for a state from before the driver had set its keys up.
    pub fn recover(
        &mut self,
        crash: &ClusterCrash,
        lost: usize,
        sets_up: bool,
    ) -> Result<Recovery> {
        let LiveCluster { recorder, fleet, .. } = self.cluster;
        self.load(crash)?;
        recorder.take_diverted();
        self.cluster.forget_leader();
        self.cluster.start()?;
        let deadline = fleet.after(self.scenario.recover_within);
        let trouble = match self.await_service(deadline, sets_up)? {
            Some(cause) => {
                Some(Trouble { cause, diverged: false, may_lag: true, last_lines: Vec::new() })
            }
            None => await_agreement(
                self.cluster,
                self.clients,
                &mut self.pinned,
                self.scenario,
                deadline,
            )
            .err(),
        };
        let (mut stopped, nodes) = (recorder.exited(), &self.cluster.plan.nodes);
        // This also lets their last lines arrive.
        self.halt()?;
        self.require_whole()?;
        ensure!(!recorder.driver_broke(), "the driver went wrong");
        let diverted = recorder.take_diverted();
        let trouble = trouble.map(|trouble| {
            let node = stopped.pop_first().map_or(nodes[0].clone(), |(node, _)| node);
            let mut last_lines = diverted.lines;
            last_lines.retain(|(writer, _, text)| *writer == node && !text.trim().is_empty());
            last_lines.drain(..last_lines.len().saturating_sub(LINES_KEPT));
            Trouble { last_lines, ..trouble }
        });
        let ClusterCrash { cut, persistence, loss, .. } = *crash;
        Ok(Recovery { cut, persistence, loss, lost, operations: diverted.operations, trouble })
    }

    pub fn replace_clients(&mut self) {
        self.pinned = self.clients.one_for_each_node();
    }

    /// Says why not, if a node does not serve.
    fn await_service(&mut self, deadline: Nanos, sets_up: bool) -> Result<Option<String>> {
        let LiveCluster { recorder, fleet, plan, .. } = self.cluster;
        let (began, mut restarts) = (fleet.now(), 0);
        let mut replace_at = fleet.after(KEPT_CLIENTS_TIMEOUT);
        loop {
            if self.pinned.is_empty() || fleet.now() >= replace_at {
                replace_at = if self.pinned.is_empty() { replace_at } else { Nanos::MAX };
                self.replace_clients();
            }
            let mut ready = self.pinned.values_mut().try_for_each(|client| {
                client.start_over().map_err(|error| (client.node.clone(), error))
            });
            if ready.is_ok() && sets_up {
                let keys = [self.clients.generator.keys(), vec![PROBE_KEY.into()]].concat();
                let writer = self.cluster.leader().unwrap_or(plan.nodes[0].clone());
                ready =
                    self.cluster.client(&writer).prepare(&keys).map_err(|error| (writer, error));
            }
            let Err((node, error)) = ready else { return Ok(None) };
            recorder.note_error(&node, &error);
            if let Some((node, exit)) = recorder.exited().pop_first() {
                if self.scenario.restart_after.is_none() || restarts == MOST_RESTARTS {
                    return Ok(Some(format!("{node} {exit} at its start")));
                }
                restarts += 1;
                self.ask(&node, CrashRequest::Halt)?;
                fleet.host_of(&node).ask(|agent| agent.start_node(&node, None))?;
            }
            if fleet.now() >= deadline || recorder.driver_broke() {
                let limit = humantime::format_duration(self.scenario.recover_within);
                return Ok(Some(format!(
                    "{node} did not serve within {limit} ({})",
                    error.message
                )));
            }
            let waited = Duration::from_nanos(fleet.now() - began);
            fleet.sleep((waited / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            self.require_whole()?;
        }
    }

    fn load(&self, crash: &ClusterCrash) -> Result<()> {
        self.ask_each(|node| CrashRequest::Load(self.state_of(crash, node))).map(drop)
    }

    fn state_of(&self, crash: &ClusterCrash, node: &NodeId) -> CrashState {
        let ClusterCrash { journal, cut, persistence, loss, seed, .. } = *crash;
        let (cut, kept) = (self.clocks[node].to_agent(cut), crash.kept.get(node).cloned());
        CrashState { journal, cut, persistence, loss, seed, kept: kept.unwrap_or_default() }
    }

    fn ask(&self, node: &NodeId, request: CrashRequest) -> Result<CrashReply> {
        Ok(self.cluster.fleet.host_of(node).ask(|agent| agent.crashes(node, request))?)
    }

    fn ask_each(
        &self,
        request: impl Fn(&NodeId) -> CrashRequest,
    ) -> Result<Vec<(&'a NodeId, CrashReply)>> {
        let fleet = self.cluster.fleet;
        let requests = fleet.hosts().iter().map(|host| {
            (host, Vec::from_iter(host.nodes.iter().map(|node| (node, request(node)))))
        });
        let replies = side_by_side(fleet.clock, requests, |(host, requests)| {
            let ask = |(node, request): (&'a NodeId, _)| {
                Ok((node, host.ask(|agent| agent.crashes(node, request))?))
            };
            requests.into_iter().map(ask).collect::<Result<Vec<_>>>()
        });
        Ok(replies.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }
}
