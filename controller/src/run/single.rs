//! One run of one scenario: fresh agents, nodes and data, the workload under faults, then recovery.

use std::{fs::File, path::Path, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result};
use landfall_protocol::{MountView, Service, nanos};
use nix::sched::{CloneFlags, setns};

use super::{
    clients::Clients,
    cluster::LiveCluster,
    collect::Collector,
    crash_lab::CrashLab,
    deadline::{Deadline, Starved},
    keep::{Keep, KeepWhen},
    nemesis::Nemesis,
    observation::Observation,
    program::Program,
    progress::Progress,
    recorder::Recorder,
    recovery::{PROBE_KEY, TIME_TO_AGREE, await_agreement},
    saved_folders::SavedFolders,
    utc_now,
    volumes::{mount_volumes, sync_volumes},
};
use crate::{
    agents::{Environment, Fleet, RealEnvironment, pods},
    base::{NodeId, Purpose},
    facts::{Fact, Phase, Trouble},
    faults::{ClusterView, Moment},
    plan::Scenario,
    runtime::{Done, beside, interrupt, join, side_by_side},
    store::RunFiles,
};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// Each question to a pod passes the API server and the kubelet.
const POD_WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// A restart's window outlasts it by this much. Successes count as recovery from then on.
const AFTER_LAST_HEAL: Duration = Duration::from_secs(1);
/// A thread that wakes this much too late was not merely waiting for a processor.
const STALL: Duration = Duration::from_millis(400);

pub struct SingleRun<'a> {
    pub program: &'a Program,
    pub scenario: &'a Scenario,
    pub duration: Duration,
    pub seed: u64,
    pub files: &'a RunFiles,
    pub options: RunOptions<'a>,
}

/// What takes judging, which is not for a run to do.
#[derive(Clone, Copy)]
pub struct Callbacks<'a> {
    /// Chooses and judges the crash states that are recovered after the run.
    pub explore: &'a (dyn Fn(&SingleRun, &mut CrashLab) -> Result<()> + Sync),
    /// Whether the run's facts so far rule out a PASS.
    pub falls_short: &'a (dyn Fn() -> Result<bool> + Sync),
}

#[derive(Clone, Copy)]
pub struct RunOptions<'a> {
    pub environment: &'static dyn Environment,
    /// The agent logs its steps.
    pub verbose: bool,
    /// No progress is shown, since other runs share the terminal.
    pub quiet: bool,
    /// The nodes' first start, and all after the first fault, are observed too, each by itself.
    pub by_phase: bool,
    pub keep: Option<Keep>,
    /// Later than this into the run, optional faults are left out, and one failing crash state is enough.
    pub optional_until: Duration,
    /// In a local lab, a node's `setup` is left out if an earlier run has saved its result here.
    pub saved_folders: Option<&'a SavedFolders>,
}

impl RunOptions<'_> {
    pub fn new(verbose: bool) -> Self {
        let (environment, optional_until) = (&RealEnvironment, Duration::MAX);
        Self {
            environment,
            verbose,
            quiet: false,
            by_phase: false,
            keep: None,
            optional_until,
            saved_folders: None,
        }
    }
}

impl SingleRun<'_> {
    /// Whatever goes wrong in the run is one of its facts. It fails only if those cannot be kept.
    pub fn run(&self, purpose: Purpose, callbacks: Callbacks) -> Result<()> {
        let random = self.scenario.random.as_ref().filter(|_| purpose.has_faults());
        let draws = random.map(|random| random.draw(self.seed, self.duration));
        let mut scenario = self.scenario.as_run(purpose, draws.as_deref().unwrap_or_default());
        let prefix = (!scenario.cluster.features.starts_nodes)
            .then(|| format!("landfall-{:010x}-", fastrand::u64(..1 << 40)));
        scenario.cluster.key_prefix = prefix.clone().unwrap_or_default();
        let located = pods::locate(&mut scenario.cluster);
        let scenario = &scenario;
        let progress = Progress::start(&self.files.name, self.duration, self.options);
        let RunOptions { environment, verbose, .. } = self.options;
        let logs = scenario.cluster.nodes.iter().map(NodeId::to_string);
        let recorder = Recorder::create(self.files, logs, progress, environment.clock());
        let recorder = Arc::new(recorder.context("cannot write to the session folder")?);
        recorder.record(Fact::Began { seed: self.seed, purpose, utc: utc_now() });
        if let Some(draws) = draws {
            recorder.record(Fact::Scheduled { draws });
        }
        if let Some(prefix) = prefix {
            recorder.record(Fact::KeysPrefixed { prefix });
        }
        for (node, site) in &scenario.cluster.sites {
            if let Some(Service::Pod(pod)) = &site.service {
                recorder.record(Fact::PodFound { node: node.clone(), pod: pod.to_string() });
            }
        }

        let events = recorder.clone();
        let on_event = move |event| events.record_event(event);
        let cut_short = |error| recorder.cut_short(error);
        let mut hosts = scenario.cluster.hosts();
        for (_, host) in &mut hosts {
            host.audit_log = Some(self.files.artifact("requests.jsonl"));
        }
        let connect = |()| Fleet::connect(&hosts, recorder.origin, environment, verbose, on_event);
        match located.and_then(connect) {
            Ok(fleet) => {
                SingleRun { scenario, ..*self }
                    .with(&fleet, &recorder, callbacks)
                    .unwrap_or_else(cut_short);
                recorder.record(Fact::TearingDown);
                let left = fleet.on_each(|host| host.ask(|agent| agent.destroy_lab()));
                if let Err(error) = left.context("the nodes were not left in order") {
                    cut_short(error);
                }
            }
            Err(error) => cut_short(error),
        }
        recorder.finish()
    }

    fn with(&self, fleet: &Fleet, recorder: &Recorder, callbacks: Callbacks) -> Result<()> {
        let plan = &self.scenario.cluster;
        let limits = self.scenario.faults.iter().filter_map(|fault| fault.action.needs.limit);
        let provisioned = plan.provision(&Vec::from_iter(limits), fleet)?;
        fleet.on_each(|host| host.ask(|agent| agent.watch_starvation()))?;
        recorder.record(Fact::LabReady {
            nodes: provisioned.nodes.clone(),
            clock_error: fleet.clock_error(),
        });
        let mut without_clients = plan.nodes.clone();
        without_clients.retain(|node| !plan.role_of(node).serves_clients);
        if !without_clients.is_empty() || !plan.spares.is_empty() {
            recorder.record(Fact::SetApart { without_clients, spares: plan.spares.clone() });
        }
        if !plan.features.private_network {
            for agent in fleet.hosts() {
                let (host, clock_error) = (agent.host.to_string(), agent.clock().error);
                recorder.record(Fact::HostReached {
                    host,
                    nodes: agent.nodes.clone(),
                    clock_error,
                });
            }
        }
        let cluster = LiveCluster::new(self, provisioned, fleet, recorder)?;
        let observation = Observation::new(fleet, plan, self.files, self.options.by_phase);
        let nemesis = Nemesis::new(&cluster, &observation, self);
        nemesis.warm_up(&self.scenario.faults)?;
        let volume = self.scenario.volume;
        let mounts = match volume {
            Some(spec) if plan.features.starts_nodes => mount_volumes(spec, &cluster)?,
            _ => None,
        };

        in_lab(cluster.provisioned.client_netns.as_deref(), mounts, || {
            let keep = self.options.keep.filter(Keep::is_open);
            let tested = self.test(&nemesis, callbacks, keep.is_some());
            let Some(keep) = keep.filter(|_| !interrupt::requested()) else {
                return tested.map(drop);
            };
            let has_failed = tested.map_err(|error| recorder.cut_short(error)).unwrap_or(true);
            if has_failed || keep.when == KeepWhen::Always {
                keep.hold(&cluster);
            }
            Ok(())
        })
    }

    /// If the cluster `may_be_kept`, it says whether the run has fallen short, and leaves the nodes up.
    fn test<'a>(
        &'a self,
        nemesis: &Nemesis<'a>,
        callbacks: Callbacks,
        may_be_kept: bool,
    ) -> Result<bool> {
        let Nemesis { cluster, observation, .. } = *nemesis;
        let LiveCluster { plan, fleet, recorder, .. } = *cluster;
        cluster.set_up_all(self.options.saved_folders)?;
        let clients = Clients::new(cluster, &self.scenario.workload);
        self.start_up(nemesis, &clients)?;
        if self.scenario.volume.is_some() && plan.sync_setup {
            sync_volumes(cluster)?;
        }
        let collector = Collector { scenario: self.scenario, cluster, seed: self.seed };
        let under_test = || {
            observation.begin(Phase::Steady)?;
            let deadline = self.work(&clients, nemesis, collector)?;
            observation.end()?;
            interrupt::require_none()?;
            fleet.require_whole()?;
            fleet.on_each(|host| host.ask(|agent| agent.measure_clock()))?;
            let pinned = &mut clients.one_for_each_node();
            Ok(await_agreement(cluster, &clients, pinned, self.scenario, deadline))
        };
        let supervised = || nemesis.supervised(self.scenario.restart_after, under_test);
        let recovered = beside(fleet.clock, |done| note_stalls(recorder, done), supervised).1?;
        interrupt::require_none()?;
        fleet.require_whole()?;
        let (fact, state) = match recovered {
            Ok(state) => (Fact::Recovered, Some(state)),
            Err(Trouble { cause, diverged, .. }) => (Fact::NotRecovered { cause, diverged }, None),
        };
        recorder.record(fact);
        collector.finish(nemesis, &clients, state.as_ref())?;
        nemesis.await_kubelet()?;
        let falls_short = || Ok::<_, anyhow::Error>(may_be_kept && (callbacks.falls_short)()?);
        let mut has_failed = falls_short()?;
        // Other states would take the place of the one that the user wants to see.
        if self.scenario.explores() && !has_failed {
            (callbacks.explore)(self, &mut CrashLab::new(cluster, &clients, self.scenario))?;
            has_failed = falls_short()?;
            if may_be_kept && cluster.stopped().len() == cluster.members().len() {
                cluster.start(false)?;
            }
        }
        interrupt::require_none()?;
        fleet.require_whole().map(|()| has_failed)
    }

    /// If a fault keeps the nodes from serving, it is for the clients to show that.
    fn start_up<'a>(&'a self, nemesis: &Nemesis<'a>, clients: &Clients) -> Result<()> {
        let (Nemesis { cluster, observation, .. }, faults) = (nemesis, &self.scenario.faults);
        let recorder = cluster.recorder;
        let is_faulted = faults.iter().any(|fault| fault.moment == Moment::StartUp);
        let restart_after = self.scenario.restart_after.filter(|_| is_faulted);
        nemesis.supervised(restart_after, || {
            observation.begin(Phase::StartUp)?;
            let was_armed = nemesis.run_at_start_up(faults)?;
            // Nodes that come up later get no keys set up, and must have had their time by then.
            let to_recover = if was_armed { self.scenario.recover_within } else { Duration::ZERO };
            let timeout = cluster.plan.ready_within.max(to_recover);
            let time_to_recover = Deadline::after(recorder, to_recover);
            let is_hopeless = || time_to_recover.has_passed() && nemesis.has_abandoned_a_node();
            let outwaits_exits = &|| was_armed && restart_after.is_some() && !is_hopeless();
            let ready = cluster
                .init(timeout, outwaits_exits)
                .and_then(|()| cluster.await_ready(timeout, outwaits_exits));
            observation.end()?;
            let keys = [clients.generator.keys(), vec![PROBE_KEY.into()]].concat();
            let prepared = ready.and_then(|()| cluster.prepare(&keys, &clients.generator, timeout));
            cluster.fleet.require_whole()?;
            let is_due_to_a_fault =
                was_armed && !interrupt::requested() && !recorder.driver_broke();
            match prepared {
                Err(error) if is_due_to_a_fault && !error.is::<Starved>() => {
                    recorder.record(Fact::NotReady { cause: format!("{error:#}") });
                    Ok(())
                }
                prepared => prepared,
            }
        })
    }

    /// Runs the clients for the budget's duration, with the faults in between, and then until they
    /// succeed again. Returns the time by which the cluster has to have recovered.
    fn work<'a>(
        &'a self,
        clients: &Clients,
        nemesis: &Nemesis<'a>,
        collector: Collector,
    ) -> Result<Deadline<'a>> {
        let (cluster, scenario) = (nemesis.cluster, self.scenario);
        let LiveCluster { fleet, recorder, .. } = cluster;
        let connected = clients.connected();
        recorder.record(Fact::WorkloadStarted);
        let (started, clock) = (fleet.now(), fleet.clock);
        let has_pods = cluster.plan.features.has_pods;
        let follow_leader = |done: &Done| loop {
            cluster.leader();
            let elapsed = Duration::from_nanos(fleet.now() - started);
            recorder.progress.advance(elapsed, recorder.outcomes());
            if !done.outlasts(if has_pods { POD_WATCH_INTERVAL } else { WATCH_INTERVAL }) {
                break;
            }
        };
        let load = |done: &Done| {
            let run_clients = |_: &Done| {
                side_by_side(clock, connected.into_iter().zip(0..), |(client, number)| {
                    clients.run(client, number, self.seed, done)
                })
            };
            beside(clock, run_clients, || {
                beside(clock, |_| follow_leader(done), || collector.beside_workload(done))
            });
        };
        let run_faults = || {
            let result = nemesis.run(scenario, clients, started).and_then(|()| {
                if nemesis.has_given_up() {
                    return Ok(Deadline::after(recorder, Duration::ZERO));
                }
                clients.count_successes_from(fleet.after(AFTER_LAST_HEAL));
                let end = started + nanos(self.duration);
                fleet.sleep(fleet.time_to(end));
                nemesis.await_kubelet()?;
                let deadline = Deadline::after(recorder, scenario.recover_within);
                let will_run = || scenario.restart_after.is_some() || cluster.stopped().is_empty();
                let can_recover = || will_run() && !recorder.driver_broke();
                let was_disturbed = !(scenario.faults.is_empty() && scenario.actions.is_empty());
                while was_disturbed
                    && !clients.have_succeeded_enough()
                    && (can_recover() || fleet.now() < end + nanos(AFTER_LAST_HEAL))
                    && !deadline.has_passed()
                    && fleet.sleep(WATCH_INTERVAL / 5)
                {}
                Ok(deadline.at_least(scenario.recover_within.min(TIME_TO_AGREE)))
            });
            recorder.record(Fact::WorkloadEnded);
            result
        };
        beside(clock, load, run_faults).1
    }
}

/// Notes each time that this process stood still, which would pass for the system's slowness.
fn note_stalls(recorder: &Recorder, done: &Done) {
    let mut goes_on = true;
    while goes_on {
        let slept_at = recorder.now();
        goes_on = done.outlasts(WATCH_INTERVAL / 5);
        let lasted = recorder.now() - slept_at;
        if lasted > nanos(STALL) {
            recorder.record(Fact::Stalled { lasted });
        }
    }
}

/// Threads that `work` starts are in its namespaces too. The rest of the controller stays outside.
fn in_lab(
    netns: Option<&Path>,
    mounts: Option<MountView>,
    work: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    let Some(netns) = netns else { return work() };
    let inside = || {
        setns(File::open(netns)?, CloneFlags::CLONE_NEWNET).context("cannot enter the lab")?;
        mounts.map_or(Ok(()), |view| view.enter()).context("cannot enter the lab's mounts")?;
        work()
    };
    thread::scope(|scope| join(scope.spawn(inside)))
}
