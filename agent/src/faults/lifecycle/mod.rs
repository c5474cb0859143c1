//! Faults that end a target's processes, or start them again.

mod kill;
mod restart;
mod stop;

pub use self::{kill::Kill, restart::Restart};
