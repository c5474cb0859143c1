//! The `[key value]` tuples of `jepsen.independent`, which a file does not declare.

use crate::{
    Error, History,
    history::{Items, Outcome, ValueId, Values},
};

/// Moves each tuple's key to where the checkers look for it, if the history has tuples.
pub(super) fn split(history: &mut History) -> Result<(), Error> {
    let [read, cas] = ["read", "cas"].map(|name| history.values.add_text(name));
    if !has_tuples(history, read, cas)? || reads_plain_lists(history, read) {
        return Ok(());
    }
    for row in 0..history.len() {
        let values = &mut history.values;
        let [key, input] = values.as_pair(history.input[row]).unwrap_or_default();
        let output = match values.as_pair(history.output[row]) {
            Some([same, result]) if same == key => result,
            _ if history.outcome[row] == Outcome::Ok && history.op_type[row] == read => {
                let cause = "this read of a [key value] tuple does not complete with the same key";
                return Err(Error::malformed(history.line[row], cause));
            }
            _ => history.output[row],
        };
        // A transaction has keys of its own, which differ from tuple to tuple.
        (history.key[row], history.input[row], history.output[row]) =
            match scoped(values, key, input) {
                Some(steps) => {
                    (ValueId::NULL, steps, scoped(values, key, output).unwrap_or(output))
                }
                None => (key, input, output),
            };
    }
    Ok(())
}

/// All inputs must be pairs, and one must show that they are not plain values: it is `[key nil]`, a
/// cas of `[key [old new]]` or a transaction `[key [[...]]]`, or its `:key` repeats its first half.
fn has_tuples(history: &History, read: ValueId, cas: ValueId) -> Result<bool, Error> {
    let values = &history.values;
    let is_list = |value| values.as_list(value).is_some();
    let (mut has_sign, mut has_keyed_read, mut first_non_tuple) = (false, false, None);
    for (row, &input) in history.input.iter().enumerate() {
        let Some([key, value]) = values.as_pair(input) else {
            first_non_tuple.get_or_insert(row);
            continue;
        };
        let is_nested = |items: &[ValueId]| {
            history.op_type[row] == cas || items.first().copied().is_some_and(is_list)
        };
        has_keyed_read |=
            history.op_type[row] == read && key != ValueId::NULL && value == ValueId::NULL;
        has_sign |= first_non_tuple.is_none()
            && key != ValueId::NULL
            && (value == ValueId::NULL
                || key == history.key[row]
                || !is_list(key) && values.as_list(value).is_some_and(is_nested));
    }
    match first_non_tuple {
        // To take such a history as plain would merge its keys, and blame the system for that.
        Some(row) if has_keyed_read => Err(Error::malformed(
            history.line[row],
            "this value is not a [key value] tuple, though reads elsewhere are invoked with one",
        )),
        non_tuple => Ok(has_sign && non_tuple.is_none()),
    }
}

/// If most reads return a list that is no pair, they read a collection of pairs, not tuples.
fn reads_plain_lists(history: &History, read: ValueId) -> bool {
    let reads = (0..history.len())
        .filter(|&row| history.op_type[row] == read && history.outcome[row] == Outcome::Ok);
    let vote = |row: usize| match history.values.as_list(history.output[row]) {
        Some(items) if items.len() != 2 => 1,
        _ => -1,
    };
    reads.map(vote).sum::<i64>() > 0
}

/// A transaction's steps, each key `k` turned into `[scope k]`. `None` if it is no transaction.
fn scoped(values: &mut Values, scope: ValueId, transaction: ValueId) -> Option<ValueId> {
    let steps = Items::from_slice(values.as_list(transaction).filter(|steps| !steps.is_empty())?);
    let mut scoped_steps = Items::new();
    for step in steps {
        let &[verb, key, value] = values.as_list(step)? else { return None };
        values.as_text(verb).filter(|verb| super::STEPS.contains(verb))?;
        let key = values.add_list(&[scope, key]);
        scoped_steps.push(values.add_list(&[verb, key, value]));
    }
    Some(values.add_list(&scoped_steps))
}
