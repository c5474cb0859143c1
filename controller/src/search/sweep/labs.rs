//! Runs a sweep's scenarios, in several labs side by side, until the time is up.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::{
    Sweep,
    case::Case,
    discovery::Discovery,
    plan_writer::PlanWriter,
    schedule::{Schedule, Task},
};
use crate::{
    base::{Purpose, UserError},
    judge::{self, JudgedScenario},
    run::{Program, RunOptions, SavedFolders},
    runtime::{Clock, Done, SystemClock, beside, interrupt, note, side_by_side},
    search::reduce::Reducer,
    session::Runner,
};

const LONGEST_REDUCTION: Duration = Duration::from_secs(60);
const REPORT_INTERVAL: Duration = Duration::from_secs(20);
/// For a lab that has nothing to do until another one is done.
const IDLE_WAIT: Duration = Duration::from_millis(100);

pub struct Labs<'a> {
    pub writer: &'a PlanWriter<'a>,
    pub program: &'a Program,
    pub budget: Duration,
    /// By default, as many as the cores allow at each time.
    pub count: Option<usize>,
    pub verbose: bool,
    pub saved_folders: SavedFolders,
}

type Shared<'a, 'b> = &'a Mutex<Schedule<'b>>;

impl Labs<'_> {
    /// It fails only if the folder cannot be written, or nothing can be observed.
    pub fn run(&self, sweep: &mut Sweep) -> Result<()> {
        let schedule = &Mutex::new(Schedule::new(sweep, self.budget, self.count));
        let worked = self.observe(schedule).and_then(|has_points| {
            let labs = if has_points { schedule.lock().load.most() } else { 0 };
            let report = |done: &Done| {
                while done.outlasts(REPORT_INTERVAL) {
                    let mut schedule = schedule.lock();
                    schedule.report().inspect_err(|_| schedule.is_broken = true)?;
                }
                Ok(())
            };
            let work = || side_by_side(&SystemClock, 0..labs, |_| self.work(schedule));
            let (reported, worked) = beside(&SystemClock, report, work);
            worked.into_iter().chain([reported]).collect::<Result<()>>()
        });
        let mut schedule = schedule.lock();
        schedule.sweep.record.has_ended = worked.is_ok() && !interrupt::requested();
        worked.and(schedule.save())
    }

    /// Says whether there are points to try.
    fn observe(&self, shared: Shared) -> Result<bool> {
        if shared.lock().sweep.cases.is_empty() {
            shared.lock().sweep.add(self.writer, Vec::new(), Duration::ZERO)?;
        }
        let whole_run = |case: &Case| {
            case.judged.runs.iter().position(|run| run.purpose.is_test() && run.cut_short.is_none())
        };
        if whole_run(&shared.lock().sweep.cases[0]).is_none() {
            note("observing start-up, steady state and a restart");
            let can_run = self.run_next(shared, 0)?;
            let has_runs = !shared.lock().sweep.cases[0].judged.runs.is_empty();
            ensure!(
                can_run || !has_runs,
                UserError::plain("the observed run broke off; sweep anew, into another folder")
            );
        }
        let Sweep { session, record, cases, .. } = &mut *shared.lock().sweep;
        let Some(position) = whole_run(&cases[0]) else { return Ok(false) };
        let files = session.folder.run(&cases[0].judged.id, position + 1);
        let mut discovery = match record.discovery.take() {
            Some(known) => known,
            None => {
                let mut found = Discovery::of(&files, &self.writer.scope())?;
                record.shard.into_iter().for_each(|shard| found.keep_share(shard));
                found
            }
        };
        let examples = BTreeMap::from_iter(discovery.all().map(|it| (it.action, it)));
        let lack = |(action, point)| Some((action, self.writer.lack(point, &session.manifest)?));
        discovery.lacks = examples.into_iter().filter_map(lack).collect();
        for (action, lack) in &discovery.lacks {
            note(format!("{action}: left out, since {lack}"));
        }
        let share =
            record.shard.map(|it| format!(", of which shard {it} has {}", discovery.points.len()));
        note(format!("{} points found{}", discovery.all().count(), share.unwrap_or_default()));
        record.discovery = Some(discovery);
        Ok(true)
    }

    fn work(&self, shared: Shared) -> Result<()> {
        let worked = self.do_tasks(shared);
        shared.lock().is_broken |= worked.is_err();
        worked
    }

    fn do_tasks(&self, shared: Shared) -> Result<()> {
        loop {
            let mut schedule = shared.lock();
            if !schedule.has_time() {
                return Ok(());
            }
            // What is under way can lead to more.
            let (next, is_alone) = (schedule.take(self.writer)?, schedule.is_idle());
            drop(schedule);
            match next {
                Some((number, Task::Try)) => {
                    let has_failed = || shared.lock().sweep.cases[number].judged.verdict.is_fail();
                    while !has_failed()
                        && self.run_next(shared, number)?
                        && shared.lock().has_time()
                    {}
                }
                Some((number, Task::FollowUp)) => self.follow_up(shared, number)?,
                None if is_alone => return Ok(()),
                None => _ = SystemClock.pause(IDLE_WAIT),
            }
            if let Some((number, _)) = next {
                shared.lock().finish(number);
            }
        }
    }

    fn follow_up(&self, shared: Shared, number: usize) -> Result<()> {
        // It can turn out to share an earlier cause.
        let is_wanted = || {
            let schedule = shared.lock();
            schedule.has_time() && schedule.sweep.leads(&schedule.sweep.cases[number].judged.id)
        };
        while is_wanted() && self.run_next(shared, number)? {}
        let (session, mut judged) = shared.lock().copy_of(number);
        if judged.finding.as_ref().is_some_and(|it| it.reduction.is_none()) && is_wanted() {
            let left = shared.lock().time_left();
            let reducer =
                Reducer::new(&session, &judged, left.min(LONGEST_REDUCTION), self.options(false))?;
            let reduction = reducer.reduce(None)?;
            // One that was cut short is left for the next invocation.
            if reduction.confirmed[1] > 0 && !interrupt::requested() {
                session.note_reduction(&judged.id, &reduction)?;
                let told = match reduction.confirmed[0] {
                    0 => format!("{}, and too rare to reduce", judged.verdict),
                    _ => format!("{}, and reduced: {}", judged.verdict, reduction.reproduce),
                };
                judged.finding.iter_mut().for_each(|it| it.add_reduction(reduction.clone()));
                let mut schedule = shared.lock();
                schedule.tell(&judged.id, &told);
                schedule.update(number, judged)?;
            }
        }
        Ok(())
    }

    /// Makes the next run that a case's verdict needs, and says whether there was one.
    fn run_next(&self, shared: Shared, number: usize) -> Result<bool> {
        let (session, JudgedScenario { runs, .. }) = shared.lock().copy_of(number);
        let scenario = &session.plan.scenarios[0];
        let Some((seed, purpose)) = judge::next_run(scenario, &session.manifest, &runs) else {
            return Ok(false);
        };
        let mut options = self.options(number == 0 && purpose.is_test());
        if purpose == Purpose::Seed {
            options.optional_until = shared.lock().longest_run();
            // A failure is confirmed without them.
            options.saved_folders = Some(&self.saved_folders);
        }
        let runner = Runner { session: &session, program: self.program, options };
        let judged = runner.add_run(scenario, runs, (seed, purpose))?;
        shared.lock().update(number, judged).map(|()| true)
    }

    fn options(&self, by_phase: bool) -> RunOptions<'_> {
        RunOptions { quiet: true, by_phase, ..RunOptions::new(self.verbose) }
    }
}
