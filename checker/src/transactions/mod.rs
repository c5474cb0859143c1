//! Isolation levels of list-append and rw-register transactions.

mod claim;
mod components;
mod cycles;
mod decode;
mod events;
mod graph;
mod infer;
mod level;
mod schedule;
mod solver;
mod timing;
mod verify;
mod walk;

use claim::Lemma;
use cycles::Cycles;
use events::Events;
use infer::{Evidence, Version};
use level::{Isolation, Level, Timing};
use solver::Answer;
use strum::VariantArray;
use verify::Verifier;

use crate::{
    Consistency, Error, History, Model,
    budget::{Budget, Limit},
    history::Outcome,
    report::Findings,
};

/// Upper estimates of the working memory, the search for an order of writes apart.
const BYTES_PER_TRANSACTION: usize = 224;
const BYTES_PER_ACCESS: usize = 96;

/// Dead ends for each write that a search under a stricter timing than required may meet.
const SHORTCUT_DEAD_ENDS: usize = 64;

const HIDDEN_WRITE_ORDER: &str = "A register hides the order of its writes. Any order that fits \
    the reads is accepted, though the system may have used another.";
const READS_OF_ANY_AGE: &str =
    "At this level a read may be of any age, and may miss its own transaction's writes.";

/// Why a check ended early.
#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error(transparent)]
    Malformed(#[from] Error),
    #[error(transparent)]
    Limit(#[from] Limit),
}

pub(crate) fn check(
    history: &History,
    model: Model,
    consistency: Consistency,
    budget: &Budget,
) -> Result<Findings, Error> {
    let level = Level::of(consistency).ok_or(Error::Unfit { model, consistency })?;
    let mut check =
        Check { history, model, level, evidence: Evidence::default(), proofs: Vec::new() };
    let mut findings = Findings::default();
    match check.run(budget) {
        Err(Halt::Malformed(error)) => return Err(error),
        Err(Halt::Limit(limit)) => findings.undecided = Some(limit.to_string()),
        Ok(()) => {}
    }
    check.confirm(&mut findings);
    let count = |outcome| history.outcome.iter().filter(|&&each| each == outcome).count();
    let observed = check.evidence.sources.observers.len();
    findings.ignored = count(Outcome::Failed);
    if findings.undecided.is_none() || !findings.violations.is_empty() {
        findings.checked = count(Outcome::Ok) + observed;
        findings.ignored = history.len() - findings.checked;
        findings.blind_spots = check.blind_spots(count(Outcome::Unknown) - observed);
    }
    Ok(findings)
}

struct Check<'a> {
    history: &'a History,
    model: Model,
    level: Level,
    evidence: Evidence,
    proofs: Vec<Vec<Lemma>>,
}

impl Check<'_> {
    fn run(&mut self, budget: &Budget) -> Result<(), Halt> {
        let Self { history, model, level, .. } = *self;
        let bytes =
            history.len() * BYTES_PER_TRANSACTION + decode::count(history) * BYTES_PER_ACCESS;
        let budget = &budget.reserve(bytes)?;
        let accesses = decode::accesses(history, model)?;
        budget.check_time()?;
        let subject = (history, model, level);
        let mut builder = infer::dependencies(subject, &accesses, &mut self.evidence, budget)?;
        drop(accesses);

        // To have committed can only add constraints, so unseen transactions are taken not to have.
        let mut committed: Vec<bool> = history.outcome.iter().map(|&o| o == Outcome::Ok).collect();
        self.evidence.sources.observers.keys().for_each(|&txn| committed[txn as usize] = true);
        self.evidence.unordered.retain(|version| committed[version.writer as usize]);
        let versions = &self.evidence.unordered;
        let needs_search = self.evidence.flaws.is_empty()
            && versions.array_windows().any(|[a, b]: &[Version; 2]| a.key == b.key);
        let wanted = if needs_search { Timing::RealTime } else { level.timing };
        timing::link(history, &committed, (level.timing, wanted), &mut builder)?;
        let graph = builder.finish(&committed);
        budget.check_time()?;

        let events = Events::new(&graph, level);
        match events.sort() {
            Ok(order) if needs_search => {
                if !self.has_stricter_order(events, budget)
                    && let Answer::Refuted(mut proof) =
                        solver::solve((events, order), versions, history, usize::MAX, budget)?
                {
                    for lemma in &mut proof {
                        if let Lemma::Cycle(cycle) = lemma {
                            walk::prefer_plain_reasons(cycle, &graph, history);
                        }
                    }
                    self.proofs.push(proof);
                }
            }
            Ok(_) => {}
            Err(stuck) => {
                let mut cycles = Cycles::new(events, history, &stuck);
                let ended = cycles.find_all_shapes(&stuck, budget);
                self.proofs.extend(cycles.finish().map(|cycle| vec![Lemma::Cycle(cycle)]));
                ended?;
            }
        }
        Ok(())
    }

    /// Systems mostly keep time even where they do not promise to, and that narrows the search.
    fn has_stricter_order(&self, events: Events, budget: &Budget) -> bool {
        let versions = &self.evidence.unordered;
        let stricter = Timing::VARIANTS.iter().rev().filter(|&&timing| timing > self.level.timing);
        let mut attempts = stricter.flat_map(|&timing| {
            let level = Level { timing, ..self.level };
            let lagging =
                (level.isolation == Isolation::Snapshot).then_some(Events { level, ..events });
            [Some(Events::new(events.graph, level)), lagging].into_iter().flatten()
        });
        attempts.any(|events| {
            let effort = versions.len() * SHORTCUT_DEAD_ENDS;
            events.sort().is_ok_and(|order| {
                let answer = solver::solve((events, order), versions, self.history, effort, budget);
                matches!(answer, Ok(Answer::Ordered))
            })
        })
    }

    fn confirm(&self, findings: &mut Findings) {
        let verifier = Verifier {
            history: self.history,
            level: self.level,
            has_lists: self.model == Model::ListAppend,
            sources: &self.evidence.sources,
        };
        let flaws = self.evidence.flaws.iter().map(|&flaw| verifier.confirm_flaw(flaw));
        let proofs = self.proofs.iter().map(|proof| {
            let abridged = match &proof[..] {
                [Lemma::Cycle(cycle)] => Some([Lemma::Cycle(walk::without_runs(cycle))]),
                _ => None,
            };
            let abridged = abridged.and_then(|proof| verifier.confirm_proof(&proof));
            abridged.or_else(|| verifier.confirm_proof(proof))
        });
        for violation in flaws.chain(proofs) {
            match violation {
                Some(violation) => findings.add(vec![violation]),
                None => {
                    let why = "the verifier rejected a witness, which is a bug in the checker";
                    findings.undecided = Some(why.to_owned());
                }
            }
        }
    }

    fn blind_spots(&self, unobserved: usize) -> Vec<String> {
        let Evidence { unseen_writes, acknowledged_writes, .. } = self.evidence;

        let mut spots = vec![
            "Only reads by key are judged, so anomalies of predicates cannot show.".to_owned(),
        ];
        if unseen_writes > 0 {
            spots.push(format!(
                "No read returned {unseen_writes} of {acknowledged_writes} acknowledged writes, so \
                 the loss of one may not show."
            ));
        }
        if unobserved > 0 {
            spots.push(format!(
                "Transactions of unknown outcome that no read proves committed ({unobserved}) are \
                 taken to have aborted."
            ));
        }
        if self.model == Model::RwRegister {
            spots.push(HIDDEN_WRITE_ORDER.to_owned());
        }
        if !self.level.reads_one_state() {
            spots.push(READS_OF_ANY_AGE.to_owned());
        }
        spots
    }
}
