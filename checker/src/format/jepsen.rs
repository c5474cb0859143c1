//! Pairs the invocations and completions of a Jepsen history, whatever their syntax.

use foldhash::HashMap;

use crate::{
    Error, History,
    history::{Builder, Clock, Entry, ValueId, Values},
};

/// One entry of a Jepsen history, made by a client.
pub(super) struct Event {
    pub process: u64,
    pub kind: ValueId,
    pub function: ValueId,
    pub key: ValueId,
    pub value: ValueId,
    pub error: ValueId,
    pub node: ValueId,
}

pub(super) struct Pairing {
    builder: Builder,
    /// In order of invocation. An operation is unknown until its completion says otherwise.
    entries: Vec<Entry>,
    in_flight: HashMap<u64, usize>,
    /// File order is real-time order, so this is the clock.
    position: u64,
}

impl Pairing {
    pub fn new() -> Self {
        let builder = Builder::new(Clock::Positions);
        Self { builder, entries: Vec::new(), in_flight: HashMap::default(), position: 0 }
    }

    pub fn values(&mut self) -> &mut Values {
        self.builder.values()
    }

    /// Takes `None` for an entry that no client made, such as the nemesis's.
    pub fn add(&mut self, line: u64, event: Result<Option<Event>, String>) -> Result<(), Error> {
        let added = event.and_then(|event| event.map_or(Ok(()), |event| self.pair(line, &event)));
        self.position += 1;
        added.map_err(|cause| Error::malformed(line, cause))
    }

    fn pair(&mut self, line: u64, event: &Event) -> Result<(), String> {
        let (values, process) = (self.builder.values(), event.process);
        let succeeded = match values.as_text(event.kind) {
            Some("invoke") => return self.invoke(line, event),
            Some("ok") => Some(true),
            Some("fail") => Some(false),
            Some("info") => None,
            _ => {
                let kind = values.to_json(event.kind);
                return Err(format!("the type must be invoke, ok, fail or info, not {kind}"));
            }
        };
        let Some(index) = self.in_flight.remove(&process) else {
            return Err(format!("process {process} completes an operation that it did not invoke"));
        };
        let entry = &mut self.entries[index];
        if event.function != entry.op_type && event.function != ValueId::NULL {
            return Err(format!(
                "process {process} completes {}, but invoked {} on line {}",
                values.to_json(event.function),
                values.to_json(entry.op_type),
                entry.line
            ));
        }
        if event.node != ValueId::NULL {
            entry.node_seen = event.node;
        }
        entry.timeout_marker = succeeded.is_none();
        entry.complete_ts = succeeded.map(|_| self.position);
        match succeeded {
            Some(true) => entry.output = event.value,
            Some(false) if !values.is_telling(event.error) => entry.error = event.kind,
            _ => entry.error = event.error,
        }
        Ok(())
    }

    fn invoke(&mut self, line: u64, event: &Event) -> Result<(), String> {
        if let Some(earlier) = self.in_flight.insert(event.process, self.entries.len()) {
            return Err(format!(
                "process {} invokes an operation before completing that of line {}",
                event.process, self.entries[earlier].line
            ));
        }
        self.entries.push(Entry {
            line,
            op_id: self.position,
            process_id: event.process,
            invoke_ts: self.position,
            timeout_marker: true,
            op_type: event.function,
            key: event.key,
            input: event.value,
            node_seen: event.node,
            ..Entry::default()
        });
        Ok(())
    }

    pub fn finish(mut self) -> Result<History, Error> {
        let values = self.builder.values();
        let [read, write, cas] = ["read", "write", "cas"].map(|name| values.add_text(name));
        let is_keyed = has_key_tuples(&self.entries, values, read, cas);
        for mut entry in self.entries {
            let succeeded = !entry.timeout_marker && entry.error == ValueId::NULL;
            if is_keyed {
                let has_result = succeeded && entry.op_type == read;
                split_key(&mut entry, has_result, self.builder.values())?;
            }
            // Some clients choose their arguments late, and report them on completion.
            if entry.input == ValueId::NULL && [write, cas].contains(&entry.op_type) {
                entry.input = entry.output;
            }
            // Jepsen repeats the arguments where Landfall records the result.
            match entry.op_type {
                name if name == read => entry.input = ValueId::NULL,
                name if name == write => entry.output = ValueId::NULL,
                name if name == cas && succeeded => entry.output = ValueId::TRUE,
                _ => {}
            }
            self.builder.push(entry)?;
        }
        self.builder.finish()
    }
}

/// Whether values are the `[key value]` tuples of `jepsen.independent`: all must be pairs, and a
/// read of `[key nil]` or a cas of `[key [old new]]` must show that the pairs are not plain values.
fn has_key_tuples(entries: &[Entry], values: &Values, read: ValueId, cas: ValueId) -> bool {
    let mut has_sign = false;
    for entry in entries {
        let Some([key, value]) = values.as_pair(entry.input) else { return false };
        has_sign |= entry.op_type == read && value == ValueId::NULL;
        has_sign |= entry.op_type == cas
            && key != ValueId::NULL
            && values.as_pair(key).is_none()
            && values.as_pair(value).is_some();
    }
    has_sign
}

fn split_key(entry: &mut Entry, has_result: bool, values: &Values) -> Result<(), Error> {
    [entry.key, entry.input] = values.as_pair(entry.input).unwrap_or_default();
    match values.as_pair(entry.output) {
        Some([key, result]) if key == entry.key => entry.output = result,
        _ if has_result => {
            let cause = "this read of a [key value] tuple does not complete with the same key";
            return Err(Error::malformed(entry.line, cause));
        }
        _ => {}
    }
    Ok(())
}
