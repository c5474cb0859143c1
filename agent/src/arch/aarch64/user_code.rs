//! Making a stopped thread run one syscall of the tracer's, and what lies on a thread's stack.

use landfall_protocol::syscall::names;
use nix::errno::Errno;

use super::{
    instructions::SYSCALL,
    registers::{self, Register, Registers},
    signal_frame::{self as frame, STACK_FLAGS},
};

/// The kernel reads nothing of a frame before the word that precedes [`STACK_FLAGS`].
const LEFT_OUT: usize = STACK_FLAGS - 1;
/// The bytes of [`syscall_code`].
pub const SYSCALL_CODE_SIZE: usize = 8 * (frame::WORDS - LEFT_OUT);
/// The word of the frame where the instructions begin. The one before it is a set of all signals.
const CODE: usize = frame::UNUSED.start + 1;
/// Go keeps a frame's link below the stack pointer.
const RED_ZONE: u64 = 128;

/// Whether a syscall would leave all else of the thread as it is. Each call clears the scalable
/// vectors, which a program expects only at a call of its own.
pub fn can_make_syscall(tid: u32) -> bool {
    /// The kernel's sets of those vectors: the usual one, and that of streaming mode.
    const SETS: [i32; 2] = [0x405, 0x40b];
    // A set begins with its sizes, and then a flag that says whether it is in use.
    let is_in_use = |set| registers::read_set::<u32, 4>(tid, set).is_ok_and(|it| it[3] & 1 == 1);
    let is_at_a_call = |it: Registers| it.next_call(tid).is_some() || it.is_past_a_call(tid);
    !SETS.into_iter().any(is_in_use) || Registers::of(tid).is_ok_and(is_at_a_call)
}

/// Whether the registers do not say how the kernel would restart the thread's call. Made again as
/// they have it, a wait for a span would begin anew. They do say so once it has been restarted.
pub fn hides_its_restart(tid: u32) -> bool {
    let call = Registers::of(tid).ok().and_then(|registers| registers.next_call(tid));
    call.is_some_and(|call| {
        let [_, mode, _, timeout, ..] = call.arguments;
        match call.syscall {
            names::nanosleep => true,
            names::clock_nanosleep => mode as i32 & libc::TIMER_ABSTIME == 0,
            names::futex => mode as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT && timeout != 0,
            _ => false,
        }
    })
}

/// Code that makes a syscall and then goes back to the state `before`, without touching the stack.
///
/// A far jump takes a register, and none is free. So this is a signal's frame, which the code in its
/// unused part has the kernel return from.
pub fn syscall_code(tid: u32, before: &Registers) -> Result<Vec<u8>, Errno> {
    let mut words = [0; frame::WORDS];
    // The kernel passes over flags that it does not know, and so leaves the handlers' stack alone.
    words[STACK_FLAGS] = u64::MAX;
    words[frame::BLOCKED_SIGNALS] = registers::blocked_signals(tid)?;
    words[CODE - 1] = u64::MAX;
    words[frame::REGISTERS..][..before.words.len()].copy_from_slice(&before.words);
    // The set has the status and control word last, and the record has it first.
    let [vectors @ .., control] = registers::read_set::<u64, 65>(tid, libc::NT_PRFPREG)?;
    words[frame::FIRST_RECORD..][..2].copy_from_slice(&[frame::FIRST_RECORD_HEAD, control]);
    words[frame::FIRST_RECORD + 2..][..vectors.len()].copy_from_slice(&vectors);

    let load = |register: u32, value: i64| 0xd280_0000 | (value as u32) << 5 | register;
    // `adr`, as the instruction at `position`, for a word of the frame.
    let point = |register: u32, position: u32, word: usize| {
        let back = 2 * (CODE - word) as u32 + position;
        0x1000_0000 | (back.wrapping_neg() & 0x7_ffff) << 5 | register
    };
    let code = [
        SYSCALL,
        // No handler may run while the stack is this frame, which cannot be written.
        load(0, libc::SIG_SETMASK.into()),
        point(1, 2, CODE - 1),
        load(2, 0),
        load(3, 8),
        load(8, libc::SYS_rt_sigprocmask),
        SYSCALL,
        point(0, 7, 0),
        // mov sp, x0
        0x9100_001f,
        load(8, libc::SYS_rt_sigreturn),
        SYSCALL,
    ];
    let (mut bytes, code) = (words.map(u64::to_le_bytes).concat(), code.map(u32::to_le_bytes));
    bytes[8 * CODE..][..size_of_val(&code)].copy_from_slice(code.as_flattened());
    Ok(bytes.split_off(8 * LEFT_OUT))
}

/// The registers with which a thread runs the [`syscall_code`] at the address `code`.
pub fn syscall_registers(
    before: &Registers,
    code: u64,
    syscall: i64,
    arguments: [u64; 6],
) -> Registers {
    /// The flags that ask for the next instruction to be the target of a call.
    const BRANCH_TYPE: u64 = 0b11 << 10;
    let mut registers = before.clone();
    registers.words[..arguments.len()].copy_from_slice(&arguments);
    registers.put(Register::Request, syscall.cast_unsigned());
    registers.put(Register::Instruction, code + 8 * (CODE - LEFT_OUT) as u64);
    registers.put(Register::Flags, before.get(Register::Flags) & !BRANCH_TYPE);
    registers
}

/// The address of `bytes` bytes below a thread's stack that its code does not use.
pub fn below_stack(registers: &Registers, bytes: u64) -> u64 {
    registers.get(Register::Stack).wrapping_sub(RED_ZONE + bytes) & !7
}

/// The addresses to which the signal frames on a stack will return.
pub fn signal_returns(stack: &[u64]) -> impl Iterator<Item = &u64> {
    stack.windows(frame::FIRST_RECORD - frame::INSTRUCTION + 1).filter_map(frame::returns_to)
}
