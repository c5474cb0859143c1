//! Finds the fields of structures in BTF, the kernel's description of its types.
//!
//! The permissively licensed crates build every one of some 140,000 types first, which takes a
//! fault 0.2 s and 70 MB. This only notes where the structures are.

use std::{collections::HashMap, ffi::CStr, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

const MAGIC: u16 = 0xeb9f;
/// A type's name, kind and size. A member's name, type and offset take as much.
const RECORD: usize = 12;
const STRUCT: u32 = 4;
const UNION: u32 = 5;

static PARSED: Mutex<Option<Arc<aya::Btf>>> = Mutex::new(None);

pub struct Btf<'a> {
    strings: &'a [u8],
    /// The members of each structure and union, by its id.
    members: HashMap<u32, &'a [u8]>,
    /// Several structures can bear one name.
    by_name: HashMap<&'a [u8], Vec<u32>>,
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        ensure!(bytes.starts_with(&MAGIC.to_ne_bytes()), "it is no BTF of this machine's");
        let section = |at| {
            let start = word(bytes, 4)? as usize + word(bytes, at)? as usize;
            bytes.get(start..start + word(bytes, at + 4)? as usize)
        };
        let (mut types, strings) = section(8).zip(section(16)).context("it is cut short")?;
        let mut btf = Self { strings, members: HashMap::new(), by_name: HashMap::new() };
        let mut id = 0;
        while let Some(info) = word(types, 4) {
            let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
            let end = RECORD + trailing_bytes(kind, count)?;
            let (record, rest) = types.split_at_checked(end).context("a type is cut short")?;
            (id, types) = (id + 1, rest);
            if kind == STRUCT || kind == UNION {
                btf.members.insert(id, &record[RECORD..]);
            }
            if kind == STRUCT {
                let name = btf.name(record).context("a structure's name is unreadable")?;
                btf.by_name.entry(name).or_default().push(id);
            }
        }
        Ok(btf)
    }

    /// A field's offset in bytes.
    pub fn offset(&self, structure: &str, field: &str) -> Option<u32> {
        self.by_name.get(structure.as_bytes())?.iter().find_map(|id| self.offset_in(*id, field))
    }

    /// Looks inside unnamed members too, where layout randomisation puts most of `task_struct`.
    fn offset_in(&self, id: u32, field: &str) -> Option<u32> {
        self.members.get(&id)?.chunks(RECORD).find_map(|member| {
            // The top byte can hold the width of a bit field.
            let start = (word(member, 8)? & 0xff_ffff) / 8;
            match self.name(member)? {
                b"" => Some(start + self.offset_in(word(member, 4)?, field)?),
                name => (name == field.as_bytes()).then_some(start),
            }
        })
    }

    fn name(&self, record: &[u8]) -> Option<&'a [u8]> {
        let from = self.strings.get(word(record, 0)? as usize..)?;
        CStr::from_bytes_until_nul(from).ok().map(CStr::to_bytes)
    }
}

/// What follows a type's record, as the kernel's `Documentation/bpf/btf.rst` gives it.
fn trailing_bytes(kind: u32, count: usize) -> Result<usize> {
    Ok(match kind {
        // A pointer, a name for another type, a qualifier, a function, a float or a type's tag.
        2 | 7..=12 | 16 | 18 => 0,
        // An integer, a variable or a declaration's tag.
        1 | 14 | 17 => 4,
        // An array.
        3 => RECORD,
        // The values of an enumeration, or the parameters of a function.
        6 | 13 => 8 * count,
        // Also the variables of a section, or the values of a wide enumeration.
        STRUCT | UNION | 15 | 19 => RECORD * count,
        _ => bail!("it has types of the unknown kind {kind}"),
    })
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

/// All of the kernel's types, which aya needs to load a security hook or an fexit program.
pub fn parsed_types() -> Result<Arc<aya::Btf>> {
    let mut cached = PARSED.lock();
    let parsed = cached.clone().map_or_else(|| aya::Btf::from_sys_fs().map(Arc::new), Ok)?;
    Ok(cached.insert(parsed).clone())
}

/// The parsed types take more memory than all the rest of the agent.
pub fn forget_parsed_types() {
    *PARSED.lock() = None;
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Read};

    use btfparse::{Offset, Readable, TypeInformation, TypeVariant};

    use super::*;

    struct Bytes<'a>(&'a [u8]);

    impl Readable for Bytes<'_> {
        fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
            Ok((&self.0[offset as usize..]).read_exact(buffer)?)
        }
    }

    #[test]
    #[ignore = "needs a kernel with BTF"]
    fn each_field_of_this_kernel_is_where_another_parser_finds_it() {
        let bytes = fs::read("/sys/kernel/btf/vmlinux").unwrap();
        let (ours, theirs) = (Btf::parse(&bytes).unwrap(), TypeInformation::new(&Bytes(&bytes)));
        let (theirs, mut compared) = (theirs.unwrap(), 0);
        for (id, found) in theirs.get() {
            let TypeVariant::Struct(structure) = found else { continue };
            for field in structure.member_list().iter().filter_map(|member| member.name()) {
                if let Ok((_, Offset::ByteOffset(offset))) = theirs.offset_of(*id, &field) {
                    assert_eq!(ours.offset_in(*id, &field), Some(offset), "{field} of type {id}");
                    compared += 1;
                }
            }
        }
        assert!(compared > 10_000, "{compared}");
        // It is in a union without a name.
        assert_eq!(ours.offset("qstr", "len"), Some(4));
        assert!(ours.offset("qstr", "none").is_none() && Btf::parse(&bytes[..999]).is_err());
    }
}
