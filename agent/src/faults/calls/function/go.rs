//! Finds functions in the table that a Go program's stack traces come from, which a stripped one
//! still has. This reads that of Go 1.18 and later.
//!
//! The table counts from the start of Go's code, which an external linker puts after other code.
//! Only the runtime's `moduledata` says where that is in every release. A probe in the middle of an
//! instruction would crash the target, so nothing is found unless the two agree.

use std::collections::HashMap;

use object::{File, Object, ObjectSection, ObjectSegment};

use crate::arch::go::{RELATIVE_RELOCATION, past_stack_check};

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

/// An address that each call passes once, for each function of this name. A generic one has
/// several.
pub fn functions(file: &File, name: &str) -> Option<Vec<u64>> {
    let table = Table::find(file)?;
    let is_named = |index: &usize| table.name(*index).is_some_and(|found| found == name.as_bytes());
    let starts = (0..table.count).filter(is_named).filter_map(|index| table.start(index));
    let past_check = |start| past_stack_check(bytes_from(file, start)?, start);
    Some(starts.map(|start| past_check(start).unwrap_or(start)).collect())
}

impl<'a> Table<'a> {
    fn find(file: &File<'a>) -> Option<Self> {
        let section = MODULE_SECTIONS.iter().find_map(|name| file.section_by_name(name))?;

        let filled_in = file.dynamic_relocations().into_iter().flatten();
        let filled_in =
            filled_in.filter(|(_, relocation)| relocation.flags() == RELATIVE_RELOCATION);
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
