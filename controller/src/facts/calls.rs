//! A run's history, kept as compactly as `landfall check` keeps it.

use std::sync::Arc;

use landfall_checker::{Error, History, Operation};
use serde::Serialize;

/// For a history and each check of it. `landfall check` has the same by default.
pub const MEMORY_LIMIT: u64 = 2 << 30;

#[derive(Clone, Default)]
pub struct Calls {
    /// Empty if there is an `error`.
    pub history: History,
    /// Why no history can hold them: one is malformed, or they are too many.
    pub error: Option<Arc<Error>>,
    pub outcomes: Outcomes,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Outcomes {
    pub ok: u64,
    pub failed: u64,
    pub unknown: u64,
}

impl Calls {
    pub fn of(operations: impl IntoIterator<Item = Operation>, memory_limit: u64) -> Self {
        let mut outcomes = Outcomes::default();
        let mut counted = operations.into_iter().fuse().inspect(|operation| {
            *match operation {
                Operation { timeout_marker: true, .. } => &mut outcomes.unknown,
                Operation { error: Some(_), .. } => &mut outcomes.failed,
                _ => &mut outcomes.ok,
            } += 1;
        });
        let kept = History::from_operations_within(&mut counted, memory_limit);
        counted.for_each(drop);
        match kept {
            Ok(history) => Self { history, error: None, outcomes },
            Err(error) => Self { history: History::default(), error: Some(error.into()), outcomes },
        }
    }
}
