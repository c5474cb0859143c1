//! Puts a confirmed witness into words.

use serde_json::Value;

use super::machine::{Call, Claim, Machine};
use crate::{History, Operation, Violation, options::Preference, report::Score};

/// Of a longer witness, only the operations that began last are listed.
const LISTED_MAX: usize = 16;
const QUOTED_CHARS_MAX: usize = 80;

pub(crate) struct Finding {
    pub anomaly: &'static str,
    /// The witness, as rows of the history.
    pub rows: Vec<usize>,
    pub conclusion: Vec<String>,
}

impl Finding {
    pub fn new(
        anomaly: &'static str,
        rows: impl IntoIterator<Item = usize>,
        conclusion: String,
    ) -> Self {
        Self { anomaly, rows: rows.into_iter().collect(), conclusion: vec![conclusion] }
    }

    pub fn of_claim<M: Machine>(
        machine: &M,
        calls: &[Call<M::Action>],
        claim: &Claim,
        history: &History,
    ) -> Self {
        let core = || claim.core.iter().map(|&index| &calls[index]);
        let actions: Vec<_> = core().map(|call| &call.action).collect();
        let conclusion = match actions.len() {
            1 => "No order of the operations on this key leads to that result",
            _ => "No order of these operations agrees with both their times and their results",
        };
        let conclusion = format!("{conclusion}, whichever of the other operations took effect.");
        let mut finding = Self::new(machine.anomaly(&actions), core().map(|c| c.row), conclusion);
        finding.conclusion.extend(machine.remark(calls, claim, history));
        finding
    }

    pub fn into_violation(
        mut self,
        history: &History,
        preference: Option<&Preference>,
    ) -> (Score, Violation) {
        self.rows.sort_unstable_by_key(|&row| (history.invoke_ts[row], row));
        self.rows.dedup();
        let (unlisted, listed) = self.rows.split_at(self.rows.len().saturating_sub(LISTED_MAX));
        let operations: Vec<_> = listed.iter().map(|&row| history.operation(row)).collect();
        let preamble = unlisted.first().map(|&first| {
            let (count, first) = (unlisted.len(), history.op_label(first));
            format!("The witness also has {count} earlier operations, from op {first} on.")
        });
        let described = listed.iter().zip(&operations);
        let described = described.map(|(&row, op)| describe(&history.op_label(row), op));
        let explanation = preamble.into_iter().chain(described).chain(self.conclusion).collect();

        let ranks = operations.iter().map(|op| preference.map_or(0, |rank| rank(op)));
        (Score::new(ranks, self.rows.len()), Violation::new(self.anomaly, explanation, operations))
    }
}

fn describe(label: &str, op: &Operation) -> String {
    let node = op.node_seen.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let input = if op.input.is_null() { String::new() } else { format!(" {}", quote(&op.input)) };
    let outcome = match &op.output {
        _ if op.timeout_marker => "got no answer".to_owned(),
        _ if op.error.is_some() => "definitely failed".to_owned(),
        output if output.is_null() || *output == op.input => "completed".to_owned(),
        output => format!("got {}", quote(output)),
    };
    format!("Op {label}{node} called {}{input}, and {outcome}.", op.op_type)
}

/// Long values keep both ends, since a growing value differs at the back.
pub(super) fn quote(value: &Value) -> String {
    let text: Vec<char> = value.to_string().chars().collect();
    if text.len() <= QUOTED_CHARS_MAX {
        return String::from_iter(text);
    }
    let (front, back) = (&text[..QUOTED_CHARS_MAX / 4], &text[text.len() - QUOTED_CHARS_MAX / 2..]);
    front.iter().chain(&['…']).chain(back).collect()
}
