//! Rules that need no search for an order.
//!
//! A rule looks at the calls of one key and makes claims. Each is verified, then explained.

mod call;
mod claim;
mod context;
mod decode;
mod explain;
mod rules;
mod verify;

use call::Call;
use context::Context;

use crate::{Consistency, Error, History, Model, budget::Budget, options::Bank, report::Findings};

/// An upper estimate of a decoded call, with its share of a rule's tables.
const BYTES_PER_CALL: usize = size_of::<Call>() + 160;

pub(crate) fn check(
    history: &History,
    model: Model,
    level: Option<Consistency>,
    bank: Bank,
    budget: &Budget,
) -> Result<Findings, Error> {
    let rule = rules::choose(model, level)?;
    let groups = match model {
        // Its reads span keys.
        Model::LongFork => vec![(0..history.len() as u32).collect()],
        _ => history.rows_by_key(),
    };
    let mut context = Context::new(history, bank, *budget);
    for rows in groups {
        let count = rows.iter().map(|&row| decode::call_count(history, model, row as usize));
        match budget.reserve(count.sum::<usize>() * BYTES_PER_CALL) {
            Ok(left) => context.apply(&rule, &decode::decode(history, model, &rows)?, left),
            Err(limit) => context.give_up(rows.len(), limit),
        }
    }
    Ok(context.finish(&rule))
}
