//! What the controller has of its own process: time, threads, signals and the terminal.

mod clock;
pub mod interrupt;
mod terminal;
mod threads;

pub use self::{
    clock::{Clock, SystemClock, poll_for},
    terminal::{lost_output, note, print, write_out},
    threads::{Done, beside, join, side_by_side},
};
