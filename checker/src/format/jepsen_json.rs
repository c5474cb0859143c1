//! Jepsen's events as JSON objects, bare or in an array.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};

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
    #[serde(deserialize_with = "json::present")]
    value: Option<Value>,
    error: Value,
    node: Value,
    index: Value,
    #[serde(rename = "time")]
    _time: IgnoredAny,
    landfall: Value,
    #[serde(flatten)]
    unknown_fields: Map<String, Value>,
}

impl Object {
    fn intern(&self, values: &mut Values) -> Result<Event, String> {
        if self.process.is_null() && self.kind.is_null() {
            return Err("`process` is missing; a JSON array is read as Jepsen's events".to_owned());
        }
        let process = Process::from_text(&self.process.to_string(), values);
        if process == Process::Nemesis {
            return Ok(Event::of_nemesis());
        }
        Ok(Event {
            process,
            kind: values.add_json(&self.kind)?,
            function: values.add_json(&self.f)?,
            key: values.add_json(&self.key)?,
            value: self.value.as_ref().map(|value| values.add_json(value)).transpose()?,
            // Only a diagnostic, so it need not be a value that can be compared.
            error: values.add_json(&self.error).unwrap_or_default(),
            node: values.add_json(&self.node)?,
            index: self.index.as_u64(),
            notes: values.add_json(&self.landfall)?,
            unknown_fields: self
                .unknown_fields
                .iter()
                .map(|(name, value)| [name.clone(), value.to_string()])
                .collect(),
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
