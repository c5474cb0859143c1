//! The changes that redirect this kernel's vDSO to the stub. They are the same for every process.
//!
//! The stub goes at the end of the vDSO's last page, where the kernel has put nothing that runs.
//! Each clock function gets a jump to it.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, read::elf::ElfFile64};

use super::cpu::{clock_stub, user_code::SYSCALL_CODE_SIZE, vdso_jumps};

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
        let elf = ElfFile64::<object::Endianness>::parse(&original[..])?;
        let loaded = elf.segments().map(|it| it.address() + it.size()).max().unwrap_or(u64::MAX);
        let syscall_code = original.len() - SYSCALL_CODE_SIZE..original.len();
        let stub = syscall_code.start - clock_stub::SIZE..syscall_code.start;
        ensure!(loaded <= stub.start as u64, "this kernel's vDSO has no room for more code");

        let (mut patched, mut entries) = (original.clone(), Vec::new());
        patched[stub.clone()].copy_from_slice(&clock_stub::code());
        for (name, in_stub, displaced_to) in vdso_jumps::FUNCTIONS {
            let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(name));
            let symbol = symbol.with_context(|| format!("this kernel's vDSO has no {name}"))?;
            let function = symbol.address() as usize..(symbol.address() + symbol.size()) as usize;
            let (to, displaced_to) = (stub.start + in_stub, displaced_to.map(|to| stub.start + to));
            let jump = vdso_jumps::redirect(&mut patched, function, to, displaced_to);
            entries.push(jump.with_context(|| format!("cannot redirect {name}"))?);
        }

        let text = elf.section_by_name(".text").context("this kernel's vDSO has no .text")?;
        ensure!(
            !vdso_jumps::branches_into(text.data()?, text.address(), &entries),
            "this kernel's vDSO jumps into a function's first bytes"
        );
        Ok(Self { original, patched, entries, stub, syscall_code })
    }
}
