//! Pairs the invocations and completions of a Jepsen history, whatever their syntax.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::{
    notes::Notes,
    tuples,
    unknown_fields::{Field, KEY, Kind, Slot, UnknownFields},
};
use crate::{
    Error, History,
    budget::Budget,
    history::{Builder, Clock, Entry, Order, Outcome, ValueId, Values, words::READS},
};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum Process {
    Numbered(u64),
    Named(ValueId),
    /// A history in which no event names a process has a single client.
    #[default]
    Unnamed,
    /// Its events are skipped, so their other fields need not even be values.
    Nemesis,
}

impl Process {
    /// Parses a number, a keyword, a string or the empty text.
    #[inline]
    pub fn from_text(text: &str, values: &mut Values) -> Self {
        if let Ok(number) = text.parse::<i64>() {
            return Self::Numbered(number.cast_unsigned());
        }
        match text.trim_matches(['"', ':']) {
            "" | "nil" | "null" => Self::Unnamed,
            name if name.contains("nemesis") => Self::Nemesis,
            name => match name.trim_end_matches('N').trim_end_matches(".0").parse::<i64>() {
                Ok(number) => Self::Numbered(number.cast_unsigned()),
                Err(_) => Self::Named(values.add_text(name)),
            },
        }
    }

    fn label(self, values: &Values) -> String {
        match self {
            Self::Numbered(number) => number.cast_signed().to_string(),
            Self::Named(name) => values.to_json(name).to_string(),
            Self::Unnamed | Self::Nemesis => "0".to_owned(),
        }
    }
}

/// One entry of a Jepsen history.
#[derive(Default)]
pub(super) struct Event {
    pub process: Process,
    pub kind: ValueId,
    pub function: ValueId,
    pub key: ValueId,
    /// `None` if the field is absent.
    pub value: Option<ValueId>,
    pub error: ValueId,
    pub node: ValueId,
    pub index: Option<u64>,
    /// What `export` adds.
    pub notes: ValueId,
    /// The names and values of unknown fields, as text.
    pub unknown_fields: Vec<[String; 2]>,
}

impl Event {
    pub fn of_nemesis() -> Self {
        Self { process: Process::Nemesis, ..Self::default() }
    }
}

const OPTIONAL: [Field; 3] = [
    Field {
        name: "value",
        aliases: &["v", "val", "result", "output", "input", "arg", "args"],
        kind: Kind::Data,
    },
    KEY,
    Field {
        name: "process",
        aliases: &["p", "proc", "pid", "processid", "client", "thread", "worker", "session"],
        kind: Kind::Data,
    },
];

/// What all events of a history must have alike.
#[derive(Clone, Copy)]
struct Style {
    names_processes: bool,
    /// The clock that the notes of `export` give, if events have notes.
    exported_with: Option<Clock>,
}

pub(super) struct Pairing {
    /// Rows are in order of invocation, and unknown until their completion says otherwise.
    builder: Builder,
    in_flight: HashMap<Process, usize>,
    /// The rows of each process that has a name.
    named: IndexMap<ValueId, Vec<usize>>,
    style: Option<Style>,
    unknown_fields: UnknownFields<3>,
    last_index: Option<u64>,
    /// File order is real-time order, so this is the clock.
    position: u64,
}

impl Pairing {
    pub fn new(budget: Budget) -> Self {
        Self {
            builder: Builder::new(Clock::Positions, budget),
            in_flight: HashMap::default(),
            named: IndexMap::new(),
            style: None,
            unknown_fields: UnknownFields::new(&OPTIONAL),
            last_index: None,
            position: 0,
        }
    }

    pub fn values(&mut self) -> &mut Values {
        self.builder.values()
    }

    /// For input that is no event at all.
    pub fn skip(&mut self) -> Result<(), Error> {
        self.builder.check_budget()
    }

    pub fn add(&mut self, line: u64, event: Result<Event, String>) -> Result<(), Error> {
        let event = event.map_err(|cause| Error::malformed(line, cause))?;
        if event.process != Process::Nemesis {
            self.pair(line, &event)?;
        }
        self.position += 1;
        self.skip()
    }

    /// Begins an operation, or completes an open operation.
    fn pair(&mut self, line: u64, event: &Event) -> Result<(), Error> {
        let malformed = |cause| Error::malformed(line, cause);
        let history = &self.builder.history;
        let outcome = match history.values.as_text(event.kind) {
            Some("invoke") => None,
            Some("ok") => Some(Outcome::Ok),
            Some("fail") => Some(Outcome::Failed),
            Some("info") => Some(Outcome::Unknown),
            _ => {
                let kind = history.values.to_json(event.kind);
                return Err(malformed(format!(
                    "the type must be invoke, ok, fail or info, not {kind}"
                )));
            }
        };
        let invoked = self.in_flight.remove(&event.process);
        let has_invocations = history.order == Order::RealTime;
        let is_named = matches!(event.process, Process::Named(_));
        if is_named && outcome == Some(Outcome::Unknown) && invoked.is_none() && has_invocations {
            // An announcement, as a nemesis makes them.
            return Ok(());
        }
        let notes = self.validate(line, event, outcome).map_err(malformed)?;

        let history = &mut self.builder.history;
        let row = match (outcome, invoked) {
            (None, None) if has_invocations => {
                self.in_flight.insert(event.process, history.len());
                return self.begin(line, event, notes);
            }
            (Some(_), Some(row)) => row,
            (Some(_), None) if history.is_empty() || !has_invocations => {
                let is_unnamed = event.process == Process::Unnamed;
                history.order = if is_unnamed { Order::None } else { Order::WithinProcesses };
                self.begin(line, event, notes)?;
                self.builder.history.len() - 1
            }
            (None, Some(earlier)) => {
                let (process, earlier) =
                    (event.process.label(&history.values), history.line[earlier]);
                return Err(malformed(format!(
                    "process {process} invokes an operation before completing that of line {earlier}"
                )));
            }
            (None, None) => {
                let cause = "a process completes an operation that it did not invoke";
                return Err(Error::malformed(history.line[0], cause));
            }
            (Some(_), None) => {
                let process = event.process.label(&history.values);
                return Err(malformed(format!(
                    "process {process} completes an operation that it did not invoke"
                )));
            }
        };
        self.complete(row, event, outcome.unwrap_or(Outcome::Unknown), notes).map_err(malformed)
    }

    /// Checks that an event is consistent with earlier events, and returns its notes.
    fn validate(
        &mut self,
        line: u64,
        event: &Event,
        outcome: Option<Outcome>,
    ) -> Result<Option<Notes>, String> {
        let values = &self.builder.history.values;
        let notes = Notes::read(event.notes, values)?;
        let style = Style {
            names_processes: event.process != Process::Unnamed,
            exported_with: notes.map(|notes| notes.clock()),
        };
        let first = *self.style.get_or_insert(style);
        if first.names_processes != style.names_processes {
            return Err(":process is missing on some events, but not on all".to_owned());
        }
        if first.exported_with != style.exported_with {
            return Err(
                ":landfall, which `export` writes, is missing or unlike that of other events"
                    .to_owned(),
            );
        }
        if let Some(index) = event.index.filter(|_| outcome.is_none())
            && let Some(last) = self.last_index.replace(index).filter(|last| index < *last)
        {
            return Err(format!(
                ":index {index} follows {last}; put the events in the order in which they happened"
            ));
        }
        for [name, text] in &event.unknown_fields {
            let slot = |is_filled| if is_filled { Slot::Filled } else { Slot::Empty };
            let function = values.as_text(event.function).unwrap_or_default();
            let value = match (event.value, outcome) {
                (_, Some(Outcome::Failed | Outcome::Unknown)) => Slot::Unused,
                (None, Some(Outcome::Ok)) if READS.contains(&function) => Slot::Lacking,
                (value, _) => slot(value.is_some_and(|value| value != ValueId::NULL)),
            };
            let slots = [value, slot(event.key != ValueId::NULL), slot(style.names_processes)];
            self.unknown_fields.note(line, name, text, slots)?;
        }
        Ok(notes)
    }

    fn begin(&mut self, line: u64, event: &Event, notes: Option<Notes>) -> Result<(), Error> {
        let history = &self.builder.history;
        let process_id = match (notes, event.process) {
            (Some(notes), _) => notes.session,
            (_, Process::Numbered(number)) => number,
            (_, Process::Named(name)) => {
                self.named.entry(name).or_default().push(history.len());
                0
            }
            _ => 0,
        };
        let input = value_of(event, notes, &history.values);
        self.builder.push(Entry {
            line,
            op_id: self.position,
            process_id,
            invoke_ts: notes.and_then(|notes| notes.time).unwrap_or(self.position),
            timeout_marker: true,
            op_type: event.function,
            key: event.key,
            input: input.map_err(|cause| Error::malformed(line, cause))?,
            node_seen: event.node,
            ..Entry::default()
        })
    }

    fn complete(
        &mut self,
        row: usize,
        event: &Event,
        outcome: Outcome,
        notes: Option<Notes>,
    ) -> Result<(), String> {
        let history = &mut self.builder.history;
        let values = &history.values;
        for (completed, invoked) in
            [(event.function, history.op_type[row]), (event.key, history.key[row])]
        {
            if completed != invoked && completed != ValueId::NULL {
                return Err(format!(
                    "process {} completes {}, but invoked {} on line {}",
                    event.process.label(values),
                    values.to_json(completed),
                    values.to_json(invoked),
                    history.line[row]
                ));
            }
        }
        if event.node != ValueId::NULL {
            history.node_seen[row] = event.node;
        }
        let time = notes.and_then(|notes| notes.time).unwrap_or(self.position);
        if time < history.invoke_ts[row] {
            return Err("the operation completes before it is invoked".to_owned());
        }
        // A refusal is a failure to Jepsen, and a result to Landfall.
        let noted = notes.and_then(|notes| notes.output);
        let outcome = if noted.is_some() { Outcome::Ok } else { outcome };
        history.outcome[row] = outcome;
        history.complete_ts[row] = (outcome != Outcome::Unknown).then_some(time);
        match outcome {
            Outcome::Ok => {
                history.output[row] = noted.map_or_else(|| value_of(event, notes, values), Ok)?
            }
            Outcome::Failed if !values.is_meaningful(event.error) => {
                history.error[row] = event.kind
            }
            _ => history.error[row] = event.error,
        }
        Ok(())
    }

    pub fn finish(self) -> Result<History, Error> {
        let mut history = self.builder.finish()?;
        history.ignored_fields = self.unknown_fields.finish()?;
        if !self.named.is_empty() {
            let taken: HashSet<u64> = history.process_id.iter().copied().collect();
            let free = (1..).filter(|number| !taken.contains(number));
            for (rows, number) in self.named.values().zip(free) {
                rows.iter().for_each(|&row| history.process_id[row] = number);
            }
        }
        match self.style.and_then(|style| style.exported_with) {
            // The notes leave nothing to infer.
            Some(clock) => history.clock = clock,
            None => {
                tuples::split(&mut history)?;
                separate_results(&mut history);
            }
        }
        Ok(history)
    }
}

fn value_of(event: &Event, notes: Option<Notes>, values: &Values) -> Result<ValueId, String> {
    let value = event.value.unwrap_or_default();
    match values.as_pair(value) {
        _ if !notes.is_some_and(|notes| notes.is_tuple) => Ok(value),
        Some([key, value]) if key == event.key => Ok(value),
        _ => Err("the value is not a [key value] tuple of this event's :key".to_owned()),
    }
}

/// Jepsen repeats the arguments where Landfall records the result.
fn separate_results(history: &mut History) {
    let [read, write, put, cas] =
        ["read", "write", "put", "cas"].map(|name| history.values.add_text(name));
    for row in 0..history.len() {
        let History { values, op_type, outcome, input, output, .. } = history;
        let (input, output) = (&mut input[row], &mut output[row]);
        // Some clients choose their arguments late, and report them on completion.
        if *input == ValueId::NULL && [write, put, cas].contains(&op_type[row]) {
            *input = *output;
        }
        // A read's argument means nothing, unless it is the offset from which a list was read.
        let is_list = *output == ValueId::NULL || values.as_list(*output).is_some();
        let is_offset = input.as_small().is_some() && is_list;
        match op_type[row] {
            name if name == read && !is_offset => *input = ValueId::NULL,
            name if name == write && output == input => *output = ValueId::NULL,
            name if name == cas && outcome[row] == Outcome::Ok && *output != ValueId::FALSE => {
                *output = ValueId::TRUE
            }
            _ => {}
        }
    }
}
