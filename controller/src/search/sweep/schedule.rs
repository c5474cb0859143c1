//! What a sweep's labs share: who works on which scenario, and the time that is left.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    Sweep,
    load::Load,
    order::{self, Known},
    plan_writer::PlanWriter,
    trial,
};
use crate::{
    base::text::{list, pace},
    judge::{Coverage, JudgedScenario, Motive, State},
    report,
    runtime::{interrupt, note},
    session::Session,
};

/// Reruns wait for at most one part in so many of the budget.
const RERUN_DELAY_DIVISOR: u32 = 4;
/// For the attempts of one scenario. A failure shows only at its end, so the first ones are short.
const ROOM: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(20)];
/// A scenario is at most one part in so many of the sweep's time so far.
const GROWTH_DIVISOR: u32 = 6;
/// Its attempts take at least so many times as long as its cluster's start and end.
const LEAST_YIELD: u32 = 3;
/// For the first search for crash states, and the longest.
const SEARCH: [Duration; 2] = [Duration::from_secs(8), Duration::from_secs(60)];
/// The clients go on for this long after the last fault.
const TAIL: Duration = Duration::from_secs(1);

pub struct Schedule<'a> {
    pub sweep: &'a mut Sweep,
    /// A lab could not write to the folder.
    pub is_broken: bool,
    pub load: Load,
    began: Instant,
    /// The sweep's seconds before this invocation.
    earlier: f64,
    deadline: Instant,
    /// Failures wait for their reruns until then, while there is an untried kind.
    reruns_wait_until: Instant,
    /// What labs have taken in this invocation, and what they are still at.
    taken: BTreeSet<(usize, Task)>,
    under_way: BTreeSet<usize>,
    /// There was nothing to take, and no lab has finished since.
    is_waiting: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// Its runs up to the first violation.
    Try,
    /// The reruns and the reduction, which only the first failure of each cause gets.
    FollowUp,
}

impl<'a> Schedule<'a> {
    pub fn new(sweep: &'a mut Sweep, budget: Duration, labs: Option<usize>) -> Self {
        let began = Instant::now();
        (sweep.record.labs, sweep.record.has_ended) = (1, false);
        Self {
            earlier: sweep.record.seconds,
            sweep,
            is_broken: false,
            load: Load::new(labs),
            began,
            deadline: began + budget,
            reruns_wait_until: began + budget / RERUN_DELAY_DIVISOR,
            taken: BTreeSet::new(),
            under_way: BTreeSet::new(),
            is_waiting: false,
        }
    }

    /// For a run of one short attempt.
    pub fn has_time(&self) -> bool {
        !self.is_broken && !interrupt::requested() && self.time_left() > self.overhead() + TAIL
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Attempts can take far longer than those before them did, as on a host that has got busy.
    pub fn longest_run(&self) -> Duration {
        (self.overhead() + 2 * self.room()).min(self.time_left())
    }

    pub fn is_idle(&self) -> bool {
        self.under_way.is_empty()
    }

    /// An earlier invocation may have left a case unfinished.
    pub fn take(&mut self, writer: &PlanWriter) -> Result<Option<(usize, Task)>> {
        if !self.load.has_room_beside(self.under_way.len()) || self.is_waiting {
            return Ok(None);
        }
        let sweep = &*self.sweep;
        let open = |task| {
            let all = (0..sweep.cases.len()).filter(|number| !self.under_way.contains(number));
            all.map(move |number| (number, task)).filter(|work| !self.taken.contains(work))
        };
        let mut work = open(Task::Try).next();
        if let (None, Some(discovery)) = (work, &sweep.record.discovery) {
            let (trials, causes) = (&sweep.trials(), &sweep.causes());
            let (states, suspicions) = (&trial::states(trials), &sweep.suspicions(causes));
            let (room, length) = (self.room(), &|attempt: &_| writer.length(attempt));
            let search = self.time_for_crash_states();
            let known =
                Known { discovery, trials, states, causes, suspicions, room, search, length };
            let next = order::next(&known, sweep.session.manifest.seed);
            let is_urgent = next.iter().flatten().any(|(_, motive)| match motive {
                Motive::UntriedKind => Instant::now() < self.reruns_wait_until,
                other => matches!(other, Motive::Suspect(_)),
            });
            let is_due = |number: usize| {
                let id = &sweep.cases[number].judged.id;
                let mut own = suspicions.iter().filter(|it| it.scenario == id);
                causes.iter().any(|it| it.members[0] == id)
                    && !own.any(|suspicion| order::are_being_tried(suspicion, trials))
            };
            work = open(Task::FollowUp).find(|(number, _)| !is_urgent && is_due(*number));
            if let (None, Some(next)) = (work, next) {
                work = Some((self.sweep.add(writer, next, search)?, Task::Try));
            }
        }
        self.taken.extend(work);
        self.under_way.extend(work.map(|(number, _)| number));
        self.load.note(self.under_way.len());
        self.sweep.record.labs = self.sweep.record.labs.max(self.under_way.len());
        self.is_waiting = work.is_none();
        Ok(work)
    }

    pub fn finish(&mut self, number: usize) {
        self.under_way.remove(&number);
        self.load.note(self.under_way.len());
        self.is_waiting = false;
    }

    pub fn copy_of(&self, number: usize) -> (Session, JudgedScenario) {
        let case = &self.sweep.cases[number];
        (case.session.clone(), case.judged.clone())
    }

    pub fn update(&mut self, number: usize, judged: JudgedScenario) -> Result<()> {
        self.sweep.record.seconds = self.seconds();
        self.sweep.session.folder.write([report::scenario_file(&judged)])?;
        let case = &mut self.sweep.cases[number];
        let (had_run, had_failed) = (case.first_run().is_some(), case.judged.verdict.is_fail());
        case.update(judged, &self.sweep.record.entries[number]);
        let is_new_failure = case.judged.verdict.is_fail() && !had_failed;
        let is_first_run = !had_run && case.first_run().is_some();
        if is_first_run {
            self.sweep.note_novelty(number)?;
        }
        if is_first_run || is_new_failure {
            self.announce(number);
        }
        self.save()
    }

    /// Rewrites the reports, and says how far the sweep has got.
    pub fn report(&mut self) -> Result<()> {
        self.sweep.record.seconds = self.seconds();
        let judged = self.sweep.judge();
        let Coverage { counts, attempts, causes, seconds, .. } = &judged.sweep;
        let (covered, found, pace) = (
            counts.covered(),
            counts.found,
            pace(*attempts, "attempts", *seconds, self.time_left()),
        );
        self.tell(
            "",
            &format!("{covered} of {found} points covered; findings: {}; {pace}", causes.len()),
        );
        self.sweep.write_reports(&judged)
    }

    pub fn save(&mut self) -> Result<()> {
        self.sweep.record.seconds = self.seconds();
        self.sweep.save()
    }

    pub fn tell(&self, id: &str, text: &str) {
        note(format!("{:>7.1} s  {id:4}  {text}", self.seconds()));
    }

    fn announce(&self, number: usize) {
        let (case, entry) = (&self.sweep.cases[number], &self.sweep.record.entries[number]);
        let JudgedScenario { id, name, verdict, anomalies, .. } = &case.judged;
        let states =
            Vec::from_iter(case.trials(entry).map(|it| it.state(it.attempt.points().len())));
        let outcome = match states[..] {
            _ if verdict.is_fail() => format!("FAILED with {}", list(anomalies)),
            [state] if state != State::Untried => state.to_string(),
            [_, _, ..] if verdict.is_pass() => {
                format!("{} passed", states.iter().filter(|it| **it == State::Passed).count())
            }
            _ => verdict.to_string(),
        };
        self.tell(id, &format!("{outcome:11}  {name}"));
    }

    /// What a scenario takes beyond its workload, going by the observed run.
    fn overhead(&self) -> Duration {
        let observed = self.sweep.cases.first().and_then(|case| case.first_run());
        let spent =
            observed.and_then(|(_, run)| Some(run.events.last()?.at - run.workload_lasted?));
        Duration::from_nanos(spent.unwrap_or(0))
    }

    fn room(&self) -> Duration {
        let (overhead, grown) =
            (self.overhead() + TAIL, Duration::from_secs_f64(self.seconds()) / GROWTH_DIVISOR);
        let room = grown.clamp(ROOM[0], ROOM[1]).max(LEAST_YIELD * overhead);
        room.min(self.time_left().saturating_sub(overhead))
    }

    /// Each search begins with the same sorts of state, so only a longer one gets to the rare ones.
    /// A shard makes only its share of the searches, so each of its own stands for one of every shard.
    fn time_for_crash_states(&self) -> Duration {
        let earlier = self.sweep.cases.iter().filter(|case| case.scenario().explores()).count();
        let earlier = earlier as u32 * self.sweep.shard().map_or(1, |shard| shard.of);
        let time = SEARCH[0].saturating_mul(2_u32.saturating_pow(earlier)).min(SEARCH[1]);
        let left = self.time_left().saturating_sub(self.overhead() + ROOM[0]);
        Duration::from_secs(time.min(left).as_secs().max(1))
    }

    fn seconds(&self) -> f64 {
        self.earlier + self.began.elapsed().as_secs_f64()
    }
}
