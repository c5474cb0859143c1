//! Rules that need no search for an order.

use crate::{Consistency, Error, History, Model, budget::Budget, report::Findings};

pub(crate) fn check(
    _: &History,
    model: Model,
    _: Option<Consistency>,
    _: &Budget,
) -> Result<Findings, Error> {
    Ok(Findings { undecided: Some(format!("{model} has no checker")), ..Findings::default() })
}
