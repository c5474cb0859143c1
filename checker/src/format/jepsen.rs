//! Pairs the invocations and completions of a Jepsen history, whatever their syntax.

use foldhash::HashMap;

use super::tuples;
use crate::{
    Error, History,
    budget::Budget,
    history::{Builder, Clock, Entry, Outcome, ValueId, Values},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Process {
    Client(u64),
    /// A history in which no event names one is that of a single client.
    Unnamed,
    Nemesis,
    Other,
}

impl Process {
    /// From how it is written, as a number, a keyword or a string, or from nothing.
    #[inline]
    pub fn from_text(text: &str) -> Self {
        if let Ok(number) = text.parse::<i64>() {
            return Self::Client(number.cast_unsigned());
        }
        match text.trim_matches(['"', ':']) {
            "" | "nil" | "null" => Self::Unnamed,
            "nemesis" => Self::Nemesis,
            name => name
                .trim_end_matches('N')
                .trim_end_matches(".0")
                .parse::<i64>()
                .map_or(Self::Other, |number| Self::Client(number.cast_unsigned())),
        }
    }

    /// The other fields of an event that is skipped need not even be values.
    pub fn is_skipped(self) -> bool {
        matches!(self, Self::Nemesis | Self::Other)
    }
}

impl Event {
    pub fn skipped(process: Process) -> Self {
        let [kind, function, key, value, error, node] = [ValueId::NULL; 6];
        Self { process, kind, function, key, value, error, node }
    }
}

/// One entry of a Jepsen history.
pub(super) struct Event {
    pub process: Process,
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

    pub fn add(&mut self, line: u64, event: Result<Event, String>) -> Result<(), Error> {
        let malformed = |cause| Error::malformed(line, cause);
        let event = event.map_err(malformed)?;
        let invoked = self.pair(line, &event).map_err(malformed)?;
        self.position += 1;
        match invoked {
            Some(entry) => self.builder.push(entry),
            None => self.pass_over(),
        }
    }

    /// Returns a new operation, or completes an earlier one.
    fn pair(&mut self, line: u64, event: &Event) -> Result<Option<Entry>, String> {
        let (is_named, process) = match event.process {
            Process::Client(number) => (true, number),
            Process::Unnamed => (false, 0),
            skipped => {
                self.builder.history.skipped += u64::from(skipped == Process::Other);
                return Ok(None);
            }
        };
        if *self.names_processes.get_or_insert(is_named) != is_named {
            return Err(":process is missing on some events, but not on all".to_owned());
        }
        let history = &mut self.builder.history;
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
        tuples::split(&mut history)?;
        let [read, write, cas] = ["read", "write", "cas"].map(|name| history.values.add_text(name));
        for row in 0..history.len() {
            let History { values, op_type, outcome, input, output, .. } = &mut history;
            let (input, output) = (&mut input[row], &mut output[row]);
            // Some clients choose their arguments late, and report them on completion.
            if *input == ValueId::NULL && [write, cas].contains(&op_type[row]) {
                *input = *output;
            }
            // Jepsen repeats the arguments where Landfall records the result. A read's argument
            // means nothing, unless it is the offset from which a list was read.
            let is_list = *output == ValueId::NULL || values.as_list(*output).is_some();
            let is_offset = input.as_small().is_some() && is_list;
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
