//! The table of a fault or an oracle, whose `kind` decides which other keys it takes.
//!
//! A kind's keys are the fields of a few serde structs, and the structs' schemas say which keys
//! those are. Serde's own tagged enums and `flatten` would lose the keys' places in the file.

use std::{
    borrow::Cow,
    fmt::{self, Display},
    marker::PhantomData,
};

use landfall_protocol::Refusal;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, MapAccess, Visitor, value::MapDeserializer},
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

pub struct KindTable<K> {
    /// In the order of the file. `kind` is among them.
    keys: Vec<(String, Spanned<Value>)>,
    kinds: PhantomData<K>,
}

impl<'de, K: Kinds> Deserialize<'de> for KindTable<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self { keys: Vec::new(), kinds: PhantomData })
    }
}

/// An error from here has the place of the one table, and not of the list that it is in.
impl<'de, K: Kinds> Visitor<'de> for KindTable<K> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a table with the {}'s `kind`", K::NOUN)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut table: A) -> Result<Self, A::Error> {
        while let Some(entry) = table.next_entry()? {
            self.keys.push(entry);
        }
        self.get("kind").ok_or_else(|| de::Error::missing_field("kind"))?;
        Ok(self)
    }
}

impl<K: Kinds> KindTable<K> {
    fn get(&self, key: &str) -> Option<&Spanned<Value>> {
        self.keys.iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    /// The key's value, or the kind's if the key is not given.
    fn place(&self, key: &str) -> &Spanned<Value> {
        self.get(key).or(self.get("kind")).expect("it was read with a kind")
    }

    /// Also refuses the keys that the kind lacks, so that a misspelt key is not reported as missing.
    pub fn kind(&self) -> Result<K, PlanError> {
        let given = self.place("kind");
        let name = given.get_ref().as_str().map_or(given.get_ref().to_string(), String::from);
        let kind = K::named(&name).ok_or_else(|| {
            let names = list(K::all().flat_map(K::names).map(|name| format!("`{name}`")));
            let cause = format!("unknown variant `{name}`, expected one of {names}");
            given.error(cause, format!("correct `kind`; see {}", K::PAGE))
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
        let required = schema["required"].as_array().into_iter().flatten();
        if let Some(key) = required.flat_map(|it| it.as_str()).find(|it| self.get(it).is_none()) {
            return self.blame(Err(K::needs(&format!("`{key}`"))));
        }
        let (properties, mut entries) = (&schema["properties"], Vec::new());
        for (key, value) in self.keys.iter().filter(|(key, _)| !properties[key].is_null()) {
            let mut own = value.get_ref().clone();
            if properties[key]["type"] == "array" {
                let items = own.as_array().cloned().unwrap_or(vec![own]);
                let cause = format!("`{key}` is an empty list");
                require(!items.is_empty(), value, cause, "put something in it")?;
                own = Value::Array(items);
            }
            entries.push((key.as_str(), own));
        }
        let mut current = "kind";
        let entries = entries.into_iter().inspect(|(key, _)| current = key);
        T::deserialize(MapDeserializer::new(entries)).map_err(|error: toml::de::Error| {
            let help = format!("correct `{current}`; see {}", K::PAGE);
            self.place(current).error(error.message(), help)
        })
    }

    /// Makes a refusal an error at its option's key, or at the kind if that key is not given.
    pub fn blame<T>(&self, checked: Result<T, Refusal>) -> Result<T, PlanError> {
        let option = checked.as_ref().err().and_then(|no| no.option);
        self.place(option.unwrap_or("kind")).blame(checked)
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
            let keys = keys.into_iter().flat_map(|keys| keys.values_mut());
            for key in keys.filter(|key| key["type"] == "array") {
                let any_of = json!([key["items"], { "type": "array", "items": key["items"] }]);
                *key = json!({ "description": key["description"], "anyOf": any_of });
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
