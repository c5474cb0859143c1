//! The registers, machine code and kernel symbols of x86-64.

pub mod clock_stub;
pub mod go;
pub mod interruption;
pub mod kernel_names;
pub mod registers;
pub mod user_code;
pub mod vdso_jumps;
