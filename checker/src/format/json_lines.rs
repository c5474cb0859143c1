//! Landfall's own format: one JSON object per operation.

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    json,
    source::Source,
    unknown_fields::{Field, KEY, Kind, Slot, UnknownFields},
};
use crate::{
    Error, History,
    budget::Budget,
    history::{
        Builder, Clock, Entry, ValueId, Values,
        words::{READS, says_no_answer},
    },
    operation::FORMAT_VERSION,
};

/// Loosely typed, so that an error can name its field and other recorders' types are accepted.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    format: Value,
    op_id: Value,
    process_id: Value,
    invoke_ts: Value,
    complete_ts: Value,
    op_type: Value,
    key: Value,
    #[serde(deserialize_with = "json::present")]
    input: Option<Value>,
    #[serde(deserialize_with = "json::present")]
    output: Option<Value>,
    error: Value,
    timeout_marker: Value,
    node_seen: Value,
    fault_epoch: Value,
    #[serde(flatten)]
    unknown_fields: Map<String, Value>,
}

const OPTIONAL: [Field; 6] = [
    Field {
        name: "timeout_marker",
        aliases: &["timeout", "timedout", "istimeout", "unknown", "indeterminate"],
        kind: Kind::NoAnswer,
    },
    Field {
        name: "error",
        aliases: &[
            "err",
            "errno",
            "errmsg",
            "errormsg",
            "errormessage",
            "errorcode",
            "exception",
            "fail",
            "failed",
            "failure",
            "aborted",
        ],
        kind: Kind::Failure,
    },
    Field {
        name: "output",
        aliases: &[
            "out", "result", "results", "res", "response", "reply", "return", "returned", "ret",
            "value", "val", "offset",
        ],
        kind: Kind::Data,
    },
    Field {
        name: "input",
        aliases: &[
            "in",
            "arg",
            "args",
            "argument",
            "arguments",
            "param",
            "params",
            "value",
            "val",
            "amount",
            "delta",
            "offset",
            "owner",
        ],
        kind: Kind::Data,
    },
    KEY,
    Field { name: "node_seen", aliases: &[], kind: Kind::Data },
];

pub(super) fn read(source: &mut Source, budget: Budget) -> Result<History, Error> {
    let mut builder = Builder::new(Clock::Nanoseconds, budget);
    let mut ids = (Ids::new("op_id"), Ids::new("process_id"));
    let mut unknown_fields = UnknownFields::new(&OPTIONAL);
    while source.peek()?.is_some() {
        let line = source.line();
        let entry = parse(source.take_line()?).and_then(|fields| {
            fields.note_unknown_fields(line, &mut unknown_fields)?;
            fields.intern(line, &mut ids, builder.values())
        });
        builder.push(entry.map_err(|cause| Error::malformed(line, cause))?)?;
    }
    builder.history.ignored_fields = unknown_fields.finish()?;
    builder.finish()
}

fn parse(text: &[u8]) -> Result<Line, String> {
    if !text.starts_with(b"{") {
        return Err("expected a JSON object".to_owned());
    }
    serde_json::from_slice(text).map_err(|error| match error.is_eof() {
        true => "the line is cut off: each operation must be one whole line".to_owned(),
        false => json::cause(&error),
    })
}

impl Line {
    fn note_unknown_fields(
        &self,
        line: u64,
        unknown_fields: &mut UnknownFields<6>,
    ) -> Result<(), String> {
        if self.unknown_fields.is_empty() {
            return Ok(());
        }
        let name = self.op_type.as_str().unwrap_or_default();
        let is_unknown = self.timeout_marker == true;
        let succeeded = !is_unknown && self.error.is_null();
        let slot = |is_filled| if is_filled { Slot::Filled } else { Slot::Empty };
        let data = |value: &Option<Value>, is_needed| match value {
            None if is_needed => Slot::Lacking,
            _ => slot(value.as_ref().is_some_and(|value| !value.is_null())),
        };
        let needs_input = ["write", "put", "append", "add", "broadcast"].contains(&name);
        let slots = [
            slot(is_unknown),
            slot(!succeeded),
            if succeeded { data(&self.output, READS.contains(&name)) } else { Slot::Unused },
            data(&self.input, needs_input),
            slot(!self.key.is_null()),
            slot(!self.node_seen.is_null()),
        ];
        let mut fields = self.unknown_fields.iter();
        fields.try_for_each(|(name, value)| {
            unknown_fields.note(line, name, &value.to_string(), slots)
        })
    }

    fn intern(
        &self,
        line: u64,
        (op_ids, process_ids): &mut (Ids, Ids),
        values: &mut Values,
    ) -> Result<Entry, String> {
        match optional_integer("format", &self.format)? {
            None | Some(1..=FORMAT_VERSION) => {}
            Some(version) => {
                return Err(format!(
                    "the history has format {version}, but this version of Landfall reads only \
                     format {FORMAT_VERSION}"
                ));
            }
        }
        let (op_id, op_name) = op_ids.number(&self.op_id, values)?;
        Ok(Entry {
            line,
            op_id,
            op_name,
            process_id: process_ids.number(&self.process_id, values)?.0,
            invoke_ts: integer("invoke_ts", &self.invoke_ts)?,
            complete_ts: optional_integer("complete_ts", &self.complete_ts)?,
            timeout_marker: match &self.timeout_marker {
                // To take a write that timed out as a definite failure would blame the system.
                Value::Null
                    if self.error.as_str().is_some_and(says_no_answer)
                        && !matches!(self.op_type.as_str(), Some("read" | "get")) =>
                {
                    return Err(format!(
                        "the error is {}, but `timeout_marker` is missing; set it to true, or to \
                         false if the call surely had no effect",
                        self.error
                    ));
                }
                Value::Null => false,
                Value::Bool(marker) => *marker,
                other => return Err(wrong_type("timeout_marker", "true or false", other)),
            },
            op_type: match &self.op_type {
                Value::String(name) => values.add_text(name),
                other => return Err(wrong_type("op_type", "a string", other)),
            },
            key: values.add_json(&self.key)?,
            input: values.add_json(self.input.as_ref().unwrap_or(&Value::Null))?,
            output: values.add_json(self.output.as_ref().unwrap_or(&Value::Null))?,
            error: values.add_json(&self.error)?,
            node_seen: values.add_json(&self.node_seen)?,
            fault_epoch: values.add_json(&self.fault_epoch)?,
        })
    }
}

/// One field's ids: numbers, or, if the first is a name, names numbered as they appear.
struct Ids {
    field: &'static str,
    are_names: Option<bool>,
    numbers: HashMap<ValueId, u64>,
}

impl Ids {
    fn new(field: &'static str) -> Self {
        Self { field, are_names: None, numbers: HashMap::default() }
    }

    /// Returns the number, and the name or null.
    fn number(&mut self, id: &Value, values: &mut Values) -> Result<(u64, ValueId), String> {
        let number = integer(self.field, id);
        let are_names = *self.are_names.get_or_insert(number.is_err() && id.is_string());
        if !are_names || id.is_null() {
            return Ok((number?, ValueId::NULL));
        }
        let name = values.add_json(id)?;
        let next = self.numbers.len() as u64 + 1;
        Ok((*self.numbers.entry(name).or_insert(next), name))
    }
}

/// Recorders in languages without 64-bit integers write them as strings.
fn integer(field: &str, value: &Value) -> Result<u64, String> {
    let number = value.as_u64().or_else(|| value.as_str()?.parse().ok());
    number.ok_or_else(|| wrong_type(field, "a whole number from 0 up", value))
}

fn optional_integer(field: &str, value: &Value) -> Result<Option<u64>, String> {
    (!value.is_null()).then(|| integer(field, value)).transpose()
}

fn wrong_type(field: &str, wanted: &str, found: &Value) -> String {
    match found {
        Value::Null => format!("`{field}` is missing"),
        _ => format!("`{field}` must be {wanted}, not {:.60}", found.to_string()),
    }
}
