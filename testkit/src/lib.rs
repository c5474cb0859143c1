//! What the tests and the benchmarks share. Every helper panics when it fails, and none uses the code
//! under test.

pub mod network;
pub mod process;
mod wait;

pub use wait::{TIMEOUT, eventually, eventually_within, wait_for};
