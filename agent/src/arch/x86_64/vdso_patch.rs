//! The changes that redirect this kernel's vDSO to the stub. They are the same for every process.
//!
//! The stub goes at the end of the vDSO's last page, where the kernel has put nothing that runs.
//! Each function's first five bytes become a jump to it.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, Instruction, InstructionBlock,
};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, read::elf::ElfFile64};

use super::{clock_stub, user_code::SYSCALL_CODE_SIZE};

pub const JUMP: usize = 5;
/// Each function with its place in the stub, and the place of its displaced instructions if the
/// stub calls it.
const FUNCTIONS: [(&str, usize, Option<usize>); 3] = [
    ("__vdso_clock_gettime", clock_stub::CLOCK_GETTIME, Some(clock_stub::REAL_CLOCK_GETTIME)),
    ("__vdso_gettimeofday", clock_stub::GETTIMEOFDAY, Some(clock_stub::REAL_GETTIMEOFDAY)),
    ("__vdso_time", clock_stub::TIME, None),
];

/// All places are offsets in the vDSO.
pub struct Patch {
    pub original: Vec<u8>,
    /// Still without the page's address and token.
    pub patched: Vec<u8>,
    pub entries: Vec<Range<usize>>,
    pub stub: Range<usize>,
    pub syscall_code: Range<usize>,
}

impl Patch {
    pub fn of(original: Vec<u8>) -> Result<Self> {
        let code = clock_stub::code().context("clock faults are written for x86-64 alone")?;
        let elf = ElfFile64::<object::Endianness>::parse(&original[..])?;
        let loaded = elf.segments().map(|it| it.address() + it.size()).max().unwrap_or(u64::MAX);
        let syscall_code = original.len() - SYSCALL_CODE_SIZE..original.len();
        let place = syscall_code.start - clock_stub::SIZE..syscall_code.start;
        ensure!(loaded <= place.start as u64, "this kernel's vDSO has no room for more code");

        let (mut patched, mut entries) = (original.clone(), Vec::new());
        patched[place.clone()].copy_from_slice(&code);
        for (name, in_stub, displaced_to) in FUNCTIONS {
            let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(name));
            let symbol = symbol.with_context(|| format!("this kernel's vDSO has no {name}"))?;
            let entry = symbol.address() as usize;
            ensure!(symbol.size() >= JUMP as u64, "{name} is too short for a jump");
            if let Some(to) = displaced_to.map(|to| place.start + to) {
                let moved = relocate(&original, entry, to)
                    .with_context(|| format!("cannot move {name}"))?;
                patched[to..][..moved.len()].copy_from_slice(&moved);
            }
            let distance = (place.start + in_stub - entry - JUMP) as u32;
            patched[entry] = 0xe9;
            patched[entry + 1..entry + JUMP].copy_from_slice(&distance.to_le_bytes());
            entries.push(entry..entry + JUMP);
        }

        let text = elf.section_by_name(".text").context("this kernel's vDSO has no .text")?;
        let mut all = Decoder::with_ip(64, text.data()?, text.address(), DecoderOptions::NONE);
        let enters_a_jump = |branch: Instruction| {
            entries
                .iter()
                .any(|it| (it.start + 1..it.end).contains(&(branch.near_branch_target() as usize)))
        };
        ensure!(
            !all.iter().any(enters_a_jump),
            "this kernel's vDSO jumps into a function's first bytes"
        );
        Ok(Self { original, patched, entries, stub: place, syscall_code })
    }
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
