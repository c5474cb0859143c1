//! The result of a check, as data and as text.

use std::{cmp::Reverse, collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Consistency, History, Model, Operation, history::ValueId, is_anomaly};

/// How many violations a report shows, unless it has more kinds of anomaly than this.
pub(crate) const VIOLATIONS_SHOWN: usize = 3;

/// Whether a history keeps its guarantee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Validity {
    /// Something was observed, and a legal order of the operations exists.
    Valid,
    /// No legal order exists, and a confirmed witness shows why.
    Invalid,
    /// Neither verdict was proven.
    Unknown,
}

/// What a check found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The verdict.
    pub result: Validity,
    /// The model that was checked.
    pub model: Model,
    /// The guarantee that was checked, for models that have a choice.
    pub consistency: Option<Consistency>,
    /// The names of the anomalies found, sorted. Each has a witness in `violations`.
    pub anomalies: Vec<String>,
    /// Operations in the history.
    pub recorded: u64,
    /// Operations that the verdict covers.
    pub checked: u64,
    /// Operations that say nothing: definite failures and unanswered reads.
    pub ignored: u64,
    /// Why the result is unknown.
    pub reason: Option<String>,
    /// What this check could not have seen.
    pub blind_spots: Vec<String>,
    /// A few violations, best first.
    pub violations: Vec<Violation>,
}

/// A few operations that prove a history invalid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Violation {
    /// The name of the anomaly, such as `stale-read`.
    pub anomaly: String,
    /// The key that it concerns.
    pub key: Value,
    /// The proof, in plain sentences.
    pub explanation: Vec<String>,
    /// The witness, by invocation time.
    pub operations: Vec<Operation>,
    /// For a cycle of transactions, its edges in order. A proof by cases gives its first cycle.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cycle: Vec<Dependency>,
}

impl Violation {
    /// The key is that of the first operation.
    pub(crate) fn new(anomaly: &str, explanation: Vec<String>, operations: Vec<Operation>) -> Self {
        let key = operations.first().map(|op| op.key.clone()).unwrap_or_default();
        Self { anomaly: anomaly.to_owned(), key, explanation, operations, cycle: Vec::new() }
    }
}

/// Why one transaction has to come before another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dependency {
    /// The `op_id` of the earlier transaction.
    pub from: u64,
    /// The `op_id` of the later transaction.
    pub to: u64,
    /// `ww`, `wr`, `rw`, `process` or `realtime`.
    pub kind: String,
    /// The key that the first three kinds are about, or else null.
    pub key: Value,
}

/// How convincing a witness is. Greater is better, and fields count in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Score {
    /// From the caller's preference.
    pub rank: u64,
    pub size: Reverse<usize>,
    /// An acknowledged write is plainer evidence than a change inferred from a read.
    pub direct: bool,
    /// The time by which the operations miss being concurrent.
    pub gap: u64,
}

impl Score {
    /// Only the two highest ranks count, so that a witness cannot win by its size.
    pub fn new(ranks: impl IntoIterator<Item = u32>, size: usize) -> Self {
        let mut ranks: Vec<u64> = ranks.into_iter().map(u64::from).collect();
        ranks.sort_unstable();
        Self { rank: ranks.iter().rev().take(2).sum(), size: Reverse(size), ..Self::default() }
    }
}

/// What a checker hands back. The verdict follows from it by one rule for all checkers.
#[derive(Default)]
pub(crate) struct Findings {
    /// Confirmed violations only, best first.
    pub violations: Vec<(Score, Violation)>,
    /// Why some of the history has no verdict.
    pub undecided: Option<String>,
    pub checked: usize,
    pub ignored: usize,
    pub blind_spots: Vec<String>,
}

impl Findings {
    /// Keeps the best few violations, and the best of every anomaly.
    pub fn add(&mut self, violations: Vec<(Score, Violation)>) {
        self.violations.extend(violations);
        self.violations.sort_by_key(|(score, _)| Reverse(*score));
        let mut names = BTreeSet::new();
        let kinds: BTreeSet<_> = self.violations.iter().map(|(_, v)| &v.anomaly).collect();
        let mut repeats_left = VIOLATIONS_SHOWN.saturating_sub(kinds.len());
        self.violations.retain(|(_, violation)| {
            let is_repeat = !names.insert(violation.anomaly.clone());
            let keep = !is_repeat || repeats_left > 0;
            repeats_left -= usize::from(is_repeat && keep);
            keep
        });
    }

    /// Withholds `valid`. Only the first reason is reported.
    pub fn leave_undecided(&mut self, why: impl fmt::Display, history: &History, key: ValueId) {
        self.undecided.get_or_insert_with(|| match key {
            ValueId::NULL => why.to_string(),
            key => format!("{why}, on key {}", history.values.to_json(key)),
        });
    }

    pub fn into_report(
        mut self,
        model: Model,
        consistency: Option<Consistency>,
        history: &History,
    ) -> Report {
        let violations: Vec<_> = self.violations.into_iter().map(|(_, found)| found).collect();
        let anomalies: BTreeSet<_> = violations.iter().map(|v| v.anomaly.clone()).collect();
        // Every test that provokes an anomaly thereby checks that its name is listed.
        debug_assert!(
            model == Model::Other || anomalies.iter().all(|name| is_anomaly(name)),
            "{anomalies:?}"
        );
        if !history.ignored_fields.is_empty() {
            let names = history.ignored_fields.iter().map(|name| format!("{name:?}"));
            let names = Vec::from_iter(names).join(", ");
            self.blind_spots.push(format!("Fields that the format lacks were ignored: {names}."));
        }
        let (result, reason) = match self.undecided {
            undecided if !violations.is_empty() => {
                let gap = undecided.map(|why| format!("There may be other anomalies: {why}."));
                self.blind_spots.extend(gap);
                (Validity::Invalid, None)
            }
            Some(why) => (Validity::Unknown, Some(why)),
            None if let Some(why) = why_untested(history, model, self.checked) => {
                self.checked = 0;
                (Validity::Unknown, Some(why.to_owned()))
            }
            None => (Validity::Valid, None),
        };
        Report {
            result,
            model,
            consistency,
            anomalies: anomalies.into_iter().collect(),
            recorded: history.len() as u64,
            checked: self.checked as u64,
            ignored: self.ignored as u64,
            reason,
            blind_spots: self.blind_spots,
            violations,
        }
    }
}

/// Why a history that has a legal order proves nothing, if so.
fn why_untested(history: &History, model: Model, checked: usize) -> Option<&'static str> {
    if history.is_empty() {
        Some("there is nothing to check: the history has no client's operation")
    } else if checked == 0 {
        Some("no operation is known to have succeeded")
    } else if !history.has_observation(model) {
        Some("nothing was observed: no read was answered, so a lost write could not show")
    } else {
        None
    }
}

/// Several lines, with no newline after the last.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.result)?;
        if let Some(reason) = &self.reason {
            write!(f, ": {reason}")?;
        } else if !self.anomalies.is_empty() {
            write!(f, ": {}", self.anomalies.join(", "))?;
        }
        write!(f, "\n{}", self.model)?;
        if let Some(consistency) = self.consistency {
            write!(f, ", {consistency}")?;
        }
        let Self { checked, recorded, ignored, .. } = self;
        write!(f, ": {checked} of {recorded} operations checked, {ignored} ignored")?;
        for violation in &self.violations {
            write!(f, "\n\n{violation}")?;
        }
        if !self.blind_spots.is_empty() {
            write!(f, "\n\nBlind spots:")?;
        }
        self.blind_spots.iter().try_for_each(|spot| write!(f, "\n  {spot}"))
    }
}

/// Several lines, with no newline after the last.
impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.anomaly)?;
        if !self.key.is_null() {
            write!(f, " on key {}", self.key)?;
        }
        for sentence in &self.explanation {
            write!(f, "\n  {sentence}")?;
        }
        writeln!(f)?;
        write_table(f, &self.operations)
    }
}

const COLUMNS: [&str; 8] =
    ["op", "process", "node", "fault", "invoked", "completed", "call", "result"];

fn write_table(f: &mut fmt::Formatter<'_>, operations: &[Operation]) -> fmt::Result {
    let mut rows = vec![COLUMNS.map(String::from)];
    rows.extend(operations.iter().map(cells));
    let shown: Vec<(usize, usize)> = (0..COLUMNS.len())
        .filter(|&column| rows[1..].iter().any(|row| !row[column].is_empty()))
        .map(|column| (column, rows.iter().fold(0, |w, row| row[column].chars().count().max(w))))
        .collect();
    for row in &rows {
        let padded = shown.iter().map(|&(column, width)| {
            row[column].clone() + &" ".repeat(width - row[column].chars().count())
        });
        write!(f, "\n  {}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

fn cells(op: &Operation) -> [String; COLUMNS.len()] {
    let call = match &op.input {
        Value::Null => op.op_type.clone(),
        input => format!("{} {input}", op.op_type),
    };
    let result = match &op.error {
        _ if op.timeout_marker => "unknown".to_owned(),
        Some(error) => format!("failed: {}", error.escape_debug()),
        None if op.output.is_null() && !op.input.is_null() => "ok".to_owned(),
        None => op.output.to_string(),
    };
    [
        op.op_id.to_string(),
        op.process_id.to_string(),
        op.node_seen.clone().unwrap_or_default(),
        op.fault_epoch.clone().unwrap_or_default(),
        op.invoke_ts.to_string(),
        op.complete_ts.map_or("never".to_owned(), |time| time.to_string()),
        shortened(call),
        shortened(result),
    ]
}

/// Keeps both ends of a long value. The report's data has it whole.
fn shortened(cell: String) -> String {
    const END: usize = 40;
    let symbols: Vec<char> = cell.chars().collect();
    match symbols.len().checked_sub(END).filter(|tail| *tail > END + 5) {
        Some(tail) => format!(
            "{} ... {}",
            String::from_iter(&symbols[..END]),
            String::from_iter(&symbols[tail..])
        ),
        None => cell,
    }
}
