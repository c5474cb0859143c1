//! Makes the first five bytes of each of the vDSO's clock functions a jump to the stub.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, Instruction, InstructionBlock,
};

use super::clock_stub;

const JUMP: usize = 5;
/// Each function with its place in the stub, and the place of its displaced instructions if the
/// stub calls it.
pub const FUNCTIONS: [(&str, usize, Option<usize>); 3] = [
    ("__vdso_clock_gettime", clock_stub::CLOCK_GETTIME, Some(clock_stub::REAL_CLOCK_GETTIME)),
    ("__vdso_gettimeofday", clock_stub::GETTIMEOFDAY, Some(clock_stub::REAL_GETTIMEOFDAY)),
    ("__vdso_time", clock_stub::TIME, None),
];

/// Sends the calls of `function` on to `to`, and returns where the jump is.
pub fn redirect(
    image: &mut [u8],
    function: Range<usize>,
    to: usize,
    displaced_to: Option<usize>,
) -> Result<Range<usize>> {
    ensure!(function.len() >= JUMP, "it is too short for a jump");
    let entry = function.start;
    if let Some(place) = displaced_to {
        let moved = relocate(image, entry, place).context("its start cannot be moved")?;
        image[place..][..moved.len()].copy_from_slice(&moved);
    }
    let distance = (to - entry - JUMP) as u32;
    image[entry] = 0xe9;
    image[entry + 1..entry + JUMP].copy_from_slice(&distance.to_le_bytes());
    Ok(entry..entry + JUMP)
}

/// Whether the `code` at `start` has a branch that one of the `jumps` would spoil.
pub fn branches_into(code: &[u8], start: u64, jumps: &[Range<usize>]) -> bool {
    let mut all = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    all.iter().any(|branch| {
        let target = branch.near_branch_target() as usize;
        jumps.iter().any(|jump| (jump.start + 1..jump.end).contains(&target))
    })
}

/// The instructions that a jump at `entry` covers, as code for `to` that then goes on after them.
fn relocate(image: &[u8], entry: usize, to: usize) -> Result<Vec<u8>> {
    let mut decoder = Decoder::with_ip(64, &image[entry..], entry as u64, DecoderOptions::NONE);
    let mut instructions = Vec::new();
    while decoder.position() < JUMP {
        let instruction = decoder.decode();
        ensure!(!instruction.is_invalid(), "it begins with an unknown instruction");
        instructions.push(instruction);
    }
    instructions.push(Instruction::with_branch(Code::Jmp_rel32_64, decoder.ip())?);
    let block = InstructionBlock::new(&instructions, to as u64);
    let code = BlockEncoder::encode(64, block, BlockEncoderOptions::NONE)?.code_buffer;
    ensure!(code.len() <= clock_stub::DISPLACED_ROOM, "its first instructions are too long");
    Ok(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn displaced_instructions_keep_their_meaning() {
        let moved = |code: &[u8]| relocate(code, 0, 0x1000).ok();
        // push rbp; mov rbp, rsp; push r12
        let frame = [0x55, 0x48, 0x89, 0xe5, 0x41, 0x54];
        assert_eq!(moved(&frame).unwrap(), [&frame[..], &[0xe9, 0xfb, 0xef, 0xff, 0xff]].concat());
        // lea rax, [rip - 7], which is the entry itself
        let address = moved(&[0x48, 0x8d, 0x05, 0xf9, 0xff, 0xff, 0xff]).unwrap();
        assert_eq!(address[3..7], (-0x1007_i32).to_le_bytes());
        assert_eq!(moved(&[0x06, 0, 0, 0, 0]), None);
    }
}
