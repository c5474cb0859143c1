//! The field `:landfall` of an exported event. It holds what Jepsen's format cannot say, so that
//! the history reads back as it was. Jepsen's checkers ignore it.

use crate::history::{Clock, ValueId, Values};

#[derive(Clone, Copy)]
pub(super) struct Notes {
    /// The recorded process, which Jepsen's rules may have split into several.
    pub session: u64,
    /// Only if the history has a clock of its own.
    pub time: Option<u64>,
    /// Whether `:value` is `[key value]`.
    pub is_tuple: bool,
    /// The result of a success or a refusal, where `:value` shows something else.
    pub output: Option<ValueId>,
}

impl Notes {
    pub fn read(map: ValueId, values: &Values) -> Result<Option<Self>, String> {
        if map == ValueId::NULL {
            return Ok(None);
        }
        let damaged = || ":landfall is not as `export` writes it".to_owned();
        let number = |id| values.to_json(id).as_u64().ok_or_else(damaged);
        Ok(Some(Self {
            session: number(values.field(map, "session").unwrap_or_default())?,
            time: values.field(map, "ns").map(number).transpose()?,
            is_tuple: values.field(map, "tuple") == Some(ValueId::TRUE),
            output: values.field(map, "output"),
        }))
    }

    pub fn clock(self) -> Clock {
        if self.time.is_some() { Clock::Nanoseconds } else { Clock::Positions }
    }
}
