//! The names by which eBPF programs find a syscall in the kernel.

use landfall_protocol::syscall::Syscall;

/// The field of `pt_regs` that holds a syscall's number.
pub const SYSCALL_NUMBER: &str = "orig_ax";
/// The arguments in their order, each as a field of `pt_regs` and a word of that field.
pub const SYSCALL_ARGUMENTS: [(&str, u32); 6] =
    [("di", 0), ("si", 0), ("dx", 0), ("r10", 0), ("r8", 0), ("r9", 0)];
/// The field of `thread_info`, and its bit, that mark a call of a 32-bit program.
pub const COMPAT_FLAG: (&str, u32) = ("status", 1 << 1);
/// The function through which all syscalls of 32-bit programs pass.
pub const COMPAT_SYSCALL_FUNCTION: &str = "ia32_sys_call";
/// For 32-bit programs: the numbers of `sync` and `syncfs`, and the first argument.
pub const COMPAT_SYNCS: (u32, u32, (&str, u32)) = (36, 344, ("bx", 0));

pub fn syscall_function(syscall: &Syscall) -> String {
    format!("__x64_sys_{syscall}")
}
