//! The calls of a filesystem. Each changes the tree that programs see, and joins the journal.
//!
//! The kernel checks permissions, types and the nesting of folders before it passes a call on.

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use landfall_protocol::{Nanos, Persistence};
use nix::{errno::Errno, libc::S_ISGID};

use crate::{
    change::{Change, Edit, Entry, Naming, Stamp, Verb},
    contents::PAGE,
    journal::Journal,
    tree::{Attributes, Id, Inode, Place, Tree},
};

const LONGEST_NAME: usize = 255;
/// As on ext4.
const LONGEST_FILE: u64 = 16 << 40;

/// A mounted volume.
pub struct FileSystem {
    tree: Tree,
    /// All that has happened to it.
    pub journal: Journal,
    /// How many pages it can hold.
    pub capacity: u64,
    last_id: Id,
}

/// What a rename does if its new name is taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Renaming {
    /// It takes the name over.
    Replace,
    /// It fails.
    NoReplace,
    /// The two files swap their names.
    Exchange,
}

impl FileSystem {
    /// `tree` is durable. `size` bounds the files, and `bound` the journal, in bytes.
    pub fn new(tree: Tree, persistence: Persistence, size: u64, bound: u64, now: Nanos) -> Self {
        let journal = Journal::new(tree.clone(), persistence, bound, now);
        Self { last_id: tree.last_id(), tree, journal, capacity: size / PAGE }
    }

    /// As programs see it.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Fails for one that is gone.
    pub fn inode(&self, id: Id) -> Result<&Inode, Errno> {
        self.tree.get(id).ok_or(Errno::ENOENT)
    }

    /// `None` if nothing has the name.
    pub fn look_up(&self, place: &Place) -> Result<Option<Id>, Errno> {
        let fits = place.name.len() <= LONGEST_NAME;
        fits.then(|| self.tree.look_up(place)).ok_or(Errno::ENAMETOOLONG)
    }

    /// Makes a file of any type, with a symbolic link's `target`. Without a name, it is a temporary
    /// file of the folder.
    pub fn create(
        &mut self,
        place: Place,
        mut attributes: Attributes,
        target: &[u8],
        stamp: Stamp,
    ) -> Result<Id, Errno> {
        self.require_free(&place)?;
        self.require_room(1)?;
        let folder = &self.inode(place.folder)?.attributes;
        let inherits = folder.mode & S_ISGID != 0;
        attributes.group = if inherits { folder.group } else { attributes.group };
        let mut inode = Inode::new(attributes, target);
        inode.attributes.mode |= if inherits && inode.is_folder() { S_ISGID } else { 0 };
        self.last_id += 1;
        let id = self.last_id;
        self.record(Change::Make(id, inode.into()), stamp);
        if !place.name.is_empty() {
            self.name(Verb::Create, id, None, Some(place), stamp);
        }
        Ok(id)
    }

    /// Gives a file one more name.
    pub fn link(&mut self, id: Id, place: Place, stamp: Stamp) -> Result<(), Errno> {
        self.require_free(&place)?;
        self.name(Verb::Link, id, None, Some(place), stamp);
        Ok(())
    }

    /// Takes away the name of a file or of an empty folder.
    pub fn remove(&mut self, place: Place, stamp: Stamp) -> Result<(), Errno> {
        let id = self.look_up(&place)?.ok_or(Errno::ENOENT)?;
        self.require_empty(id)?;
        self.name(Verb::Remove, id, Some(place), None, stamp);
        Ok(())
    }

    /// Moves a name.
    pub fn rename(
        &mut self,
        from: Place,
        to: Place,
        how: Renaming,
        stamp: Stamp,
    ) -> Result<(), Errno> {
        let id = self.look_up(&from)?.ok_or(Errno::ENOENT)?;
        match (self.look_up(&to)?, how) {
            (Some(_), Renaming::NoReplace) => return Err(Errno::EEXIST),
            (None, Renaming::Exchange) => return Err(Errno::ENOENT),
            (Some(other), _) if other == id => return Ok(()),
            (Some(other), Renaming::Replace) => self.require_empty(other)?,
            _ => {}
        }
        let verb = if how == Renaming::Exchange { Verb::Exchange } else { Verb::Rename };
        self.name(verb, id, Some(from), Some(to), stamp);
        Ok(())
    }

    /// Changes a file's contents.
    pub fn edit(&mut self, id: Id, edit: Edit, stamp: Stamp) -> Result<(), Errno> {
        self.edit_apart(id, &edit.clone(), [edit], stamp)
    }

    /// For a disk that goes wrong. Programs see `cached` until [`Self::evict`], and the disk gets
    /// `stored`.
    pub fn edit_apart(
        &mut self,
        id: Id,
        cached: &Edit,
        stored: impl IntoIterator<Item = Edit>,
        stamp: Stamp,
    ) -> Result<(), Errno> {
        let contents = &self.inode(id)?.contents;
        if cached.length_from(0) > LONGEST_FILE {
            return Err(Errno::EFBIG);
        }
        self.require_room(match cached {
            Edit::Write { offset, .. } => contents.pages_lacking(&(*offset..cached.length_from(0))),
            Edit::Allocate(range) => contents.pages_lacking(range),
            Edit::Resize(_) | Edit::Punch(_) => 0,
        })?;
        self.tree.edit(id, cached);
        stored.into_iter().for_each(|edit| self.record(Change::Edit(id, edit), stamp));
        Ok(())
    }

    /// The numbers of a file's pages that have unsynced writes.
    pub fn dirty_pages(&mut self, id: Id) -> BTreeSet<u64> {
        self.journal.latest().dirty_pages(id)
    }

    /// Has programs see what the disk holds of a file, or is about to.
    pub fn evict(&mut self, id: Id) {
        if let Some(contents) = self.journal.latest().clone().contents_of(id) {
            self.tree.update(id, |inode| inode.contents = contents);
        }
    }

    /// Changes a file's attributes.
    pub fn describe(
        &mut self,
        id: Id,
        stamp: Stamp,
        change: impl FnOnce(&mut Attributes) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let mut attributes =
            Attributes { changed: stamp.time, ..self.inode(id)?.attributes.clone() };
        change(&mut attributes)?;
        self.record(Change::Describe(id, attributes.into()), stamp);
        Ok(())
    }

    /// `fsync` of a file or a folder, or with `data_only` `fdatasync`.
    pub fn sync(&mut self, id: Id, data_only: bool, stamp: Stamp) {
        if !stamp.is_strangers {
            self.record(Change::Sync { id, data_only }, stamp);
        }
    }

    /// `sync` or `syncfs`.
    pub fn sync_all(&mut self, stamp: Stamp) {
        if !stamp.is_strangers {
            self.record(Change::SyncAll, stamp);
        }
    }

    /// For pages that a sync was to write, and that arrived only after its return. `span` is from
    /// the sync to now.
    pub fn sync_late(&mut self, id: Id, span: RangeInclusive<Nanos>, stamp: Stamp) {
        self.record(Change::Sync { id, data_only: true }, stamp);
        self.journal.forbid_cuts(span);
    }

    /// Drops a file's unsynced writes. Programs see them until [`Self::evict`].
    pub fn fail_writeback(&mut self, id: Id, stamp: Stamp) {
        self.record(Change::FailWriteback(id), stamp);
    }

    /// Tells that no program has the inode open. One without a name is then freed.
    pub fn close(&mut self, id: Id, stamp: Stamp) {
        if self.tree.get(id).is_some_and(|inode| inode.names == 0) {
            self.tree.remove(id);
            self.record(Change::Forget(id), stamp);
        }
    }

    /// Goes on from what a power loss has left.
    pub fn restart(&mut self, tree: Tree, stamp: Stamp) {
        self.tree = tree.clone();
        self.record(Change::Restart(tree.into()), stamp);
    }

    fn name(&mut self, verb: Verb, id: Id, from: Option<Place>, to: Option<Place>, stamp: Stamp) {
        let displaced = to.as_ref().and_then(|place| self.tree.look_up(place));
        let naming = Arc::new(Naming { verb, id, from, to, displaced });
        self.tree.name(&naming);
        self.record(Change::Name(naming), stamp);
    }

    fn record(&mut self, change: Change, stamp: Stamp) {
        let entry = Entry { stamp, change };
        entry.apply_attributes(&mut self.tree);
        self.journal.push(entry);
    }

    fn require_free(&self, place: &Place) -> Result<(), Errno> {
        self.look_up(place)?.map_or(Ok(()), |_| Err(Errno::EEXIST))
    }

    fn require_empty(&self, id: Id) -> Result<(), Errno> {
        self.inode(id)?.entries.is_empty().then_some(()).ok_or(Errno::ENOTEMPTY)
    }

    fn require_room(&self, pages: u64) -> Result<(), Errno> {
        let fits = pages == 0 || self.tree.pages().saturating_add(pages) <= self.capacity;
        fits.then_some(()).ok_or(Errno::ENOSPC)
    }
}
