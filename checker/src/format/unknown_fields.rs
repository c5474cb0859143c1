//! Fields that a format does not have. They are ignored, unless one may be a known field under
//! another name: to take that field as null would change the verdict silently.

use indexmap::IndexMap;

use crate::{
    Error,
    history::words::{plain, says_failure, says_no_answer, says_nothing, says_success},
};

const NAMES_MAX: usize = 1000;

/// A known field that a record may leave out.
pub(super) struct Field {
    pub name: &'static str,
    /// What other recorders call it, as [`plain`] words. Near spellings of `name` count too.
    pub aliases: &'static [&'static str],
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Holds any value. An unknown field that is ever seen beside this field cannot stand for it.
    Data,
    /// Says that the operation failed.
    Failure,
    /// Says that its outcome is unknown.
    NoAnswer,
}

/// Names of fields that say whether an operation succeeded.
const OUTCOMES: [&str; 9] = [
    "ok",
    "success",
    "succeeded",
    "successful",
    "committed",
    "acked",
    "acknowledged",
    "status",
    "outcome",
];
/// Names of fields that may give the outcome, or something else.
const PERHAPS_OUTCOMES: [&str; 3] = ["result", "state", "type"];

/// What one record has in a known field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Slot {
    Filled,
    Empty,
    /// Absent, though this operation needs the field. Any unknown field may then hold its value.
    Lacking,
    /// The field would mean nothing in this record.
    Unused,
}

struct UnknownField<const N: usize> {
    is_outcome: bool,
    tells_outcome: bool,
    resembles: [bool; N],
    was_beside: [bool; N],
    /// For each known field, the first line on which the unknown field may stand for it.
    suspect_lines: [Option<u64>; N],
}

pub(super) struct UnknownFields<const N: usize> {
    known: &'static [Field; N],
    seen: IndexMap<String, UnknownField<N>, foldhash::fast::RandomState>,
}

impl<const N: usize> UnknownFields<N> {
    pub fn new(known: &'static [Field; N]) -> Self {
        Self { known, seen: IndexMap::default() }
    }

    /// Notes one field of a record, with its value as text. `slots` go with the known fields.
    pub fn note(
        &mut self,
        line: u64,
        name: &str,
        value: &str,
        slots: [Slot; N],
    ) -> Result<(), String> {
        if !self.seen.contains_key(name) {
            if self.seen.len() == NAMES_MAX {
                return Err(format!(
                    "unknown fields have more than the limit of {NAMES_MAX} names"
                ));
            }
            let word = plain(name);
            let unknown = UnknownField {
                is_outcome: OUTCOMES.contains(&&*word),
                tells_outcome: OUTCOMES.contains(&&*word) || PERHAPS_OUTCOMES.contains(&&*word),
                resembles: self.known.each_ref().map(|field| field.resembles(&word)),
                was_beside: [false; N],
                suspect_lines: [None; N],
            };
            self.seen.insert(name.to_owned(), unknown);
        }
        let unknown = &mut self.seen[name];
        for (index, (field, slot)) in self.known.iter().zip(slots).enumerate() {
            let (resembles, tells) = (unknown.resembles[index], unknown.tells_outcome);
            let is_suspect = match (slot, field.kind) {
                (Slot::Filled | Slot::Unused, _) => false,
                (_, Kind::Data) => {
                    (resembles || slot == Slot::Lacking) && !["null", "nil"].contains(&value)
                }
                (_, Kind::Failure) => {
                    resembles && !says_nothing(value)
                        || tells && says_failure(value)
                        || unknown.is_outcome && !says_success(value)
                }
                (_, Kind::NoAnswer) => {
                    resembles && plain(value) == "true" || tells && says_no_answer(value)
                }
            };
            if is_suspect {
                unknown.suspect_lines[index].get_or_insert(line);
            }
            unknown.was_beside[index] |= slot == Slot::Filled && field.kind == Kind::Data;
        }
        Ok(())
    }

    /// The names, if all can be ignored.
    pub fn finish(self) -> Result<Vec<String>, Error> {
        let suspect_lines = self.seen.iter().flat_map(|(name, unknown)| {
            let open = (0..N).filter(|&index| !unknown.was_beside[index]);
            open.filter_map(move |index| {
                let is_unlike = !unknown.resembles[index] && !unknown.tells_outcome;
                Some((is_unlike, unknown.suspect_lines[index]?, index, name))
            })
        });
        let Some((_, line, index, name)) = suspect_lines.min() else {
            return Ok(self.seen.into_keys().collect());
        };
        let known = self.known[index].name;
        let cause = format!(
            "the format has no field `{name:.60}`, but it may stand for `{known}`, which is not \
             set; record that as `{known}`, or remove the field"
        );
        Err(Error::malformed(line, cause))
    }
}

impl Field {
    fn resembles(&self, word: &str) -> bool {
        let name = plain(self.name);
        let typos_max = if name.len() < 8 { 1 } else { 2 };
        self.aliases.contains(&word)
            || word.len() <= name.len() + typos_max
                && strsim::osa_distance(word, &name) <= typos_max
    }
}

pub(super) const KEY: Field = Field {
    name: "key",
    aliases: &["k", "keyname", "keyid", "register", "object", "account", "topic", "queue", "lock"],
    kind: Kind::Data,
};
