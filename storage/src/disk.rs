//! A volume at one moment: what is durable, and the changes that a power loss could still undo.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use landfall_protocol::Persistence;

use crate::{
    change::{Change, Edit, Entry, Naming, OVERHEAD, Verb},
    contents::{Contents, PAGE},
    tree::{Id, Inode, Place, Tree},
};

/// An entry's place in its journal, from 1.
pub(crate) type Position = u64;

/// What is synced, and what is not.
#[derive(Clone)]
pub struct Disk {
    persistence: Persistence,
    /// That of the last entry.
    pub(crate) position: Position,
    pub(crate) durable: Tree,
    pub(crate) names: BTreeMap<Position, UnsyncedName>,
    pub(crate) files: BTreeMap<Id, UnsyncedFile>,
    /// ext4 has committed its log at least up to here.
    pub(crate) committed: Position,
    pub(crate) last_sync: Position,
    /// What the unsynced changes take in memory.
    pub(crate) bytes: u64,
    in_folder: HashMap<Id, BTreeSet<Position>>,
    last_on: HashMap<Place, Position>,
    last_folder_move: Option<Position>,
    commits: HashMap<Id, Commits>,
    /// How many unsynced changes of names concern each inode.
    mentions: HashMap<Id, u32>,
    /// The inodes that only a power loss could bring back.
    forgotten: HashSet<Id>,
}

#[derive(Clone)]
pub(crate) struct UnsyncedName {
    pub naming: Arc<Naming>,
    /// The earlier changes without which it makes no sense. Some may be durable by now.
    pub needs: Vec<Position>,
}

#[derive(Clone, Default)]
pub(crate) struct UnsyncedFile {
    pub edits: Vec<UnsyncedEdit>,
    /// After them.
    length: u64,
    /// The pages that they wrote, which the kernel may have written back by itself.
    written: BTreeSet<u64>,
    /// The file's last rename, if that came after some of them.
    pub renamed: Option<(Position, Arc<Naming>)>,
}

#[derive(Clone)]
pub(crate) struct UnsyncedEdit {
    pub position: Position,
    pub edit: Edit,
    pub is_strangers: bool,
}

/// How far ext4 has to commit its log for a sync of one file. For a folder it commits all.
#[derive(Clone, Copy, Default)]
struct Commits {
    for_fdatasync: Position,
    for_fsync: Position,
}

impl Disk {
    pub(crate) fn new(durable: Tree, persistence: Persistence) -> Self {
        let (position, names, files, committed, last_sync, bytes) = Default::default();
        let (in_folder, last_on, last_folder_move, commits, mentions, forgotten) =
            Default::default();
        Self {
            persistence,
            position,
            durable,
            names,
            files,
            committed,
            last_sync,
            bytes,
            in_folder,
            last_on,
            last_folder_move,
            commits,
            mentions,
            forgotten,
        }
    }

    pub(crate) fn dirty_pages(&self, id: Id) -> BTreeSet<u64> {
        let edits = self.files.get(&id).into_iter().flat_map(|file| &file.edits);
        let pages = edits.flat_map(|unsynced| match &unsynced.edit {
            Edit::Write { offset, data } if !unsynced.is_strangers => {
                offset / PAGE..(offset + data.len() as u64).div_ceil(PAGE)
            }
            _ => 0..0,
        });
        pages.collect()
    }

    /// What a file would hold after a sync.
    pub(crate) fn contents_of(mut self, id: Id) -> Option<Contents> {
        self.write_back(id, true);
        Some(self.durable.get(id)?.contents.clone())
    }

    pub(crate) fn apply(&mut self, entry: &Entry) {
        self.position += 1;
        entry.apply_attributes(&mut self.durable);
        let is_strangers = entry.stamp.is_strangers;
        match &entry.change {
            Change::Make(id, _) => self.note_metadata(*id, true),
            Change::Describe(id, _) => self.note_metadata(*id, false),
            Change::Name(naming) => {
                self.add_name(naming);
                self.persist_names(Vec::from_iter(is_strangers.then_some(self.position)));
            }
            Change::Edit(id, edit) => self.add_edit(*id, edit, is_strangers),
            Change::Sync { id, data_only } => self.sync(*id, *data_only),
            Change::SyncAll => self.sync_all(),
            Change::FailWriteback(id) => self.write_back(*id, false),
            Change::Forget(id) => {
                self.forgotten.insert(*id);
                self.collect(*id);
            }
            Change::Restart(tree) => {
                let fresh = Self::new((**tree).clone(), self.persistence);
                *self = Self { position: self.position, ..fresh };
            }
        }
    }

    pub(crate) fn sync_all(&mut self) {
        self.persist_names(self.names.keys().copied().collect());
        Vec::from_iter(self.files.keys().copied()).iter().for_each(|id| self.write_back(*id, true));
        self.commits.clear();
    }

    fn sync(&mut self, id: Id, data_only: bool) {
        self.last_sync = self.position;
        self.write_back(id, true);
        let mut names = Vec::from_iter(self.in_folder.get(&id).into_iter().flatten().copied());
        let Commits { for_fdatasync, for_fsync } =
            self.commits.get(&id).copied().unwrap_or_default();
        self.committed = match self.durable.get(id).is_some_and(Inode::is_folder) {
            true => self.position,
            false => self.committed.max(if data_only { for_fdatasync } else { for_fsync }),
        };
        if self.persistence == Persistence::Ext4 {
            names.extend(self.names.range(..=self.committed).map(|(position, _)| *position));
        }
        self.persist_names(names);
    }

    /// `is_needed_to_read` says that `fdatasync` waits for it too.
    fn note_metadata(&mut self, id: Id, is_needed_to_read: bool) {
        let commits = self.commits.entry(id).or_default();
        commits.for_fsync = self.position;
        if is_needed_to_read {
            commits.for_fdatasync = self.position;
        }
    }

    fn add_edit(&mut self, id: Id, edit: &Edit, is_strangers: bool) {
        let Some(Inode { contents, .. }) = self.durable.get(id) else { return };
        let file = self.files.get(&id);
        let length = file.map_or(contents.length(), |file| file.length);
        let has_block =
            |page| contents.is_written(page) || file.is_some_and(|it| it.written.contains(&page));
        let is_overwrite = match edit {
            Edit::Write { offset, data } => {
                let end = offset + data.len() as u64;
                end <= length && (offset / PAGE..end.div_ceil(PAGE)).all(has_block)
            }
            _ => false,
        };
        if !is_overwrite {
            self.note_metadata(id, true);
        }
        if matches!(edit, Edit::Allocate(_)) || (is_strangers && !self.files.contains_key(&id)) {
            return self.durable.edit(id, edit);
        }
        let blank = UnsyncedFile { length, ..UnsyncedFile::default() };
        let file = self.files.entry(id).or_insert(blank);
        if let Edit::Write { offset, .. } = edit {
            file.written.extend(offset / PAGE..edit.length_from(0).div_ceil(PAGE));
        }
        file.length = edit.length_from(length);
        file.edits.push(UnsyncedEdit { position: self.position, edit: edit.clone(), is_strangers });
        self.bytes += edit.bytes();
    }

    /// A file keeps its new length even if its data does not arrive.
    fn write_back(&mut self, id: Id, data_arrives: bool) {
        let edits = self.files.remove(&id).into_iter().flat_map(|file| file.edits);
        for UnsyncedEdit { edit, is_strangers, .. } in edits {
            self.bytes -= edit.bytes();
            match edit {
                Edit::Write { .. } if !data_arrives && !is_strangers => {
                    self.durable.update(id, |it| it.contents.extend_to(edit.length_from(0)));
                }
                _ => self.durable.edit(id, &edit),
            }
        }
    }

    fn add_name(&mut self, naming: &Arc<Naming>) {
        let (position, mut needs) = (self.position, Vec::new());
        for (place, _) in naming.assignments() {
            needs.extend(self.last_on.insert(place.clone(), position));
            self.in_folder.entry(place.folder).or_default().insert(position);
        }
        // Only an empty folder can be removed or replaced.
        let removed = match naming.verb {
            Verb::Remove => Some(naming.id),
            Verb::Rename => naming.displaced,
            _ => None,
        };
        needs.extend(removed.and_then(|id| self.in_folder.get(&id)).into_iter().flatten());
        if matches!(naming.verb, Verb::Rename | Verb::Exchange) {
            // Out of order, two moves could put a folder inside itself.
            if naming.inodes().any(|id| self.durable.get(id).is_some_and(Inode::is_folder)) {
                needs.extend(self.last_folder_move.replace(position));
            }
            if let Some(file) = self.files.get_mut(&naming.id) {
                file.renamed = Some((position, naming.clone()));
            }
        }
        naming.inodes().for_each(|id| self.note_metadata(id, naming.verb == Verb::Create));
        for id in naming.inodes().chain(naming.folders()) {
            *self.mentions.entry(id).or_default() += 1;
        }
        self.names.insert(position, UnsyncedName { naming: naming.clone(), needs });
        self.bytes += 3 * OVERHEAD;
    }

    /// With all that they need.
    fn persist_names(&mut self, mut wanted: Vec<Position>) {
        let mut due = BTreeMap::new();
        while let Some(position) = wanted.pop() {
            if let Some(UnsyncedName { naming, needs }) = self.names.remove(&position) {
                wanted.extend(needs);
                due.insert(position, naming);
            }
        }
        for (position, naming) in due {
            self.durable.name(&naming);
            self.bytes -= 3 * OVERHEAD;
            for (place, _) in naming.assignments() {
                self.in_folder.get_mut(&place.folder).map(|all| all.remove(&position));
                if self.last_on.get(place) == Some(&position) {
                    self.last_on.remove(place);
                }
            }
            for id in naming.inodes().chain(naming.folders()) {
                self.mentions.entry(id).and_modify(|count| *count -= 1);
                self.collect(id);
            }
        }
    }

    /// Drops an inode that no crash state can hold any more, with its unsynced data.
    fn collect(&mut self, id: Id) {
        if self.mentions.get(&id).is_none_or(|count| *count == 0) && self.forgotten.remove(&id) {
            self.write_back(id, false);
            self.durable.remove(id);
            self.mentions.remove(&id);
            self.commits.remove(&id);
            self.in_folder.remove(&id);
        }
    }
}
