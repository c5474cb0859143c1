//! Runs a sweep's scenarios, in several labs side by side, until the time is up.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use procfs::{CurrentSI, KernelStats};

use super::{
    Script, State, Sweep,
    case::Case,
    discovery::Discovery,
    order::{self, Motive},
};
use crate::{
    interrupt,
    judge::{self, JudgedScenario},
    outcome::note,
    reduce::Reducer,
    report,
    run::{Manner, Program, Trial},
    session::{Purpose, Session},
    text::list,
};

const LONGEST_REDUCTION: Duration = Duration::from_secs(120);
/// Reruns wait for at most one part in so many of the budget.
const SCOUTING_SHARE: u32 = 4;
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// For a lab that has nothing to do until another one is done.
const IDLE_WAIT: Duration = Duration::from_millis(100);
/// Of the host's cores. Labs that starve one another would miss their bounds.
const LOAD: f64 = 0.8;
const MOST_LABS_A_CORE: usize = 2;

pub struct Labs<'a> {
    pub script: &'a Script,
    pub program: &'a Program,
    pub budget: Duration,
    /// By default, as many as the cores allow.
    pub count: Option<usize>,
    pub verbose: bool,
}

/// What the labs share.
struct Desk<'a> {
    sweep: &'a mut Sweep,
    began: Instant,
    /// The sweep's seconds before this sitting.
    earlier: f64,
    deadline: Instant,
    /// Failures wait for their reruns until then, while there is an untried kind.
    scouting_ends: Instant,
    /// What labs have taken in this sitting, and what they are still at.
    taken: BTreeSet<(usize, Chore)>,
    under_way: BTreeSet<usize>,
    /// How long each first run took.
    costs: Vec<Duration>,
    reported_at: Instant,
    /// A lab could not write to the folder.
    is_broken: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    /// Its runs up to the first violation.
    Try,
    /// The reruns and the reduction, which only the first failure of each cause gets.
    FollowUp,
}

type Shared<'a, 'b> = &'a Mutex<Desk<'b>>;

impl Labs<'_> {
    /// It fails only if the folder cannot be written, or nothing can be observed.
    pub fn run(&self, sweep: &mut Sweep) -> Result<()> {
        let (began, earlier) = (Instant::now(), sweep.ledger.seconds);
        let (taken, under_way, is_broken) = Default::default();
        let ends = sweep.cases.iter().filter_map(|case| case.first_run()?.1.events.last());
        let costs = ends.map(|event| Duration::from_nanos(event.at)).collect();
        let (deadline, reported_at) = (began + self.budget, began);
        let scouting_ends = began + self.budget / SCOUTING_SHARE;
        let desk = Desk {
            sweep,
            began,
            earlier,
            deadline,
            scouting_ends,
            taken,
            under_way,
            costs,
            reported_at,
            is_broken,
        };
        let desk = &Mutex::new(desk);
        let worked = self.observe(desk).and_then(|labs| {
            thread::scope(|scope| {
                let threads = Vec::from_iter((0..labs).map(|_| scope.spawn(|| self.work(desk))));
                threads.into_iter().try_for_each(|lab| lab.join().expect("a lab does not panic"))
            })
        });
        let mut desk = lock(desk);
        desk.keep_time();
        worked.and(desk.sweep.save())
    }

    /// Says how many labs are to go on.
    fn observe(&self, shared: Shared) -> Result<usize> {
        if lock(shared).sweep.cases.is_empty() {
            lock(shared).sweep.add(self.script, None)?;
        }
        let whole_run = |case: &Case| {
            case.judged.runs.iter().position(|run| run.purpose.is_test() && run.cut_short.is_none())
        };
        if whole_run(&lock(shared).sweep.cases[0]).is_none() {
            note("observing start-up, steady state and a restart");
            let before = host_ticks();
            let can_run = self.run_next(shared, 0)?;
            let has_runs = !lock(shared).sweep.cases[0].judged.runs.is_empty();
            ensure!(
                can_run || !has_runs,
                "the observed run broke off; sweep anew, into another folder"
            );
            lock(shared).sweep.ledger.busy_cores = before.zip(host_ticks()).map(|(from, to)| {
                (to.0 - from.0) as f64 / (to.1 - from.1).max(1) as f64 * cores() as f64
            });
        }
        let Sweep { session, ledger, cases, .. } = &mut *lock(shared).sweep;
        let Some(position) = whole_run(&cases[0]) else { return Ok(0) };
        let files = session.folder.run(&cases[0].judged.id, position + 1);
        let discovery = match ledger.discovery.take() {
            Some(known) => known,
            None => Discovery::of(&files)?,
        };
        let points = ledger.discovery.insert(discovery).points.len();
        let fitting =
            ledger.busy_cores.map_or(1, |busy| (LOAD * cores() as f64 / busy).round() as usize);
        ledger.labs = self.count.unwrap_or(fitting.clamp(1, MOST_LABS_A_CORE * cores()));
        note(format!("{points} points found; labs side by side: {}", ledger.labs));
        Ok(ledger.labs)
    }

    fn work(&self, shared: Shared) -> Result<()> {
        let worked = self.do_chores(shared);
        lock(shared).is_broken |= worked.is_err();
        worked
    }

    fn do_chores(&self, shared: Shared) -> Result<()> {
        loop {
            let mut desk = lock(shared);
            if !desk.has_time() {
                return Ok(());
            }
            // What is under way can lead to more.
            let (next, is_alone) = (desk.take(self.script)?, desk.under_way.is_empty());
            drop(desk);
            match next {
                Some((number, Chore::Try)) => {
                    let has_failed = || lock(shared).sweep.cases[number].judged.verdict.is_fail();
                    while !has_failed() && self.run_next(shared, number)? && lock(shared).has_time()
                    {
                    }
                }
                Some((number, Chore::FollowUp)) => self.follow_up(shared, number)?,
                None if is_alone => return Ok(()),
                None => _ = interrupt::sleep(IDLE_WAIT),
            }
            next.iter().for_each(|(number, _)| _ = lock(shared).under_way.remove(number));
        }
    }

    fn follow_up(&self, shared: Shared, number: usize) -> Result<()> {
        // It can turn out to share an earlier cause.
        let is_wanted = || {
            let desk = lock(shared);
            desk.has_time() && desk.sweep.leads(&desk.sweep.cases[number].judged.id)
        };
        while is_wanted() && self.run_next(shared, number)? {}
        let (session, mut judged) = lock(shared).copy_of(number);
        if judged.finding.as_ref().is_some_and(|it| it.reduction.is_none()) && is_wanted() {
            let left = lock(shared).deadline.saturating_duration_since(Instant::now());
            let reducer =
                Reducer::new(&session, &judged, left.min(LONGEST_REDUCTION), self.manner(false))?;
            let reduction = reducer.reduce(None)?;
            // One that was cut short is left for the next sitting.
            if reduction.confirmed[1] > 0 && !interrupt::requested() {
                session.note_reduction(&judged.id, &reduction)?;
                let told = match reduction.confirmed[0] {
                    0 => format!("{}, and too rare to reduce", judged.verdict),
                    _ => format!("{}, and reduced: {}", judged.verdict, reduction.reproduce),
                };
                judged.finding.iter_mut().for_each(|it| it.reduction = Some(reduction.clone()));
                let mut desk = lock(shared);
                desk.tell(&judged.id, &told);
                desk.update(number, judged)?;
            }
        }
        Ok(())
    }

    /// Makes the next run that a case's verdict needs, and says whether there was one.
    fn run_next(&self, shared: Shared, number: usize) -> Result<bool> {
        let (session, JudgedScenario { mut runs, .. }) = lock(shared).copy_of(number);
        let (scenario, began) = (&session.plan.scenarios[0], Instant::now());
        let Some((seed, purpose)) = judge::next_run(scenario, &session.manifest, &runs) else {
            return Ok(false);
        };
        let files = &session.folder.run(&scenario.id, runs.len() + 1);
        let duration = scenario.budgets.up_to(session.manifest.tier).1.duration;
        let manner = self.manner(number == 0 && purpose.is_test());
        Trial { program: self.program, scenario, duration, seed, files, manner }.run(purpose)?;
        runs.push(session.judge_next(scenario, &runs)?);
        let judged = session.judge_scenario(scenario, runs)?;
        let mut desk = lock(shared);
        desk.costs.extend((purpose == Purpose::Seed).then(|| began.elapsed()));
        desk.update(number, judged).map(|()| true)
    }

    fn manner(&self, by_phase: bool) -> Manner {
        Manner { verbose: self.verbose, quiet: true, by_phase }
    }
}

impl Desk<'_> {
    /// For a run of the usual length.
    fn has_time(&self) -> bool {
        let mut costs = self.costs.clone();
        costs.sort();
        let usual = costs.get(costs.len().saturating_sub(1) / 2).copied().unwrap_or_default();
        !self.is_broken && !interrupt::requested() && Instant::now() + usual < self.deadline
    }

    /// An earlier sitting may have left a case unfinished.
    fn take(&mut self, script: &Script) -> Result<Option<(usize, Chore)>> {
        let sweep = &*self.sweep;
        let open = |chore| {
            let all = (0..sweep.cases.len()).filter(|number| !self.under_way.contains(number));
            all.map(move |number| (number, chore)).filter(|work| !self.taken.contains(work))
        };
        let mut work = open(Chore::Try).next();
        if work.is_none() {
            let next = order::next(sweep.points(), &sweep.made(), sweep.session.manifest.seed);
            let is_scouting = matches!(next, Some((_, Motive::UntriedKind)))
                && Instant::now() < self.scouting_ends;
            let causes = if is_scouting { Vec::new() } else { sweep.causes() };
            let leads = |number: usize| {
                causes.iter().any(|it| it.members[0] == sweep.cases[number].judged.id)
            };
            work = open(Chore::FollowUp).find(|(number, _)| leads(*number));
            if let Some(next) = next.filter(|_| work.is_none()) {
                let number = self.sweep.add(script, Some(next))?;
                let case = &self.sweep.cases[number];
                if let Some(lack) = case.lack() {
                    self.tell(&case.judged.id, &format!("left out, since {lack}"));
                }
                work = Some((number, Chore::Try));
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
        self.keep_time();
        report::write_scenario(&self.sweep.session.folder, &judged)?;
        let case = &mut self.sweep.cases[number];
        let (had_run, had_failed) = (case.first_run().is_some(), case.judged.verdict.is_fail());
        case.judged = judged;
        let is_new_failure = case.judged.verdict.is_fail() && !had_failed;
        if !had_run && case.first_run().is_some() {
            self.sweep.take_in(number)?;
        }
        if !had_run || is_new_failure {
            self.announce(number);
        }
        self.sweep.save()?;
        if self.reported_at.elapsed() > REPORT_INTERVAL {
            report::write_sweep(&self.sweep.session.folder, &self.sweep.judge())?;
            self.reported_at = Instant::now();
        }
        Ok(())
    }

    fn announce(&mut self, number: usize) {
        let (case, entry) = (&self.sweep.cases[number], &self.sweep.ledger.entries[number]);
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
        note(format!(
            "{:>7.1} s  {id:4}  {text}",
            self.earlier + self.began.elapsed().as_secs_f64()
        ));
    }

    fn keep_time(&mut self) {
        self.sweep.ledger.seconds = self.earlier + self.began.elapsed().as_secs_f64();
    }
}

fn lock<'a, 'b>(desk: Shared<'a, 'b>) -> MutexGuard<'a, Desk<'b>> {
    desk.lock().expect("no holder panics")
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
