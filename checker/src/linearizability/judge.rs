//! Judges a history's objects, and reports only the violations that a verifier confirms.

use super::{
    explain::Finding,
    keys::{Round, Undecided, judge_in_rounds},
    machine::{Call, Machine, Object},
    search, verify,
};
use crate::{
    Error, History,
    budget::{Budget, Limit, Meter},
    options::Preference,
    report::Findings,
};

/// An upper estimate of the working memory for each call of an object being judged, search apart.
pub(super) const WORKING_BYTES_PER_CALL: usize = 256;
/// The work allowed in the first round of searches, for an object and for each of its calls.
const WORK_PER_OBJECT: usize = 1 << 22;
const WORK_PER_CALL: usize = 1 << 11;

pub(super) const KEY_BY_KEY: &str = "Keys are judged one by one, and only by what clients saw.";

#[derive(Clone, Copy)]
pub(super) struct Judge<'a> {
    pub history: &'a History,
    pub preference: Option<&'a Preference>,
    pub budget: &'a Budget,
}

impl<'a> Judge<'a> {
    /// Judges the object that `decode` makes of each key's rows.
    pub fn each_key<M: Machine>(
        self,
        decode: impl Fn(&'a History, &[u32]) -> Result<Object<M>, Error>,
        blind_spots: &[&str],
    ) -> Result<Findings, Error> {
        let keys = self.history.rows_by_key();
        let objects = keys.iter().map(|rows| decode(self.history, rows));
        Ok(self.objects(objects.collect::<Result<_, _>>()?, blind_spots))
    }

    pub fn objects<M: Machine>(self, mut objects: Vec<Object<M>>, spots: &[&str]) -> Findings {
        let Self { history, preference, budget } = self;
        objects.retain(|object| !object.calls.is_empty());
        let calls = || objects.iter().flat_map(|object| &object.calls);
        let (count, unknown) = (calls().count(), calls().filter(|call| !call.required).count());
        let mut findings = Findings { ignored: history.len() - count, ..Findings::default() };

        findings.blind_spots.extend([KEY_BY_KEY].iter().chain(spots).map(|&spot| spot.to_owned()));
        if unknown > 0 {
            findings.blind_spots.push(format!(
                "Operations of unknown outcome ({unknown}) may have taken effect at any later \
                 time, or never."
            ));
        }
        if unknown == count {
            return findings;
        }
        let budget = match budget.reserve(count * size_of::<Call<M::Action>>()) {
            Ok(budget) => budget,
            Err(limit) => return Findings { undecided: Some(limit.to_string()), ..findings },
        };
        let verdicts = judge_in_rounds(&objects, &budget, |object, round, share| {
            let share = share.reserve(object.calls.len() * WORKING_BYTES_PER_CALL)?;
            let found = attempt(history, object, round, share)?;
            Ok(found.into_iter().map(|found| found.into_violation(history, preference)).collect())
        });
        for (Object { calls, .. }, verdict) in objects.iter().zip(verdicts) {
            match verdict {
                Ok(violations) => {
                    findings.checked += calls.len();
                    findings.add(violations);
                }
                Err(why) => findings.leave_undecided(why, history, history.key[calls[0].row]),
            }
        }
        findings
    }
}

fn attempt<M: Machine>(
    history: &History,
    object: &Object<M>,
    round: Round,
    budget: Budget,
) -> Result<Vec<Finding>, Undecided> {
    budget.check_time()?;
    let Object { machine, calls } = object;
    let first = WORK_PER_OBJECT + WORK_PER_CALL * calls.len();
    let allowance = match round {
        Round::WithoutSearch => first,
        Round::Search(level) => first.saturating_mul(8usize.saturating_pow(level)),
        Round::Last => usize::MAX,
    };
    if let Some(found) = machine.shortcut(calls, history, &Meter::new(budget, allowance))? {
        return Ok(found);
    }
    if round == Round::WithoutSearch {
        return Err(Limit::Effort.into());
    }
    let Some(claim) = search::conflict(object, &Meter::new(budget, allowance))? else {
        return Ok(Vec::new());
    };
    let meter = Meter::new(budget, allowance);
    verify::accept(machine.verifier_finds_order(claim.to_case(calls, history, &meter)))?;
    Ok(vec![Finding::of_claim(machine, calls, &claim, history)])
}
