//! Runs a sweep's scenarios, in several labs side by side, until the time is up.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use procfs::{CurrentSI, KernelStats};

use super::{Sweep, case::Case, discovery::Discovery, order, plan_writer::PlanWriter};
use crate::{
    base::{Purpose, UserError, text::list},
    judge::{self, JudgedScenario, Motive, State},
    report,
    run::{Program, RunOptions},
    runtime::{Clock, SystemClock, interrupt, note, side_by_side},
    search::reduce::Reducer,
    session::{Runner, Session},
};

const LONGEST_REDUCTION: Duration = Duration::from_secs(120);
/// Reruns wait for at most one part in so many of the budget.
const RERUN_DELAY_DIVISOR: u32 = 4;
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// For a lab that has nothing to do until another one is done.
const IDLE_WAIT: Duration = Duration::from_millis(100);
/// Of the host's cores. Labs that starve one another would miss their bounds.
const LOAD: f64 = 0.8;
const MOST_LABS_A_CORE: usize = 2;

pub struct Labs<'a> {
    pub writer: &'a PlanWriter,
    pub program: &'a Program,
    pub budget: Duration,
    /// By default, as many as the cores allow.
    pub count: Option<usize>,
    pub verbose: bool,
}

/// What the labs share.
struct Schedule<'a> {
    sweep: &'a mut Sweep,
    began: Instant,
    /// The sweep's seconds before this invocation.
    earlier: f64,
    deadline: Instant,
    /// Failures wait for their reruns until then, while there is an untried kind.
    reruns_wait_until: Instant,
    /// What labs have taken in this invocation, and what they are still at.
    taken: BTreeSet<(usize, Task)>,
    under_way: BTreeSet<usize>,
    /// How long each first run took.
    costs: Vec<Duration>,
    reported_at: Instant,
    /// A lab could not write to the folder.
    is_broken: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    /// Its runs up to the first violation.
    Try,
    /// The reruns and the reduction, which only the first failure of each cause gets.
    FollowUp,
}

type Shared<'a, 'b> = &'a Mutex<Schedule<'b>>;

impl Labs<'_> {
    /// It fails only if the folder cannot be written, or nothing can be observed.
    pub fn run(&self, sweep: &mut Sweep) -> Result<()> {
        let (began, earlier) = (Instant::now(), sweep.record.seconds);
        let (taken, under_way, is_broken) = Default::default();
        let ends = sweep.cases.iter().filter_map(|case| case.first_run()?.1.events.last());
        let costs = ends.map(|event| Duration::from_nanos(event.at)).collect();
        let (deadline, reported_at) = (began + self.budget, began);
        let reruns_wait_until = began + self.budget / RERUN_DELAY_DIVISOR;
        let schedule = Schedule {
            sweep,
            began,
            earlier,
            deadline,
            reruns_wait_until,
            taken,
            under_way,
            costs,
            reported_at,
            is_broken,
        };
        let schedule = &Mutex::new(schedule);
        let worked = self.observe(schedule).and_then(|labs| {
            side_by_side(&SystemClock, 0..labs, |_| self.work(schedule))
                .into_iter()
                .collect::<Result<()>>()
        });
        let mut schedule = schedule.lock();
        schedule.update_seconds();
        worked.and(schedule.sweep.save())
    }

    /// Says how many labs are to go on.
    fn observe(&self, shared: Shared) -> Result<usize> {
        if shared.lock().sweep.cases.is_empty() {
            shared.lock().sweep.add(self.writer, None)?;
        }
        let whole_run = |case: &Case| {
            case.judged.runs.iter().position(|run| run.purpose.is_test() && run.cut_short.is_none())
        };
        if whole_run(&shared.lock().sweep.cases[0]).is_none() {
            note("observing start-up, steady state and a restart");
            let before = host_ticks();
            let can_run = self.run_next(shared, 0)?;
            let has_runs = !shared.lock().sweep.cases[0].judged.runs.is_empty();
            ensure!(
                can_run || !has_runs,
                UserError::plain("the observed run broke off; sweep anew, into another folder")
            );
            shared.lock().sweep.record.busy_cores = before.zip(host_ticks()).map(|(from, to)| {
                (to.0 - from.0) as f64 / (to.1 - from.1).max(1) as f64 * cores() as f64
            });
        }
        let Sweep { session, record, cases, .. } = &mut *shared.lock().sweep;
        let Some(position) = whole_run(&cases[0]) else { return Ok(0) };
        let files = session.folder.run(&cases[0].judged.id, position + 1);
        let discovery = match record.discovery.take() {
            Some(known) => known,
            None => Discovery::of(&files)?,
        };
        let points = record.discovery.insert(discovery).points.len();
        let fitting =
            record.busy_cores.map_or(1, |busy| (LOAD * cores() as f64 / busy).round() as usize);
        record.labs = self.count.unwrap_or(fitting.clamp(1, MOST_LABS_A_CORE * cores()));
        note(format!("{points} points found; labs side by side: {}", record.labs));
        Ok(record.labs)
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
            let (next, is_alone) = (schedule.take(self.writer)?, schedule.under_way.is_empty());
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
                shared.lock().under_way.remove(&number);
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
            let left = shared.lock().deadline.saturating_duration_since(Instant::now());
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
                judged.finding.iter_mut().for_each(|it| it.reduction = Some(reduction.clone()));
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
        let (scenario, began) = (&session.plan.scenarios[0], Instant::now());
        let Some((seed, purpose)) = judge::next_run(scenario, &session.manifest, &runs) else {
            return Ok(false);
        };
        let options = self.options(number == 0 && purpose.is_test());
        let runner = Runner { session: &session, program: self.program, options };
        let judged = runner.add_run(scenario, runs, (seed, purpose))?;
        let mut schedule = shared.lock();
        if purpose == Purpose::Seed {
            schedule.costs.push(began.elapsed());
        }
        schedule.update(number, judged).map(|()| true)
    }

    fn options(&self, by_phase: bool) -> RunOptions {
        RunOptions { quiet: true, by_phase, ..RunOptions::new(self.verbose) }
    }
}

impl Schedule<'_> {
    /// For a run of the usual length.
    fn has_time(&self) -> bool {
        let mut costs = self.costs.clone();
        costs.sort();
        let usual = costs.get(costs.len().saturating_sub(1) / 2).copied().unwrap_or_default();
        !self.is_broken && !interrupt::requested() && Instant::now() + usual < self.deadline
    }

    /// An earlier invocation may have left a case unfinished.
    fn take(&mut self, writer: &PlanWriter) -> Result<Option<(usize, Task)>> {
        let sweep = &*self.sweep;
        let open = |task| {
            let all = (0..sweep.cases.len()).filter(|number| !self.under_way.contains(number));
            all.map(move |number| (number, task)).filter(|work| !self.taken.contains(work))
        };
        let mut work = open(Task::Try).next();
        if work.is_none() {
            let next = order::next(sweep.points(), &sweep.made(), sweep.session.manifest.seed);
            let reruns_wait = matches!(next, Some((_, Motive::UntriedKind)))
                && Instant::now() < self.reruns_wait_until;
            let causes = if reruns_wait { Vec::new() } else { sweep.causes() };
            let leads = |number: usize| {
                causes.iter().any(|it| it.members[0] == sweep.cases[number].judged.id)
            };
            work = open(Task::FollowUp).find(|(number, _)| leads(*number));
            if work.is_none()
                && let Some(next) = next
            {
                let number = self.sweep.add(writer, Some(next))?;
                let case = &self.sweep.cases[number];
                if let Some(lack) = case.lack() {
                    self.tell(&case.judged.id, &format!("left out, since {lack}"));
                }
                work = Some((number, Task::Try));
            }
        }
        self.taken.extend(work);
        self.under_way.extend(work.map(|(number, _)| number));
        Ok(work)
    }

    fn copy_of(&self, number: usize) -> (Session, JudgedScenario) {
        let case = &self.sweep.cases[number];
        (case.session.clone(), case.judged.clone())
    }

    fn update(&mut self, number: usize, judged: JudgedScenario) -> Result<()> {
        self.update_seconds();
        self.sweep.session.folder.write([report::scenario_file(&judged)])?;
        let case = &mut self.sweep.cases[number];
        let (had_run, had_failed) = (case.first_run().is_some(), case.judged.verdict.is_fail());
        case.judged = judged;
        let is_new_failure = case.judged.verdict.is_fail() && !had_failed;
        if !had_run && case.first_run().is_some() {
            self.sweep.note_novelty(number)?;
        }
        if !had_run || is_new_failure {
            self.announce(number);
        }
        self.sweep.save()?;
        if self.reported_at.elapsed() > REPORT_INTERVAL {
            self.sweep.write_reports(&self.sweep.judge())?;
            self.reported_at = Instant::now();
        }
        Ok(())
    }

    fn announce(&mut self, number: usize) {
        let (case, entry) = (&self.sweep.cases[number], &self.sweep.record.entries[number]);
        let JudgedScenario { id, name, verdict, anomalies, .. } = &case.judged;
        let state = entry.attempt.as_ref().map(|(attempt, _)| case.state(attempt).0);
        let outcome = match state {
            _ if verdict.is_fail() => format!("FAILED with {}", list(anomalies)),
            Some(State::Untried) => return,
            Some(state) => state.to_string(),
            None => verdict.to_string(),
        };
        self.tell(id, &format!("{outcome:11}  {name}"));
    }

    fn tell(&self, id: &str, text: &str) {
        note(format!("{:>7.1} s  {id:4}  {text}", self.seconds()));
    }

    fn update_seconds(&mut self) {
        self.sweep.record.seconds = self.seconds();
    }

    fn seconds(&self) -> f64 {
        self.earlier + self.began.elapsed().as_secs_f64()
    }
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The host's busy ticks, and all of them.
fn host_ticks() -> Option<(u64, u64)> {
    let time = KernelStats::current().ok()?.total;
    let busy = time.user + time.nice + time.system + time.irq? + time.softirq?;
    Some((busy, busy + time.idle + time.iowait?))
}
