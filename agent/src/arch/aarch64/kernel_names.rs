//! The names by which eBPF programs find a syscall in the kernel.

use landfall_protocol::syscall::Syscall;

/// The field of `pt_regs` that holds a syscall's number.
pub const SYSCALL_NUMBER: &str = "syscallno";
/// The arguments in their order, each as a field of `pt_regs` and a word of that field. The result
/// takes the first one's register.
pub const SYSCALL_ARGUMENTS: [(&str, u32); 6] =
    [("orig_x0", 0), ("regs", 1), ("regs", 2), ("regs", 3), ("regs", 4), ("regs", 5)];
/// The field of `thread_info`, and its bit, that mark a call of a 32-bit program.
pub const COMPAT_FLAG: (&str, u32) = ("flags", 1 << 22);
/// The function through which all syscalls of 32-bit programs pass.
pub const COMPAT_SYSCALL_FUNCTION: &str = "do_el0_svc_compat";
/// For 32-bit programs: the numbers of `sync` and `syncfs`, and the first argument.
pub const COMPAT_SYNCS: (u32, u32, (&str, u32)) = (36, 373, ("orig_x0", 0));

pub fn syscall_function(syscall: &Syscall) -> String {
    format!("__arm64_sys_{syscall}")
}
