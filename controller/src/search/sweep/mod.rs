//! Finds a system's fault points by observing it, and tries each as a short scenario.
//!
//! Every scenario is an ordinary plan, which is run and judged as any other. A sweep only decides
//! which to write next, and sums them up.

mod case;
mod causes;
mod coverage;
mod discovery;
mod labs;
mod novelty;
mod observed_calls;
mod order;
mod plan_writer;
mod record;
#[cfg(test)]
mod tests;

use anyhow::Result;

use self::{
    case::Case,
    causes::{Cause, Failure},
    novelty::Seen,
    order::Made,
    record::SweepRecord,
};
pub use self::{labs::Labs, plan_writer::PlanWriter, record::Entry};
use crate::{
    base::UserError,
    judge::{Attempt, Call, JudgedScenario, JudgedSweep, Motive, Point},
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

    pub fn create(session: Session) -> Result<Self> {
        let sweep = Self {
            session,
            record: SweepRecord::default(),
            cases: Vec::new(),
            seen: Seen::default(),
        };
        sweep.save().map(|()| sweep)
    }

    /// Judges all that is stored.
    pub fn open(session: Session) -> Result<Self> {
        let record: SweepRecord =
            session.folder.read(record::FILE)?.ok_or(UserError::plain("sweep.json is gone"))?;
        let open =
            |(number, entry): (usize, &Entry)| Case::open(&session, number, &entry.plan_sha256);
        let cases = record.entries.iter().enumerate().map(open).collect::<Result<_>>()?;
        let mut sweep = Self { session, record, cases, seen: Seen::default() };
        sweep
            .in_order_of_judging()
            .into_iter()
            .try_for_each(|number| sweep.note_novelty(number))?;
        Ok(sweep)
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

    fn points(&self) -> &[Point] {
        self.record.discovery.as_ref().map_or(&[], |discovery| &discovery.points)
    }

    fn made(&self) -> Vec<Made<'_>> {
        let all = self.record.entries.iter().zip(&self.cases).filter_map(|(entry, case)| {
            let (attempt, motive) = entry.attempt.as_ref()?;
            let (state, _) = case.state(attempt);
            Some(Made { id: &case.judged.id, attempt, motive, state, novelty: &case.novelty })
        });
        all.collect()
    }

    fn causes(&self) -> Vec<Cause<'_>> {
        causes::group(self.in_order_of_judging().into_iter().filter_map(|number| {
            let JudgedScenario { id, anomalies, finding, faults, .. } = &self.cases[number].judged;
            let needs_no_fault = finding.as_ref()?.recurs_without_faults == Some(true);
            let attempt = self.record.entries[number].attempt.as_ref().map(|(attempt, _)| attempt);
            let proven = faults.iter().map(|fault| fault.proven).collect();
            Some(Failure { id, attempt, proven, anomalies, needs_no_fault })
        }))
    }

    /// The numbers of the cases that have had a run. One that a kill kept off the record is last.
    fn in_order_of_judging(&self) -> Vec<usize> {
        let time = |number: &usize| self.record.entries[*number].judged_after.unwrap_or(f64::MAX);
        let numbers = (0..self.cases.len()).filter(|it| self.cases[*it].first_run().is_some());
        let mut numbers = Vec::from_iter(numbers);
        numbers.sort_by(|one, other| time(one).total_cmp(&time(other)));
        numbers
    }

    /// Writes its plan, and returns its number.
    fn add(&mut self, writer: &PlanWriter, attempt: Option<(Attempt, Motive)>) -> Result<usize> {
        let number = self.cases.len();
        let text = match &attempt {
            Some((attempt, _)) => writer.attempt(&case::name(number), attempt)?,
            None => writer.observation(&case::name(number))?,
        };
        self.session.folder.store(&case::plan_file(number), &text)?;
        let plan_sha256 = sha256(text.as_bytes())?;
        self.cases.push(Case::open(&self.session, number, &plan_sha256)?);
        self.record.entries.push(Entry { attempt, plan_sha256, judged_after: None });
        self.save().map(|()| number)
    }

    /// Notes what is new in a case's first run.
    fn note_novelty(&mut self, number: usize) -> Result<()> {
        let (case, entry) = (&self.cases[number], &mut self.record.entries[number]);
        let Some((position, run)) = case.first_run() else { return Ok(()) };
        entry.judged_after.get_or_insert(self.record.seconds);
        let files = self.session.folder.run(&case.judged.id, position);
        let call = entry.attempt.as_ref().and_then(|(attempt, _)| attempt.point.call());
        let subject = call.map(Call::subject).unwrap_or_default();
        self.cases[number].novelty =
            self.seen.note_novelty(run, &load_facts(&files)?, &files, &subject);
        Ok(())
    }

    fn save(&self) -> Result<()> {
        self.session.folder.store(record::FILE, &(serde_json::to_string(&self.record)? + "\n"))
    }
}
