//! Jepsen's events as JSON objects, bare or in an array.

use serde::Deserialize;
use serde_json::Value;

use super::{
    jepsen::{Event, Pairing, Process},
    json,
    source::Source,
};
use crate::{Error, History, budget::Budget, history::Values};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    process: Value,
    #[serde(rename = "type")]
    kind: Value,
    f: Value,
    key: Value,
    value: Value,
    error: Value,
    node: Value,
}

impl Object {
    fn intern(&self, values: &mut Values) -> Result<Event, String> {
        if self.process.is_null() && self.kind.is_null() {
            return Err("`process` is missing; a JSON array is read as Jepsen's events".to_owned());
        }
        let process = Process::from_text(&self.process.to_string());
        if process.is_skipped() {
            return Ok(Event::skipped(process));
        }
        Ok(Event {
            process,
            kind: values.add_json(&self.kind)?,
            function: values.add_json(&self.f)?,
            key: values.add_json(&self.key)?,
            value: values.add_json(&self.value)?,
            // Only a diagnostic, so it need not be a value that can be compared.
            error: values.add_json(&self.error).unwrap_or_default(),
            node: values.add_json(&self.node)?,
        })
    }
}

pub(super) fn read(source: &mut Source, budget: Budget) -> Result<History, Error> {
    let mut pairing = Pairing::new(budget);
    source.records(next_object, |source| {
        let (object, length) = source.parse(json::object::<Object>)?;
        let event = object.intern(pairing.values());
        pairing.add(source.line(), event)?;
        source.advance(length);
        Ok(())
    })?;
    pairing.finish()
}

fn next_object(source: &mut Source) -> Result<Option<u8>, Error> {
    if source.peek()? == Some(b',') {
        source.advance(1);
    }
    source.peek()
}
