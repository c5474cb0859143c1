//! Sums up a sweep: the state of every point, its failures by cause, and its status.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;

use super::{Sweep, case::Case, causes, discovery::Discovery, order, trial};
use crate::{
    base::{
        Status,
        text::{joined, list},
    },
    judge::{
        self, Attempt, Call, Counts, Coverage, JudgedCause, JudgedPoint, JudgedScenario,
        JudgedShard, JudgedSweep, Milestone, Point, Shard, ShardState, State,
    },
    plan::{Plan, Scenario},
};

/// One sweep, or the shards of one. They are taken to have begun at the same time.
#[derive(Clone, Copy)]
pub struct Whole<'a>(pub &'a [Sweep]);

/// A case that has had a run, and its sweep's seconds by then.
struct Step<'a> {
    sweep: &'a Sweep,
    number: usize,
    seconds: f64,
}

impl Sweep {
    /// Every point, and then every sequence that was tried or is yet to be.
    pub(super) fn judged_points(&self) -> Vec<JudgedPoint> {
        let Some(discovery) = &self.record.discovery else { return Vec::new() };
        let trials = self.trials();
        let states = trial::states(&trials);
        let wanted = order::sequences(discovery, &trials, &states, self.session.manifest.seed);
        let made = trials.iter().map(|trial| trial.attempt.clone());
        let sequences = made.chain(wanted.into_iter().map(|(attempt, _)| attempt));
        let sequences = sequences.filter(Attempt::is_sequence).unique();
        let judge = |attempt: Attempt| {
            let said = states.get(attempt.points()).into_iter().flatten();
            let best = said.clone().rev().max_by_key(|(state, _)| *state);
            let (mut state, trial) = best.filter(|it| it.0 != State::Untried).copied().unzip();
            let mut reason = trial.zip(state).map(|(trial, state)| trial.explain(state));
            if let Some(lack) = discovery.lack(&attempt) {
                (state, reason) = (Some(State::NotReached), Some(lack.into()));
            }
            let own = said.filter(|(_, trial)| *trial.attempt == attempt);
            JudgedPoint {
                name: attempt.to_string(),
                state: state.unwrap_or(State::Untried),
                scenario: trial.map(|trial| trial.scenario.into()),
                fault: trial.and_then(|it| *it.outcome?.faults.get(attempt.points().len() - 1)?),
                motive: trial.map(|trial| trial.motive.clone()),
                reason: reason.unwrap_or_default(),
                new_signs: own.flat_map(|(_, trial)| trial.novelty.signs.clone()).collect(),
                attempt,
            }
        };
        discovery.points.iter().cloned().map(Attempt::from).chain(sequences).map(judge).collect()
    }
}

impl<'a> Whole<'a> {
    /// `shards` are all that there should be, if the sweeps are being merged.
    pub fn judge(self, shards: Vec<JudgedShard>) -> JudgedSweep {
        let (first, is_merged) = (&self.0[0], !shards.is_empty());
        let mut points = Vec::from_iter(self.0.iter().flat_map(Sweep::judged_points));
        if is_merged {
            points.extend(self.unclaimed_points(&shards));
            points.sort_by_cached_key(|it| place_in_map(&it.attempt));
        }
        let [counts, pairs] = [false, true].map(|is_sequence| {
            Counts::of(points.iter().filter(|it| it.attempt.is_sequence() == is_sequence))
        });
        points.retain(|it| !it.attempt.is_sequence() || it.state != State::Untried);
        let (progress, runs) = (self.milestones(), self.cases().flat_map(Case::shown_run));
        let sweep = Coverage {
            seconds: self.0.iter().map(|it| it.record.seconds).fold(0.0, f64::max),
            labs: self.0.iter().map(|it| it.record.labs).sum(),
            counts,
            pairs,
            attempts: progress.last().map_or(0, |last| last.attempts),
            crash_states: runs.map(|run| judge::crash_states::count(&run.checks)).sum(),
            progress,
            causes: self.causes(is_merged),
            left_out: self.left_out([counts, pairs], &points, &shards),
            points,
            blind_spots: self.blind_spots(),
            not_promised: self
                .discoveries()
                .take(1)
                .flat_map(|it| it.not_promised.clone())
                .collect(),
            shard: first.shard().filter(|_| !is_merged),
            shards,
        };

        let planned = |it: &Case| Scenario { id: it.judged.id.clone(), ..it.scenario().clone() };
        let scenarios = self.cases().map(planned).collect();
        let plan = Plan { scenarios, ..Plan::clone(&first.session.plan) };
        let leaves = Vec::from_iter(self.cases().map(|case| case.judged.clone()));
        let mut session = judge::session(&plan, &first.session.manifest, &leaves);
        for judged in &mut session.scenarios {
            let leaf = if judged.arms.is_empty() { judged } else { &mut judged.arms[0] };
            let cause = sweep.causes.iter().find(|cause| cause.scenarios.contains(&leaf.id));
            leaf.finding.iter_mut().for_each(|it| it.id = cause.map(|cause| cause.id.clone()));
        }
        (session.status, session.headline) = self.status(&sweep);
        JudgedSweep { session, sweep }
    }

    fn cases(self) -> impl Iterator<Item = &'a Case> {
        self.0.iter().flat_map(|sweep| &sweep.cases)
    }

    fn discoveries(self) -> impl Iterator<Item = &'a Discovery> {
        self.0.iter().flat_map(|sweep| &sweep.record.discovery)
    }

    fn blind_spots(self) -> BTreeSet<String> {
        self.discoveries().flat_map(|it| it.blind_spots.clone()).collect()
    }

    /// In the order of judging.
    fn steps(self) -> Vec<Step<'a>> {
        let mut steps = Vec::from_iter(self.0.iter().flat_map(|sweep| {
            sweep.in_order_of_judging().into_iter().map(move |number| {
                let seconds = sweep.record.entries[number].judged_after;
                Step { sweep, number, seconds: seconds.unwrap_or(sweep.record.seconds) }
            })
        }));
        steps.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
        steps
    }

    /// Those that a shard has found and left to another, which is missing or has not found them.
    fn unclaimed_points(self, shards: &[JudgedShard]) -> Vec<JudgedPoint> {
        let own = self.discoveries().flat_map(|it| &it.points);
        let (mut listed, mut unclaimed) =
            (HashSet::<_>::from_iter(own.map(Point::identity)), vec![]);
        for Discovery { of_others, .. } in self.discoveries() {
            let new =
                Vec::from_iter(of_others.iter().filter(|it| !listed.contains(&it.identity())));
            listed.extend(new.iter().map(|it| it.identity()));
            unclaimed.extend(new);
        }
        let judge = |point: &Point| {
            let shard = Shard::with(point, shards.len() as u32);
            let why = match shards[shard.number as usize - 1].state {
                ShardState::Missing => "is missing",
                _ => "has not observed it",
            };
            JudgedPoint {
                name: point.to_string(),
                attempt: point.clone().into(),
                state: State::Untried,
                scenario: None,
                fault: None,
                motive: None,
                reason: format!("it belongs to shard {shard}, which {why}"),
                new_signs: Vec::new(),
            }
        };
        unclaimed.into_iter().map(judge).collect()
    }

    fn milestones(self) -> Vec<Milestone> {
        let (mut attempts, mut covered) = (0, HashSet::new());
        let milestone = |Step { sweep, number, seconds }: Step<'a>| {
            for trial in sweep.cases[number].trials(&sweep.record.entries[number]) {
                attempts += usize::from(trial.took().is_some());
                covered.extend((trial.state(1) >= State::Passed).then(|| trial.attempt.first()));
            }
            Milestone { seconds, attempts, covered: covered.len() }
        };
        self.steps().into_iter().map(milestone).collect()
    }

    fn causes(self, is_merged: bool) -> Vec<JudgedCause> {
        let mut steps = self.steps();
        if is_merged {
            // Each shard follows up its own first failure, and not each gets as far as reducing it.
            steps.sort_by_key(|step| !is_reduced(step.judged()));
        }
        let failures = steps.iter().filter_map(|step| step.sweep.failure(step.number));
        let judged = causes::group(failures.collect()).into_iter().filter_map(|cause| {
            let step = |id: &&str| steps.iter().find(|step| step.judged().id == *id);
            let own = Vec::from_iter(cause.members.iter().filter_map(step));
            let lead = own.first()?.judged();
            Some(JudgedCause {
                id: String::new(),
                anomalies: cause.anomalies.clone(),
                trigger: cause.trigger(),
                scenarios: cause.members.iter().map(ToString::to_string).collect(),
                found_after: own.iter().map(|step| step.seconds).reduce(f64::min)?,
                is_reduced: is_reduced(lead),
                reproduce: lead.shortest_reproducer().into(),
            })
        });
        let mut judged = Vec::from_iter(judged);
        judged.sort_by(|one, other| one.found_after.total_cmp(&other.found_after));
        judged.iter_mut().zip(1..).for_each(|(cause, number)| cause.id = format!("F{number}"));
        judged
    }

    fn status(self, coverage: &Coverage) -> (Status, String) {
        let Coverage { counts, pairs, causes, shards, left_out, .. } = coverage;
        let observed = Vec::from_iter(self.0.iter().flat_map(|it| it.cases.first()));
        let covered = counts.covered();
        let mut headline = Vec::from_iter(causes.iter().map(|cause| {
            format!("{}: {} after {}", cause.id, joined(&cause.anomalies, ", "), cause.trigger)
        }));
        headline.extend(match self.discoveries().next() {
            Some(_) => vec![
                format!("{covered} of {} points covered", counts.found),
                format!("sequences covered: {}", pairs.covered()),
            ],
            None if observed.is_empty() => vec!["nothing was observed".into()],
            None => vec!["no point is known".into()],
        });
        let mut concerns = left_out.clone();
        for JudgedScenario { id, verdict, reason, .. } in observed.iter().map(|it| &it.judged) {
            if !verdict.is_pass() && !verdict.is_fail() {
                let which = if shards.is_empty() { String::new() } else { format!(" {id}") };
                concerns.push(format!("the observed run{which} is {verdict}: {reason}"));
            }
        }

        let status = if !causes.is_empty() {
            Status::Fail
        } else if !observed.iter().flat_map(|it| &it.judged.runs).any(|run| run.started()) {
            Status::Blocked
        } else if covered == 0 || shards.iter().any(|it| it.state != ShardState::Finished) {
            Status::Inconclusive
        } else if !concerns.is_empty() {
            Status::DoneWithConcerns
        } else {
            Status::Done
        };
        (status, [headline, concerns].concat().join("; "))
    }

    /// Each way in which the sweep is not complete.
    fn left_out(
        self,
        [counts, pairs]: [Counts; 2],
        points: &[JudgedPoint],
        shards: &[JudgedShard],
    ) -> Vec<String> {
        // So that no shard is DONE by itself, not even one that has found nothing for the others.
        let alone = self.0[0].shard().filter(|shard| shard.of > 1 && shards.is_empty());
        let alone = alone.map(|shard| format!("this is only shard {shard}"));
        let absent =
            [ShardState::Missing, ShardState::Unfinished].into_iter().filter_map(|state| {
                let own = list(shards.iter().filter(|it| it.state == state).map(|it| it.shard));
                (!own.is_empty()).then(|| format!("{state} shards: {own}"))
            });
        let missed = points.iter().filter(|it| {
            it.state == State::NotReached
                && !it.attempt.is_sequence()
                && !it.attempt.first().is_guess()
        });
        let numbers = [
            ("untried", counts.found - counts.tried + pairs.found - pairs.tried),
            ("not reached", missed.count()),
            ("undecided", counts.undecided + pairs.undecided),
            ("blind spots", self.blind_spots().len()),
        ];
        let numbers = numbers.iter().filter(|(_, count)| *count > 0);
        let lacks = BTreeSet::from_iter(self.discoveries().flat_map(|it| it.lacks.values()));
        let unreached = self.discoveries().flat_map(|it| it.out_of_reach.iter().flatten());
        let unreached = list(BTreeSet::from_iter(unreached));
        (alone.into_iter().chain(absent))
            .chain(numbers.map(|(what, count)| format!("{what}: {count}")))
            .chain(lacks.iter().map(|lack| format!("points were left out, since {lack}")))
            .chain((!unreached.is_empty()).then(|| format!("out of reach: {unreached}")))
            .collect()
    }
}

impl Step<'_> {
    fn judged(&self) -> &JudgedScenario {
        &self.sweep.cases[self.number].judged
    }
}

fn is_reduced(judged: &JudgedScenario) -> bool {
    judged.finding.as_ref().is_some_and(|finding| finding.reduced().is_some())
}

/// Brings together the points on one call, which several shards have. Sequences come last.
fn place_in_map(attempt: &Attempt) -> impl Ord + use<> {
    let point = attempt.first();
    (attempt.is_sequence(), point.who(), point.call().map(Call::place), point.action)
}
