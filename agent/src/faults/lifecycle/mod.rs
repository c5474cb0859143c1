//! Faults that end a target's processes, or start them again.

mod kill;
mod restart;
mod stop;

use landfall_protocol::Stop;

use super::Registration;

pub const MECHANISMS: &[Registration] = &[
    Registration::of::<kill::Kill>(),
    Registration::of::<restart::Restart>(),
    Registration::of::<Stop>(),
];
