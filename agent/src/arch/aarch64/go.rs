//! What Go's compiler and linker make of a program.

use object::{RelocationFlags, elf};

use super::instructions::{self, LENGTH};

/// The relocation that fills in a pointer when a position-independent program is loaded.
pub const RELATIVE_RELOCATION: RelocationFlags =
    RelocationFlags::Elf { r_type: elf::R_AARCH64_RELATIVE };

/// The address after the stack check of the function whose `code` is at `start`, if it has a check.
/// A function starts over, and so passes the check twice, when its stack grows or it is preempted.
pub fn past_stack_check(code: &[u8], start: u64) -> Option<u64> {
    /// `ldr x16, [x28, #16]`, which is the goroutine's limit.
    const LOAD_LIMIT: u32 = 0xf940_0b90;
    let is_branch_if_lower_or_same = |instruction: u32| instruction & 0xff00_001f == 0x5400_0009;
    let mut code = instructions::all_in(code);
    code.next().filter(|first| *first == LOAD_LIMIT)?;
    // A large frame's end is worked out in between.
    let between = code.take(7).position(is_branch_if_lower_or_same)?;
    Some(start + ((between + 2) * LENGTH) as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_check_is_passed_for_a_frame_of_any_size() {
        let past = |code: &[u32]| {
            let bytes = Vec::from_iter(code.iter().flat_map(|it| it.to_le_bytes()));
            super::past_stack_check(&bytes, 0x1000)
        };
        // As Go 1.19 compiles frames of 64 bytes, 1 kB and 100 kB.
        let small = [0xf940_0b90, 0xeb30_63ff, 0x5400_01a9, 0xf81c_0ffe];
        let medium = [0xf940_0b90, 0xd10e_43f1, 0xeb10_023f, 0x5400_0269];
        let large = [
            0xf940_0b90,
            0xd290_ca1b,
            0xf2a0_003b,
            0xeb3b_63f1,
            0x5400_02e3,
            0xeb10_023f,
            0x5400_02a9,
        ];
        assert_eq!([past(&small), past(&medium), past(&large)], [0x100c, 0x1010, 0x101c].map(Some));
        assert_eq!(past(&small[1..]), None);
    }
}
