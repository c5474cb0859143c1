//! Isolation levels of list-append and rw-register transactions.

use crate::{Consistency, Error, History, Model, budget::Budget, report::Findings};

pub(crate) fn check(
    _: &History,
    model: Model,
    _: Consistency,
    _: &Budget,
) -> Result<Findings, Error> {
    Ok(Findings { undecided: Some(format!("{model} has no checker")), ..Findings::default() })
}
