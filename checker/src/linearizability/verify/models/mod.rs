//! The verifier's own version of each model. Each says whether a case has a legal order.
//!
//! The checker has already refused operations of the wrong shape. A read outside the core is left
//! out, as it need not happen and changes nothing.

pub mod counter;
pub mod kv;
pub mod lease;
pub mod log;
pub mod multi_register;
pub mod mutex;
pub mod queue;
pub mod supplied;
