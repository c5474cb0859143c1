//! The faults: one folder for each family, and the files that the families share.
//!
//! A family implements [`Mechanism`] for each kind of fault that it has, and imports no other family.

pub mod context;
mod evidence;
mod factory;
mod hold_down;
mod injector;
pub mod killer;
pub mod mechanism;
pub mod probe;
mod rearming;
pub mod table;

mod calls;
mod clock;
mod command;
mod disk;
mod lifecycle;
mod limit;
pub mod network;
mod pause;

use landfall_protocol as protocol;

use self::mechanism::Registration;

/// Every kind of fault that the agent can inject.
pub const MECHANISMS: &[Registration] = &[
    Registration::of::<protocol::CallFault>(),    // calls
    Registration::of::<protocol::FunctionCall>(), // calls
    Registration::of::<calls::ObserveCalls>(),
    Registration::of::<protocol::ClockFault>(), // clock
    Registration::of::<protocol::Command>(),    // command
    Registration::of::<protocol::DiskFault>(),  // disk
    Registration::of::<lifecycle::Kill>(),
    Registration::of::<lifecycle::Restart>(),
    Registration::of::<protocol::Stop>(),        // lifecycle
    Registration::of::<protocol::Limit>(),       // limit
    Registration::of::<protocol::PacketFault>(), // network
    Registration::of::<pause::Pause>(),
];
