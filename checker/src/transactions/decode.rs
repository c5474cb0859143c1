//! Takes transactions apart, and groups their reads and writes by key.

use foldhash::HashMap;

use super::claim::Txn;
use crate::{
    Error, History, Model,
    history::{Outcome, ValueId, Values},
};

/// A write, or a read whose result is known.
#[derive(Clone, Copy, Default)]
pub(super) struct Access {
    pub txn: Txn,
    pub key: ValueId,
    pub value: ValueId,
    pub is_write: bool,
}

/// Grouped by key, then by transaction, then in the transaction's own order.
pub(super) fn accesses(history: &History, model: Model) -> Result<Vec<Access>, Error> {
    let mut keyed = history.key.iter().zip(0..).filter(|(key, _)| **key != ValueId::NULL);
    if let Some((_, row)) = keyed.next().and_then(|(first, _)| keyed.find(|(key, _)| *key != first))
    {
        return Err(
            history.malformed(row, "has a key of its own; a transaction's keys go in its steps")
        );
    }
    let mut decoder = Decoder { values: &history.values, model, verbs: [None; 2] };
    let mut accesses = Vec::new();
    for row in 0..history.len() {
        decoder.add(history, row, &mut accesses).map_err(|cause| history.malformed(row, cause))?;
    }
    Ok(group_by_key(&accesses))
}

/// How many reads and writes there are at most.
pub(super) fn count(history: &History) -> usize {
    let length = |id| history.values.as_list(id).map(<[_]>::len);
    let sides = history.output.iter().zip(&history.input);
    sides.filter_map(|(&output, &input)| length(output).or_else(|| length(input))).sum()
}

/// A counting sort. Keys stay in order of first use, so that neighbours in time stay close.
fn group_by_key(accesses: &[Access]) -> Vec<Access> {
    let mut groups = HashMap::<ValueId, usize>::default();
    let mut slots: Vec<usize> = Vec::new();
    for access in accesses {
        let group = *groups.entry(access.key).or_insert(slots.len());
        if group == slots.len() {
            slots.push(0);
        }
        slots[group] += 1;
    }
    let mut total = 0;
    for slot in &mut slots {
        total += std::mem::replace(slot, total);
    }
    let mut grouped = vec![Access::default(); total];
    for access in accesses {
        let slot = &mut slots[groups[&access.key]];
        grouped[*slot] = *access;
        *slot += 1;
    }
    grouped
}

struct Decoder<'a> {
    values: &'a Values,
    model: Model,
    /// The words last seen for a read and for a write, which spare comparing text.
    verbs: [Option<ValueId>; 2],
}

impl Decoder<'_> {
    fn add(&mut self, history: &History, row: usize, all: &mut Vec<Access>) -> Result<(), String> {
        let (input, output) = (history.input[row], history.output[row]);
        let succeeded = history.outcome[row] == Outcome::Ok;
        let is_answered = succeeded && output != ValueId::NULL;
        let values = self.values;
        let list =
            |id| values.as_list(id).ok_or("is not a transaction: a list of reads and writes");
        let steps = list(if is_answered { output } else { input })?;
        let asked = if is_answered && input != ValueId::NULL { list(input)? } else { steps };
        let mismatch = "has an output whose steps are not those of its input";
        if asked.len() != steps.len() {
            return Err(mismatch.to_owned());
        }
        for (&step, &request) in steps.iter().zip(asked) {
            let (is_write, key, value) = self.step(step)?;
            if request != step && (is_write || !self.is_read_of(request, key)?) {
                return Err(mismatch.to_owned());
            }
            if !is_write && !succeeded {
                continue;
            }
            let Some(value) = value.filter(|_| is_write || is_answered) else {
                return Err("succeeded, but has no output with the result of each read".to_owned());
            };
            match (self.model, is_write, value) {
                (Model::RwRegister, true, ValueId::NULL) => {
                    return Err("writes null, which stands for a key never written".to_owned());
                }
                (Model::ListAppend, false, _)
                    if value != ValueId::NULL && values.as_list(value).is_none() =>
                {
                    return Err(format!("read {}, which is not a list", values.to_json(value)));
                }
                _ => all.push(Access { txn: row as Txn, key, value, is_write }),
            }
        }
        Ok(())
    }

    fn is_read_of(&mut self, step: ValueId, key: ValueId) -> Result<bool, String> {
        self.step(step).map(|(is_write, read, _)| !is_write && read == key)
    }

    /// Whether the step writes, its key, and its value.
    fn step(&mut self, step: ValueId) -> Result<(bool, ValueId, Option<ValueId>), String> {
        let decoded = match self.values.as_list(step) {
            Some(&[verb, key, value]) => self.writes(verb).map(|writes| (writes, key, Some(value))),
            Some(&[verb, key]) if self.writes(verb) == Some(false) => Some((false, key, None)),
            _ => None,
        };
        decoded.ok_or_else(|| {
            let write = if self.model == Model::ListAppend { "append" } else { "w" };
            format!(
                "has the step {}; {} takes [\"r\", key, result] and [\"{write}\", key, value]",
                self.values.to_json(step),
                self.model
            )
        })
    }

    fn writes(&mut self, verb: ValueId) -> Option<bool> {
        if self.verbs.contains(&Some(verb)) {
            return Some(self.verbs[1] == Some(verb));
        }
        let writes = match (self.values.as_text(verb)?, self.model) {
            ("r" | "read", _) => false,
            ("append", Model::ListAppend) | ("w" | "write", Model::RwRegister) => true,
            _ => return None,
        };
        self.verbs[usize::from(writes)] = Some(verb);
        Some(writes)
    }
}
