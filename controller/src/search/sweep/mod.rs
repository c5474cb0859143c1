//! Finds a system's fault points by observing it, and tries many of them in each scenario.
//!
//! Every scenario is an ordinary plan, which is run and judged as any other. A sweep only decides
//! which to write next, and sums them up.

mod case;
mod causes;
mod coverage;
mod discovery;
mod faults;
mod labs;
mod load;
mod merge;
mod novelty;
mod observed_calls;
mod order;
mod plan_writer;
mod record;
mod schedule;
#[cfg(test)]
mod tests;
mod trial;

use std::{slice, time::Duration};

use anyhow::Result;
use landfall_protocol::Nanos;

use self::{
    case::Case,
    causes::{Cause, Failure},
    coverage::Whole,
    novelty::Seen,
    observed_calls::ObservedCalls,
    order::Suspicion,
    record::{Batch, Entry, SweepRecord},
    trial::{Outcome, Trial},
};
pub use self::{labs::Labs, merge::Shards, plan_writer::PlanWriter};
use crate::{
    base::UserError,
    facts::Phase,
    judge::{Action, Call, JudgedScenario, JudgedSweep, Shard, Site},
    oracles::Violation,
    report,
    session::Session,
    store::{load_facts, sha256},
};

pub struct Sweep {
    pub session: Session,
    record: SweepRecord,
    /// One for each of the record's entries.
    cases: Vec<Case>,
    seen: Seen,
}

impl Sweep {
    /// Also if its record is lost.
    pub fn is_in(session: &Session) -> bool {
        [record::FILE, &case::plan_file(0)].iter().any(|file| session.folder.path(file).exists())
    }

    pub fn create(session: Session, shard: Option<Shard>) -> Result<Self> {
        let sweep = Self {
            session,
            record: SweepRecord { shard, ..SweepRecord::default() },
            cases: Vec::new(),
            seen: Seen::default(),
        };
        sweep.save().map(|()| sweep)
    }

    /// Judges all that is stored.
    pub fn open(session: Session) -> Result<Self> {
        let record: SweepRecord =
            session.folder.read(record::FILE)?.ok_or(UserError::plain("sweep.json is gone"))?;
        let open = |(number, entry): (usize, &Entry)| Case::open(&session, number, entry);
        let cases = record.entries.iter().enumerate().map(open).collect::<Result<_>>()?;
        let mut sweep = Self { session, record, cases, seen: Seen::default() };
        sweep
            .in_order_of_judging()
            .into_iter()
            .try_for_each(|number| sweep.note_novelty(number))?;
        Ok(sweep)
    }

    pub fn shard(&self) -> Option<Shard> {
        self.record.shard
    }

    pub fn judge(&self) -> JudgedSweep {
        Whole(slice::from_ref(self)).judge(Vec::new())
    }

    /// Each scenario as a session of its own, with what is known of it.
    pub fn scenarios(&self) -> impl Iterator<Item = (&Session, &JudgedScenario)> {
        self.cases.iter().map(|case| (&case.session, &case.judged))
    }

    /// Whether it is the first failure of its cause.
    pub fn leads(&self, id: &str) -> bool {
        self.causes().iter().any(|cause| cause.members[0] == id)
    }

    /// Without its scenarios' own files, which are too many to write each time.
    pub fn write_reports(&self, judged: &JudgedSweep) -> Result<()> {
        self.session.folder.write(report::sweep_files(judged)?)
    }

    fn trials(&self) -> Vec<Trial<'_>> {
        self.cases.iter().zip(&self.record.entries).flat_map(|(case, it)| case.trials(it)).collect()
    }

    fn causes(&self) -> Vec<Cause<'_>> {
        let failures = self.in_order_of_judging().into_iter().filter_map(|it| self.failure(it));
        causes::group(failures.collect())
    }

    fn failure(&self, number: usize) -> Option<Failure<'_>> {
        let (case, attempts) = (&self.cases[number], &self.record.entries[number].attempts);
        let JudgedScenario { id, anomalies, finding, faults, .. } = &case.judged;
        let needs_no_fault = finding.as_ref()?.recurs_without_faults == Some(true)
            && attempts.iter().all(|(it, _)| it.first().action != Action::Operate);
        let landed = attempts.iter().zip(&case.outcomes).flat_map(|((attempt, _), outcome)| {
            let points = attempt.points().iter().zip(&outcome.proven);
            causes::sorts(outcome.has_killed, points.filter(|it| *it.1).map(|it| it.0))
        });
        let is_observed_kill = attempts.is_empty() && faults.iter().any(|kill| kill.proven);
        let faults = landed.chain(is_observed_kill.then(|| causes::KILL.into())).collect();
        Some(Failure { id, faults, is_batch: attempts.len() > 1, anomalies, needs_no_fault })
    }

    fn suspicions<'a>(&'a self, causes: &[Cause]) -> Vec<Suspicion<'a>> {
        let unexplained = causes.iter().filter(|it| it.is_unexplained()).flat_map(|it| &it.members);
        let cases = unexplained.filter_map(|id| self.cases.iter().find(|it| it.judged.id == *id));
        let suspicion = |case: &'a Case| {
            let is_explained = |it: &Violation| {
                causes
                    .iter()
                    .any(|cause| cause.needs_no_fault() && cause.anomalies.contains(&it.anomaly))
            };
            let violations = case.shown_run()?.violations().filter(|it| !is_explained(it));
            let witness = violations.map(|Violation { operations, sightings, .. }| {
                let times = operations.iter().map(|it| it.complete_ts.unwrap_or(it.invoke_ts));
                let times = times.chain(sightings.iter().map(|sighting| sighting.at));
                [times.clone().min(), times.max()].map(|at| at.unwrap_or(Nanos::MAX))
            });
            Some(Suspicion { scenario: &case.judged.id, witness: witness.min_by_key(|it| it[1])? })
        };
        cases.filter_map(suspicion).collect()
    }

    /// The numbers of the cases that have had a run. One that a kill kept off the record is last.
    fn in_order_of_judging(&self) -> Vec<usize> {
        let time = |number: &usize| self.record.entries[*number].judged_after.unwrap_or(f64::MAX);
        let numbers = (0..self.cases.len()).filter(|it| self.cases[*it].first_run().is_some());
        let mut numbers = Vec::from_iter(numbers);
        numbers.sort_by(|one, other| time(one).total_cmp(&time(other)));
        numbers
    }

    /// Writes its plan, and returns its number. Without attempts, it is the observed run.
    fn add(&mut self, writer: &PlanWriter, attempts: Batch, search: Duration) -> Result<usize> {
        let number = self.cases.len();
        let light_rate = self.record.discovery.as_ref().and_then(|it| it.light_rate);
        let text = match &Vec::from_iter(attempts.iter().map(|(attempt, _)| attempt))[..] {
            [] => writer.observation(&case::name(number))?,
            attempts => writer.scenario(&case::name(number), attempts, search, light_rate)?,
        };
        self.session.folder.store(&case::plan_file(number), &text)?;
        let entry = Entry { attempts, plan_sha256: sha256(text.as_bytes())?, judged_after: None };
        self.cases.push(Case::open(&self.session, number, &entry)?);
        self.record.entries.push(entry);
        self.save().map(|()| number)
    }

    /// Notes what is new in a case's first run.
    fn note_novelty(&mut self, number: usize) -> Result<()> {
        let (case, entry) = (&self.cases[number], &mut self.record.entries[number]);
        let Some((position, run)) = case.first_run() else { return Ok(()) };
        entry.judged_after.get_or_insert(self.record.seconds);
        let files = self.session.folder.run(&case.judged.id, position);
        let facts = load_facts(&files)?;
        let attempts = entry.attempts.iter().map(|(attempt, _)| attempt);
        let outcomes = trial::outcomes(run, attempts.clone());
        let windows = attempts.zip(outcomes).map(|(attempt, Outcome { span, .. })| {
            (
                span.unwrap_or_default(),
                attempt.first().call().map(Call::subject).unwrap_or_default(),
            )
        });
        let novelties = self.seen.note_novelty(run, &facts, &files, &Vec::from_iter(windows));
        if let ([(attempt, _)], Some(discovery)) = (&entry.attempts[..], &mut self.record.discovery)
            && let Site::Operation { operation, changes_members: false } = &attempt.last().site
            && let Some(action) = run.actions.last()
            && let Some((from, to)) = action.started_at.zip(action.ended_at)
            && let Ok(observed) = ObservedCalls::load(&files, Phase::Steady, facts.nodes())
        {
            let calls = observed.calls(|_| true, Duration::ZERO).into_values().collect();
            discovery.add_inside(operation, calls, Duration::from_nanos(to - from));
        }
        self.cases[number].novelties = novelties;
        Ok(())
    }

    fn save(&self) -> Result<()> {
        self.session.folder.store(record::FILE, &(serde_json::to_string(&self.record)? + "\n"))
    }
}
