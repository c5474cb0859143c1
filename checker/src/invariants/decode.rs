//! Turns operations into calls, and refuses an operation that does not fit the model.

use std::slice;

use super::call::{Call, Verb};
use crate::{
    Error, History, Model,
    history::{Clock, Outcome, ValueId, Values},
};

/// What is wrong with an operation, worded to follow "op 7".
type Defect = &'static str;

/// The operation types of a model.
fn vocabulary(model: Model) -> &'static [(&'static str, Verb)] {
    use Verb::*;
    match model {
        Model::Set | Model::SetFull => &[("add", Write), ("broadcast", Write), ("read", Read)],
        Model::Bank => &[("transfer", Write), ("read", Read)],
        Model::Counter => &[("inc", Write), ("add", Write), ("read", Read)],
        Model::Ledger => &[("credit", Write), ("debit", Write), ("balance", Read), ("read", Read)],
        Model::Queue => &[("enqueue", Write), ("dequeue", Dequeue), ("drain", Drain)],
        Model::Log => &[("append", Write), ("read", Read)],
        Model::Watch => &[("write", Write), ("watch", Read)],
        Model::Membership => &[("join", Write), ("leave", Leave), ("view", Read)],
        Model::Session => &[("write", Write), ("put", Write), ("read", Read), ("get", Read)],
        Model::Kv => &[
            ("get", Read),
            ("put", Write),
            ("append", Append),
            ("delete", Write),
            ("read", Read),
            ("write", Write),
        ],
        _ => &[("read", Read), ("write", Write), ("cas", Write)],
    }
}

/// The most calls that an operation can give.
pub(super) fn call_count(history: &History, model: Model, row: usize) -> usize {
    match model {
        Model::LongFork => history.values.as_list(steps_of(history, row)).map_or(1, <[_]>::len),
        _ => 1,
    }
}

/// Leaves out what says nothing. Failed changes stay, to explain a read that saw one.
pub(super) fn decode<'h>(
    history: &'h History,
    model: Model,
    rows: &[u32],
) -> Result<Vec<Call<'h>>, Error> {
    let mut calls = Vec::with_capacity(rows.len());
    for row in rows.iter().map(|&row| row as usize) {
        let malformed = |defect| history.malformed(row, defect);
        if model == Model::LongFork {
            decode_steps(history, row, &mut calls).map_err(malformed)?;
            continue;
        }
        let name = history.values.as_text(history.op_type[row]);
        let known = vocabulary(model);
        let Some(&(name, verb)) = known.iter().find(|(known, _)| Some(*known) == name) else {
            let names = Vec::from_iter(known.iter().map(|(name, _)| *name)).join(", ");
            let found = history.values.to_json(history.op_type[row]);
            return Err(history.malformed(row, format!("is a {found}, but {model} has: {names}")));
        };
        let mut call = blank(history, row, verb);
        if call.is_change() {
            decode_change(history, model, name, &mut call).map_err(malformed)?;
        } else if call.is_observation() {
            decode_observation(history, model, &mut call).map_err(malformed)?;
        } else if verb == Verb::Read || call.outcome == Outcome::Failed {
            continue;
        }
        if model == Model::Kv && history.values.as_text(call.value) == Some("") {
            call.value = ValueId::NULL;
        }
        calls.push(call);
    }
    match model {
        Model::Kv => require_strings(history, &calls)?,
        Model::Ledger => {
            let defect = "reuses an idempotency id for another amount than";
            require_agreement(history, &calls, defect, |call| (call.value, call.number))?;
        }
        Model::LongFork => {
            let defect = "writes a key that may be written only once, with another value than";
            require_agreement(history, &calls, defect, |call| (call.key, call.value))?;
        }
        _ => {}
    }
    Ok(calls)
}

fn blank(history: &History, row: usize, verb: Verb) -> Call<'_> {
    let outcome = history.outcome[row];
    Call {
        row,
        verb,
        outcome,
        start: history.invoke_ts[row],
        end: history.complete_ts[row].filter(|_| outcome != Outcome::Unknown).unwrap_or(u64::MAX),
        key: history.key[row],
        node: history.node_seen[row],
        value: ValueId::NULL,
        items: &[],
        number: None,
        expected: None,
    }
}

fn decode_change(
    history: &History,
    model: Model,
    name: &str,
    call: &mut Call,
) -> Result<(), Defect> {
    let (values, succeeded) = (&history.values, call.outcome == Outcome::Ok);
    let (mut input, mut output) = (history.input[call.row], history.output[call.row]);
    // A Jepsen completion repeats the arguments, or supplies them late.
    let is_jepsen = history.clock == Clock::Positions;
    if is_jepsen && input == ValueId::NULL && !["inc", "cas"].contains(&name) {
        input = output;
    }
    if is_jepsen && output == input && name != "cas" {
        output = ValueId::NULL;
    }
    call.value = input;
    match model {
        Model::Kv if name == "delete" => call.value = ValueId::NULL,
        Model::Counter if name == "inc" && input == ValueId::NULL => call.number = Some(1),
        Model::Counter => call.number = Some(values.as_i64(input).ok_or("must add an integer")?),
        Model::Ledger => {
            let shape = "needs an input of {\"id\": id, \"amount\": integer} or [id, amount]";
            let named = || Some([values.field(input, "id")?, values.field(input, "amount")?]);
            let entry = values.as_pair(input).or_else(named);
            let [id, amount] = entry.filter(|[id, _]| *id != ValueId::NULL).ok_or(shape)?;
            let sign = if name == "debit" { -1 } else { 1 };
            let amount = values.as_i64(amount).and_then(|amount| amount.checked_mul(sign));
            (call.value, call.number) = (id, Some(amount.ok_or(shape)?));
        }
        Model::Queue if input == ValueId::NULL => {
            return Err("enqueues null, which stands for an empty queue");
        }
        Model::Log | Model::Watch => call.number = offset(values, output)?,
        Model::Session if succeeded => {
            // A bare number in the input is the value, which need not rise with the version.
            let reported = if is_jepsen { values.field(input, "version") } else { None };
            let version = version(values, reported.unwrap_or(output))?;
            call.number = Some(version.ok_or("is a write that returns no version")?);
        }
        Model::Membership if input == ValueId::NULL && call.node == ValueId::NULL => {
            return Err("names no member, in its input or its node_seen");
        }
        Model::Membership if input == ValueId::NULL => call.value = call.node,
        _ if name == "cas" => {
            let [old, new] = values.as_pair(input).ok_or("is a cas, so needs [old, new]")?;
            (call.expected, call.value) = (Some(old), new);
            match output {
                ValueId::FALSE if succeeded => call.outcome = Outcome::Failed,
                ValueId::TRUE => {}
                _ if succeeded => return Err("is a cas, so must return true or false"),
                _ => {}
            }
        }
        _ => {}
    }
    Ok(())
}

fn decode_observation<'h>(
    history: &'h History,
    model: Model,
    call: &mut Call<'h>,
) -> Result<(), Defect> {
    let (values, output) = (&history.values, history.output[call.row]);
    call.value = output;
    match model {
        Model::Bank => return accounts(values, output).map(drop),
        Model::Session => call.number = version(values, output)?,
        Model::Log | Model::Watch => call.number = offset(values, history.input[call.row])?,
        _ => {}
    }
    match model {
        _ if output == ValueId::NULL => {}
        Model::Counter | Model::Ledger => {
            call.number = Some(values.as_i64(output).ok_or("must return an integer")?);
        }
        Model::Queue if call.verb == Verb::Dequeue => {
            call.items = slice::from_ref(&history.output[call.row]);
        }
        Model::Set
        | Model::SetFull
        | Model::Queue
        | Model::Log
        | Model::Watch
        | Model::Membership => {
            call.items = values.as_list(output).ok_or("must return a list")?;
        }
        _ => {}
    }
    Ok(())
}

fn steps_of(history: &History, row: usize) -> ValueId {
    let is_write = history.values.as_text(history.op_type[row]) == Some("write");
    let answer = Some(history.output[row]).filter(|output| !is_write && *output != ValueId::NULL);
    answer.unwrap_or(history.input[row])
}

/// Gives one call for each step of a long-fork transaction.
fn decode_steps<'h>(
    history: &'h History,
    row: usize,
    calls: &mut Vec<Call<'h>>,
) -> Result<(), Defect> {
    let shape = "must be one [\"w\", key, value], or any number of [\"r\", key, value], in a list";
    let (values, steps) = (&history.values, steps_of(history, row));
    let name = values.as_text(history.op_type[row]);
    let is_bare_value = steps != ValueId::NULL && values.as_list(steps).is_none();
    if name == Some("write") && history.key[row] != ValueId::NULL && is_bare_value {
        calls.push(Call { value: steps, ..blank(history, row, Verb::Write) });
        return Ok(());
    }
    let succeeded = history.outcome[row] == Outcome::Ok;
    if name == Some("read") && !succeeded {
        return Ok(());
    }
    let steps = values.as_list(steps).ok_or(shape)?;
    for &step in steps {
        let Some([function, key, value]) = values.as_list(step) else { return Err(shape) };
        let is_set = *value != ValueId::NULL;
        let (verb, items) = match values.as_text(*function) {
            Some("w" | "write") if steps.len() == 1 && is_set => (Verb::Write, &[][..]),
            Some("r" | "read") if !succeeded => continue,
            Some("r" | "read") if history.output[row] == ValueId::NULL => {
                return Err("is a read with no output");
            }
            Some("r" | "read") => (Verb::Read, if is_set { slice::from_ref(value) } else { &[] }),
            _ => return Err(shape),
        };
        calls.push(Call { key: *key, value: *value, items, ..blank(history, row, verb) });
    }
    Ok(())
}

fn offset(values: &Values, id: ValueId) -> Result<Option<i64>, Defect> {
    match values.as_i64(id) {
        Some(offset) if offset >= 0 => Ok(Some(offset)),
        _ if id == ValueId::NULL => Ok(None),
        _ => Err("has an offset that is neither null nor an integer from 0 up"),
    }
}

fn version(values: &Values, output: ValueId) -> Result<Option<i64>, Defect> {
    let paired = || values.as_pair(output).map(|[_, version]| version);
    match values.field(output, "version").or_else(paired).unwrap_or(output) {
        ValueId::NULL => Ok(None),
        version => values.as_i64(version).map(Some).ok_or(
            "must return an integer version: bare, as [value, version] or as {\"version\": n}",
        ),
    }
}

/// The accounts of a bank read with their balances, in one order for all reads.
pub(super) fn accounts(values: &Values, read: ValueId) -> Result<Vec<[ValueId; 2]>, Defect> {
    let numbered = |balances: &[ValueId]| {
        let numbers = (0..).map_while(ValueId::of_small);
        numbers.zip(balances).map(|(account, &balance)| [account, balance]).collect()
    };
    let named = values.as_map(read).map(<[_]>::to_vec);
    let mut accounts = named
        .or_else(|| values.as_list(read).map(numbered))
        .ok_or("must return a map or a list of balances")?;
    accounts.sort_unstable();
    let fits = |balance| balance == ValueId::NULL || values.as_i64(balance).is_some();
    let all_fit = accounts.iter().all(|&[_, balance]| fits(balance));
    all_fit.then_some(accounts).ok_or("returns a balance that is not an integer")
}

fn require_strings(history: &History, calls: &[Call]) -> Result<(), Error> {
    let is_odd =
        |call: &&Call| call.value != ValueId::NULL && history.values.as_text(call.value).is_none();
    match calls.iter().find(is_odd) {
        Some(call) if calls.iter().any(|call| call.verb == Verb::Append) => {
            Err(history.malformed(call.row, "needs a string, as its key is appended to"))
        }
        _ => Ok(()),
    }
}

/// Changes with the same identity must be retries of each other.
fn require_agreement<T: PartialEq>(
    history: &History,
    calls: &[Call],
    defect: Defect,
    identity_and_content: fn(&Call) -> (ValueId, T),
) -> Result<(), Error> {
    let mut first_by_identity = foldhash::HashMap::default();
    for call in calls.iter().filter(|call| call.is_possible_change()) {
        let (identity, content) = identity_and_content(call);
        let first = *first_by_identity.entry(identity).or_insert(call);
        if identity_and_content(first).1 != content {
            let line = history.line[first.row];
            return Err(history.malformed(call.row, format_args!("{defect} line {line}")));
        }
    }
    Ok(())
}
