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
    history::{Outcome, ValueId},
};

/// Operations whose output of `false` is a refusal.
const REFUSABLE: [&str; 6] = ["cas", "acquire", "lock", "release", "unlock", "renew"];
/// Operations whose output of null is a result.
const READING: [&str; 6] = ["read", "get", "dequeue", "drain", "balance", "view"];

pub(crate) fn write_edn(history: &History, out: &mut dyn Write) -> io::Result<()> {
    // Equal times are concurrent, so at a tie the invocations go first. An unknown outcome can be
    // noted at any time, and is noted at once.
    let mut events = Vec::with_capacity(2 * history.len());
    for (row, &start) in history.invoke_ts.iter().enumerate() {
        let end = history.complete_ts[row].filter(|_| history.outcome[row] != Outcome::Unknown);
        events.extend([(start, false, row), (end.unwrap_or(start), true, row)]);
    }
    events.sort_unstable();

    let is_keyed = history.key.iter().any(|key| *key != ValueId::NULL);
    let mut processes = Processes::default();
    let mut process_of = vec![0; history.len()];
    for (index, (time, completes, row)) in events.into_iter().enumerate() {
        let operation = history.operation(row);
        let is_refused = operation.output == false && REFUSABLE.contains(&&*operation.op_type);
        let (kind, value) = match history.outcome[row] {
            _ if !completes => ("invoke", &operation.input),
            Outcome::Unknown => ("info", &operation.input),
            Outcome::Failed => ("fail", &operation.input),
            Outcome::Ok if is_refused => ("fail", &operation.input),
            Outcome::Ok if echoes(&operation) => ("ok", &operation.input),
            Outcome::Ok => ("ok", &operation.output),
        };
        if !completes {
            process_of[row] = processes.begin(operation.process_id);
        } else if kind != "info" {
            processes.busy.remove(&process_of[row]);
        }

        let (process, value) = (process_of[row], Edn(value));
        let function =
            Keyword(Some(&*operation.op_type).filter(|f| !f.is_empty()).unwrap_or("txn"));
        write!(
            out,
            "{{:index {index}, :time {time}, :type :{kind}, :process {process}, :f {function}"
        )?;
        match is_keyed {
            true => write!(out, ", :key {0}, :value [{0} {value}]", Edn(&operation.key))?,
            false => write!(out, ", :value {value}")?,
        }
        let error = operation.error.filter(|_| completes);
        for (name, text) in [("node", operation.node_seen), ("error", error)] {
            if let Some(text) = text {
                write!(out, ", :{name} {}", Value::from(text))?;
            }
        }
        writeln!(out, "}}")?;
    }
    out.flush()
}

/// Where there is no result to tell, Jepsen repeats the arguments.
fn echoes(operation: &Operation) -> bool {
    let mut steps = operation.input.as_array().into_iter().flatten();
    let reads = READING.contains(&&*operation.op_type)
        || steps.any(|step| step[0] == "r" || step[0] == "read");
    operation.op_type == "cas" || operation.output.is_null() && !reads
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
