//! Pairs the invocations and completions of a Jepsen history, whatever their syntax.

use foldhash::HashMap;

use crate::{
    Error, History,
    budget::Budget,
    history::{Builder, Clock, Entry, Outcome, ValueId, Values},
};

/// One entry of a Jepsen history, made by a client.
pub(super) struct Event {
    /// A history in which no event has one is that of a single process.
    pub process: Option<u64>,
    pub kind: ValueId,
    pub function: ValueId,
    pub key: ValueId,
    pub value: ValueId,
    pub error: ValueId,
    pub node: ValueId,
}

pub(super) struct Pairing {
    /// Rows are in order of invocation, and unknown until their completion says otherwise.
    builder: Builder,
    in_flight: HashMap<u64, usize>,
    names_processes: Option<bool>,
    /// File order is real-time order, so this is the clock.
    position: u64,
}

impl Pairing {
    pub fn new(budget: Budget) -> Self {
        let builder = Builder::new(Clock::Positions, budget);
        Self { builder, in_flight: HashMap::default(), names_processes: None, position: 0 }
    }

    pub fn values(&mut self) -> &mut Values {
        self.builder.values()
    }

    /// For input that is no event at all.
    pub fn pass_over(&mut self) -> Result<(), Error> {
        self.builder.check_budget()
    }

    /// Takes `None` for an entry that no client made, such as the nemesis's.
    pub fn add(&mut self, line: u64, event: Result<Option<Event>, String>) -> Result<(), Error> {
        let malformed = |cause| Error::malformed(line, cause);
        let event = event.map_err(malformed)?;
        let invoked = event.map(|event| self.pair(line, &event)).transpose().map_err(malformed)?;
        self.position += 1;
        match invoked.flatten() {
            Some(entry) => self.builder.push(entry),
            None => self.pass_over(),
        }
    }

    /// Returns a new operation, or completes an earlier one.
    fn pair(&mut self, line: u64, event: &Event) -> Result<Option<Entry>, String> {
        let is_named = event.process.is_some();
        if *self.names_processes.get_or_insert(is_named) != is_named {
            return Err(":process is missing on some events, but not on all".to_owned());
        }
        let (history, process) = (&mut self.builder.history, event.process.unwrap_or(0));
        let values = &history.values;
        let outcome = match values.as_text(event.kind) {
            Some("invoke") => return self.invoke(line, process, event).map(Some),
            Some("ok") => Outcome::Ok,
            Some("fail") => Outcome::Failed,
            Some("info") => Outcome::Unknown,
            _ => {
                let kind = values.to_json(event.kind);
                return Err(format!("the type must be invoke, ok, fail or info, not {kind}"));
            }
        };
        let Some(row) = self.in_flight.remove(&process) else {
            return Err(format!("process {process} completes an operation that it did not invoke"));
        };
        if event.function != history.op_type[row] && event.function != ValueId::NULL {
            return Err(format!(
                "process {process} completes {}, but invoked {} on line {}",
                values.to_json(event.function),
                values.to_json(history.op_type[row]),
                history.line[row]
            ));
        }
        if event.node != ValueId::NULL {
            history.node_seen[row] = event.node;
        }
        history.outcome[row] = outcome;
        history.complete_ts[row] = (outcome != Outcome::Unknown).then_some(self.position);
        match outcome {
            Outcome::Ok => history.output[row] = event.value,
            Outcome::Failed if !values.is_telling(event.error) => history.error[row] = event.kind,
            _ => history.error[row] = event.error,
        }
        Ok(None)
    }

    fn invoke(&mut self, line: u64, process: u64, event: &Event) -> Result<Entry, String> {
        let history = &self.builder.history;
        if let Some(earlier) = self.in_flight.insert(process, history.len()) {
            return Err(format!(
                "process {process} invokes an operation before completing that of line {}",
                history.line[earlier]
            ));
        }
        Ok(Entry {
            line,
            op_id: self.position,
            process_id: process,
            invoke_ts: self.position,
            timeout_marker: true,
            op_type: event.function,
            key: event.key,
            input: event.value,
            node_seen: event.node,
            ..Entry::default()
        })
    }

    pub fn finish(self) -> Result<History, Error> {
        let mut history = self.builder.finish()?;
        history.has_events = self.position > 0;
        let [read, write, cas] = ["read", "write", "cas"].map(|name| history.values.add_text(name));
        let is_keyed = has_key_tuples(&history, cas) && reads_return_tuples(&history, read);
        for row in 0..history.len() {
            if is_keyed {
                split_key(&mut history, row, read)?;
            }
            let History { values, op_type, outcome, input, output, .. } = &mut history;
            let (input, output) = (&mut input[row], &mut output[row]);
            // Some clients choose their arguments late, and report them on completion.
            if *input == ValueId::NULL && [write, cas].contains(&op_type[row]) {
                *input = *output;
            }
            // Jepsen repeats the arguments where Landfall records the result. A read's argument
            // means nothing, unless it is the offset from which a list was read.
            let is_offset = input.as_small().is_some() && values.as_list(*output).is_some();
            match op_type[row] {
                name if name == read && !is_offset => *input = ValueId::NULL,
                name if name == write && output == input => *output = ValueId::NULL,
                name if name == cas && outcome[row] == Outcome::Ok => *output = ValueId::TRUE,
                _ => {}
            }
        }
        Ok(history)
    }
}

/// Whether values are the `[key value]` tuples of `jepsen.independent`. All must be pairs, and one
/// must show that they are not plain values: it is `[key nil]`, a cas of `[key [old new]]` or a
/// transaction `[key [[...]]]`, or the event's `:key` repeats its first half.
fn has_key_tuples(history: &History, cas: ValueId) -> bool {
    let values = &history.values;
    let is_list = |value| values.as_list(value).is_some();
    let mut has_sign = false;
    for (row, &input) in history.input.iter().enumerate() {
        let Some([key, value]) = values.as_pair(input) else { return false };
        let is_nested = values.as_list(value).is_some_and(|items| {
            history.op_type[row] == cas || items.first().copied().is_some_and(is_list)
        });
        has_sign |= key != ValueId::NULL
            && (value == ValueId::NULL || key == history.key[row] || is_nested && !is_list(key));
    }
    has_sign
}

/// A few reads that do not are malformed. If most do not, the pairs were plain values after all.
fn reads_return_tuples(history: &History, read: ValueId) -> bool {
    let reads = (0..history.len())
        .filter(|&row| history.op_type[row] == read && history.outcome[row] == Outcome::Ok);
    let vote =
        |row: usize| if history.values.as_pair(history.output[row]).is_some() { 1 } else { -1 };
    reads.map(vote).sum::<i64>() >= 0
}

fn split_key(history: &mut History, row: usize, read: ValueId) -> Result<(), Error> {
    let [key, input] = history.values.as_pair(history.input[row]).unwrap_or_default();
    (history.key[row], history.input[row]) = (key, input);
    match history.values.as_pair(history.output[row]) {
        Some([same, result]) if same == key => history.output[row] = result,
        _ if history.outcome[row] == Outcome::Ok && history.op_type[row] == read => {
            let cause = "this read of a [key value] tuple does not complete with the same key";
            return Err(Error::malformed(history.line[row], cause));
        }
        _ => {}
    }
    Ok(())
}
