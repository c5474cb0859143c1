//! All that differs by CPU. The rest of the agent uses these names without the CPU's.
//!
//! Only x86-64 is written. The agent builds for other CPUs too, and there refuses the faults that
//! need this code.

pub mod clock_page;
mod x86_64;

pub use self::x86_64::*;
