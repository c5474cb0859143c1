//! The faults: one folder for each family, and the files that the families share.
//!
//! A family implements [`Mechanism`] for each of its kinds of fault, and imports no other family.

mod context;
mod evidence;
mod factory;
mod hold_down;
mod injector;
mod killer;
mod mechanism;
mod probe;
mod rearming;
mod table;

mod calls;
mod clock;
mod command;
mod disk;
mod lifecycle;
mod limit;
pub mod network;
mod pause;

pub use self::{
    context::{ConnectionState, FamilyState, FaultContext},
    evidence::{counted, lost_track_of, read_back},
    injector::{Injector, OneShot},
    killer::{KILLER, Killer},
    mechanism::{Mechanism, OnRestart, Registration, process_locks},
    probe::{CLOCK_JUMP, ProbeLab, VICTIM},
    table::FaultTable,
};

/// Every family of faults that the agent can inject.
pub const FAMILIES: &[&[Registration]] = &[
    calls::MECHANISMS,
    clock::MECHANISMS,
    command::MECHANISMS,
    disk::MECHANISMS,
    lifecycle::MECHANISMS,
    limit::MECHANISMS,
    network::MECHANISMS,
    pause::MECHANISMS,
];
