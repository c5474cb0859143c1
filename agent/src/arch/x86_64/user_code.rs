//! Making a stopped thread run one syscall of the tracer's, and what lies on a thread's stack.

use nix::errno::Errno;

use super::registers::{Register, Registers};

/// The most bytes of [`syscall_code`].
pub const SYSCALL_CODE_SIZE: usize = 112;
/// A function may use this many bytes below the stack pointer.
const RED_ZONE: u64 = 128;
const USER_CODE_SEGMENT: u16 = 0x33;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// `jmp [rip]`, which the address follows.
const JUMP_TO_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
/// The number and the arguments in their order, then those that `syscall` itself overwrites. Each
/// has the opcode that loads it with the next word.
const USED: [(Register, [u8; 2]); 9] = [
    (Register::Result, [0x48, 0xb8]),
    (Register::FirstArgument, [0x48, 0xbf]),
    (Register::SecondArgument, [0x48, 0xbe]),
    (Register::ThirdArgument, [0x48, 0xba]),
    (Register::FourthArgument, [0x49, 0xba]),
    (Register::FifthArgument, [0x49, 0xb8]),
    (Register::SixthArgument, [0x49, 0xb9]),
    (Register::Return, [0x48, 0xb9]),
    (Register::SavedFlags, [0x49, 0xbb]),
];

/// Whether a syscall would leave all else of the thread as it is. Here it always does.
pub fn can_make_syscall(_tid: u32) -> bool {
    true
}

/// Whether the registers do not say how the kernel would restart the thread's call. Here they do.
pub fn hides_its_restart(_tid: u32) -> bool {
    false
}

/// Code that makes a syscall and then goes back to the state `before`, without touching the stack
/// or the flags.
pub fn syscall_code(_tid: u32, before: &Registers) -> Result<Vec<u8>, Errno> {
    let mut after = before.clone();
    if let Some(number) = before.call_to_restart() {
        after.go_back_to_make(number);
    }
    let loads = USED.iter().map(|(register, opcode)| (&opcode[..], *register));
    let mut code = SYSCALL.to_vec();
    for (opcode, register) in loads.chain([(&JUMP_TO_NEXT_WORD[..], Register::Instruction)]) {
        code.extend(opcode.iter().chain(&after.get(register).to_le_bytes()));
    }
    assert!(code.len() <= SYSCALL_CODE_SIZE);
    Ok(code)
}

/// The registers with which a thread runs the [`syscall_code`] at the address `code`.
pub fn syscall_registers(
    before: &Registers,
    code: u64,
    syscall: i64,
    arguments: [u64; 6],
) -> Registers {
    let mut registers = before.clone();
    let values = [syscall.cast_unsigned()].into_iter().chain(arguments);
    USED.iter().zip(values).for_each(|((register, _), value)| registers.put(*register, value));
    registers.put(Register::Instruction, code);
    registers.put(Register::Syscall, u64::MAX);
    registers
}

/// The address of `bytes` bytes below a thread's stack that its code does not use.
pub fn below_stack(registers: &Registers, bytes: u64) -> u64 {
    registers.get(Register::Stack).wrapping_sub(RED_ZONE + bytes) & !7
}

/// The addresses to which the signal frames on a stack will return.
pub fn signal_returns(stack: &[u64]) -> impl Iterator<Item = &u64> {
    // A frame has the instruction pointer, the flags and the code segment in a row.
    stack.windows(3).filter(|row| row[2] as u16 == USER_CODE_SEGMENT).map(|row| &row[0])
}
