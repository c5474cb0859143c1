//! The kinds of fault: their options, their properties, and the effects that they are made of.
//! Nothing here talks to an agent. It only works out what to ask of one.
//!
//! `spec` is what all families share. Other folders ask for a kind's properties, never its name.

pub use self::{
    network::SETTLING,
    spec::{
        Availability, ClusterView, Condition, Effect, Exits, Fault, FaultTable, Healed, InjectHost,
        Injection, Key, Kind, Layout, Moment, Needs, Owner, Place, Selector, Sign, Step, Timing,
        VolumeNeed, When, Window, Witness, cgroup, command_log,
    },
};

/// Says which of the protocol's effects each struct of options stands for.
macro_rules! effects {
    ($type:ty: $($options:ident $fields:tt => $effect:expr,)+) => {$(
        impl From<$options> for $type {
            fn from($options $fields: $options) -> Self {
                $effect
            }
        }
    )+};
}

mod calls;
mod clock;
mod command;
mod disk;
mod network;
mod processes;
mod spec;
#[cfg(test)]
pub mod tests;

const FAMILIES: &[&[Kind]] = &[
    network::packets::KINDS,
    network::partition::KINDS,
    calls::KINDS,
    disk::KINDS,
    processes::KINDS,
    command::KINDS,
    clock::KINDS,
];
