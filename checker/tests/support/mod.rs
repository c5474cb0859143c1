//! Histories for tests, and the definition of linearizability to hold the checker to.

pub mod oracle;
pub mod simulation;
