//! The checkers of list-append and rw-register transactions.

pub mod examples;
mod oracle;
mod properties;

pub mod simulation;
