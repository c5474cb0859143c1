//! Stores each distinct value once, so that checkers compare small integers.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde_json::{Number, Value};
use smallvec::SmallVec;

/// How deeply lists and maps may nest within one value.
pub(crate) const NESTING_MAX: usize = 64;

/// Equal values have equal ids. Ids are not dense, and their order means nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ValueId(u32);

impl ValueId {
    pub const NULL: Self = Self(0);
    pub const FALSE: Self = Self(1);
    pub const TRUE: Self = Self(2);
    /// Most values are small whole numbers, so those are their own ids and take no storage.
    const SMALL: u32 = 1 << 31;

    #[inline]
    pub fn of_small(number: u64) -> Option<Self> {
        (number < u64::from(Self::SMALL)).then_some(Self(Self::SMALL | number as u32))
    }

    /// The value, if it is a whole number from 0 to 2^31 - 1.
    #[inline]
    pub fn as_small(self) -> Option<u32> {
        self.0.checked_sub(Self::SMALL)
    }
}

pub(crate) type Items = SmallVec<[ValueId; 4]>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Term<'a> {
    Null,
    Bool(bool),
    Small(u32),
    Number(&'a Number),
    Text(&'a str),
    List(&'a [ValueId]),
    /// Names and values in turn, sorted by name.
    Map(&'a [ValueId]),
}

#[derive(Clone, Copy)]
enum Arena {
    Numbers,
    Text,
    Lists,
    Maps,
}

/// Where a term's contents are.
#[derive(Clone, Copy)]
struct Slot {
    arena: Arena,
    start: usize,
    length: u32,
}

#[derive(Clone, Default)]
pub(crate) struct Values {
    arenas: Arenas,
    /// Each id with its hash, so that growing the table reads no term.
    index: HashTable<(ValueId, u32)>,
    hasher: RandomState,
}

#[derive(Clone, Default)]
struct Arenas {
    slots: Vec<Slot>,
    numbers: Vec<Number>,
    text: String,
    items: Vec<ValueId>,
}

const FIRST_SLOT: u32 = 3;

impl Arenas {
    #[inline]
    fn term(&self, id: ValueId) -> Term<'_> {
        let slot = match id {
            ValueId::NULL => return Term::Null,
            ValueId::FALSE | ValueId::TRUE => return Term::Bool(id == ValueId::TRUE),
            _ if let Some(number) = id.as_small() => return Term::Small(number),
            _ => self.slots[(id.0 - FIRST_SLOT) as usize],
        };
        let range = slot.start..slot.start + slot.length as usize;
        match slot.arena {
            Arena::Numbers => Term::Number(&self.numbers[slot.start]),
            Arena::Text => Term::Text(&self.text[range]),
            Arena::Lists => Term::List(&self.items[range]),
            Arena::Maps => Term::Map(&self.items[range]),
        }
    }

    fn store(&mut self, term: Term) -> ValueId {
        let (arena, length, end) = match term {
            Term::Number(number) => {
                self.numbers.push(number.clone());
                (Arena::Numbers, 1, self.numbers.len())
            }
            Term::Text(text) => {
                self.text += text;
                (Arena::Text, text.len(), self.text.len())
            }
            Term::List(items) | Term::Map(items) => {
                self.items.extend_from_slice(items);
                let arena = if matches!(term, Term::List(_)) { Arena::Lists } else { Arena::Maps };
                (arena, items.len(), self.items.len())
            }
            Term::Null | Term::Bool(_) | Term::Small(_) => unreachable!("these are their own ids"),
        };
        let id = u32::try_from(self.slots.len()).ok().map(|slot| slot.saturating_add(FIRST_SLOT));
        let id = id.filter(|id| *id < ValueId::SMALL).expect("memory ends before 2^31 values");
        let short = u32::try_from(length).expect("a record is far smaller than 4 GiB");
        self.slots.push(Slot { arena, start: end - length, length: short });
        ValueId(id)
    }
}

impl Values {
    #[inline]
    fn add(&mut self, term: Term) -> ValueId {
        // The table wants entropy at both ends of a 64-bit hash.
        let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let hash = self.hasher.hash_one(term) as u32;
        let is_same =
            |(id, known): &(ValueId, u32)| *known == hash && self.arenas.term(*id) == term;
        if let Some((id, _)) = self.index.find(widen(hash), is_same) {
            return *id;
        }
        let id = self.arenas.store(term);
        self.index.insert_unique(widen(hash), (id, hash), |(_, hash)| widen(*hash));
        id
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        let Arenas { slots, numbers, text, items } = &self.arenas;
        let stored = size_of_val(&slots[..]) + size_of_val(&numbers[..]) + size_of_val(&items[..]);
        stored + text.len() + self.index.allocation_size()
    }

    pub fn add_text(&mut self, text: &str) -> ValueId {
        self.add(Term::Text(text))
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
        let small = number.as_u64().and_then(ValueId::of_small);
        Ok(small.unwrap_or_else(|| self.add(Term::Number(&number))))
    }

    pub fn add_list(&mut self, items: &[ValueId]) -> ValueId {
        self.add(Term::List(items))
    }

    pub fn add_map(&mut self, mut entries: Vec<(ValueId, ValueId)>) -> ValueId {
        entries.sort_unstable();
        self.add(Term::Map(&Vec::from_iter(entries.into_iter().flat_map(<[ValueId; 2]>::from))))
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
                let items = items.collect::<Result<Items, _>>()?;
                self.add_list(&items)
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

    #[inline]
    fn term(&self, id: ValueId) -> Term<'_> {
        self.arenas.term(id)
    }

    pub fn as_text(&self, id: ValueId) -> Option<&str> {
        if let Term::Text(text) = self.term(id) { Some(text) } else { None }
    }

    /// Whether a value says more than null, false or the empty string.
    pub fn is_telling(&self, id: ValueId) -> bool {
        id != ValueId::NULL && id != ValueId::FALSE && self.as_text(id) != Some("")
    }

    pub fn as_i64(&self, id: ValueId) -> Option<i64> {
        match self.term(id) {
            Term::Small(number) => Some(number.into()),
            Term::Number(number) => number.as_i64(),
            _ => None,
        }
    }

    #[inline]
    pub fn as_list(&self, id: ValueId) -> Option<&[ValueId]> {
        if let Term::List(items) = self.term(id) { Some(items) } else { None }
    }

    pub fn as_pair(&self, id: ValueId) -> Option<[ValueId; 2]> {
        self.as_list(id)?.try_into().ok()
    }

    /// Each entry as its name and its value, in no meaningful order.
    pub fn as_map(&self, id: ValueId) -> Option<&[[ValueId; 2]]> {
        if let Term::Map(entries) = self.term(id) { Some(entries.as_chunks().0) } else { None }
    }

    pub fn to_json(&self, id: ValueId) -> Value {
        match self.term(id) {
            Term::Null => Value::Null,
            Term::Bool(flag) => Value::Bool(flag),
            Term::Small(number) => number.into(),
            Term::Number(number) => Value::Number(number.clone()),
            Term::Text(text) => Value::from(text),
            Term::List(items) => items.iter().map(|&item| self.to_json(item)).collect(),
            Term::Map(entries) => entries
                .chunks(2)
                .map(|entry| (self.to_label(entry[0]).unwrap_or_default(), self.to_json(entry[1])))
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
