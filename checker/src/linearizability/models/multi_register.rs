//! Registers that are read and written together, in atomic transactions.

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use crate::{
    Error, History,
    history::{Clock, ValueId},
    linearizability::{
        machine::{Call, Machine, Object, Record, decode_calls},
        verify::{Answer, Case, models},
    },
};

pub fn blind_spots(history: &History) -> &'static [&'static str] {
    match null_is_wild(history) {
        true => &["A read of nil matches anything, as in Knossos. A register starts at 0."],
        false => &["A register that was never written may read as null or as 0."],
    }
}

/// In Jepsen's histories nil stands for a value that was not observed.
fn null_is_wild(history: &History) -> bool {
    history.clock == Clock::Positions
}

const STEPS_MAX: usize = 1024;

pub struct Registers {
    count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Content {
    Unknown,
    Unwritten,
    /// Any value that no transaction reads from this register.
    Unseen,
    Value(ValueId),
    /// Was unknown until it was read.
    Inferred(ValueId),
}

/// Registers are numbered across the history while it is decoded, and then within their object.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Transaction {
    /// The reads of registers that it had not yet written.
    reads: SmallVec<[(usize, ValueId); 2]>,
    /// The last write to each register.
    writes: SmallVec<[(usize, Content); 2]>,
    misreads_itself: bool,
    /// The positions in `reads` of the values that only one transaction writes.
    single_writer_reads: SmallVec<[usize; 2]>,
}

impl Transaction {
    fn registers(&mut self) -> impl Iterator<Item = &mut usize> {
        let read = self.reads.iter_mut().map(|(register, _)| register);
        read.chain(self.writes.iter_mut().map(|(register, _)| register))
    }
}

/// Makes one object of each set of registers that transactions tie together.
pub fn decode(history: &History) -> Result<Vec<Object<Registers>>, Error> {
    let mut numbers = HashMap::default();
    let rows: Vec<u32> = (0..history.len() as u32).collect();
    let mut calls = decode_calls(history, &rows, |record| {
        transaction(record, |name| {
            let next = numbers.len();
            *numbers.entry((history.key[record.row], name)).or_insert(next)
        })
    })?;
    merge_unseen(&mut calls);
    mark_single_writer_reads(&mut calls);

    let mut parents: Vec<usize> = (0..numbers.len()).collect();
    for call in &mut calls {
        call.action.registers().map(|register| *register).reduce(|one, other| {
            let (one, other) = (root(&mut parents, one), root(&mut parents, other));
            parents[other] = one;
            one
        });
    }
    let mut objects = indexmap::IndexMap::<_, _, foldhash::fast::RandomState>::default();
    let mut local = vec![None; numbers.len()];
    for mut call in calls {
        let set = call.action.registers().next().map(|register| root(&mut parents, *register));
        let empty = || Object { machine: Registers { count: 0 }, calls: Vec::new() };
        let Object { machine, calls } = objects.entry(set).or_insert_with(empty);
        for register in call.action.registers() {
            *register = *local[*register].get_or_insert(machine.count);
            machine.count = machine.count.max(*register + 1);
        }
        calls.push(call);
    }
    Ok(objects.into_values().collect())
}

fn root(parents: &mut [usize], mut register: usize) -> usize {
    while parents[register] != register {
        parents[register] = parents[parents[register]];
        register = parents[register];
    }
    register
}

fn transaction(
    record: Record,
    mut number: impl FnMut(ValueId) -> usize,
) -> Result<Option<Transaction>, String> {
    let values = &record.history.values;
    let has_result = record.is_answered && record.output != ValueId::NULL;
    let steps = if has_result { record.output } else { record.input };
    let wrong = || record.wrong_shape("steps must be [read or write, register, value]", steps);
    let steps = values.as_list(steps).ok_or_else(wrong)?;
    if steps.len() > STEPS_MAX {
        return Err(format!("has more than the limit of {STEPS_MAX} steps"));
    }
    // A step's verb and register, and the value too if it writes.
    let request = |step: &ValueId| {
        let step = values.as_list(*step)?;
        let reads = matches!(values.as_text(*step.first()?), Some("read" | "r"));
        step.get(..if reads { 2 } else { 3 })
    };
    let asked = values.as_list(record.input).unwrap_or(steps);
    if !asked.iter().map(request).eq(steps.iter().map(request)) {
        return Err("has an output whose steps are not those of its input".to_owned());
    }
    let mut txn = Transaction::default();
    for &step in steps {
        let Some(&[verb, name, value]) = values.as_list(step) else { return Err(wrong()) };
        let register = number(name);
        let written = txn.writes.iter_mut().find(|(written, _)| *written == register);
        match (values.as_text(verb), written) {
            (Some("write" | "w"), Some((_, content))) => *content = Content::Value(value),
            (Some("write" | "w"), None) => txn.writes.push((register, Content::Value(value))),
            (Some("read" | "r"), _) if !record.is_answered => {}
            (Some("read" | "r"), _) if !has_result => {
                return Err("reads, so its output must repeat its steps with the values".to_owned());
            }
            (Some("read" | "r"), _) if value == ValueId::NULL && null_is_wild(record.history) => {}
            (Some("read" | "r"), Some((_, content))) => {
                txn.misreads_itself |= *content != Content::Value(value);
            }
            (Some("read" | "r"), None) => txn.reads.push((register, value)),
            _ => return Err(wrong()),
        }
    }
    Ok((record.is_answered || !txn.writes.is_empty()).then_some(txn))
}

/// Merges the values that nobody reads, and ends each timeout with the last read that it explains.
fn merge_unseen(calls: &mut [Call<Transaction>]) {
    let mut last_seen = HashMap::<_, u64>::default();
    for call in &*calls {
        for &(register, value) in &call.action.reads {
            let last = last_seen.entry((register, Content::Value(value))).or_default();
            *last = call.end.max(*last);
        }
    }
    for call in calls {
        let mut useful_until = call.start;
        for write in &mut call.action.writes {
            match last_seen.get(write) {
                Some(&end) => useful_until = useful_until.max(end),
                None => write.1 = Content::Unseen,
            }
        }
        if !call.required {
            call.end = useful_until;
        }
    }
}

fn mark_single_writer_reads(calls: &mut [Call<Transaction>]) {
    let mut writers = HashMap::<_, usize>::default();
    for &write in calls.iter().flat_map(|call| &call.action.writes) {
        *writers.entry(write).or_default() += 1;
    }
    for Call { action: Transaction { reads, single_writer_reads, .. }, .. } in calls {
        let writers_of = |(register, value)| writers.get(&(register, Content::Value(value)));
        single_writer_reads
            .extend((0..reads.len()).filter(|&read| writers_of(reads[read]) == Some(&1)));
    }
}

impl Machine for Registers {
    type State = SmallVec<[Content; 4]>;
    type Action = Transaction;

    fn initial(&self) -> Self::State {
        smallvec![Content::Unwritten; self.count]
    }

    fn step(&self, state: &Self::State, txn: &Transaction) -> Option<Self::State> {
        let mut state = Self::State::from_slice(state);
        for &(register, value) in &txn.reads {
            let is_blank = value == ValueId::NULL || value.as_small() == Some(0);
            match state[register] {
                Content::Unknown if !is_blank => state[register] = Content::Inferred(value),
                Content::Unknown | Content::Unwritten if is_blank => {}
                Content::Value(held) | Content::Inferred(held) if held == value => {}
                _ => return None,
            }
        }
        for &(register, content) in &txn.writes {
            state[register] = content;
        }
        (!txn.misreads_itself).then_some(state)
    }

    fn verifier_finds_order(&self, case: Case) -> Answer {
        models::multi_register::has_order(&case)
    }

    fn is_read_only(&self, txn: &Transaction) -> bool {
        txn.writes.is_empty()
    }

    fn any_state(&self) -> Option<Self::State> {
        Some(smallvec![Content::Unknown; self.count])
    }

    fn hides(&self, later: &Transaction, earlier: &Transaction) -> bool {
        let is_hidden = |&(register, _): &(usize, Content)| {
            later.writes.iter().any(|write| write.0 == register)
                && later.reads.iter().all(|read| read.0 != register)
        };
        earlier.reads.is_empty() && !earlier.misreads_itself && earlier.writes.iter().all(is_hidden)
    }

    fn blocks(&self, before: &Self::State, after: &Self::State, txn: &Transaction) -> bool {
        txn.single_writer_reads.iter().map(|&read| txn.reads[read]).any(|(register, value)| {
            before[register] == Content::Value(value) && after[register] != before[register]
        })
    }

    fn observes(&self, txn: &Transaction) -> bool {
        !txn.reads.is_empty()
    }

    fn heap_bytes(&self, state: &Self::State) -> usize {
        size_of_val(&state[..])
    }
}
