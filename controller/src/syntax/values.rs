//! The kinds of value that appear all over a plan, and the checks on them.

use std::{
    borrow::Cow,
    fmt,
    marker::PhantomData,
    ops::{Deref, Range, RangeInclusive},
    str::FromStr,
    time::Duration,
};

use landfall_protocol::Refusal;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{
        self, IntoDeserializer, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use super::error::PlanError;
use crate::base::Time;

// A value with its place in the plan. It wraps the TOML crate's, which has no schema.
// A doc comment here would become the description of each such key.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, bound = "T: JsonSchema")]
pub struct Spanned<T>(#[schemars(with = "T")] toml::Spanned<T>);

impl<T> Spanned<T> {
    pub fn new(place: Range<usize>, value: T) -> Self {
        Self(toml::Spanned::new(place, value))
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }

    pub fn error(&self, cause: impl Into<String>, help: impl Into<String>) -> PlanError {
        PlanError::new(self.span(), cause, help)
    }

    /// Makes a refusal an error at this value.
    pub fn blame<U>(&self, checked: Result<U, Refusal>) -> Result<U, PlanError> {
        checked.map_err(|no| self.error(no.cause, no.help.unwrap_or_default()))
    }
}

impl<T> Deref for Spanned<T> {
    type Target = toml::Spanned<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

// A value with a notation of its own. A plain number needs no quotes.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(inline, with = "serde_json::Value", bound = "", extend("type" = ["string", "integer"]))]
pub struct Parsed<T>(pub T);

impl<T: FromStr> FromStr for Parsed<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        text.parse().map(Self)
    }
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            other => {
                let cause = format!("invalid type: {}, expected a string", other.type_str());
                return Err(de::Error::custom(cause));
            }
        };
        text.parse().map(Self).map_err(de::Error::custom)
    }
}

/// A list, or a single item standing for a list of one. Unlike an untagged enum, it keeps the
/// item's own error message and place.
#[derive(Clone)]
pub struct OneOrMore<T>(pub Vec<T>);

/// On the command line, commas part the items.
impl FromStr for OneOrMore<String> {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(text.split(',').map(String::from).collect()))
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMore<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMore{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()] })
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Items(PhantomData)).map(Self)
    }
}

struct Items<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("one item or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(text.into_deserializer())?])
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(number.into_deserializer())?])
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
        Ok(vec![T::deserialize(MapAccessDeserializer::new(table))?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items))
    }
}

pub fn require<T>(
    holds: bool,
    place: &Spanned<T>,
    cause: impl Into<String>,
    help: impl Into<String>,
) -> Result<(), PlanError> {
    if holds { Ok(()) } else { Err(place.error(cause, help)) }
}

pub fn within(
    name: &str,
    number: &Spanned<u32>,
    range: RangeInclusive<u32>,
) -> Result<u32, PlanError> {
    let help = format!("give a number from {} to {}", range.start(), range.end());
    let value = *number.get_ref();
    require(range.contains(&value), number, format!("{name} cannot be {value}"), help)?;
    Ok(value)
}

pub fn positive(name: &'static str, time: &Spanned<Time>) -> Result<Duration, PlanError> {
    time.blame(time.get_ref().positive(name))
}

/// The schema of one of these words.
pub fn one_of(words: impl IntoIterator<Item = impl ToString>) -> Schema {
    json_schema!({ "enum": Vec::from_iter(words.into_iter().map(|word| word.to_string())) })
}

/// Ids name files, so they are plain and differ by more than case.
pub fn identifier<'a, T>(
    id: &str,
    place: &Spanned<T>,
    mut earlier: impl Iterator<Item = &'a String>,
) -> Result<(), PlanError> {
    let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let fits = plain && (1..=64).contains(&id.len()) && !id.starts_with('-');
    let help = "use up to 64 letters, digits, - and _, such as \"S1\"";
    let usable = fits && !id.eq_ignore_ascii_case("report");
    require(usable, place, format!("{id:?} cannot be an id"), help)?;
    let is_new = !earlier.any(|other| other.eq_ignore_ascii_case(id));
    require(is_new, place, format!("the id {id} is used twice"), "give each its own")
}
