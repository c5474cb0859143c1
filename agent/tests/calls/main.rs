//! Faults on the syscalls of a running process, each count checked against the victim's own.

mod bypasses;
mod effects;
mod observe;
mod safety;
#[path = "../support/mod.rs"]
mod support;
mod syncs;
mod triggers;

use landfall_protocol::Fault;
use support::{
    Agent, in_guest,
    victim::{calls, fail},
};

/// More calls than any test waits for.
const BUSY: u64 = 200_000_000;

const IS_ARM64: bool = cfg!(target_arch = "aarch64");

/// A number of trials or calls. Emulation makes each many times slower.
fn scaled(on_the_host: u64) -> u64 {
    if in_guest() { on_the_host / 5 } else { on_the_host }
}

/// One that picks its mechanisms, and one that has only those of every kernel.
fn agents() -> impl Iterator<Item = Agent> {
    [Agent::start, Agent::with_tracepoints].into_iter().map(|start| start())
}

fn fail_fdatasync() -> Fault {
    fail(calls("fdatasync"))
}
