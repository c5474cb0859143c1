//! Which runs a verdict still needs.

use super::one_run::JudgedRun;
use crate::{
    base::Purpose,
    facts::Manifest,
    plan::{Job, Scenario},
};

const MOST_RERUNS: usize = 3;
/// How many runs for one purpose can say nothing before no more are made.
const MOST_INCONCLUSIVE: usize = 3;
/// This many make a violation reproducible.
const RECURRENCES: usize = 2;
/// A violation that this many runs with the second driver lack is gone with it.
pub const SECOND_DRIVER_RUNS: usize = 2;

/// What the scenario needs and the host lacks, with what to do about it.
pub fn missing(scenario: &Scenario, manifest: &Manifest) -> Option<String> {
    if let Some(why) = manifest.unfit.get(&scenario.id) {
        return Some(why.clone());
    }
    let is_lab = scenario.cluster.features.private_network;
    if let Some(gap) = scenario.lacking("this host", &manifest.capabilities).filter(|_| is_lab) {
        return Some(gap);
    }
    let mut absent = manifest.programs.iter().filter(|build| build.path.is_none());
    let of_job = scenario.command.iter().flat_map(Job::programs);
    let needed = Vec::from_iter(scenario.cluster.needs.iter().chain(of_job));
    let name = &absent.find(|build| needed.contains(&&build.name))?.name;
    Some(format!(
        "this host lacks the program {name:?}; install it, and keep it on PATH under sudo"
    ))
}

pub fn is_selected(scenario: &Scenario, manifest: &Manifest) -> bool {
    manifest.scenarios.contains(&scenario.id)
}

/// Why it is not to be run.
pub fn left_out(scenario: &Scenario, manifest: &Manifest) -> Option<String> {
    let is_selected = is_selected(scenario, manifest);
    scenario.not_run.clone().or_else(|| (!is_selected).then(|| "it was not selected".into()))
}

/// The runs for this purpose, other than those that were interrupted before they showed anything.
pub fn made_for(runs: &[JudgedRun], is_meant: impl Fn(Purpose) -> bool) -> Vec<&JudgedRun> {
    let says_something = |run: &JudgedRun| !run.interrupted || run.violated();
    runs.iter().filter(|run| is_meant(run.purpose) && says_something(run)).collect()
}

/// What some runs say of an earlier violation.
#[derive(Clone, Copy)]
pub struct Retests {
    pub recurred: usize,
    /// Those that would have shown it, and did not.
    pub gone: usize,
    /// Those that say nothing, as when their fault did not land.
    pub inconclusive: usize,
}

impl Retests {
    pub fn of(first: &JudgedRun, runs: &[&JudgedRun]) -> Self {
        let recurred = runs.iter().filter(|run| run.repeats(first)).count();
        let inconclusive = runs.iter().filter(|run| !run.retests(first)).count();
        Self { recurred, gone: runs.len() - recurred - inconclusive, inconclusive }
    }

    pub fn is_reproducible(self) -> bool {
        self.recurred >= RECURRENCES
    }

    /// Whether further reruns could still go either way.
    pub fn is_open(self) -> bool {
        !self.is_reproducible() && self.gone + RECURRENCES <= MOST_RERUNS
    }
}

/// The first run with a violation, and what the runs that followed it say.
pub fn first_violation(runs: &[JudgedRun]) -> Option<(&JudgedRun, Retests)> {
    let tests = made_for(runs, Purpose::is_test);
    let (first, reruns) = tests[tests.iter().position(|run| run.violated())?..].split_first()?;
    Some((first, Retests::of(first, reruns)))
}

/// The seed and purpose of the next run, or `None` when the runs so far settle the verdict.
pub fn next_run(
    scenario: &Scenario,
    manifest: &Manifest,
    runs: &[JudgedRun],
) -> Option<(u64, Purpose)> {
    if left_out(scenario, manifest).or_else(|| missing(scenario, manifest)).is_some() {
        return None;
    }
    let made = |purpose| made_for(runs, |other| other == purpose);
    if let Some((first, reruns)) = first_violation(runs) {
        let [faultless, seconds] =
            [Purpose::WithoutFaults, Purpose::SecondDriver].map(|it| Retests::of(first, &made(it)));
        let purpose = if reruns.is_open() && reruns.inconclusive < MOST_INCONCLUSIVE {
            Purpose::Rerun
        } else if !first.faults.is_empty()
            && faultless.recurred + faultless.gone == 0
            && faultless.inconclusive < MOST_INCONCLUSIVE
        {
            Purpose::WithoutFaults
        } else if scenario.workload.second_driver.is_some()
            && seconds.recurred == 0
            && seconds.gone < SECOND_DRIVER_RUNS
            && seconds.inconclusive < MOST_INCONCLUSIVE
        {
            Purpose::SecondDriver
        } else {
            return None;
        };
        return Some((first.seed, purpose));
    }
    match made_for(runs, |_| true).last() {
        Some(last) if last.cut_short.is_some() || last.driver_flaw.is_some() => return None,
        Some(last) if last.lapsed() && last.purpose == Purpose::Seed => {
            return Some((last.seed, Purpose::Repeat));
        }
        _ => {}
    }
    let baselines = scenario.baseline.as_ref().map_or(0, |(runs, _)| *runs);
    let seeds = scenario.budgets.up_to(manifest.tier).1.seeds;
    let wanted = [(Purpose::Baseline, baselines), (Purpose::Seed, seeds)];
    let (purpose, _) = wanted.into_iter().find(|(it, runs)| made(*it).len() < *runs as usize)?;
    Some((manifest.seed.wrapping_add(made(purpose).len() as u64), purpose))
}
