//! Network faults on real sockets, each count checked against what a receiver got.

mod detour;
mod hooks;
mod loss;
mod matching;
mod nat;
mod owners;
mod socket_peer;
#[path = "../support/mod.rs"]
mod support;
