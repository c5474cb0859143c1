//! The rules that need no search: by example, and against brute force.

mod examples;
mod oracles;

pub mod simulation;
mod support;
