//! The frame in which the kernel keeps a thread's state while a signal's handler runs. Places are in
//! words from its start.

pub const STACK_FLAGS: usize = 19;
pub const BLOCKED_SIGNALS: usize = 21;
/// The words that a larger set of signals would take. The kernel does not read them.
pub const UNUSED: std::ops::Range<usize> = 22..37;
/// x0 to x30, the stack pointer, the next instruction and the flags.
pub const REGISTERS: usize = 39;
pub const INSTRUCTION: usize = REGISTERS + 32;
/// The first record of further state, which is that of the floating-point unit.
pub const FIRST_RECORD: usize = 74;
/// That record's size and its magic number.
pub const FIRST_RECORD_HEAD: u64 = 528 << 32 | 0x4650_8001;
/// Of a frame with no other record, and with the empty one that ends them.
pub const WORDS: usize = FIRST_RECORD + 528 / 8 + 2;

/// Where a frame returns to, if these are its words from [`INSTRUCTION`] on.
pub fn returns_to(words: &[u64]) -> Option<&u64> {
    words.first().filter(|_| words.get(FIRST_RECORD - INSTRUCTION) == Some(&FIRST_RECORD_HEAD))
}
