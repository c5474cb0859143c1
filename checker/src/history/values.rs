//! Stores each distinct value once, so that checkers compare small integers.

use foldhash::fast::RandomState;
use indexmap::{Equivalent, IndexSet};
use serde_json::{Number, Value};
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};

/// How deeply lists and maps may nest within one value.
pub(crate) const NESTING_MAX: usize = 64;

/// Equal values have equal ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ValueId(u32);

impl ValueId {
    pub const NULL: Self = Self(0);
    pub const FALSE: Self = Self(1);
    pub const TRUE: Self = Self(2);
}

pub(crate) type Items = SmallVec<[ValueId; 4]>;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Term {
    Null,
    Bool(bool),
    Number(Number),
    Text(Box<str>),
    List(Items),
    /// Sorted by name.
    Map(Box<[(ValueId, ValueId)]>),
}

impl Hash for Term {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Bool(flag) => flag.hash(state),
            Self::Number(number) => number.hash(state),
            Self::Text(text) => Text(text).hash(state),
            Self::List(items) => items.hash(state),
            Self::Map(entries) => entries.hash(state),
        }
    }
}

/// Looks up a string without allocating.
#[derive(Hash)]
struct Text<'a>(&'a str);

impl Equivalent<Term> for Text<'_> {
    fn equivalent(&self, term: &Term) -> bool {
        matches!(term, Term::Text(text) if **text == *self.0)
    }
}

#[derive(Clone)]
pub(crate) struct Values(IndexSet<Term, RandomState>);

impl Default for Values {
    fn default() -> Self {
        Self([Term::Null, Term::Bool(false), Term::Bool(true)].into_iter().collect())
    }
}

impl Values {
    fn add(&mut self, term: Term) -> ValueId {
        let index = self.0.insert_full(term).0;
        ValueId(u32::try_from(index).expect("memory ends before 2^32 distinct values"))
    }

    pub fn add_text(&mut self, text: &str) -> ValueId {
        match self.0.get_index_of(&Text(text)) {
            Some(index) => ValueId(index as u32),
            None => self.add(Term::Text(text.into())),
        }
    }

    /// Numbers are equal by value, so `1.0` is `1`.
    pub fn add_number(&mut self, mut number: Number) -> Result<ValueId, String> {
        const EXACT_MAX: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
        if let Some(float) = number.as_f64().filter(|_| number.is_f64()) {
            // Rounding may have merged two different numbers, which could hide a violation.
            if float.abs() >= EXACT_MAX {
                return Err(format!("{number} is too large to compare exactly; make it a string"));
            }
            if float.fract() == 0.0 {
                number = Number::from(float as i64);
            }
        }
        Ok(self.add(Term::Number(number)))
    }

    pub fn add_list(&mut self, items: Items) -> ValueId {
        self.add(Term::List(items))
    }

    pub fn add_map(&mut self, mut entries: Vec<(ValueId, ValueId)>) -> ValueId {
        entries.sort_unstable();
        self.add(Term::Map(entries.into()))
    }

    pub fn add_json(&mut self, value: &Value) -> Result<ValueId, String> {
        self.add_nested(value, 0)
    }

    fn add_nested(&mut self, value: &Value, depth: usize) -> Result<ValueId, String> {
        Ok(match value {
            Value::Null => ValueId::NULL,
            Value::Bool(false) => ValueId::FALSE,
            Value::Bool(true) => ValueId::TRUE,
            Value::Number(number) => self.add_number(number.clone())?,
            Value::String(text) => self.add_text(text),
            _ if depth == NESTING_MAX => return Err(too_deep()),
            Value::Array(items) => {
                let items = items.iter().map(|item| self.add_nested(item, depth + 1));
                let items = items.collect::<Result<_, _>>()?;
                self.add_list(items)
            }
            Value::Object(entries) => {
                let entries = entries.iter().map(|(name, item)| {
                    Ok((self.add_text(name), self.add_nested(item, depth + 1)?))
                });
                let entries = entries.collect::<Result<_, String>>()?;
                self.add_map(entries)
            }
        })
    }

    fn term(&self, id: ValueId) -> &Term {
        &self.0[id.0 as usize]
    }

    pub fn as_text(&self, id: ValueId) -> Option<&str> {
        if let Term::Text(text) = self.term(id) { Some(text) } else { None }
    }

    /// Whether a value says more than null, false or the empty string.
    pub fn is_telling(&self, id: ValueId) -> bool {
        id != ValueId::NULL && id != ValueId::FALSE && self.as_text(id) != Some("")
    }

    pub fn as_pair(&self, id: ValueId) -> Option<[ValueId; 2]> {
        if let Term::List(items) = self.term(id) { items[..].try_into().ok() } else { None }
    }

    pub fn to_json(&self, id: ValueId) -> Value {
        match self.term(id) {
            Term::Null => Value::Null,
            Term::Bool(flag) => Value::Bool(*flag),
            Term::Number(number) => Value::Number(number.clone()),
            Term::Text(text) => Value::from(&**text),
            Term::List(items) => items.iter().map(|&item| self.to_json(item)).collect(),
            Term::Map(entries) => entries
                .iter()
                .map(|&(name, item)| (self.to_label(name).unwrap_or_default(), self.to_json(item)))
                .collect(),
        }
    }

    /// A string as it is, null as nothing, and anything else as JSON.
    pub fn to_label(&self, id: ValueId) -> Option<String> {
        match self.to_json(id) {
            Value::Null => None,
            Value::String(text) => Some(text),
            other => Some(other.to_string()),
        }
    }
}

pub(crate) fn too_deep() -> String {
    format!("a value nests deeper than the limit of {NESTING_MAX} levels")
}
