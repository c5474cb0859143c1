//! The sequences of points that are worth trying: those that let a fault's damage surface, and
//! extensions of attempts that showed something new.

use fastrand::Rng;
use itertools::Itertools;

use super::crash_states::explores;
use crate::{
    base::Role,
    facts::Phase,
    judge::{Action, Attempt, Call, Family, Follows, Motive, Point, Site, State},
    search::sweep::{
        discovery::Discovery,
        trial::{States, Trial},
    },
};

const LONGEST: usize = 4;
/// Of each attempt that showed something new.
const EXTENSIONS: usize = 2;
const NEW_CALLS: usize = 6;
/// For a call that came after a fault, at a time that is not known.
const PATIENCE_MS: u64 = 3_000;

pub fn sequences(
    discovery: &Discovery,
    trials: &[Trial],
    states: &States,
    seed: u64,
) -> Vec<(Attempt, Motive)> {
    let usual = discovery.points.iter().flat_map(|point| surfacing(point, discovery));
    let mut all = Vec::from_iter(usual.map(|attempt| (attempt, Motive::Pair)));
    for (number, trial) in trials.iter().enumerate() {
        let count = trial.attempt.points().len();
        let can_grow = count < LONGEST && !explores(trial.attempt);
        if can_grow && !trial.novelty.signs.is_empty() && trial.state(count) == State::Passed {
            let random = &mut Rng::with_seed(Rng::with_seed(!seed).u64(..) ^ number as u64);
            let own = on_new_calls(trial, discovery, states)
                .into_iter()
                .chain(by_chance(trial, discovery, random));
            all.extend(own.map(|attempt| (attempt, Motive::Near(trial.scenario.into()))));
        }
    }
    all.retain(|(it, _)| discovery.lack(it).is_none());
    all.into_iter().unique_by(|(it, _)| it.clone()).collect()
}

/// What has to follow a point for its damage to reach a client.
fn surfacing(point: &Point, discovery: &Discovery) -> Vec<Attempt> {
    let crash = on(
        if point.role == Role::All { Role::All } else { Role::Any },
        discovery.crash(point.nodes),
    );
    let (first, mut all) = (Attempt::from(point.clone()), Vec::new());
    match (point.action, &point.site) {
        // The volumes are synced after it.
        _ if point.phase() == Phase::StartUp => {}
        (Action::SlowSyncs, _) => {
            all.push(first.then(Follows::Meanwhile, on(Role::All, Action::CrashStates)))
        }
        (action, Site::Call(call)) if action.is_failure() && call.family() != Family::Read => {
            // A later sync or snapshot would save what was acknowledged meanwhile.
            // Only a journalled volume keeps a write that is broken off as a disk would leave it.
            let is_short = action == Action::ShortWrite && discovery.is_journalled;
            let lasts = is_short || action == Action::LastingError;
            all.push(
                first.then(if lasts { Follows::Meanwhile } else { Follows::Later }, crash.clone()),
            );
            // A disk that fills up takes a part of a write, and refuses the rest.
            if is_short && call.phase == Phase::Steady && call.during.is_none() {
                let site = Site::Call(Call { nth: 2, ..call.clone() });
                let full =
                    first.then(Follows::Meanwhile, Point::new(Role::Any, site, Action::Error));
                all.push(full.then(Follows::Later, crash));
            }
        }
        (Action::FailingDisk | Action::FullDisk, _) => all.push(first.then(Follows::Later, crash)),
        (Action::CutBothWays | Action::Outage, _) => all.extend(after_an_absence(point, discovery)),
        // Late packets leave more under way at the moment of a further fault.
        (Action::Delay, _) if point.role == Role::All => {
            let role = if discovery.has_role(Role::Leader) { Role::Leader } else { Role::Any };
            let paused = first.then(Follows::Meanwhile, on(role, Action::Pause));
            all.push(paused.then(Follows::Meanwhile, cut(Role::Any, Action::CutBothWays)));
            all.push(first.then(Follows::Meanwhile, cut(role, Action::Flap)));
        }
        // What a node writes as it ends can be trusted at its next start.
        (Action::Stop, _) if crash.action == Action::PowerLoss => {
            all.push(first.then(Follows::Meanwhile, crash));
        }
        // Most files are read only at start. After a graceful stop, they may go unchecked.
        (_, Site::Files { .. }) => all.extend([Action::Kill, Action::Stop].map(|end| {
            let read = first.then(Follows::Meanwhile, on(Role::Any, end));
            let leads = read.then(Follows::AtOnce, on(Role::Any, Action::Elect));
            if discovery.has_role(Role::Follower) { leads } else { read }
        })),
        (_, Site::Operation { changes_members, .. }) => {
            all.push(first.then(Follows::Later, on(Role::Any, Action::Kill)));
            if !changes_members && discovery.has(Action::CrashStates) {
                all.push(first.then(Follows::Later, on(Role::All, Action::CrashStates)));
            }
        }
        _ => {}
    }
    all
}

/// For a node that has been cut off or down, and so holds what the others have given up or lacks
/// what they have agreed on.
fn after_an_absence(point: &Point, discovery: &Discovery) -> Vec<Attempt> {
    let (first, is_cut) = (Attempt::from(point.clone()), point.action == Action::CutBothWays);
    let mut next = Vec::new();
    if discovery.has_role(Role::Follower) {
        next.push((Follows::AtOnce, on(Role::Any, Action::Elect)));
        next.push((Follows::AtOnce, on(Role::Leader, Action::Outage)));
        if is_cut && point.role == Role::Leader && discovery.has(Action::CutPartly) {
            next.push((Follows::AtOnce, cut(Role::Follower, Action::CutPartly)));
        }
    }
    if is_cut && point.role != Role::Follower && discovery.has(Action::ClockBack) {
        next.push((Follows::Meanwhile, on(Role::Any, Action::ClockBack)));
    }
    // They have no copy to spare, and are left with only their disks to bring it up to date from.
    let of_all = discovery
        .all()
        .find(|it| it.role == Role::All && matches!(it.action, Action::PowerLoss | Action::Kill));
    let follows = if is_cut { Follows::Meanwhile } else { Follows::AtOnce };
    next.extend(of_all.map(|crash| (follows, on(Role::Others, crash.action))));
    next.into_iter().map(|(follows, point)| first.then(follows, point)).collect()
}

fn on(role: Role, action: Action) -> Point {
    Point::new(role, Site::Node, action)
}

fn cut(role: Role, action: Action) -> Point {
    let peer = if action == Action::CutPartly { Role::Any } else { Role::All };
    Point::new(role, Site::Link { peer, sends: true }, action)
}

/// The calls that only this attempt led to. A crash comes first, and shows whether they recur.
fn on_new_calls(trial: &Trial, discovery: &Discovery, states: &States) -> Vec<Attempt> {
    let mut all = Vec::new();
    // The calls of an action are points by themselves, and nothing can follow a start-up at once.
    let can_follow = !trial.attempt.last().needs_fresh_cluster()
        && trial.attempt.first().action != Action::Operate;
    for (call, _) in trial.novelty.calls.iter().take(NEW_CALLS).filter(|_| can_follow) {
        let call = Call { phase: Phase::Restart, patience_ms: PATIENCE_MS, ..call.clone() };
        let with = |action| {
            trial
                .attempt
                .then(Follows::AtOnce, Point::new(Role::Any, Site::Call(call.clone()), action))
        };
        let can_lose_power = discovery.crash(trial.attempt.first().nodes) == Action::PowerLoss;
        let probe = with(if can_lose_power { Action::PowerLoss } else { Action::KillAfter });
        let mut said = states.get(probe.points()).into_iter().flatten();
        if said.any(|(state, _)| *state > State::NotReached) {
            all.extend([Action::Error, Action::KillBefore].map(with));
        }
        all.push(probe);
    }
    all
}

/// Any point can follow: in the recovery from a crash, during a cut, or else later.
fn by_chance(trial: &Trial, discovery: &Discovery, random: &mut Rng) -> Vec<Attempt> {
    let last = trial.attempt.last();
    let restarts = last.action.is_crash() || trial.novelty.has_exit;
    let fits = |it: &&Point| {
        it.nodes == last.nodes
            && !it.needs_fresh_cluster()
            && !it.is_guess()
            && !it.is_inside_an_action()
            && (it.phase() == Phase::Steady || (restarts && last.phase() != Phase::StartUp))
    };
    // The points that are added later must not change what was drawn.
    let choices = Vec::from_iter(discovery.all().filter(fits));
    let draw = |_| {
        let point = (*random.choice(&choices)?).clone();
        let is_on_link = matches!(last.site, Site::Link { .. });
        Some(match point.phase() {
            Phase::Restart => {
                trial.attempt.then(Follows::AtOnce, Point { role: Role::Any, ..point })
            }
            _ if is_on_link && point.action.is_crash() && point.action != Action::CrashStates => {
                trial.attempt.then(Follows::Meanwhile, point)
            }
            _ => trial.attempt.then(Follows::Later, point),
        })
    };
    (0..EXTENSIONS).filter_map(draw).collect()
}
