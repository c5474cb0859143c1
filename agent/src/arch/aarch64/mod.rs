//! The registers, machine code and kernel symbols of arm64.

pub mod clock_stub;
pub mod go;
mod instructions;
pub mod interruption;
pub mod kernel_names;
pub mod registers;
mod signal_frame;
pub mod user_code;
pub mod vdso_jumps;
