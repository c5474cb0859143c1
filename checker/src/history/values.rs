//! Stores each distinct value once, so that checkers compare small integers.

use std::{
    hash::{BuildHasher, Hasher},
    str::Utf8Error,
};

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
    /// Most values are small whole numbers, which are their own ids and take no storage.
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
    /// The first list in which this was the newest item, or null. That list is not in the index.
    first_list: ValueId,
}

#[derive(Clone, Default)]
pub(crate) struct Values {
    arenas: Arenas,
    /// Each id with its hash, so that growing the table reads no term.
    index: HashTable<(ValueId, u32)>,
    hasher: RandomState,
    recent_words: RecentWords,
}

/// A few keywords make up most of a history's text. Each slot caches the last word hashed to it.
#[derive(Clone, Default)]
struct RecentWords([(u64, ValueId); 32]);

#[derive(Clone, Default)]
struct Arenas {
    slots: Vec<Slot>,
    numbers: Vec<Number>,
    text: String,
    items: Vec<ValueId>,
}

const FIRST_SLOT: u32 = 3;

impl Arenas {
    #[inline(always)]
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
        self.slots.push(Slot {
            arena,
            start: end - length,
            length: short,
            first_list: ValueId::NULL,
        });
        ValueId(id)
    }
}

impl Values {
    fn add(&mut self, term: Term) -> ValueId {
        self.intern(term, self.hasher.hash_one(term) as u32, |stored| stored == term)
    }

    #[inline(always)]
    fn intern(&mut self, term: Term, hash: u32, equals: impl Fn(Term) -> bool) -> ValueId {
        // The table wants entropy at both ends of a 64-bit hash.
        let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let is_same =
            |(id, known): &(ValueId, u32)| *known == hash && equals(self.arenas.term(*id));
        if let Some((id, _)) = self.index.find(widen(hash), is_same) {
            return *id;
        }
        let id = self.arenas.store(term);
        self.index.insert_unique(widen(hash), (id, hash), |(_, hash)| widen(*hash));
        id
    }

    /// Four items to a step.
    #[inline(always)]
    fn hash_of_list(&self, items: &[ValueId]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        let join = |joined: u128, item: &ValueId| joined << 32 | u128::from(item.0);
        let (fours, rest) = items.as_chunks::<4>();
        fours.iter().for_each(|four| hasher.write_u128(four.iter().fold(0, join)));
        hasher.write_u128(rest.iter().fold(1, join));
        hasher.finish() as u32
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        let Arenas { slots, numbers, text, items } = &self.arenas;
        let stored = size_of_val(&slots[..]) + size_of_val(&numbers[..]) + size_of_val(&items[..]);
        stored + text.len() + self.index.allocation_size()
    }

    /// The same as [`Self::add_text`], and much quicker for a short word that keeps coming.
    #[inline]
    pub fn add_word(&mut self, word: &[u8]) -> Result<ValueId, Utf8Error> {
        if word.len() > 7 {
            return Ok(self.add_text(str::from_utf8(word)?));
        }
        // The leading 1 tells words of different lengths apart, and any word from an empty slot.
        let packed = word.iter().fold(1u64, |packed, byte| packed << 8 | u64::from(*byte));
        let slot = (packed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize;
        if self.recent_words.0[slot].0 != packed {
            self.recent_words.0[slot] = (packed, self.add_text(str::from_utf8(word)?));
        }
        Ok(self.recent_words.0[slot].1)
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
        let equals = |stored: Term| matches!(stored, Term::List(stored) if stored == items);
        // Most items are in one list only, and a new item is still in the CPU's cache. Finding the
        // list through it spares a miss in the index.
        let newest = items.iter().map(|item| item.as_small().map_or(item.0, |_| 0)).max();
        if let Some(slot) = newest.and_then(|id| id.checked_sub(FIRST_SLOT)) {
            let first_list = self.arenas.slots[slot as usize].first_list;
            if first_list == ValueId::NULL {
                let list = self.arenas.store(Term::List(items));
                self.arenas.slots[slot as usize].first_list = list;
                return list;
            }
            if equals(self.arenas.term(first_list)) {
                return first_list;
            }
        }
        self.intern(Term::List(items), self.hash_of_list(items), equals)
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

    /// Whether a value says more than null, false, zero or an empty string, list or map.
    pub fn is_meaningful(&self, id: ValueId) -> bool {
        match self.term(id) {
            Term::Null | Term::Bool(false) | Term::Small(0) => false,
            Term::List(items) | Term::Map(items) => !items.is_empty(),
            Term::Text(text) => !super::words::says_nothing(text),
            _ => true,
        }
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

    /// The entry of a map under a name.
    pub fn field(&self, map: ValueId, wanted: &str) -> Option<ValueId> {
        let entry = self.as_map(map)?.iter().find(|[name, _]| self.as_text(*name) == Some(wanted));
        entry.map(|[_, value]| *value)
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

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde_json::json;

    use super::*;

    fn random_value(random: &mut fastrand::Rng, depth: u32) -> Value {
        match random.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => json!([None, Some(true), Some(false)][random.usize(..3)]),
            1 => json!([0, 1, -1, (1i64 << 31) - 1, 1 << 31][random.usize(..5)]),
            2 | 3 => json!(["", "a", "b", "0"][random.usize(..4)]),
            4 => json!({ "a": random_value(random, depth - 1) }),
            _ => (0..random.u8(..4)).map(|_| random_value(random, depth - 1)).collect(),
        }
    }

    #[test]
    fn equal_values_and_only_those_share_an_id() {
        let (mut random, mut values, mut ids) =
            (fastrand::Rng::with_seed(1), Values::default(), HashMap::new());
        for _ in 0..20_000 {
            let value = random_value(&mut random, 3);
            let id = values.add_json(&value).unwrap();
            assert_eq!(values.to_json(id), value);
            assert_eq!(*ids.entry(value.to_string()).or_insert(id), id, "{value}");
        }
    }

    #[test]
    fn a_word_is_the_same_value_as_its_text() {
        let mut values = Values::default();
        let words = (0..500).map(|number| "\0".repeat(number % 9) + &"x".repeat(number / 100));
        for word in words.clone().chain(words) {
            assert_eq!(values.add_word(word.as_bytes()), Ok(values.add_text(&word)));
        }
    }
}
