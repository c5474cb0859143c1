//! The faults: one folder for each family, and the files that the families share.
//!
//! A family implements [`Mechanism`] for each of its kinds of fault, and imports no other family.

mod factory;
mod injector;
mod killer;
mod mechanism;
mod on_volume;
mod probe;
mod rearming;
mod table;

mod calls;
mod clock;
mod command;
mod disk;
mod lifecycle;
mod limit;
mod network;
mod pause;

pub use self::{
    injector::{Injector, OneShot, counted, lost_track_of, read_back},
    killer::{KILLER, Killer},
    mechanism::{Family, FaultContext, Mechanism, OnRestart, process_locks},
    on_volume::OnVolume,
    probe::{CLOCK_JUMP, CapabilityProbe, ProbeLab, VICTIM},
    table::FaultTable,
};

/// Every family of faults that the agent can inject.
pub const FAMILIES: &[Family] = &[
    calls::FAMILY,
    clock::FAMILY,
    command::FAMILY,
    disk::FAMILY,
    lifecycle::FAMILY,
    limit::FAMILY,
    network::FAMILY,
    pause::FAMILY,
];
