//! Tells the file formats apart, and reads each as a stream.

mod edn;
mod export;
mod jepsen;
mod jepsen_edn;
mod jepsen_json;
mod jepsen_log;
mod json;
mod json_lines;
mod knossos;
mod notes;
mod scan;
mod source;
mod tuples;
mod unknown_fields;

use std::{collections::BTreeMap, io::BufRead};

pub(crate) use export::write_edn;
pub(crate) use knossos::for_knossos;
use serde::de::IgnoredAny;
use source::Source;

use crate::{Error, History, budget::Budget};

/// The first words of the steps of a transaction.
const STEPS: [&str; 5] = ["r", "w", "append", "read", "write"];

pub(crate) fn read(reader: &mut dyn BufRead, budget: Budget) -> Result<History, Error> {
    let source = &mut Source::new(reader)?;
    let Some(first) = source.peek()? else { return Ok(History::default()) };
    let first_name = source.window().iter().find(|byte| !b"[{ \t\r\n".contains(byte));
    match (first, first_name) {
        (b'{', Some(b'"')) if starts_with_jepsen_object(source) => {
            jepsen_json::read(source, budget)
        }
        (b'{', Some(b'"' | b'}') | None) => json_lines::read(source, budget),
        (b'[', Some(b'"')) => jepsen_json::read(source, budget),
        (b'{' | b'(' | b';' | b'#', _) | (b'[', Some(b':' | b';' | b'#' | b']') | None) => {
            jepsen_edn::read(source, budget)
        }
        _ => jepsen_log::read(source, budget),
    }
}

/// A bad first object is left for the reader of JSON Lines to report.
fn starts_with_jepsen_object(source: &Source) -> bool {
    json::object::<BTreeMap<String, IgnoredAny>>(source.window())
        .is_ok_and(|(fields, _)| fields.contains_key("type") && !fields.contains_key("op_type"))
}
