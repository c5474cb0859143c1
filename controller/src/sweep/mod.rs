//! Finds a system's fault points by observing it, and tries each as a short scenario.
//!
//! Every scenario is an ordinary plan, which is run and judged as any other. A sweep only decides
//! which to write next, and sums them up.

mod case;
mod causes;
mod coverage;
mod discovery;
mod labs;
mod ledger;
mod novelty;
mod order;
mod point;
mod script;
mod sight;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};

use self::{
    case::Case,
    causes::{Cause, Failure},
    ledger::{Entry, Ledger},
    novelty::Seen,
    order::{Made, Motive},
    point::{Attempt, Point},
};
pub use self::{
    case::State,
    coverage::{Counts, Coverage, JudgedPoint, JudgedSweep},
    labs::Labs,
    point::{Action, Site},
    script::Script,
};
use crate::{
    judge::JudgedScenario,
    session::{Facts, Session, sha256},
};

pub struct Sweep {
    pub session: Session,
    ledger: Ledger,
    /// One for each of the ledger's entries.
    cases: Vec<Case>,
    seen: Seen,
}

impl Sweep {
    /// Also if its ledger is lost.
    pub fn is_in(session: &Session) -> bool {
        [ledger::FILE, &case::plan_file(0)].iter().any(|file| session.folder.path(file).exists())
    }

    pub fn create(session: Session) -> Result<Self> {
        let sweep =
            Self { session, ledger: Ledger::default(), cases: Vec::new(), seen: Seen::default() };
        sweep.save().map(|()| sweep)
    }

    /// Judges all that is stored.
    pub fn open(session: Session) -> Result<Self> {
        let ledger: Ledger = session.folder.read(ledger::FILE)?.context("sweep.json is gone")?;
        let open =
            |(number, entry): (usize, &Entry)| Case::open(&session, number, &entry.plan_sha256);
        let cases = ledger.entries.iter().enumerate().map(open).collect::<Result<_>>()?;
        let mut sweep = Self { session, ledger, cases, seen: Seen::default() };
        sweep.in_order_of_judging().into_iter().try_for_each(|number| sweep.take_in(number))?;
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

    fn points(&self) -> &[Point] {
        self.ledger.discovery.as_ref().map_or(&[], |discovery| &discovery.points)
    }

    fn made(&self) -> Vec<Made<'_>> {
        let all = self.ledger.entries.iter().zip(&self.cases).filter_map(|(entry, case)| {
            let (attempt, motive) = entry.attempt.as_ref()?;
            let (state, _) = case.state(attempt);
            Some(Made { id: &case.judged.id, attempt, motive, state, news: &case.news })
        });
        all.collect()
    }

    fn causes(&self) -> Vec<Cause<'_>> {
        causes::group(self.in_order_of_judging().into_iter().filter_map(|number| {
            let JudgedScenario { id, anomalies, finding, faults, .. } = &self.cases[number].judged;
            let needs_no_fault = finding.as_ref()?.recurs_without_faults == Some(true);
            let attempt = self.ledger.entries[number].attempt.as_ref().map(|(attempt, _)| attempt);
            let proven = faults.iter().map(|fault| fault.proven).collect();
            Some(Failure { id, attempt, proven, anomalies, needs_no_fault })
        }))
    }

    /// The numbers of the cases that have had a run. One that a kill kept off the ledger is last.
    fn in_order_of_judging(&self) -> Vec<usize> {
        let time = |number: &usize| self.ledger.entries[*number].judged_after.unwrap_or(f64::MAX);
        let numbers = (0..self.cases.len()).filter(|it| self.cases[*it].first_run().is_some());
        let mut numbers = Vec::from_iter(numbers);
        numbers.sort_by(|one, other| time(one).total_cmp(&time(other)));
        numbers
    }

    /// Writes its plan, and returns its number.
    fn add(&mut self, script: &Script, attempt: Option<(Attempt, Motive)>) -> Result<usize> {
        let number = self.cases.len();
        let text = match &attempt {
            Some((attempt, _)) => script.attempt(&case::name(number), attempt)?,
            None => script.observation(&case::name(number))?,
        };
        self.session.folder.store(&case::plan_file(number), &text)?;
        let plan_sha256 = sha256(text.as_bytes())?;
        self.cases.push(Case::open(&self.session, number, &plan_sha256)?);
        self.ledger.entries.push(Entry { attempt, plan_sha256, judged_after: None });
        self.save().map(|()| number)
    }

    /// Notes what is new in a case's first run.
    fn take_in(&mut self, number: usize) -> Result<()> {
        let (case, entry) = (&self.cases[number], &mut self.ledger.entries[number]);
        let Some((position, run)) = case.first_run() else { return Ok(()) };
        entry.judged_after.get_or_insert(self.ledger.seconds);
        let files = self.session.folder.run(&case.judged.id, position);
        let call = entry.attempt.as_ref().and_then(|(attempt, _)| attempt.point.call());
        let subject = call.map(point::Call::subject).unwrap_or_default();
        self.cases[number].news = self.seen.take_in(run, &Facts::load(&files)?, &files, &subject);
        Ok(())
    }

    fn save(&self) -> Result<()> {
        self.session.folder.store(ledger::FILE, &(serde_json::to_string(&self.ledger)? + "\n"))
    }
}
