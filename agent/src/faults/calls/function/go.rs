//! Finds functions in the table that a Go program's stack traces come from, which a stripped one
//! still has. This reads that of Go 1.18 and later.
//!
//! The table counts from the start of Go's code, which an external linker puts after other code. Only
//! the runtime's `moduledata` says where that is in every release. A probe in the middle of an
//! instruction would crash the target, so nothing is found unless the two agree.

use std::collections::HashMap;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register};
use object::{File, Object, ObjectSection, ObjectSegment, RelocationFlags, elf};

const MAGIC: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// Where `moduledata` is, from Go 1.26 on and before.
const MODULE_SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];
/// The words of `moduledata` up to `minpc`, `maxpc` and `text`.
const MODULE_WORDS: usize = 23;

struct Table<'a> {
    bytes: &'a [u8],
    count: usize,
    /// Where in `bytes` the names and the list of functions begin.
    names: usize,
    functions: usize,
    /// The address that each function's start counts from.
    code: u64,
}

/// An address that each call passes once, for each function of this name. A generic one has several.
pub fn functions(file: &File, name: &str) -> Option<Vec<u64>> {
    let table = Table::find(file)?;
    let is_named = |index: &usize| table.name(*index).is_some_and(|found| found == name.as_bytes());
    let starts = (0..table.count).filter(is_named).filter_map(|index| table.start(index));
    Some(starts.map(|start| past_stack_check(file, start).unwrap_or(start)).collect())
}

impl<'a> Table<'a> {
    fn find(file: &File<'a>) -> Option<Self> {
        let section = MODULE_SECTIONS.iter().find_map(|name| file.section_by_name(name))?;
        // In a position-independent program, pointers are filled in when it is loaded.
        let relative = RelocationFlags::Elf { r_type: elf::R_X86_64_RELATIVE };
        let filled_in = file.dynamic_relocations().into_iter().flatten();
        let filled_in = filled_in.filter(|(_, relocation)| relocation.flags() == relative);
        let filled_in: HashMap<_, _> =
            filled_in.map(|(at, relocation)| (at, relocation.addend().cast_unsigned())).collect();
        let stored = section.data().ok()?.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let words = (section.address()..).step_by(8).zip(stored);
        let words = Vec::from_iter(words.map(|(at, word)| *filled_in.get(&at).unwrap_or(&word)));
        words.windows(MODULE_WORDS).find_map(|module| Self::of_module(file, module))
    }

    /// `None` unless these words are a `moduledata`.
    fn of_module(file: &File<'a>, module: &[u64]) -> Option<Self> {
        let &[header, names_at, .., first, end, code] = module else { return None };
        let bytes = bytes_from(file, header)?;
        MAGIC.contains(&(number(bytes, 0)? as u32)).then_some(())?;
        let [count, names, functions] = [8, 32, 64].map(|at| number(bytes, at));
        let table = Self { bytes, count: count?, names: names?, functions: functions?, code };
        // The list ends with the end of the last function.
        let agrees = names_at.checked_sub(header) == Some(table.names as u64)
            && (table.start(0), table.start(table.count)) == (Some(first), Some(end));
        agrees.then_some(table)
    }

    fn start(&self, index: usize) -> Option<u64> {
        self.code.checked_add(number(self.bytes, self.functions + 8 * index)? as u64)
    }

    fn name(&self, index: usize) -> Option<&[u8]> {
        let record = self.functions + number(self.bytes, self.functions + 8 * index + 4)?;
        let text = self.bytes.get(self.names + number(self.bytes, record + 4)?..)?;
        text.split(|byte| *byte == 0).next()
    }
}

/// A function begins anew after its stack has grown or it was preempted, both of which this check
/// leads to. `None` if it has none.
fn past_stack_check(file: &File, start: u64) -> Option<u64> {
    let mut code = Decoder::with_ip(64, bytes_from(file, start)?, start, DecoderOptions::NONE);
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

/// Up to the end of their segment.
fn bytes_from<'a>(file: &File<'a>, address: u64) -> Option<&'a [u8]> {
    file.segments().find_map(|segment| {
        let into = usize::try_from(address.checked_sub(segment.address())?).ok()?;
        segment.data().ok()?.get(into..).filter(|bytes| !bytes.is_empty())
    })
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}
