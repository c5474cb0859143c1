//! Faults on the packets between members, which are a run's nodes or `inject`'s targets.

mod links;
mod members;
pub mod packets;
pub mod partition;
mod partition_flags;
mod scope;
mod shapes;

pub use self::members::SETTLING;
