//! Linearizability of read, write and cas registers, one per key.

mod call;
mod chains;
mod explain;
mod reads;
mod verify;
mod witness;

use call::{Action, Flow, Register};
use witness::Witness;

use crate::{
    Error, History,
    budget::Budget,
    options::Preference,
    report::{Findings, Merit},
};

pub(crate) fn check(
    history: &History,
    preference: Option<&Preference>,
    budget: &Budget,
) -> Result<Findings, Error> {
    let mut findings = Findings::default();
    for rows in history.rows_by_key() {
        let register = Register::decode(history, &rows)?;
        let calls = &register.calls;
        findings.ignored += rows.len() - calls.len();
        let flow = Flow::new(calls, register.values.len());
        let rank = |call: &call::Call| {
            preference.map_or(0, |rank| rank(&history.operation(call.row as usize)))
        };
        let ranks: Vec<u32> = calls.iter().map(rank).collect();
        let mut found = reads::stale(&flow, &|index| ranks[index as usize]);
        let unwritten = reads::unwritten(&flow).next();
        found.extend(unwritten.map(|reader| (Merit::default(), Witness::Unwritten { reader })));
        let unique = flow.has_unique_values();
        if found.is_empty() && unique {
            found.extend(chains::conflicts(&flow).into_iter().map(|w| (Merit::default(), w)));
        }
        let mismatches = calls.iter().any(|call| matches!(call.action, Action::Mismatch(_)));
        if found.is_empty() && (mismatches || !unique) {
            findings.undecided = Some("repeated values and cas mismatches need a search".into());
        } else if calls.iter().any(|call| call.required) {
            findings.checked += calls.len();
        }
        let narrator = explain::Narrator { history, register: &register, flow: &flow };
        for (merit, witness) in found {
            match verify::confirms(calls, &witness.core(), budget) {
                Ok(true) => findings.violations.push((merit, narrator.violation(&witness, false))),
                Ok(false) => findings.undecided = Some("a witness was not confirmed".into()),
                Err(limit) => findings.undecided = Some(limit.to_string()),
            }
        }
    }
    Ok(findings)
}
