//! Network faults on real sockets, each count checked against what a receiver got.

mod detour;
mod hooks;
mod loss;
mod matching;
mod nat;
mod owners;
mod speaker;
#[path = "../support/mod.rs"]
mod support;
