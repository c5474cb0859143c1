//! What Go's compiler and linker make of a program.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register};
use object::{RelocationFlags, elf};

/// The relocation that fills in a pointer when a position-independent program is loaded.
pub const RELATIVE_RELOCATION: RelocationFlags =
    RelocationFlags::Elf { r_type: elf::R_X86_64_RELATIVE };

/// The address after the stack check of the function whose `code` is at `start`, if it has a check.
/// A function starts over, and so passes the check twice, when its stack grows or it is preempted.
pub fn past_stack_check(code: &[u8], start: u64) -> Option<u64> {
    let mut code = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    // A large frame's end is worked out first, in R12.
    let prepares = |it: &iced_x86::Instruction| {
        it.op0_register() == Register::R12 && it.mnemonic() != Mnemonic::Cmp
            || it.mnemonic() == Mnemonic::Jb
    };
    let compare = code.iter().take(4).find(|it| !prepares(it))?;
    let (limit, branch) = ((compare.memory_base(), compare.memory_displacement64()), code.decode());
    let is_the_check = compare.mnemonic() == Mnemonic::Cmp && limit == (Register::R14, 16);
    (is_the_check && branch.mnemonic() == Mnemonic::Jbe).then(|| branch.next_ip())
}
