//! Finds a function, by name, in the files that a target's processes run.

mod go;

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    num::NonZeroU32,
    path::PathBuf,
};

use anyhow::{Result, bail};
use landfall_protocol::Refusal;
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};
use procfs::process::MMPermissions;

use crate::{sys::proc, target::Processes};

/// A generic function has a copy for each use.
const MAX_SITES: usize = 1_024;

/// Where a function starts, in a file that a process has mapped.
pub struct Site {
    pub pid: NonZeroU32,
    pub file: PathBuf,
    pub offset: u64,
}

pub fn find(target: &Processes, name: &str) -> Result<Vec<Site>> {
    let (mut sites, mut offsets_by_file) = (Vec::new(), HashMap::new());
    for pid in target.list()?.into_iter().filter_map(NonZeroU32::new) {
        let maps = proc::open(pid.get()).and_then(|process| process.maps());
        let mut seen = BTreeSet::new();
        for map in maps.into_iter().flatten() {
            let identity = (map.dev, map.inode);
            if map.inode == 0
                || !map.perms.contains(MMPermissions::EXECUTE)
                || !seen.insert(identity)
            {
                continue;
            }
            // This way leads to the file in a container too, and after it was replaced.
            let file = PathBuf::from(format!(
                "/proc/{pid}/map_files/{:x}-{:x}",
                map.address.0, map.address.1
            ));
            let offsets = offsets_by_file.entry(identity).or_insert_with(|| {
                fs::read(&file).ok().and_then(|bytes| offsets(&bytes, name)).unwrap_or_default()
            });
            sites.extend(offsets.iter().map(|&offset| Site { pid, file: file.clone(), offset }));
        }
    }
    match sites.len() {
        0 => bail!(Refusal::bad_request(
            format!("the target runs no function {name:?}"),
            "give a name that `nm` or `go tool nm` shows; a stripped program has only its exports"
        )),
        1..=MAX_SITES => Ok(sites),
        count => bail!(Refusal::bad_request(
            format!("{name:?} starts at {count} places in the target"),
            format!("name a function with at most {MAX_SITES}, or aim at fewer processes")
        )),
    }
}

/// Where in an ELF file the functions of this name start.
fn offsets(bytes: &[u8], name: &str) -> Option<BTreeSet<u64>> {
    let file = object::File::parse(bytes).ok()?;
    // Demangling is slow, and a mangled name still holds its last word.
    let last_word =
        name.rsplit(|symbol: char| !symbol.is_ascii_alphanumeric() && symbol != '_').next()?;
    let is_named = |symbol: &str| {
        let demangled = || rustc_demangle::try_demangle(symbol).map(|it| format!("{it:#}"));
        symbol == name || (symbol.contains(last_word) && demangled().is_ok_and(|it| it == name))
    };
    let symbols = file.symbols().chain(file.dynamic_symbols()).filter(|symbol| {
        symbol.kind() == SymbolKind::Text
            && symbol.is_definition()
            && symbol.name().is_ok_and(is_named)
    });
    let in_go = go::functions(&file, name).filter(|found| !found.is_empty());
    let addresses = in_go.unwrap_or_else(|| symbols.map(|symbol| symbol.address()).collect());
    let offset = |address: u64| {
        file.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            Some(start + address.checked_sub(segment.address()).filter(|into| *into < size)?)
        })
    };
    Some(addresses.into_iter().filter_map(offset).collect())
}
