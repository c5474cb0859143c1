//! All that differs by CPU. The rest of the agent uses these names without the CPU's.

#[cfg(target_arch = "aarch64")]
mod aarch64;
pub mod clock_page;
pub mod registers;
pub mod syscalls;
pub mod vdso_patch;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use self::aarch64 as cpu;
pub use self::cpu::{clock_stub, go, interruption, kernel_names, user_code};
#[cfg(target_arch = "x86_64")]
use self::x86_64 as cpu;

/// The machine code that the agent reads and writes is tested on every CPU.
#[cfg(all(test, not(target_arch = "aarch64")))]
#[expect(dead_code, reason = "only their tests use them")]
mod aarch64 {
    mod clock_stub;
    mod go;
    mod instructions;
    mod vdso_jumps;
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("Landfall's agent is written for x86-64 and arm64");
