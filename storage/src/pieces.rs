//! The persistence models. Each splits the unsynced changes into pieces that a power loss keeps or
//! loses whole, and says which piece needs which. `docs/crash-states.md` has the rules in words.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
};

use landfall_protocol::{Persistence, SECTOR};

use crate::{
    change::{Edit, Naming, Verb},
    contents::{PAGE, ZEROES, split},
    disk::{Disk, Position, UnsyncedEdit, UnsyncedName},
    tree::Id,
};

pub(crate) struct Piece<'a> {
    /// Of the change that it is a piece of.
    pub position: Position,
    pub effect: Effect<'a>,
    /// The earlier pieces that are kept whenever this one is.
    pub needs: Vec<usize>,
    /// No power loss loses it.
    pub is_certain: bool,
}

pub(crate) enum Effect<'a> {
    Name(&'a Naming),
    Bytes {
        id: Id,
        offset: u64,
        data: &'a [u8],
    },
    /// A truncation zeroes the rest of the file's new last block, which is a write of its own.
    Padding {
        id: Id,
        offset: u64,
        data: &'a [u8],
    },
    Hole {
        id: Id,
        range: Range<u64>,
    },
    Length {
        id: Id,
        from: u64,
        to: u64,
    },
}

struct Splitter<'a> {
    disk: &'a Disk,
    is_ext4: bool,
    /// What the disk writes whole.
    unit: u64,
    pieces: Vec<Piece<'a>>,
    names: HashMap<Position, usize>,
    /// ext4's log keeps changes of names, truncations and holes in their order.
    last_logged: Option<usize>,
    files: HashMap<Id, FileState>,
}

#[derive(Default)]
struct FileState {
    length: u64,
    /// The least length that it has had since its last sync.
    shortest: u64,
    last_length: Option<usize>,
    last_in_unit: HashMap<u64, usize>,
    /// The blocks that it has, of those that were written since its last sync.
    filled: BTreeSet<u64>,
}

/// In the order in which they were made.
pub(crate) fn pieces(disk: &Disk, persistence: Persistence) -> Vec<Piece<'_>> {
    let is_ext4 = persistence == Persistence::Ext4;
    let (pieces, names, last_logged, files) = Default::default();
    let unit = if is_ext4 { PAGE } else { SECTOR };
    let mut splitter = Splitter { disk, is_ext4, unit, pieces, names, last_logged, files };
    let edits = disk.files.iter().flat_map(|(id, file)| file.edits.iter().map(|it| (*id, it)));
    let (mut edits, mut names) = (Vec::from_iter(edits), disk.names.iter().peekable());
    edits.sort_by_key(|(_, edit)| edit.position);
    for (id, edit) in edits {
        while let Some((position, name)) = names.next_if(|(at, _)| **at < edit.position) {
            splitter.add_name(*position, name);
        }
        splitter.add_edit(id, edit);
    }
    names.for_each(|(position, name)| splitter.add_name(*position, name));
    splitter.pieces
}

impl<'a> Splitter<'a> {
    fn push(&mut self, position: Position, effect: Effect<'a>, needs: Vec<usize>) -> usize {
        self.pieces.push(Piece { position, effect, needs, is_certain: false });
        self.pieces.len() - 1
    }

    /// For a change that ext4 makes through its log alone.
    fn push_logged(&mut self, position: Position, effect: Effect<'a>, needs: Vec<usize>) -> usize {
        let piece = self.push(position, effect, needs);
        if self.is_ext4 {
            self.pieces[piece].needs.extend(self.last_logged.replace(piece));
            self.pieces[piece].is_certain = position <= self.disk.committed;
        }
        piece
    }

    fn add_name(&mut self, position: Position, UnsyncedName { naming, needs }: &'a UnsyncedName) {
        let mut needs = Vec::from_iter(needs.iter().filter_map(|it| self.names.get(it).copied()));
        // `auto_da_alloc` allocates a file that replaces another. It does not wait for the data.
        if self.is_ext4 && naming.verb == Verb::Rename && naming.displaced.is_some() {
            needs.extend(self.files.get(&naming.id).and_then(|file| file.last_length));
        }
        let piece = self.push_logged(position, Effect::Name(naming), needs);
        self.names.insert(position, piece);
    }

    /// Whether the file has since been renamed over another, for good.
    fn has_replaced_since(&self, id: Id, position: Position) -> bool {
        let renamed = self.disk.files.get(&id).and_then(|file| file.renamed.as_ref());
        renamed.is_some_and(|(at, naming)| {
            let replaces = naming.verb == Verb::Rename && naming.displaced.is_some();
            replaces && (position..=self.disk.committed).contains(at)
        })
    }

    fn add_edit(&mut self, id: Id, unsynced: &'a UnsyncedEdit) {
        let (position, first) = (unsynced.position, self.pieces.len());
        let mut file = self.files.remove(&id).unwrap_or_else(|| {
            let length = self.disk.durable.get(id).map_or(0, |inode| inode.contents.length());
            FileState { length, shortest: length, ..FileState::default() }
        });
        match unsynced.edit {
            Edit::Write { offset, ref data } => {
                self.add_write(id, &mut file, position, offset, data)
            }
            Edit::Resize(to) => {
                for part in split(to..file.length.min(to.next_multiple_of(PAGE)), self.unit) {
                    let (offset, data) = (part.start, &ZEROES[..(part.end - part.start) as usize]);
                    let needs = file.enter_unit(offset / self.unit, self.pieces.len());
                    self.push(position, Effect::Padding { id, offset, data }, needs);
                }
                let effect = Effect::Length { id, from: file.length, to };
                file.last_length =
                    Some(self.push_logged(position, effect, Vec::from_iter(file.last_length)));
                file.filled.split_off(&to.div_ceil(PAGE));
                (file.length, file.shortest) = (to, file.shortest.min(to));
            }
            Edit::Punch(ref range) => {
                self.push_logged(position, Effect::Hole { id, range: range.clone() }, Vec::new());
            }
            Edit::Allocate(_) => {}
        }
        self.pieces[first..].iter_mut().for_each(|piece| piece.is_certain |= unsynced.is_strangers);
        self.files.insert(id, file);
    }

    fn add_write(
        &mut self,
        id: Id,
        file: &mut FileState,
        position: Position,
        start: u64,
        data: &'a [u8],
    ) {
        for part in split(start..start + data.len() as u64, self.unit) {
            let (offset, appends) = (part.start, part.end > file.length);
            let mut needs = file.enter_unit(offset / self.unit, self.pieces.len());
            if self.is_ext4 {
                // A new block shows only through the log, and an overwrite goes round it. That can
                // be one of a block which the kernel has written back by itself.
                let was_written = |page| {
                    let inode = self.disk.durable.get(id);
                    page * PAGE < file.shortest
                        && inode.is_some_and(|it| it.contents.is_written(page))
                };
                let is_new = file.filled.insert(offset / PAGE) && !was_written(offset / PAGE);
                needs.extend(self.last_logged.filter(|_| is_new));
            }
            let data = &data[(offset - start) as usize..(part.end - start) as usize];
            self.push(position, Effect::Bytes { id, offset, data }, needs);
            if appends {
                let needs = file.last_length.into_iter().chain(self.last_logged).collect();
                let effect = Effect::Length { id, from: file.length, to: part.end };
                let piece = self.push(position, effect, needs);
                self.pieces[piece].is_certain =
                    self.is_ext4 && self.has_replaced_since(id, position);
                (file.length, file.last_length) = (part.end, Some(piece));
            }
        }
    }
}

impl FileState {
    /// A unit is written whole, so a piece in it needs the one before.
    fn enter_unit(&mut self, unit: u64, piece: usize) -> Vec<usize> {
        Vec::from_iter(self.last_in_unit.insert(unit, piece))
    }
}
