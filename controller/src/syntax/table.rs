//! The table of a fault or an oracle, whose `kind` decides which other keys it takes.
//!
//! A kind's keys are the fields of a few serde structs, and the structs' schemas say which keys
//! those are. Serde's own tagged enums and `flatten` would lose the keys' places in the file.

use std::{borrow::Cow, collections::BTreeMap, fmt::Display, marker::PhantomData};

use landfall_protocol::Refusal;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize,
    de::{DeserializeOwned, value::MapDeserializer},
};
use serde_json::json;
use toml::Value;

use super::{
    error::PlanError,
    values::{Spanned, one_of, require},
};
use crate::base::text::list;

/// The kinds that one sort of table can have.
pub trait Kinds: Copy + Display {
    const NOUN: &str;
    const PAGE: &str;

    fn all() -> impl Iterator<Item = Self>;

    /// Its name, and then its aliases.
    fn names(self) -> &'static [&'static str];

    /// The structs that hold its keys.
    fn structs(self) -> Vec<StructSchema>;

    fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.names().contains(&name))
    }

    /// For a key that only some cases need.
    fn needs(what: &str) -> Refusal {
        let cause = format!("this kind of {} needs {what}", Self::NOUN);
        Refusal::bad_request(cause, format!("add it; see {}", Self::PAGE))
    }
}

/// Gives a struct's name and schema.
pub type StructSchema = fn(&mut SchemaGenerator) -> (Cow<'static, str>, Schema);

pub fn struct_schema<T: JsonSchema>(
    generator: &mut SchemaGenerator,
) -> (Cow<'static, str>, Schema) {
    (T::schema_name(), T::json_schema(generator))
}

#[derive(Deserialize)]
#[serde(try_from = "BTreeMap<String, Spanned<Value>>", bound = "")]
pub struct KindTable<K> {
    keys: BTreeMap<String, Spanned<Value>>,
    kinds: PhantomData<K>,
}

impl<K> TryFrom<BTreeMap<String, Spanned<Value>>> for KindTable<K> {
    type Error = &'static str;

    fn try_from(keys: BTreeMap<String, Spanned<Value>>) -> Result<Self, Self::Error> {
        keys.contains_key("kind")
            .then_some(Self { keys, kinds: PhantomData })
            .ok_or("missing field `kind`")
    }
}

impl<K: Kinds> KindTable<K> {
    /// Also refuses the keys that the kind lacks, so that a misspelt key is not reported as missing.
    pub fn kind(&self) -> Result<K, PlanError> {
        let name: String = self.keys["kind"].get_ref().as_str().unwrap_or_default().into();
        let kind = K::named(&name).ok_or_else(|| {
            let names = list(K::all().flat_map(K::names).map(|name| format!("`{name}`")));
            let cause = format!("unknown variant `{name}`, expected one of {names}");
            PlanError::new(
                self.keys["kind"].span(),
                cause,
                format!("correct `kind`; see {}", K::PAGE),
            )
        })?;
        let known = keys_of(kind);
        for (key, value) in &self.keys {
            let cause = format!("`{key}` has no meaning for {kind}");
            require(known.contains(key), value, cause, format!("use {}", list(&known)))?;
        }
        Ok(kind)
    }

    /// The keys of one struct. A `Vec` field also takes a single item, and refuses an empty list,
    /// which could mean all or none.
    pub fn read<T: DeserializeOwned + JsonSchema>(&self) -> Result<T, PlanError> {
        let schema = T::json_schema(&mut SchemaGenerator::default()).to_value();
        let mut required =
            schema["required"].as_array().into_iter().flatten().flat_map(|key| key.as_str());
        if let Some(key) = required.find(|key| !self.keys.contains_key(*key)) {
            return self.blame(Err(K::needs(&format!("`{key}`"))));
        }
        let mut entries = Vec::new();
        for (key, value) in self.keys.iter().filter(|(key, _)| !schema["properties"][key].is_null())
        {
            let own = match (value.get_ref().clone(), schema["properties"][key]["type"] == "array")
            {
                (Value::Array(items), true) => {
                    require(
                        !items.is_empty(),
                        value,
                        format!("`{key}` is an empty list"),
                        "put something in it",
                    )?;
                    Value::Array(items)
                }
                (item, true) => Value::Array(vec![item]),
                (other, false) => other,
            };
            entries.push((key.as_str(), own));
        }
        let mut current = "kind";
        let entries = entries.into_iter().inspect(|(key, _)| current = key);
        T::deserialize(MapDeserializer::new(entries)).map_err(|error: toml::de::Error| {
            let help = format!("correct `{current}`; see {}", K::PAGE);
            PlanError::new(self.keys[current].span(), error.message(), help)
        })
    }

    /// Makes a refusal an error at its option's key, or at the kind if that key is not given.
    pub fn blame<T>(&self, checked: Result<T, Refusal>) -> Result<T, PlanError> {
        let key = checked.as_ref().err().and_then(|no| self.keys.get(no.option?));
        key.unwrap_or(&self.keys["kind"]).blame(checked)
    }
}

fn keys_of(kind: impl Kinds) -> Vec<String> {
    let schemas =
        kind.structs().into_iter().map(|schema| schema(&mut SchemaGenerator::default()).1);
    let keys =
        schemas.filter_map(|schema| schema.get("properties")?.as_object().cloned()).flatten();
    ["kind".into()].into_iter().chain(keys.map(|(key, _)| key)).collect()
}

impl<K: Kinds> JsonSchema for KindTable<K> {
    fn schema_name() -> Cow<'static, str> {
        K::NOUN.into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut define = |schema: StructSchema| {
            let (name, schema) = schema(generator);
            let (name, mut schema) = (format!("{}.{name}", K::NOUN), schema.to_value());
            let keys = schema.get_mut("properties").and_then(|keys| keys.as_object_mut());
            for key in keys
                .into_iter()
                .flat_map(|keys| keys.values_mut())
                .filter(|key| key["type"] == "array")
            {
                *key = json!({ "description": key["description"], "anyOf": [key["items"], { "type": "array", "items": key["items"] }] });
            }
            generator.definitions_mut().insert(name.clone(), schema);
            json!({ "$ref": format!("#/$defs/{name}") })
        };
        let cases = K::all().map(|kind| {
            let structs = Vec::from_iter(kind.structs().into_iter().map(&mut define));
            json!({
                "if": { "properties": { "kind": { "enum": kind.names() } } },
                "then": { "allOf": structs, "propertyNames": { "enum": keys_of(kind) } },
            })
        });
        let (cases, kinds) = (Vec::from_iter(cases), one_of(K::all().flat_map(K::names)));
        json_schema!({ "type": "object", "required": ["kind"], "properties": { "kind": kinds }, "allOf": cases })
    }
}
