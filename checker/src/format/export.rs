//! Writes a history as Jepsen's EDN, so that another checker can give a second opinion.

use std::{
    fmt,
    io::{self, Write},
};

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::STEPS;
use crate::{
    History, Operation,
    history::{
        Clock, Order, Outcome,
        words::{READS, REFUSABLE, UPDATES},
    },
};

pub(crate) fn write_edn(history: &History, out: &mut dyn Write) -> io::Result<()> {
    // Equal times are concurrent, so at a tie the invocations go first. An unknown outcome can be
    // noted at any time, and is noted at once.
    let mut events = Vec::with_capacity(2 * history.len());
    for (row, &start) in history.invoke_ts.iter().enumerate() {
        let end = history.complete_ts[row].filter(|_| history.outcome[row] != Outcome::Unknown);
        events.extend([(start, false, row), (end.unwrap_or(start), true, row)]);
    }
    events.sort_unstable();

    // Only `jepsen.independent` takes tuples apart, so a single key goes without.
    let has_tuples = history.key.iter().any(|key| *key != history.key[0]);
    let mut processes = Processes::default();
    let (mut process_of, mut index) = (vec![0; history.len()], 0);
    for (time, completes, row) in events {
        let operation = history.operation(row);
        let succeeded = completes && history.outcome[row] == Outcome::Ok;
        let (kind, value) = match history.outcome[row] {
            _ if !completes => ("invoke", &operation.input),
            Outcome::Unknown => ("info", &operation.input),
            Outcome::Failed => ("fail", &operation.input),
            Outcome::Ok if is_refused(&operation) => ("fail", &operation.input),
            Outcome::Ok if echoes(&operation, history.clock) => ("ok", &operation.input),
            Outcome::Ok => ("ok", &operation.output),
        };
        if !completes {
            process_of[row] = processes.begin(operation.process_id);
        } else if kind != "info" {
            processes.busy.remove(&process_of[row]);
        }
        // An invocation that was never recorded would claim an order in real time.
        if !completes && history.order != Order::RealTime {
            continue;
        }

        write!(out, "{{:index {index}, :time {time}, :type :{kind}")?;
        index += 1;
        if history.order != Order::None {
            write!(out, ", :process {}", process_of[row])?;
        }
        let function = Some(&*operation.op_type).filter(|name| !name.is_empty());
        write!(out, ", :f {}", Keyword(function.unwrap_or("txn")))?;
        if !operation.key.is_null() {
            write!(out, ", :key {}", Edn(&operation.key))?;
        }
        match has_tuples {
            true => write!(out, ", :value [{} {}]", Edn(&operation.key), Edn(value))?,
            false => write!(out, ", :value {}", Edn(value))?,
        }
        if operation.node_seen.is_some() {
            write!(out, ", :node {}", Edn(&history.values.to_json(history.node_seen[row])))?;
        }
        if let Some(error) = operation.error.as_deref().filter(|_| completes) {
            write!(out, ", :error {}", Value::from(error))?;
        }

        // What `notes::Notes` reads.
        write!(out, ", :landfall {{:session {}", operation.process_id)?;
        if history.clock == Clock::Nanoseconds {
            write!(out, " :ns {time}")?;
        }
        if has_tuples {
            write!(out, " :tuple true")?;
        }
        if succeeded && (kind != "ok" || *value != operation.output) {
            write!(out, " :output {}", Edn(&operation.output))?;
        }
        writeln!(out, "}}}}")?;
    }
    out.flush()
}

fn is_refused(operation: &Operation) -> bool {
    operation.output == false && REFUSABLE.contains(&&*operation.op_type)
}

/// Where nothing was read, Jepsen repeats the arguments, and its checkers take them from there.
fn echoes(operation: &Operation, clock: Clock) -> bool {
    let name = &*operation.op_type;
    let mut steps = operation.input.as_array().into_iter().flatten();
    if UPDATES.contains(&name) || REFUSABLE.contains(&name) {
        // A client of Jepsen may report its arguments only on completion.
        return clock == Clock::Nanoseconds || !operation.input.is_null();
    }
    operation.output.is_null()
        && !READS.contains(&name)
        && !steps.any(|step| step[0] == "r" || step[0] == "read")
}

/// Jepsen's processes do one thing at a time, and end with an unknown outcome. A recorded process
/// that goes on regardless continues under a new number.
#[derive(Default)]
struct Processes {
    current: HashMap<u64, usize>,
    busy: HashSet<usize>,
    count: usize,
}

impl Processes {
    fn begin(&mut self, recorded: u64) -> usize {
        let idle = self.current.get(&recorded).copied().filter(|known| !self.busy.contains(known));
        let process = idle.unwrap_or(self.count);
        self.count += usize::from(idle.is_none());
        self.current.insert(recorded, process);
        self.busy.insert(process);
        process
    }
}

/// A name as a keyword, or as a string if no keyword can hold it.
struct Keyword<'a>(&'a str);

impl fmt::Display for Keyword<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = self.0.starts_with(|first: char| first.is_ascii_alphabetic())
            && self.0.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if is_plain { write!(f, ":{}", self.0) } else { Value::from(self.0).fmt(f) }
    }
}

struct Edn<'a>(&'a Value);

impl fmt::Display for Edn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = |position| if position == 0 { "" } else { " " };
        match self.0 {
            Value::Null => f.write_str("nil"),
            Value::Array(items) => {
                f.write_str("[")?;
                for (position, item) in items.iter().enumerate() {
                    match item.as_str() {
                        Some(step) if position == 0 && STEPS.contains(&step) => {
                            Keyword(step).fmt(f)
                        }
                        _ => write!(f, "{}{}", gap(position), Edn(item)),
                    }?;
                }
                f.write_str("]")
            }
            Value::Object(entries) => {
                f.write_str("{")?;
                for (position, (name, item)) in entries.iter().enumerate() {
                    // JSON has only strings for names, where Jepsen has numbers and keywords.
                    match name.parse::<u32>() {
                        Ok(number) if number.to_string() == *name => {
                            write!(f, "{}{name}", gap(position))
                        }
                        _ => write!(f, "{}{}", gap(position), Keyword(name)),
                    }?;
                    write!(f, " {}", Edn(item))?;
                }
                f.write_str("}")
            }
            // Booleans, numbers and strings are written as in JSON.
            scalar => scalar.fmt(f),
        }
    }
}
