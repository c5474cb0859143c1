//! Puts a confirmed witness into words.

use std::time::Duration;

use super::{
    call::{Action, Call, Flow, Register, UNSET, Val},
    shortage::Recurrence,
    witness::Witness,
};
use crate::{History, Violation, history::Clock, linearizability::machine::NON_LINEARIZABLE};

pub(super) const STALE_READ: &str = "stale-read";

pub(super) struct Explainer<'a> {
    pub history: &'a History,
    pub register: &'a Register,
    pub flow: &'a Flow<'a>,
}

/// An anomaly's name, the calls to show, and the sentences that follow their description.
struct Explanation<'a> {
    anomaly: &'static str,
    calls: Vec<&'a Call>,
    conclusion: Vec<String>,
}

impl<'a> Explainer<'a> {
    /// `lag_explains` says that the calls would have a legal order if reads could return old values.
    pub fn violation(&self, witness: &Witness, lag_explains: bool) -> Violation {
        let mut explanation = match *witness {
            Witness::Unwritten { reader } => self.unwritten(self.flow.call(reader)),
            Witness::Stale { write, seen_by, overwrite, read } => {
                self.stale(write, seen_by, overwrite, read)
            }
            Witness::Fork { swaps, proofs } => self.fork(swaps, proofs),
            Witness::Shortage(ref recurrences) => self.shortage(recurrences),
            Witness::Conflict(ref calls) => self.conflict(calls, lag_explains),
        };
        explanation.calls.sort_by_key(|call| (call.start, call.row));
        explanation.calls.dedup_by_key(|call| call.row);
        let rows = explanation.calls.iter().map(|call| call.row as usize);
        let operations: Vec<_> = rows.map(|row| self.history.operation(row)).collect();
        // A count makes its case in its conclusion, and may rest on hundreds of calls.
        let described =
            if matches!(witness, Witness::Shortage(_)) { &[][..] } else { &explanation.calls };
        let descriptions = described.iter().map(|call| self.describe(call));
        let sentences = descriptions.chain(explanation.conclusion).collect();
        Violation::new(explanation.anomaly, sentences, operations)
    }

    /// Names what is wrong with seeing a value that was not yet stored, with the call to blame.
    pub fn unwritten_cause(&self, reader: &Call) -> (&'static str, Option<&'a Call>) {
        let value = reader.action.needs();
        let failed = self.register.failed.iter();
        let mut failed = failed.filter(|call| call.action.stores() == value);
        let later = value.and_then(|value| self.flow.writers.get(value).first());
        match (failed.rfind(|call| call.start <= reader.end), later) {
            (Some(failed), _) => ("aborted-read", Some(failed)),
            (None, Some(&later)) => ("future-read", Some(self.flow.call(later))),
            (None, None) => ("unwritten-value", None),
        }
    }

    fn unwritten(&self, reader: &'a Call) -> Explanation<'a> {
        let (anomaly, writer) = self.unwritten_cause(reader);
        let value = self.value(reader.action.needs().unwrap_or(UNSET));
        let mut conclusion = vec![format!(
            "No operation that could have stored {value} had begun when op {} completed.",
            self.id(reader)
        )];
        let overwrites = |call: &Call| call.action.stores().is_some() && call.end < reader.start;
        if !self.register.calls.iter().any(overwrites) {
            conclusion.push(format!(
                "The register is taken to start as {}. If it started as {value}, say so with \
                 `check --initial`.",
                self.value(UNSET)
            ));
        }
        Explanation { anomaly, calls: writer.into_iter().chain([reader]).collect(), conclusion }
    }

    fn stale(
        &self,
        write: Option<u32>,
        seen_by: Option<u32>,
        overwrite: u32,
        read: u32,
    ) -> Explanation<'a> {
        let shown = [write, seen_by, Some(overwrite), Some(read)];
        let mut calls: Vec<_> = shown.into_iter().flatten().map(|i| self.flow.call(i)).collect();
        let (overwrite, read) = (self.flow.call(overwrite), self.flow.call(read));
        if overwrite.is_read() {
            calls.extend(self.sole_writer(overwrite));
        }
        let stored = match seen_by.or(write) {
            Some(stored) => self.gap(self.flow.call(stored), overwrite) + ", and op",
            None => "Op".to_owned(),
        };
        let old = self.value(read.action.needs().unwrap_or(UNSET));
        let conclusion = vec![
            format!("{stored}{}.", self.gap(overwrite, read).trim_start_matches("Op")),
            format!(
                "So {old} had been replaced before op {} began, and no operation could have \
                 stored it again.",
                self.id(read)
            ),
        ];
        Explanation { anomaly: STALE_READ, calls, conclusion }
    }

    fn fork(&self, swaps: [u32; 2], proofs: [u32; 2]) -> Explanation<'a> {
        let [first, second] = swaps.map(|index| self.flow.call(index));
        let mut calls = vec![first, second];
        calls.extend(proofs.map(|index| self.flow.call(index)));
        calls.extend(self.sole_writer(first));
        let conclusion = vec![format!(
            "Ops {} and {} both replaced {}, but the register can have held it only once.",
            self.id(first),
            self.id(second),
            self.value(first.action.needs().unwrap_or(UNSET)),
        )];
        Explanation { anomaly: "lost-update", calls, conclusion }
    }

    fn shortage(&self, recurrences: &[Recurrence]) -> Explanation<'a> {
        let pairs = recurrences.iter().flat_map(|recurrence| [recurrence.away, recurrence.back]);
        let mut calls: Vec<_> = pairs.map(|index| self.flow.call(index)).collect();
        let (first, last) = (calls[0], calls[calls.len() - 1]);
        let anomaly =
            if calls.iter().any(|call| call.is_read()) { STALE_READ } else { NON_LINEARIZABLE };
        let value = last.action.needs().unwrap_or(UNSET);
        let stores =
            self.flow.writers_by(value, last.end).iter().map(|&index| self.flow.call(index));
        let unknown: Vec<_> = stores.filter(|store| !store.required).collect();
        let (from, to, value) = (self.id(first), self.id(last), self.value(value));
        let conclusion = vec![
            format!(
                "From op {from} to op {to}, the register was seen to return to {value} from another \
                 value {} times, each time with no acknowledged store of {value} under way.",
                recurrences.len()
            ),
            format!(
                "Each return needs a store of its own, and those of unknown outcome that had begun \
                 by then number only {}.",
                unknown.len()
            ),
        ];
        calls.extend(unknown);
        Explanation { anomaly, calls, conclusion }
    }

    fn conflict(&self, core: &[u32], lag_explains: bool) -> Explanation<'a> {
        let mut calls: Vec<_> = core.iter().map(|&index| self.flow.call(index)).collect();
        calls.extend(core.iter().filter_map(|&index| self.sole_writer(self.flow.call(index))));
        let mut conclusion = vec![
            "No order of these operations agrees with both their times and their results, \
             whichever of the other writes on this key took effect."
                .to_owned(),
        ];
        if lag_explains {
            conclusion.push(
                "One exists if a read returned a value that had been replaced before it began."
                    .to_owned(),
            );
        }
        let anomaly = if lag_explains { STALE_READ } else { NON_LINEARIZABLE };
        Explanation { anomaly, calls, conclusion }
    }

    fn sole_writer(&self, reader: &Call) -> Option<&'a Call> {
        match self.flow.writers.get(reader.action.needs()?) {
            &[writer] => Some(self.flow.call(writer)),
            _ => None,
        }
    }

    fn describe(&self, call: &Call) -> String {
        let op = self.history.operation(call.row as usize);
        let node = op.node_seen.map(|node| format!(" on {node}")).unwrap_or_default();
        let fault =
            op.fault_epoch.map(|fault| format!(" during fault {fault}")).unwrap_or_default();
        let action = match (call.action, call.required) {
            (Action::Read(value), _) => format!("read {}", self.value(value)),
            (Action::Write(_), true) if op.op_type == "delete" => "deleted the key".to_owned(),
            (Action::Write(value), true) => format!("wrote {}", self.value(value)),
            (Action::Write(value), false) => format!("tried to write {}", self.value(value)),
            (Action::Swap(old, new), required) => {
                let verb = if required { "changed" } else { "tried to change" };
                format!("{verb} {} to {}", self.value(old), self.value(new))
            }
            (Action::Mismatch(old), _) => {
                format!("was a cas that found a value other than {}", self.value(old))
            }
        };
        let outcome = match (call.required, op.timeout_marker) {
            (true, _) if call.action.stores().is_some() => ", and was acknowledged",
            (true, _) => "",
            (false, true) => ", with unknown outcome",
            (false, false) => ", and was told that it failed",
        };
        format!("Op {}{node}{fault} {action}{outcome}.", self.id(call))
    }

    fn gap(&self, earlier: &Call, later: &Call) -> String {
        let length = match self.history.clock {
            Clock::Nanoseconds => {
                format!("{:.1?} ", Duration::from_nanos(later.start - earlier.end))
            }
            Clock::Positions => String::new(),
        };
        format!("Op {} began {length}after op {} completed", self.id(later), self.id(earlier))
    }

    fn id(&self, call: &Call) -> String {
        self.history.op_label(call.row as usize)
    }

    fn value(&self, value: Val) -> String {
        self.history.values.to_json(self.register.values[value as usize]).to_string()
    }
}
