//! A scenario's verdict: the first rule that matches, in the order of `docs/verdicts.md`.

use std::collections::BTreeSet;

use landfall_checker::Validity;
use landfall_protocol::nanos;
use serde::Serialize;

use super::{
    JudgedFault, JudgedRun, Verdict,
    schedule::{RECURRENCES, first_violation, missing, next_run},
};
use crate::{
    plan::{Budget, Expectation, Scenario, Tier},
    session::{Manifest, Purpose},
    text::{joined, list, seconds, shell_word},
};

/// Fewer seeds than this say too little for more than a smoke test.
const SEEDS_FOR_HARDENING: u32 = 3;

#[derive(Clone, Serialize)]
pub struct JudgedScenario {
    pub id: String,
    pub name: String,
    pub falsifies: Vec<String>,
    pub verdict: Verdict,
    pub reason: String,
    /// Set for a FAIL.
    pub blame: Option<&'static str>,
    /// The highest tier whose budget was met.
    pub tier: Option<Tier>,
    pub control: Option<Control>,
    pub anomalies: BTreeSet<String>,
    /// A command that runs the deciding run again.
    pub reproduce: String,
    /// The name of the run that decided the verdict.
    pub deciding_run: Option<String>,
    /// Of that run.
    pub faults: Vec<JudgedFault>,
    pub runs: Vec<JudgedRun>,
}

#[derive(Clone, Serialize)]
pub struct Control {
    pub expected: Expectation,
    pub met: bool,
    /// Anomalies that it found and did not expect.
    pub unexpected: Vec<String>,
}

impl JudgedScenario {
    pub fn deciding(&self) -> Option<&JudgedRun> {
        self.runs.iter().find(|run| Some(&run.name) == self.deciding_run.as_ref())
    }
}

struct Decision<'a> {
    verdict: Verdict,
    reason: String,
    run: Option<&'a JudgedRun>,
}

pub fn scenario(planned: &Scenario, manifest: &Manifest, runs: Vec<JudgedRun>) -> JudgedScenario {
    // A lapsed run stays in the report, but its repeat is what counts.
    let replaced = |at: usize| runs.get(at + 1).is_some_and(|next| next.purpose == Purpose::Repeat);
    let counted: Vec<_> =
        runs.iter().zip(0..).filter(|(_, at)| !replaced(*at)).map(|(run, _)| run).collect();
    let budgets = planned.budgets.range(..=manifest.tier);
    let met = budgets.rev().find(|(_, budget)| meets(&counted, budget));

    let Decision { verdict, reason, run } = not_attempted(planned, manifest, &runs)
        .or_else(|| violation(&runs))
        .or_else(|| shortfall(&counted))
        .or_else(|| unfinished(planned, manifest, &runs))
        .unwrap_or_else(|| by_budget(&counted, met));

    let anomalies: BTreeSet<String> = runs.iter().flat_map(JudgedRun::anomalies).cloned().collect();
    let control = planned.expect.clone().map(|expected| {
        let mut unexpected = Vec::from_iter(anomalies.iter().cloned());
        unexpected.retain(|anomaly| !expected.anomalies.contains(anomaly));
        let as_expected = verdict == expected.verdict
            || (verdict, expected.verdict) == (Verdict::PassHardening, Verdict::PassSmoke);
        // A run that broke off, or a fault that did, is inconclusive for another reason than the
        // control's.
        let whole = |run: &JudgedRun| match verdict.is_fail() {
            true => run.faults_proven(),
            false => run.cut_short.is_none() && run.faults.iter().all(JudgedFault::ran_its_course),
        };
        Control {
            met: as_expected && unexpected.is_empty() && run.is_none_or(whole),
            expected,
            unexpected,
        }
    });
    let (plan, seed) = (shell_word(&manifest.plan), run.map_or(manifest.seed, |run| run.seed));
    JudgedScenario {
        id: planned.id.clone(),
        name: planned.name.clone(),
        falsifies: planned.falsifies.clone(),
        verdict,
        reason,
        blame: verdict.is_fail().then_some("unknown"),
        tier: met.map(|(tier, _)| *tier),
        control,
        anomalies,
        reproduce: format!(
            "landfall run {plan} --scenario {} --tier {} --seed {seed}",
            planned.id, manifest.tier
        ),
        deciding_run: run.map(|run| run.name.clone()),
        faults: run.map(|run| run.faults.clone()).unwrap_or_default(),
        runs,
    }
}

fn meets(runs: &[&JudgedRun], budget: &Budget) -> bool {
    let long_enough = runs.iter().filter(|run| run.workload_lasted >= Some(nanos(budget.duration)));
    long_enough.map(|run| run.seed).collect::<BTreeSet<_>>().len() >= budget.seeds as usize
}

fn not_attempted<'a>(
    planned: &Scenario,
    manifest: &Manifest,
    runs: &'a [JudgedRun],
) -> Option<Decision<'a>> {
    if let Some(probe) = missing(planned, manifest) {
        let cure = probe.cure.as_deref().unwrap_or_default();
        let reason = format!("this host lacks \"{}\" ({}); {cure}", probe.capability, probe.detail);
        return Some(Decision { verdict: Verdict::InconclusiveEnv, reason, run: None });
    }
    let cause = runs.first().and_then(|run| run.cut_short.clone());
    let reason = cause.unwrap_or_else(|| "the session did not get this far".into());
    let nothing_ran = !runs.iter().any(JudgedRun::started);
    nothing_ran.then_some(Decision { verdict: Verdict::NotRun, reason, run: None })
}

fn violation(runs: &[JudgedRun]) -> Option<Decision<'_>> {
    let (first, reruns, recurrences) = first_violation(runs)?;
    let reproducible = recurrences >= RECURRENCES;
    let verdict =
        if reproducible { Verdict::FailReproducible } else { Verdict::FailNondeterministic };
    let shown = runs.iter().find(|run| run.violated() && run.faults_proven()).unwrap_or(first);
    let mut reason =
        format!("{}; recurred in {recurrences} of {reruns} reruns", list(first.anomalies()));
    if !shown.faults_proven() {
        reason += "; not attributed to the faults, which are not proven";
    }
    Some(Decision { verdict, reason, run: Some(shown) })
}

/// The first way in which runs without a violation still fall short of a PASS.
fn shortfall<'a>(runs: &[&'a JudgedRun]) -> Option<Decision<'a>> {
    type Rule = fn(&JudgedRun) -> Vec<String>;
    let rules: [(Verdict, Rule); 4] = [
        (Verdict::FaultNotProven, |run| {
            let doubted = run.faults.iter().filter(|fault| !fault.proven);
            let explain = |fault: &JudgedFault| {
                format!("fault {} ({}): {}", fault.number, fault.kind, joined(&fault.doubts, "; "))
            };
            doubted.map(explain).collect()
        }),
        (Verdict::PartialSurface, |run| run.check_errors.clone()),
        (Verdict::OracleTooWeak, |run| {
            let open = run.audits.iter().filter(|audit| audit.open);
            let open = open.map(|audit| format!("{}: {}", audit.id, audit.evidence));
            run.cut_short.iter().map(|cause| format!("cut short: {cause}")).chain(open).collect()
        }),
        (Verdict::PartialModel, |run| {
            let undecided = run.checks.iter().filter(|check| check.result != Validity::Valid);
            undecided
                .map(|check| check.reason.clone().unwrap_or("a checker gave up".into()))
                .collect()
        }),
    ];
    rules.into_iter().find_map(|(verdict, rule)| {
        let (run, reasons) =
            runs.iter().map(|run| (*run, rule(run))).find(|(_, why)| !why.is_empty())?;
        Some(Decision { verdict, reason: joined(reasons, "; "), run: Some(run) })
    })
}

fn unfinished<'a>(
    planned: &Scenario,
    manifest: &Manifest,
    runs: &'a [JudgedRun],
) -> Option<Decision<'a>> {
    let (seed, _) = next_run(planned, manifest, runs)?;
    let reason = format!("cut short: the session ended before the run with seed {seed}");
    Some(Decision { verdict: Verdict::OracleTooWeak, reason, run: runs.first() })
}

fn by_budget<'a>(runs: &[&'a JudgedRun], met: Option<(&Tier, &Budget)>) -> Decision<'a> {
    let checked: u64 =
        runs.iter().filter_map(|run| run.checks.first()).map(|check| check.checked).sum();
    let lasted = seconds(runs.iter().filter_map(|run| run.workload_lasted).sum());
    let faults = match runs.iter().map(|run| run.faults.len()).sum::<usize>() {
        0 => "fault scope: none".into(),
        proven => format!("faults proven: {proven}"),
    };
    let passed = format!("no violation in {checked} operations over {lasted}; {faults}");
    let (verdict, reason) = match met {
        None => {
            (Verdict::OracleTooWeak, format!("R6: {lasted} of workload is below the smoke budget"))
        }
        Some((Tier::Smoke, _)) => (Verdict::PassSmoke, passed),
        Some((tier, budget)) if budget.seeds < SEEDS_FOR_HARDENING => (
            Verdict::PartialModel,
            format!("W11: a {tier} budget needs {SEEDS_FOR_HARDENING} seeds; {passed}"),
        ),
        Some((tier, _)) => (Verdict::PassHardening, format!("{passed}; {tier} budget met")),
    };
    Decision { verdict, reason, run: runs.first().copied() }
}
