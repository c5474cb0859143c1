//! Judges one key, and reports only the violations that the verifier confirms.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    call::{Action, Call, Flow, Register},
    chains,
    explain::Explainer,
    reads,
    search::{self, Effort},
    shortage, verify,
    witness::{Rated, Witness},
};
use crate::{
    History,
    budget::Budget,
    linearizability::keys::{Undecided, Verdict, Violations},
    options::Preference,
    report::Score,
};

/// How many reads of unwritten values are examined for their cause.
const UNWRITTEN_EXAMINED: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct RegisterJudge<'a> {
    pub history: &'a History,
    pub register: &'a Register,
    pub preference: Option<&'a Preference>,
    pub budget: &'a Budget,
}

impl RegisterJudge<'_> {
    /// Returns `None` if only a search can tell.
    pub fn without_search(&self) -> Result<Option<Violations>, Undecided> {
        self.budget.check_time()?;
        let flow = self.flow(&self.register.calls);
        let conflicts = self.register.has_unique_values().then(|| chains::conflicts(&flow));
        if conflicts.as_ref().is_some_and(Vec::is_empty) {
            return Ok((!self.has_mismatches()).then(Vec::new));
        }
        self.budget.check_time()?;
        let mut found = self.wrong_reads(&flow);
        if found.is_empty() {
            found.extend(conflicts.into_iter().flatten().map(|witness| self.rate(witness)));
        }
        if found.is_empty() {
            found.extend(shortage::find(&flow).map(|found| self.rate(Witness::Shortage(found))));
        }
        if found.is_empty() { Ok(None) } else { self.confirm(&flow, found).map(Some) }
    }

    pub fn by_search(&self, effort: Effort) -> Verdict {
        let calls = &self.register.calls;
        let conflict = search::conflict(calls, effort, self.budget)?;
        let found = conflict.map(|calls| self.rate(Witness::Conflict(calls)));
        self.confirm(&self.flow(calls), Vec::from_iter(found))
    }

    /// Judges the writes and cas alone, so that stale reads do not mask something worse.
    pub fn apart_from_reads(&self) -> Verdict {
        self.budget.check_time()?;
        let mut calls = self.register.calls.clone();
        for call in &mut calls {
            call.required &= !call.is_read();
        }
        let (flow, is_unique) = (self.flow(&calls), self.register.has_unique_values());
        let mut found = if is_unique { chains::conflicts(&flow) } else { Vec::new() };
        if found.is_empty() && (!is_unique || self.has_mismatches()) {
            let conflict = search::conflict(&calls, Effort::MODEST, self.budget)?;
            found.extend(conflict.map(Witness::Conflict));
        }
        self.confirm(&flow, found.into_iter().map(|witness| self.rate(witness)).collect())
    }

    fn flow<'a>(&self, calls: &'a [Call]) -> Flow<'a> {
        Flow::new(calls, self.register.values.len())
    }

    fn has_mismatches(&self) -> bool {
        self.register.calls.iter().any(|call| matches!(call.action, Action::Mismatch(_)))
    }

    fn explainer<'a>(&'a self, flow: &'a Flow) -> Explainer<'a> {
        Explainer { history: self.history, register: self.register, flow }
    }

    fn rank(&self, index: u32) -> u32 {
        let row = self.register.calls[index as usize].row as usize;
        self.preference.map_or(0, |rank| rank(&self.history.operation(row)))
    }

    fn rate(&self, witness: Witness) -> Rated {
        let core = witness.core();
        (Score::new(core.iter().map(|&index| self.rank(index)), core.len() + 1), witness)
    }

    fn wrong_reads(&self, flow: &Flow) -> Vec<Rated> {
        let mut found = reads::stale(flow, &|_| 0);
        if !found.is_empty() && self.preference.is_some() {
            let ranks: Vec<u32> = (0..flow.calls.len() as u32).map(|i| self.rank(i)).collect();
            found = reads::stale(flow, &|index| ranks[index as usize]);
        }
        let mut readers: Vec<u32> = reads::unwritten(flow).collect();
        readers.sort_by_cached_key(|&reader| Reverse(self.rank(reader)));
        readers.truncate(UNWRITTEN_EXAMINED);
        let (explainer, mut causes) = (self.explainer(flow), BTreeSet::new());
        readers.retain(|&reader| causes.insert(explainer.unwritten_cause(flow.call(reader)).0));
        found.extend(readers.into_iter().map(|reader| self.rate(Witness::Unwritten { reader })));
        found
    }

    fn confirm(&self, flow: &Flow, found: Vec<Rated>) -> Verdict {
        let calls = &self.register.calls;
        let (mut violations, mut unconfirmed) = (Vec::new(), None);
        for (score, witness) in found {
            let core = witness.core();
            let is_proof = match &witness {
                Witness::Shortage(recurrences) => Ok(verify::confirms_shortage(calls, recurrences)),
                _ => verify::confirms(calls, &core, self.budget),
            };
            match is_proof {
                Ok(true) => {
                    let lag_explains = matches!(witness, Witness::Conflict(_))
                        && search::lag_explains(calls, &core, self.budget) == Ok(true);
                    violations
                        .push((score, self.explainer(flow).violation(&witness, lag_explains)));
                }
                Ok(false) => unconfirmed = Some(Undecided::Rejected),
                Err(limit) => unconfirmed = Some(Undecided::Unconfirmed(limit)),
            }
        }
        debug_assert!(!matches!(unconfirmed, Some(Undecided::Rejected)), "a false witness");
        unconfirmed.filter(|_| violations.is_empty()).map_or(Ok(violations), Err)
    }
}
