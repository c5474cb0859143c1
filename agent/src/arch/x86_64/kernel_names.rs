//! The names by which eBPF programs find a syscall in the kernel.

use landfall_protocol::syscall::Sysno;

/// The field of `pt_regs` that holds a syscall's number.
pub const SYSCALL_NUMBER: &str = "orig_ax";
/// The fields of `pt_regs` that hold the arguments, in order.
pub const SYSCALL_ARGUMENTS: [&str; 6] = ["di", "si", "dx", "r10", "r8", "r9"];
/// The function through which all syscalls of 32-bit programs pass.
pub const COMPAT_SYSCALL_FUNCTION: &str = "ia32_sys_call";
/// For 32-bit programs: the numbers of `sync` and `syncfs`, and the field of the first argument.
pub const COMPAT_SYNCS: (u32, u32, &str) = (36, 344, "bx");

pub fn syscall_function(syscall: &Sysno) -> String {
    format!("__x64_sys_{syscall}")
}
