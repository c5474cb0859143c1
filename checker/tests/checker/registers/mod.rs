//! Linearizability of registers.

mod examples;
mod properties;
pub mod simulation;
