//! One run of one scenario: fresh agents, nodes and data, the workload under faults, then recovery.

use std::{
    fs::File,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use landfall_protocol::{MountView, nanos};
use nix::sched::{CloneFlags, setns};

use super::{
    Program,
    cluster::Cluster,
    grounds::Grounds,
    nemesis::{self, Nemesis},
    oracles::Oracles,
    progress::Progress,
    recorder::Recorder,
    recovery::{self, PROBE_KEY, TIME_TO_AGREE, Trouble},
    utc_now,
    watch::Watch,
    workload::Clients,
};
use crate::{
    agent::Fleet,
    interrupt,
    plan::{Moment, Scenario},
    session::{Fact, Phase, Purpose, RunFiles},
};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// A restart's window outlasts it by this much. Successes count as recovery from then on.
const AFTER_LAST_HEAL: Duration = Duration::from_secs(1);
/// A thread that wakes this much too late was not merely waiting for a processor.
const STALL: Duration = Duration::from_millis(400);

pub struct Trial<'a> {
    pub program: &'a Program,
    pub scenario: &'a Scenario,
    pub duration: Duration,
    pub seed: u64,
    pub files: &'a RunFiles,
    pub manner: Manner,
}

#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// The agent logs its steps.
    pub verbose: bool,
    /// No progress is shown, since other runs share the terminal.
    pub quiet: bool,
    /// The nodes' first start, and all after the first fault, are observed too, each by itself.
    pub by_phase: bool,
}

impl Trial<'_> {
    /// Whatever goes wrong in the run is one of its facts. It fails only if those cannot be kept.
    pub fn run(&self, purpose: Purpose) -> Result<()> {
        let random = self.scenario.random.as_ref().filter(|_| purpose.has_faults());
        let draws = random.map(|random| random.draw(self.seed, self.duration));
        let mut scenario = self.scenario.as_run(purpose, draws.as_deref().unwrap_or_default());
        let prefix = scenario
            .cluster
            .runs_already()
            .then(|| format!("landfall-{:010x}-", fastrand::u64(..1 << 40)));
        scenario.cluster.key_prefix = prefix.clone().unwrap_or_default();
        let scenario = &scenario;
        let progress = Progress::start(&self.files.name, self.duration, self.manner);
        let recorder = Recorder::create(self.files, &scenario.cluster.names, progress);
        let recorder = Arc::new(recorder.context("cannot write to the session folder")?);
        recorder.record(Fact::Began { seed: self.seed, purpose, utc: utc_now() });
        draws.into_iter().for_each(|draws| recorder.record(Fact::Scheduled { draws }));
        prefix.into_iter().for_each(|prefix| recorder.record(Fact::KeysPrefixed { prefix }));

        let news = recorder.clone();
        let tell = move |it| news.record_news(it);
        let cut_short = |error| {
            let (cause, interrupted) = (format!("{error:#}"), interrupt::requested());
            recorder.record(Fact::CutShort { cause, interrupted });
        };
        let mut hosts = scenario.cluster.hosts();
        for (_, host) in &mut hosts {
            host.audit_log = Some(self.files.artifact("requests.jsonl"));
        }
        match Fleet::connect(&hosts, recorder.origin, self.manner.verbose, tell) {
            Ok(fleet) => {
                Trial { scenario, ..*self }.with(&fleet, &recorder).unwrap_or_else(cut_short);
                recorder.record(Fact::TearingDown);
                let left = fleet.on_each(|station| station.ask(|agent| agent.destroy_lab()));
                left.map(drop)
                    .context("the nodes were not left in order")
                    .unwrap_or_else(cut_short);
            }
            Err(error) => cut_short(error),
        }
        recorder.finish()
    }

    fn with(&self, fleet: &Fleet, recorder: &Recorder) -> Result<()> {
        let plan = &self.scenario.cluster;
        let limits = self.scenario.faults.iter().filter_map(|fault| fault.action.limits());
        let mut grounds = Grounds::set_up(plan, &Vec::from_iter(limits), fleet)?;
        recorder.record(Fact::LabReady {
            nodes: grounds.nodes.clone(),
            clock_error: fleet.clock_error(),
        });
        for station in fleet.stations().iter().filter(|_| !plan.is_lab()) {
            let nodes = plan.nodes_at(fleet, station).map(|(name, _)| name.clone()).collect();
            let (host, clock_error) = (station.host.to_string(), station.clock().error);
            recorder.record(Fact::HostReached { host, nodes, clock_error });
        }
        let client_netns = grounds.client_netns.take();
        let cluster =
            Cluster::new(plan, self.program, grounds, fleet, &self.scenario.workload, recorder)?;
        nemesis::warm_up(&self.scenario.faults, &cluster)?;
        let volume = self.scenario.volume;
        let to_make = volume.filter(|_| !plan.runs_already());
        let mounts = to_make.map_or(Ok(None), |it| nemesis::disk::mount_volumes(it, &cluster))?;
        let (watch, (turn, held_down, in_hand)) =
            (&Watch::new(fleet, plan, self.files, self.manner.by_phase), Default::default());
        let nemesis = Nemesis {
            turn,
            fleet,
            cluster: &cluster,
            recorder,
            watch,
            seed: self.seed,
            held_down,
            in_hand,
        };

        in_lab(client_netns.as_deref(), mounts, || {
            let clients = Clients::new(&cluster, &self.scenario.workload, recorder);
            self.start_up(&nemesis, &clients)?;
            if volume.is_some() && plan.sync_setup {
                nemesis::disk::sync_volumes(&cluster)?;
            }
            let oracles =
                Oracles { scenario: self.scenario, cluster: &cluster, recorder, seed: self.seed };
            let under_test = || {
                watch.begin(Phase::Steady)?;
                let deadline = self.work(&clients, &nemesis, oracles)?;
                watch.end()?;
                ensure!(!interrupt::requested(), "interrupted");
                fleet.require_whole()?;
                fleet.on_each(|station| station.ask(|agent| agent.measure_clock()))?;
                Ok(recovery::await_agreement(&cluster, &clients, self.scenario, deadline))
            };
            let recovered = watched_for_stalls(recorder, || {
                nemesis.supervised(self.scenario.restart_after, under_test)
            })?;
            ensure!(!interrupt::requested(), "interrupted");
            fleet.require_whole()?;
            let state = recovered.inspect(|_| recorder.record(Fact::Recovered)).map_err(
                |Trouble { cause, diverged }| {
                    recorder.record(Fact::NotRecovered { cause, diverged })
                },
            );
            oracles.finish(&nemesis, &clients, state.ok().as_ref())?;
            ensure!(!interrupt::requested(), "interrupted");
            fleet.require_whole()
        })
    }

    /// If a fault keeps the nodes from serving, it is for the clients to show that.
    fn start_up(&self, nemesis: &Nemesis, clients: &Clients) -> Result<()> {
        let (Nemesis { cluster, recorder, watch, .. }, faults) = (nemesis, &self.scenario.faults);
        let is_faulted = faults.iter().any(|fault| fault.moment == Moment::StartUp);
        let restart_after = self.scenario.restart_after.filter(|_| is_faulted);
        nemesis.supervised(restart_after, || {
            watch.begin(Phase::StartUp)?;
            let has_struck = nemesis.run_at_start_up(faults)?;
            // Nodes that come up later get no keys set up, and must have had their time by then.
            let to_recover = if has_struck { self.scenario.recover_within } else { Duration::ZERO };
            let patience = cluster.plan.ready_within.max(to_recover);
            let ready = cluster.await_ready(patience, has_struck && restart_after.is_some());
            watch.end()?;
            let keys = [clients.generator.keys(), vec![PROBE_KEY.into()]].concat();
            let prepared =
                ready.and_then(|()| cluster.prepare(&keys, &clients.generator, patience));
            cluster.fleet.require_whole()?;
            let is_the_faults = has_struck && !interrupt::requested() && !recorder.driver_broke();
            match prepared {
                Err(error) if is_the_faults => {
                    recorder.record(Fact::NotReady { cause: format!("{error:#}") });
                    Ok(())
                }
                prepared => prepared,
            }
        })
    }

    /// Runs the clients for the budget's duration, with the faults in between, and then until they
    /// succeed again. Returns the time by which the cluster has to have recovered.
    fn work(&self, clients: &Clients, nemesis: &Nemesis, oracles: Oracles) -> Result<Instant> {
        let (cluster, recorder, done) =
            (nemesis.cluster, nemesis.recorder, &AtomicBool::new(false));
        let sessions = clients.connected();
        recorder.record(Fact::WorkloadStarted);
        let started = Instant::now();
        thread::scope(|scope| {
            for (number, session) in sessions.into_iter().enumerate() {
                scope.spawn(move || clients.run(session, number, self.seed, done));
            }
            oracles.start(scope, done);
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    cluster.leader();
                    recorder.progress.advance(started.elapsed(), recorder.outcomes());
                    thread::sleep(WATCH_INTERVAL);
                }
            });
            let result = nemesis.run(&self.scenario.faults, started).map(|()| {
                clients.count_successes_from(recorder.now() + nanos(AFTER_LAST_HEAL));
                cluster.fleet.sleep(self.duration.saturating_sub(started.elapsed()));
                let deadline = Instant::now() + self.scenario.recover_within;
                let will_run =
                    || self.scenario.restart_after.is_some() || cluster.stopped().is_empty();
                let can_recover = || will_run() && !recorder.driver_broke();
                while !self.scenario.faults.is_empty()
                    && !clients.have_succeeded_enough()
                    && (can_recover() || started.elapsed() < self.duration + AFTER_LAST_HEAL)
                    && Instant::now() < deadline
                    && cluster.fleet.sleep(WATCH_INTERVAL / 5)
                {}
                deadline.max(Instant::now() + self.scenario.recover_within.min(TIME_TO_AGREE))
            });
            recorder.record(Fact::WorkloadEnded);
            done.store(true, Ordering::Relaxed);
            result
        })
    }
}

/// Notes each time that this process stood still, which would pass for the system's slowness.
fn watched_for_stalls<T>(recorder: &Recorder, work: impl FnOnce() -> T) -> T {
    let (working, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let (mut woke_at, mut goes_on) = (recorder.now(), true);
            while goes_on {
                goes_on = ended.recv_timeout(WATCH_INTERVAL / 5) == Err(RecvTimeoutError::Timeout);
                let lasted = recorder.now() - woke_at;
                if lasted > nanos(STALL) {
                    recorder.record(Fact::Stalled { lasted });
                }
                woke_at = recorder.now();
            }
        });
        let _working = working;
        work()
    })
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
    thread::scope(|scope| scope.spawn(inside).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
