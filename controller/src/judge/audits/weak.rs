//! The audits that are about all of a scenario's runs together.

use std::collections::BTreeSet;

use landfall_checker::{Consistency, Validity};
use landfall_protocol::nanos;

use super::{Answer, Audit, command, not_applicable};
use crate::{
    base::{
        AuditId, Category, Link, Tier,
        text::{list, seconds},
    },
    judge::one_run::JudgedRun,
    oracles::{self, Check, Subject},
    plan::Scenario,
    proof::JudgedFault,
};

const FEWEST_SEEDS: usize = 3;

#[derive(Clone, Copy)]
struct Runs<'a> {
    planned: &'a Scenario,
    runs: &'a [&'a JudgedRun],
    tier: Tier,
}

/// `runs` are those that count, and `tier` the one that was asked for.
pub fn of_scenario(planned: &Scenario, runs: &[&JudgedRun], tier: Tier) -> Vec<Audit> {
    let all = Runs { planned, runs, tier };
    let has = |subject| planned.oracle_properties().any(|oracle| oracle.looks_at == subject);
    let reconciles = planned.checkers.contains(&Consistency::ReplicaReconciliation);
    let answers = [
        (AuditId::R6, all.duration()),
        (AuditId::R10, all.repetition()),
        (AuditId::W1, all.beyond(has(Subject::FinalState) || reconciles)),
        (AuditId::W2, all.beyond(has(Subject::Logs))),
        (AuditId::W3, all.beyond(has(Subject::Health))),
        (AuditId::W4, all.failovers()),
        (AuditId::W5, all.beyond(has(Subject::Speed))),
        (AuditId::W6, all.length()),
        (AuditId::W7, all.asymmetry()),
        (AuditId::W8, all.retries()),
        (AuditId::W9, (true, "only one monotonic clock is".into())),
        (AuditId::W10, all.sizes()),
        (AuditId::W11, all.seeds()),
        (AuditId::W12, all.surfaces()),
        (AuditId::W13, all.negative_control()),
        (AuditId::W14, all.groups()),
        (AuditId::W15, all.calibration()),
        (AuditId::W16, all.paths()),
    ];
    let audit = |(id, usual)| {
        let answer = match &planned.command {
            Some(job) => command::of_scenario(planned, job, id, usual),
            None => usual,
        };
        Audit::new(planned, id, answer)
    };
    answers.map(audit).into()
}

impl<'a> Runs<'a> {
    fn faults(self) -> impl Iterator<Item = &'a JudgedFault> {
        self.runs.iter().flat_map(|run| &run.faults).filter(|fault| fault.proven)
    }

    /// The checks of the oracles that can settle this audit, as far as they held.
    fn held(self, id: AuditId) -> impl Iterator<Item = &'a Check> {
        let checks = self.runs.iter().flat_map(|run| &run.checks);
        checks.filter(move |it| {
            it.result == Validity::Valid && it.properties.is_some_and(|it| it.settles == Some(id))
        })
    }

    fn duration(self) -> Answer {
        let (tier, budget) = self.planned.budgets.up_to(self.tier);
        let shortest = self.runs.iter().filter_map(|run| run.workload_lasted).min().unwrap_or(0);
        let [had, wanted] = [shortest, nanos(budget.duration)].map(seconds);
        let evidence = format!("the shortest run had {had}, and the {tier} budget is {wanted}");
        (shortest >= nanos(budget.duration), evidence)
    }

    fn repetition(self) -> Answer {
        if !self.planned.oracles.iter().any(|oracle| oracle.properties().is_statistical()) {
            return not_applicable("no oracle is statistical");
        }
        let runs = self.runs.len();
        (runs > 1, format!("it takes 2 runs, by the budget's `seeds`, and there were {runs}"))
    }

    /// `has_weak` says whether the scenario has the kind of oracle that the question is about.
    fn beyond(self, has_weak: bool) -> Answer {
        let Scenario { claims, checkers, oracles, .. } = self.planned;
        let is_fairness = claims.iter().all(|claim| claim.category == Category::Fairness);
        let levels = checkers.iter().filter(|level| **level != Consistency::ReplicaReconciliation);
        let is_strong = |it: oracles::Properties| {
            it.looks_at == Subject::Operations
                || (is_fairness && it.tests.contains(&Category::Fairness))
        };
        let kinds = oracles.iter().filter(|it| is_strong(it.properties())).map(|it| it.kind);
        let strong =
            list(levels.map(ToString::to_string).chain(kinds.map(|kind| kind.to_string())));
        match (strong.is_empty(), has_weak) {
            (false, _) => (true, format!("each operation is checked by {strong}")),
            (true, true) => (false, "no checker looks at what operations returned".into()),
            (true, false) => not_applicable("it has no such oracle"),
        }
    }

    fn failovers(self) -> Answer {
        if self.planned.possible_faults().next().is_none() {
            return not_applicable("no fault was planned");
        }
        (self.faults().count() > 1, format!("faults that landed: {}", self.faults().count()))
    }

    fn length(self) -> Answer {
        let [smoke, own] =
            [Tier::Smoke, self.tier].map(|tier| nanos(self.planned.budgets.up_to(tier).1.duration));
        (own > smoke, format!("each run has {}, and a smoke test {}", seconds(own), seconds(smoke)))
    }

    fn asymmetry(self) -> Answer {
        let partitions = Vec::from_iter(self.faults().filter(|fault| !fault.links.is_empty()));
        if partitions.is_empty() {
            return not_applicable("no partition landed");
        }
        let is_one_way = |fault: &&&JudgedFault| {
            let back = |link: &Link| Link { from: link.to.clone(), to: link.from.clone() };
            fault.links.iter().any(|link| !fault.links.contains(&back(link)))
        };
        let (one_way, all) = (partitions.iter().filter(is_one_way).count(), partitions.len());
        (one_way > 0, format!("{one_way} of {all} partitions cut a link in one direction only"))
    }

    fn retries(self) -> Answer {
        let driver = &self.planned.workload.driver;
        if self.held(AuditId::W8).next().is_some() {
            (true, "the server's audit matches the history".into())
        } else if driver.is_built_in() && !driver.retries() {
            (true, format!("the {} driver sends each request once", driver.name))
        } else {
            let gap = "nothing shows that the driver sends each request once";
            (false, format!("{gap}; an `audit` oracle would"))
        }
    }

    fn sizes(self) -> Answer {
        if !self.planned.claims.iter().any(|claim| claim.any_size) {
            return not_applicable("no claim is made for any size");
        }
        let sizes = BTreeSet::from_iter(self.planned.arm_sizes.iter().filter(|nodes| **nodes > 0));
        (sizes.len() > 1, format!("its arms have {} nodes", list(sizes)))
    }

    fn seeds(self) -> Answer {
        let seeds = BTreeSet::from_iter(self.runs.iter().map(|run| run.seed)).len();
        (seeds >= FEWEST_SEEDS, format!("seeds that ran: {seeds} of {FEWEST_SEEDS}"))
    }

    fn surfaces(self) -> Answer {
        if !self.planned.tests(Category::Boundary) && !self.planned.tests(Category::Fairness) {
            return not_applicable("no claim is about a boundary or fairness");
        }
        let arms = self.planned.arm_sizes.len();
        (arms > 1, format!("arms to be run: {arms}"))
    }

    fn negative_control(self) -> Answer {
        if !self.planned.tests(Category::Boundary) {
            return not_applicable("no claim is about a boundary");
        }
        let probes = self.held(AuditId::W13);
        let refused: u64 = probes.map(|check| check.checked).sum();
        (refused > 0, format!("calls that a `probe` oracle saw refused: {refused}"))
    }

    fn groups(self) -> Answer {
        if !self.planned.tests(Category::Fairness) {
            return not_applicable("no claim is about fairness");
        }
        let compared = self.held(AuditId::W14).next();
        compared.map_or((false, "no `fairness` oracle held".into()), |check| {
            (true, check.summary.clone())
        })
    }

    fn calibration(self) -> Answer {
        let checks = self.runs.iter().flat_map(|run| &run.checks);
        let mut tried = BTreeSet::new();
        for Check { oracle: name, calibration, .. } in checks {
            let Some(calibration) = calibration else { continue };
            if calibration.flags_known_good {
                return (false, format!("{name} rejects a good history"));
            } else if !calibration.flags_known_bad {
                return (false, format!("{name} does not reject a bad history"));
            }
            tried.insert(name);
        }
        if tried.is_empty() {
            return not_applicable("no checker ran");
        }
        (true, format!("{} rejected a known-bad history, and not a known-good one", list(tried)))
    }

    fn paths(self) -> Answer {
        if let Some(run) = self.runs.iter().find(|run| !run.stalls.is_empty()) {
            let stall = format!("the controller stood still in {}", run.name);
            return (false, format!("{stall}, which leaves a gap in its history"));
        }
        match self.held(AuditId::W16).next() {
            Some(_) => (true, "every line that a `log` oracle requires was seen".into()),
            None => (false, "no `log` oracle requires a line that marks them".into()),
        }
    }
}
