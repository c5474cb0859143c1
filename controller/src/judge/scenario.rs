//! A scenario's verdict: the first rule that matches, in the order of `docs/verdicts.md`.

use std::{collections::BTreeSet, slice};

use itertools::Itertools;
use landfall_protocol::nanos;
use serde::Serialize;

use super::{
    audits::{self, Audit},
    crash_states,
    finding::{self, Blame, Finding},
    help,
    one_run::JudgedRun,
    schedule::{Retests, first_violation, is_selected, left_out, made_for, missing, next_run},
};
use crate::{
    base::{
        Anomaly, Purpose, Tier, Verdict,
        text::{joined, list, seconds, shell_word},
    },
    facts::Manifest,
    oracles::Check,
    plan::{Budget, Expectation, Scenario, Waivers},
    proof::{self, JudgedFault},
};

#[derive(Clone, Serialize)]
pub struct JudgedScenario {
    pub id: String,
    pub name: String,
    pub falsifies: Vec<String>,
    pub closes: Vec<String>,
    pub verdict: Verdict,
    pub reason: String,
    /// What to change, unless it has passed or failed.
    pub help: Option<String>,
    /// Set for a FAIL, and where a driver went wrong.
    pub blame: Option<Blame>,
    pub finding: Option<Finding>,
    /// The highest tier whose budget was met.
    pub tier: Option<Tier>,
    /// Null if the plan has a release budget, and otherwise its reason for none.
    pub no_release_budget: Option<String>,
    pub waived: Waivers,
    pub control: Option<Control>,
    pub anomalies: BTreeSet<Anomaly>,
    /// A command that runs the deciding run again.
    pub reproduce: String,
    /// The name of the run that decided the verdict.
    pub deciding_run: Option<String>,
    /// Of that run.
    pub faults: Vec<JudgedFault>,
    /// Those about all runs together. Each run has more.
    pub audits: Vec<Audit>,
    pub runs: Vec<JudgedRun>,
    /// If it has arms, they have the finding, the audits and the runs.
    pub arms: Vec<JudgedScenario>,
    /// False for an arm that `--scenario` left out.
    #[serde(skip)]
    pub is_selected: bool,
}

#[derive(Clone, Serialize)]
pub struct Control {
    pub expected: Expectation,
    pub met: bool,
    /// Anomalies that it found and did not expect.
    pub unexpected: Vec<Anomaly>,
}

impl JudgedScenario {
    /// The id without an arm's.
    pub fn family(&self) -> &str {
        self.id.split('/').next().unwrap_or_default()
    }

    /// Its arms, or itself if it has none.
    pub fn leaves(&self) -> &[Self] {
        if self.arms.is_empty() { slice::from_ref(self) } else { &self.arms }
    }

    /// The shortest command that has been seen to give this result.
    pub fn shortest_reproducer(&self) -> &str {
        self.finding.as_ref().and_then(Finding::reduced).map_or(&self.reproduce, |it| &it.reproduce)
    }

    pub fn deciding(&self) -> Option<&JudgedRun> {
        self.runs.iter().find(|run| Some(&run.name) == self.deciding_run.as_ref())
    }
}

struct Decision<'a> {
    verdict: Verdict,
    reason: String,
    help: Option<String>,
    run: Option<&'a JudgedRun>,
}

pub fn scenario(planned: &Scenario, manifest: &Manifest, runs: Vec<JudgedRun>) -> JudgedScenario {
    let counted = counted(&runs);
    let budgets = planned.budgets.tiers.range(..=manifest.tier);
    let met =
        budgets.rev().find(|(_, budget)| meets(planned, &counted, budget)).map(|(tier, _)| *tier);
    let audits = audits::of_scenario(planned, &counted, manifest.tier);

    let next = next_run(planned, manifest, &runs);
    let Decision { verdict, reason, help, run } = never_got_to_check(planned, &counted)
        .or_else(|| not_attempted(planned, manifest, &runs, next.is_some()))
        .or_else(|| violation(&runs))
        .or_else(|| shortfall(&counted, next.is_some()))
        .or_else(|| unfinished(next, &counted))
        .unwrap_or_else(|| by_budget(planned, &counted, &audits, met));

    let own_runs = runs.iter().filter(|run| run.purpose != Purpose::SecondDriver);
    let anomalies: BTreeSet<Anomaly> = own_runs.flat_map(JudgedRun::anomalies).cloned().collect();
    let finding =
        run.filter(|_| verdict.is_fail()).map(|run| finding::judge(planned, verdict, run, &runs));
    let is_drivers = runs.iter().any(|run| run.driver_flaw.is_some());
    let control = planned.expect.clone().map(|expected| {
        let mut unexpected = Vec::from_iter(anomalies.iter().cloned());
        unexpected.retain(|anomaly| !expected.anomalies.contains(anomaly));
        let as_expected = verdict == expected.verdict
            || (verdict, expected.verdict) == (Verdict::PassHardening, Verdict::PassSmoke);
        // A run that broke off, or a fault that did, is inconclusive for another reason than the
        // control's.
        let whole = |run: &JudgedRun| match verdict.is_fail() {
            true => {
                run.faults_proven()
                    && first_violation(&runs).is_some_and(|(_, reruns)| !reruns.is_open())
                    && finding.as_ref().is_some_and(|it| it.blame.may_be_the_systems())
            }
            false => {
                run.cut_short.is_none()
                    && !is_drivers
                    && run.faults.iter().all(JudgedFault::ran_its_course)
            }
        };
        Control {
            met: as_expected && unexpected.is_empty() && run.is_none_or(whole),
            expected,
            unexpected,
        }
    });
    let blame = finding.as_ref().map(|it| it.blame).or(is_drivers.then_some(Blame::Harness));
    let (plan, seed) = (shell_word(&manifest.plan), run.map_or(manifest.seed, |run| run.seed));
    JudgedScenario {
        id: planned.id.clone(),
        name: planned.name.clone(),
        falsifies: planned.claims.iter().map(|claim| claim.id.clone()).collect(),
        closes: planned.closes.clone(),
        verdict,
        reason,
        help,
        blame,
        finding,
        tier: met,
        no_release_budget: (!planned.budgets.tiers.contains_key(&Tier::Release)).then(|| {
            planned.budgets.no_release.clone().unwrap_or("the plan gives no reason".into())
        }),
        waived: planned.waived.clone(),
        control,
        anomalies,
        reproduce: format!(
            "landfall run {plan} --scenario {} --tier {} --seed {seed}",
            planned.id, manifest.tier
        ),
        deciding_run: run.map(|run| run.name.clone()),
        faults: run.map(|run| run.faults.clone()).unwrap_or_default(),
        audits: if runs.iter().any(JudgedRun::started) { audits } else { Vec::new() },
        runs,
        arms: Vec::new(),
        is_selected: is_selected(planned, manifest),
    }
}

/// A run that lapsed or was interrupted stays in the report, but the one after it is what counts.
fn counted(runs: &[JudgedRun]) -> Vec<&JudgedRun> {
    let mut tests = made_for(runs, Purpose::is_test);
    tests.extend(
        runs.last().filter(|last| last.purpose.is_test() && last.interrupted && !last.violated()),
    );
    let is_replaced =
        |at: usize| tests.get(at + 1).is_some_and(|next| next.purpose == Purpose::Repeat);
    (0..tests.len()).filter(|at| !is_replaced(*at)).map(|at| tests[at]).collect()
}

fn meets(planned: &Scenario, runs: &[&JudgedRun], budget: &Budget) -> bool {
    let long_enough = runs.iter().filter(|run| {
        let has_lasted = run.workload_lasted >= Some(nanos(budget.duration));
        match &planned.command {
            Some(job) => run.cut_short.is_none() && (has_lasted || !job.is_timed()),
            None => has_lasted,
        }
    });
    long_enough.map(|run| run.seed).collect::<BTreeSet<_>>().len() >= budget.seeds as usize
}

/// A command that cannot be started, or fails before it has counted anything, as after a build error.
fn never_got_to_check<'a>(planned: &Scenario, runs: &[&'a JudgedRun]) -> Option<Decision<'a>> {
    let ([run], Some(_)) = (runs, &planned.command) else { return None };
    let has_failed = run.command.as_ref().is_none_or(|ran| ran.failure().is_some());
    let has_shown_nothing = !run.violated() && run.checks.iter().all(|check| check.checked == 0);
    let reason =
        run.cut_short.clone().filter(|_| has_failed && has_shown_nothing && !run.interrupted)?;
    let help = Some(help::COMMAND.into());
    Some(Decision { verdict: Verdict::InconclusiveEnv, reason, help, run: Some(run) })
}

fn not_attempted<'a>(
    planned: &Scenario,
    manifest: &Manifest,
    runs: &'a [JudgedRun],
    is_unfinished: bool,
) -> Option<Decision<'a>> {
    let decision = |verdict, reason, help: &str| {
        Some(Decision { verdict, reason, help: Some(help.into()), run: None })
    };
    if let Some(reason) = left_out(planned, manifest) {
        let help = if planned.not_run.is_some() { help::NOT_RUN } else { help::RESUME };
        return decision(Verdict::NotRun, reason, help);
    }
    if let Some(reason) = missing(planned, manifest) {
        return decision(Verdict::InconclusiveEnv, reason, help::HOST);
    }
    let cause = runs.last().and_then(|run| run.cut_short.clone());
    let reason = cause.unwrap_or_else(|| "the session did not get this far".into());
    let has_run = runs.iter().any(|run| run.purpose.is_test() && run.started());
    let help = if is_unfinished { help::RESUME } else { help::START };
    if has_run { None } else { decision(Verdict::NotRun, reason, help) }
}

fn violation(runs: &[JudgedRun]) -> Option<Decision<'_>> {
    let (first, reruns) = first_violation(runs)?;
    let verdict = match reruns.is_reproducible() {
        true => Verdict::FailReproducible,
        false => Verdict::FailNondeterministic,
    };
    let is_proof =
        |run: &&JudgedRun| run.purpose.is_test() && run.repeats(first) && run.faults_proven();
    let shown = runs.iter().find(is_proof).unwrap_or(first);
    let Retests { recurred, gone, inconclusive } = reruns;
    // Two checkers can find the same anomaly.
    let mut reason = list(first.anomalies().unique());
    match (recurred + gone, inconclusive) {
        (0, 0) => reason += "; not run again",
        (0, _) => {}
        (all, _) => reason += &format!("; recurred in {recurred} of {all} reruns"),
    }
    if inconclusive > 0 {
        reason +=
            &format!("; reruns that lacked a fault or a result, and say nothing: {inconclusive}");
    }
    if !shown.faults_proven() {
        reason += "; not attributed to the faults, which are not proven";
    }
    Some(Decision { verdict, reason, help: None, run: Some(shown) })
}

/// Whether a run without a violation still rules out a PASS.
pub fn falls_short(run: &JudgedRun) -> bool {
    shortfall(&[run], false).is_some()
}

/// The first way in which runs without a violation still fall short of a PASS.
fn shortfall<'a>(runs: &[&'a JudgedRun], is_unfinished: bool) -> Option<Decision<'a>> {
    type Rule = fn(&JudgedRun) -> Vec<String>;
    type Help = fn(&JudgedRun) -> String;
    let rules: [(Verdict, Help, Rule); 4] = [
        (Verdict::InconclusiveEnv, |_| help::ACTION.into(), JudgedRun::failed_actions),
        (Verdict::FaultNotProven, help::for_faults, |run| {
            let doubted = proof::counted(&run.faults).filter(|fault| !fault.proven);
            let explain = |fault: &JudgedFault| {
                format!("fault {} ({}): {}", fault.number, fault.kind, joined(&fault.doubts, "; "))
            };
            doubted.map(explain).collect()
        }),
        (Verdict::PartialSurface, |_| help::CHECK_ERROR.into(), |run| run.check_errors.clone()),
        (
            Verdict::OracleTooWeak,
            |run| help::for_audits(&run.audits),
            |run| {
                let open = run.audits.iter().filter(|audit| audit.open);
                let open = open.map(Audit::sentence);
                run.cut_short
                    .iter()
                    .map(|cause| format!("cut short: {cause}"))
                    .chain(open)
                    .collect()
            },
        ),
    ];
    rules.into_iter().find_map(|(verdict, own_help, rule)| {
        let (run, reasons) =
            runs.iter().map(|run| (*run, rule(run))).find(|(_, why)| !why.is_empty())?;
        // An early end explains what else the run lacks, unless a failed action has brought it about.
        let for_cut = help::for_cut(run).filter(|_| verdict != Verdict::InconclusiveEnv);
        let help =
            is_unfinished.then(|| help::RESUME.into()).or(for_cut).or_else(|| Some(own_help(run)));
        Some(Decision { verdict, reason: joined(reasons, "; "), help, run: Some(run) })
    })
}

/// `next` is the run that is still to be made.
fn unfinished<'a>(next: Option<(u64, Purpose)>, counted: &[&'a JudgedRun]) -> Option<Decision<'a>> {
    let (seed, _) = next?;
    let reason = format!("cut short: the session ended before the run with seed {seed}");
    let help = Some(help::RESUME.into());
    Some(Decision { verdict: Verdict::OracleTooWeak, reason, help, run: counted.first().copied() })
}

fn by_budget<'a>(
    planned: &Scenario,
    runs: &[&'a JudgedRun],
    audits: &[Audit],
    met: Option<Tier>,
) -> Decision<'a> {
    let decision =
        |verdict, reason, help| Decision { verdict, reason, help, run: runs.first().copied() };
    let sentences = |open: &[&Audit]| joined(open.iter().map(|audit| audit.sentence()), "; ");
    let (red, weak): (Vec<_>, Vec<_>) =
        audits.iter().filter(|it| it.open).partition(|it| it.id.is_red_flag());
    let Some(tier) = met.filter(|_| red.is_empty()) else {
        let reason = sentences(&red);
        let help = if red.is_empty() { help::RESUME.into() } else { help::for_audits(red) };
        return decision(Verdict::OracleTooWeak, reason, Some(help));
    };
    for run in runs {
        let reason = joined(run.checks.iter().filter_map(Check::gap), "; ");
        if !reason.is_empty() {
            let help = Some(help::GAP.into());
            return Decision { verdict: Verdict::PartialModel, reason, help, run: Some(run) };
        }
    }

    let operations: u64 = runs.iter().map(|run| run.operations.ok).sum();
    let lasted = seconds(runs.iter().filter_map(|run| run.workload_lasted).sum());
    let all = runs.iter().flat_map(|run| &run.faults);
    let faults = match (all.clone().filter(|fault| fault.proven).count(), all.count()) {
        (_, 0) => "fault scope: none".into(),
        (proven, all) if proven < all => format!("faults proven: {proven} of {all}"),
        (proven, _) => format!("faults proven: {proven}"),
    };
    let counts = runs.iter().flat_map(|run| &run.checks).map(|check| check.checked);
    let extent = match planned.command {
        Some(_) => format!("a count of {}", counts.fold(0, u64::saturating_add)),
        None => format!("{operations} successful operations"),
    };
    let states = match runs.iter().map(|run| crash_states::count(&run.checks)).sum() {
        0_u64 => String::new(),
        count => format!("; crash states recovered: {count}"),
    };
    let passed = format!("no violation in {extent} over {lasted}; {faults}{states}");
    let is_serious = planned.claims.iter().any(|claim| claim.category.is_serious());
    if tier == Tier::Smoke {
        decision(Verdict::PassSmoke, passed, None)
    } else if is_serious && !weak.is_empty() {
        let lacks_surface = weak.iter().any(|audit| audit.id.is_about_surface());
        let verdict = if lacks_surface { Verdict::PartialSurface } else { Verdict::PartialModel };
        decision(verdict, format!("{}; {passed}", sentences(&weak)), Some(help::for_audits(weak)))
    } else {
        decision(Verdict::PassHardening, format!("{passed}; {tier} budget met"), None)
    }
}
