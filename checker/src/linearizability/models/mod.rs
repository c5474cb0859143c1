//! The built-in models. Each decodes a key's operations and says how they act on its state.

pub(super) mod counter;
pub(super) mod kv;
pub(super) mod lease;
pub(super) mod log;
pub(super) mod multi_register;
pub(super) mod mutex;
pub(super) mod queue;
