//! From the observed run to the fault points.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result};
use landfall_protocol::{FileClass, Nanos};
use serde::{Deserialize, Serialize};

use super::observed_calls::{Calls, ObservedCalls};
use crate::{
    base::{Category, Role},
    facts::{Fact, Facts, Phase},
    judge::{ANY_FILE, Action, Attempt, Call, Family, Point, Shard, Site},
    plan::{Scenario, Tolerance},
    store::{RunFiles, load_facts},
    workloads::Rate,
};

/// Beyond the time that a call took to come when it was observed.
const SLACK: Duration = Duration::from_millis(500);
/// A node still serves if it has so many calls a second of a syscall, and each of them is late.
const MOST_RARE_CALLS: f64 = 25.0;

#[derive(Default, Serialize, Deserialize)]
pub struct Discovery {
    /// Those that this sweep is to try. Each sequence goes with its first point.
    pub points: Vec<Point>,
    /// Those that are left to other shards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub of_others: Vec<Point>,
    pub blind_spots: BTreeSet<String>,
    /// Work on the nodes' data that no trigger can wait for. `None` if that was not looked for.
    #[serde(default)]
    pub out_of_reach: Option<BTreeSet<String>>,
    /// The faults that the plan does not ask the system to survive.
    #[serde(default)]
    pub not_promised: Vec<String>,
    /// The actions that cannot be carried out here, each with the reason.
    #[serde(default)]
    pub lacks: BTreeMap<Action, String>,
    /// A lower rate of operations, which leaves room for more clusters. `None` if the plan has its own.
    #[serde(default)]
    pub light_rate: Option<u32>,
    #[serde(default)]
    pub is_journalled: bool,
}

/// What the plan allows beyond the points that were observed.
pub struct Scope<'a> {
    pub swept: &'a Scenario,
    pub is_journalled: bool,
    /// Its claims are made for a single node too, and it can be run with one.
    pub can_shrink: bool,
}

impl Discovery {
    pub fn of(files: &RunFiles, scope: &Scope) -> Result<Self> {
        let facts = load_facts(files)?;
        let (killed_at, killed) = facts
            .find(|fact| match fact {
                Fact::FaultArmed { targets, .. } => Some(targets),
                _ => None,
            })
            .context("the observed run did not get as far as its restart")?;
        let [steady, restart, start_up] = [Phase::Steady, Phase::Restart, Phase::StartUp]
            .map(|phase| ObservedCalls::load(files, phase, facts.nodes()));
        let (steady, restart, start_up) = (steady?, restart?, start_up?);
        let nodes =
            facts.node_ids().filter(|node| facts.is_member(node, killed_at..=killed_at)).count();
        let serving = facts.serving(killed_at..=killed_at);
        let leader = facts.leaders().filter(|(at, ..)| *at < killed_at && nodes > 1).last();
        let leader = leader.map(|(_, node, _)| &**node);
        let roles = match leader {
            Some(_) if serving.len() > 1 => vec![Role::Leader, Role::Follower],
            Some(_) => vec![Role::Leader],
            None => vec![Role::Any],
        };
        let tolerates = scope.swept.tolerates;

        // A stepped node makes its calls later than one that is only observed.
        let busy = steady.calls(|_| true, steady.span() * 3 / 2 + SLACK);
        let first_calls = start_up.calls(|_| true, 3 * start_up.span() + 2 * SLACK);
        let back_in = time_to_serve(&facts, killed.first().map(|it| &**it), killed_at);
        let back_in = back_in.unwrap_or(restart.span());
        // The observed run had the host to itself, and no tracer.
        let patience = (8 * back_in).min(2 * back_in + 6 * SLACK) + SLACK;
        let recovery = restart.calls(|node| killed.iter().any(|one| one == node), patience);
        let bypasses = steady.bypasses();
        let all = [&busy, &first_calls, &recovery, &bypasses].into_iter().flat_map(Calls::values);
        let written = Written::by(all.map(|(call, _)| call));
        let all_lose_power = tolerates.power_loss_of_all && !written.0.is_empty();

        let mut points = Vec::new();
        for role in roles.iter().copied().chain((nodes > 1 && all_lose_power).then_some(Role::All))
        {
            // A node without clients is never picked as a follower.
            let can_be_picked =
                |node: &str| role != Role::Follower || serving.contains(&node.into());
            let own =
                steady.calls(|it| plays(it, role, leader) && can_be_picked(it), Duration::ZERO);
            points.extend(on_whole_disk(role, &own));
            // One example stands for a class in every role.
            let own = own.into_iter().map(|(key, (_, count))| (busy[&key].0.clone(), count));
            points.extend(written.points(role, own.chain(bypasses.values().cloned()), repeated));
        }
        // Once it serves again, a restarted node goes on with the calls of the steady state.
        let recovery = recovery.into_iter().map(|(key, (call, count))| match busy.get(&key) {
            Some((usual, _)) => {
                (Call { patience_ms: call.patience_ms + usual.patience_ms, ..call }, count.min(2))
            }
            None => (call, count),
        });
        // A follower's restart needs no election, and so takes less time.
        let restarted = if roles.contains(&Role::Follower) { Role::Follower } else { Role::Any };
        points.extend(written.points(restarted, recovery, passing));
        let kept = written.and_renamed(&busy);
        points.extend(kept.on_reads(restarted, patience, tolerates));
        let mut at_start_up = written.points(Role::Any, first_calls.into_values(), passing);
        // By default a plan takes what the first start writes for safe.
        let loses_data =
            |it: &Point| matches!(it.action, Action::PowerLoss | Action::FailedWriteback);
        at_start_up.retain(|it| !(loses_data(it) && scope.swept.cluster.sync_setup));
        points.extend(at_start_up);
        if all_lose_power && scope.is_journalled && !scope.swept.crash_states.is_empty() {
            points.extend(
                [Action::CrashStates, Action::SlowSyncs]
                    .map(|it| Point::new(Role::All, Site::Node, it)),
            );
        }
        if tolerates.power_loss_of_all && !all_lose_power && scope.swept.tests(Category::Durability)
        {
            points.push(Point::new(Role::All, Site::Node, Action::Kill));
        }
        if scope.can_shrink {
            points.extend(on_single_node(&points));
        }
        // A node that is alone is all the nodes.
        points.retain(|it| {
            it.action != Action::PowerLoss
                || tolerates.power_loss_of_all
                || it.nodes.is_none() && nodes > 1
        });
        points.extend(on_links(&steady, &roles, leader, nodes));
        points.extend(on_syscalls(&steady, nodes));
        points.extend(on_nodes(&roles, nodes, tolerates));
        if tolerates.damaged_files {
            points.extend(kept.0.values().flat_map(|file| {
                let site = || Site::Files { file: file.clone() };
                [Action::BitFlip, Action::Truncation].map(|it| Point::new(restarted, site(), it))
            }));
        }
        points.extend(scope.swept.cluster.actions.iter().map(|action| {
            let (operation, changes_members) = (action.name.clone(), action.change.is_some());
            Point::new(Role::Any, Site::Operation { operation, changes_members }, Action::Operate)
        }));

        let observed = [steady, restart, start_up];
        Ok(Self {
            points,
            of_others: Vec::new(),
            blind_spots: observed.iter().flat_map(ObservedCalls::blind_spots).collect(),
            out_of_reach: Some(observed.iter().flat_map(ObservedCalls::out_of_reach).collect()),
            not_promised: not_promised(tolerates),
            lacks: BTreeMap::new(),
            light_rate: light_rate(scope.swept, &facts, killed_at),
            is_journalled: scope.is_journalled,
        })
    }

    /// Leaves to the other shards what is theirs.
    pub fn keep_share(&mut self, shard: Shard) {
        self.of_others.extend(self.points.extract_if(.., |point| !shard.has(point)));
    }

    /// Whichever shard has them. Any of them can come later in a sequence.
    pub fn all(&self) -> impl Iterator<Item = &Point> {
        self.points.iter().chain(&self.of_others)
    }

    pub fn has(&self, action: Action) -> bool {
        self.all().any(|it| it.action == action)
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.all().any(|it| it.role == role)
    }

    pub fn has_links(&self) -> bool {
        self.all().any(|it| matches!(it.site, Site::Link { .. }))
    }

    /// Adds the points on those calls of a run with this action that the steady state lacks. No other
    /// shard makes that run, so they all stay with this one.
    pub fn add_inside(&mut self, action: &str, mut calls: Vec<(Call, u64)>, lasted: Duration) {
        let patience_ms = (3 * lasted + 2 * SLACK).as_millis() as u64;
        let is_known =
            |it: &Point| it.call().is_some_and(|it| it.during.as_deref() == Some(action));
        if self.points.iter().any(is_known) {
            return;
        }
        let written = Written::by(calls.iter().map(|(call, _)| call));
        let usual = self.all().filter_map(Point::call);
        let usual = usual.filter(|it| it.phase == Phase::Steady && it.during.is_none());
        let usual = BTreeSet::from_iter(usual.map(Call::subject));
        calls.retain(|(call, _)| !usual.contains(&call.subject()));
        let calls = calls.into_iter().map(|(call, count)| {
            (Call { during: Some(action.into()), patience_ms, ..call }, count)
        });
        let mut inside = written.points(Role::Any, calls, passing);
        inside.retain(|it| it.action != Action::PowerLoss || self.crash(None) == it.action);
        self.points.extend(inside);
    }

    /// The hardest that one node can be given, in a cluster of this size.
    pub fn crash(&self, nodes: Option<u32>) -> Action {
        let can_lose_power = !self.lacks.contains_key(&Action::PowerLoss)
            && self.all().any(|it| it.action == Action::PowerLoss && it.nodes == nodes);
        if can_lose_power { Action::PowerLoss } else { Action::Kill }
    }

    /// Why it cannot be made here.
    pub fn lack(&self, attempt: &Attempt) -> Option<&str> {
        attempt.points().iter().find_map(|point| self.lacks.get(&point.action)).map(String::as_str)
    }
}

/// The classes of file that nodes write, each with one of its files.
struct Written(BTreeMap<FileClass, String>);

impl Written {
    fn by<'a>(calls: impl Iterator<Item = &'a Call>) -> Self {
        let writes = calls.filter(|call| call.family() == Family::Write);
        Self(writes.map(|call| (call.class(), call.file.clone())).collect())
    }

    /// A file that is written under one name and then renamed is read under a name that no write
    /// shows. Any file stands for those.
    fn and_renamed(&self, calls: &Calls) -> Self {
        let renames = calls.keys().any(|(syscall, _)| syscall.starts_with("rename"));
        let any = renames.then(|| (FileClass::of(ANY_FILE), ANY_FILE.into()));
        Self(self.0.clone().into_iter().chain(any).collect())
    }

    fn points(
        &self,
        role: Role,
        calls: impl Iterator<Item = (Call, u64)>,
        occurrences: fn(u64) -> BTreeSet<u64>,
    ) -> Vec<Point> {
        let mut points = Vec::new();
        for (call, count) in calls {
            for nth in occurrences(count) {
                let call = Call { nth, seen: count, ..call.clone() };
                let actions = Action::ON_CALLS.into_iter().filter(|it| self.fits(*it, role, &call));
                points.extend(actions.map(|it| Point::new(role, Site::Call(call.clone()), it)));
            }
        }
        points
    }

    /// Reads are not observed, but a recovery is likely to read what was written.
    fn on_reads(&self, role: Role, patience: Duration, tolerates: Tolerance) -> Vec<Point> {
        let (phase, patience_ms) = (Phase::Restart, patience.as_millis() as u64);
        let mut faults = vec![("read", Action::Error), ("open", Action::Error)];
        faults.extend(tolerates.short_reads.then_some(("read", Action::ShortRead)));
        let point = |file: &String, (syscall, action): &(&str, Action)| {
            let (syscall, file) = (syscall.to_string(), file.clone());
            let call = Call { phase, syscall, file, nth: 1, patience_ms, ..Call::default() };
            Point::new(role, Site::Call(call), *action)
        };
        self.0.values().flat_map(|file| faults.iter().map(|it| point(file, it))).collect()
    }

    fn fits(&self, action: Action, role: Role, call: &Call) -> bool {
        let (family, is_first) = (call.family(), call.nth == 1);
        // A folder has no data to write back, and `sync_file_range` saves none.
        let syncs_data = family == Family::Sync
            && call.syscall != "sync_file_range"
            && self.0.contains_key(&call.class());
        match action {
            Action::LastingError if role == Role::All => is_first && syncs_data,
            Action::LastingError => is_first && family != Family::Naming,
            Action::FailedWriteback => is_first && syncs_data && role != Role::All,
            _ if call.is_bypass => false,
            Action::PowerLoss => true,
            _ if role == Role::All => false,
            Action::ShortWrite => is_first && family == Family::Write,
            Action::Stall => is_first && syncs_data && call.phase == Phase::Steady,
            other => other != Action::ShortRead,
        }
    }
}

/// A quarter of the default rate, if the cluster has kept up with that until `end`.
fn light_rate(swept: &Scenario, facts: &Facts, end: Nanos) -> Option<u32> {
    let Rate::AtMost(rate) = swept.workload.rate else { return None };
    let made = facts.operations().filter(|it| it.invoke_ts() < end).count();
    let span = Duration::from_nanos(end - facts.workload().start);
    (2.0 * made as f64 >= f64::from(rate) * span.as_secs_f64()).then_some(rate / 4)
}

/// From the kill of a node to its next answer.
fn time_to_serve(facts: &Facts, node: Option<&str>, killed_at: Nanos) -> Option<Duration> {
    let started = facts.starts_of(&node?.into()).find(|at| *at > killed_at)?;
    let answers = facts.operations().filter(|it| it.succeeded() && it.node_seen() == node);
    let back = answers.filter_map(|it| it.complete_ts()).filter(|at| *at > started).min()?;
    Some(Duration::from_nanos(back - started))
}

fn plays(node: &str, role: Role, leader: Option<&str>) -> bool {
    match role {
        Role::Leader => leader == Some(node),
        Role::Follower => leader != Some(node),
        Role::Any | Role::All | Role::Others => true,
    }
}

/// Which to try of calls that go on for as long as the load does.
fn repeated(count: u64) -> BTreeSet<u64> {
    (1..=count.min(2)).collect()
}

/// The same for calls that come to an end.
fn passing(count: u64) -> BTreeSet<u64> {
    if count <= 4 { (1..=count).collect() } else { [1, 2, count.div_ceil(2), count].into() }
}

/// A node that is alone has no peer to hide what it has lost.
fn on_single_node(points: &[Point]) -> Vec<Point> {
    let is_wanted = |it: &&Point| match it.phase() {
        Phase::Steady if it.site == Site::Node => true,
        Phase::Steady => matches!(it.role, Role::Leader | Role::Any) && it.action != Action::Stall,
        phase => phase == Phase::Restart,
    };
    let alone = |it: &Point| Point { role: Role::Any, nodes: Some(1), ..it.clone() };
    points.iter().filter(is_wanted).map(alone).collect()
}

/// A fault on one class of files is soon over, and spares the files that a recovery writes.
fn on_whole_disk(role: Role, calls: &Calls) -> Vec<Point> {
    let can_land = |action: &Action| {
        let is_hit = |(call, _): &(Call, u64)| Some(call.family()) == action.on_whole_disk();
        role != Role::All && calls.values().any(is_hit)
    };
    let actions = [Action::FailingDisk, Action::FullDisk].into_iter().filter(can_land);
    actions.map(|action| Point::new(role, Site::Node, action)).collect()
}

/// A thread that is held up lets the others overtake it, which can show a race.
fn on_syscalls(steady: &ObservedCalls, nodes: usize) -> impl Iterator<Item = Point> {
    let most = MOST_RARE_CALLS * steady.span().as_secs_f64();
    let role = if nodes > 1 { Role::All } else { Role::Any };
    let groups = [(Action::SlowRareCalls, true), (Action::StalledThreads, false)];
    groups.into_iter().filter_map(move |(action, are_rare)| {
        let own = steady.syscalls().into_iter().filter(|it| (it.1 as f64 <= most) == are_rare);
        let syscalls = Vec::from_iter(own.map(|(name, _)| name.into()));
        (!syscalls.is_empty()).then(|| Point::new(role, Site::Syscalls { syscalls }, action))
    })
}

fn on_nodes(roles: &[Role], nodes: usize, tolerates: Tolerance) -> Vec<Point> {
    let actions = [
        (Action::Pause, true),
        (if nodes > 1 { Action::Outage } else { Action::Kill }, true),
        (Action::Stop, true),
        (Action::ClockBack, tolerates.clock_steps),
        (Action::ClockAhead, tolerates.clock_steps),
        (Action::ClockSlow, tolerates.clock_rates),
        (Action::ClockFast, tolerates.clock_rates),
    ];
    let actions = actions.into_iter().filter(|(_, is_wanted)| *is_wanted);
    actions
        .flat_map(|(it, _)| roles.iter().map(move |role| Point::new(*role, Site::Node, it)))
        .collect()
}

fn on_links(
    steady: &ObservedCalls,
    roles: &[Role],
    leader: Option<&str>,
    nodes: usize,
) -> Vec<Point> {
    let talks =
        |from, to| steady.has_traffic(|it| plays(it, from, leader), |it| plays(it, to, leader));
    let mut points = Vec::new();
    let mut add = |role, action, peer, sends| {
        points.push(Point::new(role, Site::Link { peer, sends }, action))
    };
    for &role in roles {
        let (sends, gets) = (talks(role, Role::All), talks(Role::All, role));
        // Of two nodes, each one's links are the other's.
        if (sends || gets) && (nodes > 2 || role != Role::Follower) {
            add(role, Action::CutBothWays, Role::All, true);
            add(role, Action::Delay, Role::All, true);
            add(role, Action::Flap, Role::All, true);
            let ways = [(true, sends), (false, gets)].into_iter().filter(|(_, is_used)| *is_used);
            ways.for_each(|(sends, _)| add(role, Action::CutOneWay, Role::All, sends));
        }
        let peer = if role == Role::Any { Role::Any } else { Role::Follower };
        if nodes > 2 && (talks(role, peer) || talks(peer, role)) {
            add(role, Action::CutPartly, peer, true);
        }
    }
    if talks(Role::All, Role::All) {
        add(Role::All, Action::Delay, Role::All, true);
        add(Role::All, Action::PacketLoss, Role::All, true);
        add(Role::All, Action::Reset, Role::All, true);
    }
    points
}

fn not_promised(tolerates: Tolerance) -> Vec<String> {
    let Tolerance { power_loss_of_all, clock_steps, clock_rates, damaged_files, short_reads } =
        tolerates;
    let all = [
        ("power_loss_of_all", power_loss_of_all),
        ("clock_steps", clock_steps),
        ("clock_rates", clock_rates),
        ("damaged_files", damaged_files),
        ("short_reads", short_reads),
    ];
    all.into_iter().filter(|(_, is_promised)| !is_promised).map(|(key, _)| key.into()).collect()
}
