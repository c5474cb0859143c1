//! Gathers what a rule finds, key by key, and lets only verified claims through.

use foldhash::HashMap;
use indexmap::IndexMap;

use super::{call::Call, claim::Claim, explain::explain, rules::Rule, verify::confirms};
use crate::{
    History,
    budget::{Budget, Limit, Meter},
    history::{Outcome, ValueId, Values},
    options::Bank,
    report::{Findings, Score, VIOLATIONS_SHOWN},
};

pub(super) struct Context<'h> {
    pub history: &'h History,
    pub values: &'h Values,
    pub bank: Bank,
    /// What is left beside the calls of the current key.
    pub meter: Meter,
    findings: Findings,
    claims_by_anomaly: HashMap<&'static str, usize>,
    blind_spots: IndexMap<&'static str, usize>,
    untested: Option<&'static str>,
    key: ValueId,
    is_key_decided: bool,
    /// Operations that say something, whether or not they got a verdict.
    relevant: usize,
}

impl<'h> Context<'h> {
    pub fn new(history: &'h History, bank: Bank, budget: Budget) -> Self {
        Self {
            history,
            values: &history.values,
            bank,
            meter: Meter::new(budget, usize::MAX),
            findings: Findings::default(),
            claims_by_anomaly: HashMap::default(),
            blind_spots: IndexMap::new(),
            untested: None,
            key: ValueId::NULL,
            is_key_decided: true,
            relevant: 0,
        }
    }

    /// Judges the calls of one key.
    pub fn apply(&mut self, rule: &Rule, calls: &[Call], budget: Budget) {
        let operations = calls.chunk_by(|a, b| a.row == b.row).map(|steps| steps[0].outcome);
        let count = operations.filter(|outcome| *outcome != Outcome::Failed).count();
        self.relevant += count;
        let Some(answered) = calls.iter().find(|call| call.outcome == Outcome::Ok) else { return };
        let has_one_key = calls.iter().all(|call| call.key == answered.key);
        self.key = if has_one_key { answered.key } else { ValueId::NULL };
        self.meter = Meter::new(budget, usize::MAX);
        self.is_key_decided = true;
        match budget.check_time().and_then(|()| (rule.judge)(self, calls)) {
            Ok(()) if self.is_key_decided => self.findings.checked += count,
            Ok(()) => {}
            Err(limit) => self.findings.undecided = Some(limit.to_string()),
        }
    }

    /// Leaves a key of `rows` operations unjudged.
    pub fn give_up(&mut self, rows: usize, limit: Limit) {
        self.relevant += rows;
        self.findings.undecided = Some(limit.to_string());
    }

    /// Counts steps of work, and reads the clock once enough have added up.
    pub fn spend(&self, steps: usize) -> Result<(), Limit> {
        self.meter.spend(steps + 1)
    }

    pub fn report(&mut self, calls: &[Call], claim: Claim) {
        let made = self.claims_by_anomaly.entry(claim.anomaly()).or_default();
        *made += 1;
        // Verifying takes a pass over the key, so only what can be shown is verified.
        if *made > VIOLATIONS_SHOWN {
            return;
        }
        if confirms(self.history, calls, &claim) {
            let violation = explain(self.history, &claim);
            let score = Score::new([], violation.operations.len());
            self.findings.add(vec![(score, violation)]);
        } else {
            let anomaly = claim.anomaly();
            self.undecided(&format!("a bug in Landfall left a suspected {anomaly} unconfirmed"));
        }
    }

    /// Withholds `valid`, because the rule had too little to go on for this key.
    pub fn undecided(&mut self, why: &str) {
        self.is_key_decided = false;
        self.findings.leave_undecided(why, self.history, self.key);
    }

    /// Notes that this key gave the rule nothing to compare, which is harmless if another did.
    pub fn untested(&mut self, why: &'static str) {
        self.is_key_decided = false;
        self.untested = Some(why);
        self.count_unseen("Keys with nothing to compare", 1);
    }

    /// Adds to a count of things that the rule could not see.
    pub fn count_unseen(&mut self, what: &'static str, count: usize) {
        if count > 0 {
            *self.blind_spots.entry(what).or_default() += count;
        }
    }

    pub fn finish(self, rule: &Rule) -> Findings {
        let counted = self.blind_spots.iter().map(|(what, count)| format!("{what}: {count}."));
        let is_untested = self.findings.checked == 0 && self.findings.violations.is_empty();
        let untested = self.untested.unwrap_or("no operation is known to have succeeded");
        let untested = is_untested.then(|| untested.to_owned());
        Findings {
            undecided: self.findings.undecided.or(untested),
            ignored: self.history.len() - self.relevant,
            blind_spots: [rule.blind_spot.to_owned()].into_iter().chain(counted).collect(),
            ..self.findings
        }
    }
}
