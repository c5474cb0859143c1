//! Linearizability of the models other than the register.

mod examples;
pub mod oracle;
mod properties;
mod reference;
pub mod simulation;
