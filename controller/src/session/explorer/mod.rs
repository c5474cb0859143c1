//! The explorer. After a run's workload, it recovers many crash states from the same journals, and
//! judges each as it goes. After a finding it goes on through the shapes of state that it has not
//! tried, since one flaw can hide another.

mod explain;
mod pool;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    ops::RangeInclusive,
};

use anyhow::Result;
use fastrand::Rng;
use landfall_protocol::{CutClass, Loss, Nanos, Persistence, StateHarm, StateSummary, nanos};

use self::pool::{Candidates, Pool};
use crate::{
    base::NodeId,
    facts::{Aim, Fact, Facts, Recovery, Trial},
    judge::crash_states::{Scope, Showing, judge_trial, margin, scope},
    plan::Scenario,
    run::{ClusterCrash, CrashLab, SingleRun},
    store::load_facts,
};

/// The search has run out of states after this many in a row that were not new.
const MOST_BARREN_LOOKS: usize = 2_000;
/// States are gathered for this long before the first is tried.
const FIRST_GATHERING: Nanos = 300_000_000;
/// From then on they are gathered for one part in so many of the time that trying them takes. The
/// part shrinks, as new shapes get rare.
const GATHERING_DIVISORS: RangeInclusive<usize> = 8..=32;
/// If the first control fails, the second comes after one part in so many of the writes.
const LATER_CONTROL_DIVISOR: usize = 3;
const MOST_FINDINGS: usize = 10;
const TIME_FOR_FAILURES: Nanos = 60_000_000_000;
/// Hosts that are cut apart need a quiet moment, and a second crash can find none at first.
const MOST_SECOND_CUTS: usize = 16;

/// `reduces` says whether a failing state is also reduced, tried under ext4, and saved. If not, the
/// first ends the search.
pub fn explore(run: &SingleRun, lab: &mut CrashLab, reduces: bool) -> Result<()> {
    let facts = &load_facts(run.files)?;
    let scope = &match scope(run.scenario, facts) {
        Ok(scope) => scope,
        Err(cause) => {
            lab.record(Fact::NotExplored { cause: cause.into() });
            return Ok(());
        }
    };
    lab.record(Fact::Exploring);
    let is_ack = |row: &landfall_checker::Row| {
        row.succeeded() && run.scenario.workload.properties().is_write(*row)
    };
    let mut acks =
        Vec::from_iter(facts.operations().filter(is_ack).filter_map(|row| row.complete_ts()));
    acks.sort_unstable();
    let (most, time) = run.scenario.crash_states.for_run(run.duration);
    let mut explorer = Explorer {
        scenario: run.scenario,
        facts,
        persistence: run.scenario.volume.and_then(|it| it.persistence).unwrap_or_default(),
        margin: if lab.has_several_clocks() { margin(facts) } else { 0 },
        acks,
        scope,
        seen: HashMap::new(),
        random: Rng::with_seed(run.seed),
        reduces,
        findings: Vec::new(),
        explained: Vec::new(),
        trials: 0,
        searched: 0,
        most,
        goes_on_until: nanos(run.options.optional_until),
        time_for_failures: TIME_FOR_FAILURES,
        deadline: lab.now().saturating_add(nanos(time)),
        lab,
    };
    let explored = explorer.search();
    let (states, cut_short) = (explorer.searched, explored.err().map(|error| format!("{error:#}")));
    lab.require_whole()?;
    lab.record(Fact::Explored { states, cut_short });
    Ok(())
}

struct Explorer<'a, 'b> {
    lab: &'a mut CrashLab<'b>,
    scenario: &'a Scenario,
    facts: &'a Facts,
    persistence: Persistence,
    /// How far from any change a cut has to be.
    margin: Nanos,
    /// When each write was acknowledged, in order.
    acks: Vec<Nanos>,
    scope: &'a Scope,
    /// Each state by its digest, with the most acknowledgements that it has been held to.
    seen: HashMap<u64, usize>,
    random: Rng,
    reduces: bool,
    findings: Vec<Failure>,
    /// Their states, and other reduced ones that fail for the same flaws.
    explained: Vec<State>,
    trials: usize,
    /// The trials whose aim was the search, and how many there may be.
    searched: usize,
    most: usize,
    deadline: Nanos,
    /// After this, a finding ends the search.
    goes_on_until: Nanos,
    /// By how much the deadline can still move.
    time_for_failures: Nanos,
}

/// A state that the agents have worked out.
#[derive(Clone)]
struct State {
    crash: ClusterCrash,
    nodes: BTreeMap<NodeId, StateSummary>,
}

struct Failure {
    state: State,
    showing: Showing,
    earlier: Option<Earlier>,
}

/// What a second crash is a crash of.
#[derive(Clone)]
struct Earlier {
    crash: ClusterCrash,
    recovery: Recovery,
}

impl State {
    fn lost(&self) -> usize {
        self.nodes.values().map(|node| node.lost).sum()
    }

    fn digest(&self) -> u64 {
        hash(Vec::from_iter(self.nodes.values().map(|node| node.digest)))
    }

    /// Whichever node has which part of it.
    fn shape(&self) -> u64 {
        hash(BTreeSet::from_iter(self.nodes.values().map(|node| node.shape)))
    }

    fn harms(&self) -> BTreeSet<StateHarm> {
        self.nodes.values().flat_map(|node| &node.harms).copied().collect()
    }

    /// Whether it has all that makes this reduced state fail.
    fn includes(&self, known: &Self) -> bool {
        let (harms, cut) = (known.harms(), known.crash.cut);
        known.is_as_simple_as(self)
            && if harms.is_empty() { self.crash.cut == cut } else { harms.is_subset(&self.harms()) }
    }

    /// A flaw that has shown after two crashes is worth finding again with one.
    fn is_as_simple_as(&self, other: &Self) -> bool {
        self.crash.journal <= other.crash.journal
    }

    fn suspicion(&self) -> u8 {
        self.nodes.values().map(|node| node.suspicion).max().unwrap_or(0)
    }
}

fn keep_cuts(classes: &mut Vec<CutClass>, is_kept: impl Fn(Nanos) -> bool) {
    classes.iter_mut().for_each(|class| class.times.retain(|at| is_kept(*at)));
    classes.retain(|class| !class.times.is_empty());
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl<'a> Explorer<'a, '_> {
    fn search(&mut self) -> Result<()> {
        let scope = self.scope;
        self.lab.halt()?;
        let (earliest, mut classes) = self.cuts(0, &scope.span)?;
        let times = Vec::from_iter(scope.lived.iter().map(|(cut, _)| *cut));
        classes.extend((!times.is_empty()).then_some(CutClass { rank: 0, id: 0, times }));
        let Some(from) = self.sound_from(earliest.max(self.facts.workload().start), &classes)?
        else {
            return Ok(());
        };
        keep_cuts(&mut classes, |at| at >= from);
        // A slow cluster may get only the first state, so that one loses the most.
        let losses = |(cut, seed): &'a (_, _)| {
            [Loss::Everything, Loss::of_seed(*seed)].map(|it| (cut, seed, it))
        };
        for (cut, seed, loss) in scope.lived.iter().filter(|(cut, _)| *cut >= from).flat_map(losses)
        {
            let crash = ClusterCrash { seed: *seed, ..self.crash(0, *cut, loss) };
            let state = self.look(crash)?;
            if let Some(state) = state.filter(|it| self.has_budget() && self.is_new(it))
                && self.fails(state)?
            {
                // The run may have gone on from such harm, which later states would only show again.
                keep_cuts(&mut classes, |at| at <= *cut);
                break;
            }
        }
        let (mut candidates, mut pool) = (Candidates::new(classes), Pool::default());
        let mut time_to_gather = FIRST_GATHERING;
        while self.has_budget() {
            self.gather(&mut candidates, &mut pool, time_to_gather)?;
            if !self.findings.is_empty() && !pool.has_untried_shape() {
                break;
            }
            let (Some(state), began) = (pool.take(), self.lab.now()) else { break };
            if self.fails(state)? {
                pool.retain(|state| !self.is_explained(state));
                continue;
            }
            let divisor =
                self.searched.clamp(*GATHERING_DIVISORS.start(), *GATHERING_DIVISORS.end());
            time_to_gather = (self.lab.now() - began) / divisor as Nanos;
        }
        Ok(())
    }

    /// Tries a state, and explains it if it fails. After a finding, that time is given back.
    fn fails(&mut self, state: State) -> Result<bool> {
        let began = self.lab.now();
        let Some(failure) = self.try_state(state)? else { return Ok(false) };
        self.explain(failure)?;
        if !self.findings.is_empty() {
            let more = self.time_for_failures.min(self.lab.now() - began);
            self.deadline = self.deadline.saturating_add(more);
            self.time_for_failures -= more;
        }
        Ok(true)
    }

    /// For this long, and longer if the pool is still empty. No shape is tried twice before each class
    /// has met each sort of loss, or else a busy host would never get to see some shapes.
    fn gather(&mut self, candidates: &mut Candidates, pool: &mut Pool, time: Nanos) -> Result<()> {
        let (until, mut barren) = (self.lab.now() + time, 0);
        while barren < MOST_BARREN_LOOKS {
            let (now, is_stale) = (self.lab.now(), !pool.has_untried_shape());
            let may_find_more = is_stale && !candidates.has_paired_all() && now < self.deadline;
            if now >= until && !pool.is_empty() && !may_find_more {
                break;
            }
            let Some((cut, loss)) = candidates.next() else { break };
            let crash = self.crash(0, cut, loss);
            barren += 1;
            if let Some(state) =
                self.look(crash)?.filter(|it| pool.has_room_for(it) && self.is_new(it))
            {
                pool.add(state);
                barren = 0;
            }
        }
        Ok(())
    }

    /// A slow cluster still gets one state.
    fn has_budget(&self) -> bool {
        // A control has only to fail.
        let goes_on =
            self.reduces && self.scenario.expect.is_none() && self.lab.now() < self.goes_on_until;
        self.findings.len() < if goes_on { MOST_FINDINGS } else { 1 }
            && self.searched < self.most
            && (self.searched == 0 || self.lab.now() < self.deadline)
    }

    fn is_explained(&self, state: &State) -> bool {
        self.explained.iter().any(|known| state.includes(known))
    }

    /// The time from which on a state that fails does so for its losses. Nodes that keep data
    /// elsewhere fail both controls, and those that only a crash just after their set-up harms pass
    /// the second. A still later one would differ too little from the run's end to tell.
    fn sound_from(&mut self, start: Nanos, classes: &[CutClass]) -> Result<Option<Nanos>> {
        if self.passes_control(start, classes)? {
            return Ok(Some(0));
        }
        let acks = &self.acks[..self.acks.partition_point(|at| at <= self.scope.span.end())];
        let Some(later) = acks.get(acks.len() / LATER_CONTROL_DIVISOR).copied() else {
            return Ok(None);
        };
        Ok((later > start && self.passes_control(later, classes)?).then_some(later))
    }

    /// If nodes keep data elsewhere, an early state meets that data from the run's end.
    fn passes_control(&mut self, from: Nanos, classes: &[CutClass]) -> Result<bool> {
        let mut cuts = Vec::from_iter(classes.iter().flat_map(|it| &it.times).copied());
        cuts.retain(|at| *at > from);
        cuts.sort_unstable();
        for cut in [from].into_iter().chain(cuts) {
            let mut crash = self.crash(0, cut, Loss::Everything);
            let all = || Vec::from_iter(std::iter::once(0..usize::MAX));
            crash.kept =
                self.scenario.cluster.first_members().into_iter().map(|it| (it, all())).collect();
            if let Some(state) = self.look(crash)? {
                return Ok(self.try_again(Aim::Control, &state, None)?.violations().is_empty());
            }
        }
        Ok(false)
    }

    /// Takes note of it too.
    fn is_new(&mut self, state: &State) -> bool {
        let acks = self.acks.partition_point(|at| *at <= state.crash.cut);
        let is_new = self.seen.get(&state.digest()).is_none_or(|most| acks > *most)
            && !self.is_explained(state);
        if is_new {
            self.seen.insert(state.digest(), acks);
        }
        is_new
    }

    fn try_state(&mut self, state: State) -> Result<Option<Failure>> {
        let began = self.lab.now();
        let mut recoveries = vec![self.recover(Aim::Search, &state, None)?];
        let second = if recoveries[0].trouble.is_none() { self.second_crash(began)? } else { None };
        if let Some(second) = &second {
            recoveries.push(self.recover(Aim::Search, second, recoveries.first())?);
        }
        self.searched += 1;
        let trial = Trial { aim: Aim::Search, recoveries };
        let showing = self.judge(&trial);
        Ok(match (&showing, second) {
            (Showing::Failed { crashes: 2, .. }, Some(second)) => {
                let earlier = Earlier { crash: state.crash, recovery: trial.recoveries[0].clone() };
                Some(Failure { state: second, showing, earlier: Some(earlier) })
            }
            (Showing::Failed { .. }, _) => Some(Failure { state, showing, earlier: None }),
            _ => None,
        })
    }

    /// Half of them come after the recovery's last read, and the others in the midst of it.
    fn second_crash(&mut self, began: Nanos) -> Result<Option<State>> {
        let end = self.lab.now() + self.margin;
        let classes = match self.random.bool() {
            true => self.cuts(1, &(began..=end))?.1,
            false => Vec::new(),
        };
        for attempt in 1..=MOST_SECOND_CUTS {
            let class = self.random.choice(&classes).filter(|_| attempt < MOST_SECOND_CUTS);
            let cut = class.and_then(|it| self.random.choice(&it.times)).map_or(end, |at| *at);
            let loss = Loss::of_seed(self.random.u64(..));
            let crash = self.crash(1, cut, loss);
            let Some(state) = self.look(crash)? else { continue };
            if !self.is_explained(&state) {
                return Ok(Some(state));
            }
        }
        anyhow::ensure!(!self.explained.is_empty(), "the journal of a recovery could not be cut");
        Ok(None)
    }

    /// With no crash after it.
    fn try_again(&mut self, aim: Aim, state: &State, earlier: Option<&Earlier>) -> Result<Showing> {
        let earlier = earlier.map(|it| &it.recovery);
        let recoveries =
            earlier.cloned().into_iter().chain([self.recover(aim, state, earlier)?]).collect();
        Ok(self.judge(&Trial { aim, recoveries }))
    }

    fn recover(&mut self, aim: Aim, state: &State, earlier: Option<&Recovery>) -> Result<Recovery> {
        let first_cut = earlier.map_or(state.crash.cut, |first| first.cut);
        let sets_up = first_cut < self.facts.workload().start;
        self.lab.recover(&state.crash, state.lost(), sets_up, aim.is_patient())
    }

    /// Puts it on record too.
    fn judge(&mut self, trial: &Trial) -> Showing {
        self.trials += 1;
        self.lab.record_trial(trial, self.searched);
        judge_trial(self.scenario, self.facts, &trial.recoveries)
    }

    /// Each far enough before the change that follows it.
    fn cuts(
        &mut self,
        journal: usize,
        span: &RangeInclusive<Nanos>,
    ) -> Result<(Nanos, Vec<CutClass>)> {
        let (earliest, mut classes) = self.lab.cuts(journal, span, self.random.u64(..))?;
        let times = classes.iter_mut().flat_map(|class| &mut class.times);
        times.for_each(|at| *at = at.saturating_sub(self.margin));
        Ok((earliest, classes))
    }

    fn crash(&mut self, journal: usize, cut: Nanos, loss: Loss) -> ClusterCrash {
        let (persistence, seed) = (self.persistence, self.random.u64(..));
        let is_at_loss = journal == 0 && self.scope.lived.iter().any(|(at, _)| *at == cut);
        ClusterCrash { journal, cut, is_at_loss, persistence, loss, seed, kept: BTreeMap::new() }
    }

    fn look(&self, crash: ClusterCrash) -> Result<Option<State>> {
        self.lab.require_whole()?;
        Ok(self.lab.look(&crash, self.margin)?.map(|nodes| State { crash, nodes }))
    }
}
