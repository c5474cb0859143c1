//! What a journal is made of.

use std::{ops::Range, sync::Arc, time::SystemTime};

use landfall_protocol::Nanos;

use crate::tree::{Attributes, Id, Inode, Place, Tree};

/// What an entry takes in memory beside its data, roughly.
pub(crate) const OVERHEAD: u64 = 128;

/// When a change was made, and by whom.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// On the monotonic clock, before the call returned.
    pub at: Nanos,
    /// For the times of files.
    pub time: SystemTime,
    /// A stranger is not under test: its changes are durable at once, and its syncs do nothing.
    pub is_strangers: bool,
}

/// A change to a file's contents.
#[derive(Clone)]
pub enum Edit {
    /// It can make the file longer.
    Write {
        /// Where.
        offset: u64,
        /// What.
        data: Arc<[u8]>,
    },
    /// To this length.
    Resize(u64),
    /// Makes a hole.
    Punch(Range<u64>),
    /// Takes space, and changes neither a byte nor the length.
    Allocate(Range<u64>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Verb {
    Create,
    Link,
    Rename,
    Exchange,
    Remove,
}

/// A change of names. A power loss keeps it whole or not at all.
#[derive(Clone)]
pub(crate) struct Naming {
    pub verb: Verb,
    pub id: Id,
    pub from: Option<Place>,
    pub to: Option<Place>,
    /// What `to` named before.
    pub displaced: Option<Id>,
}

#[derive(Clone)]
pub(crate) enum Change {
    /// An inode that has no name yet.
    Make(Id, Arc<Inode>),
    Name(Arc<Naming>),
    Edit(Id, Edit),
    Describe(Id, Arc<Attributes>),
    Sync {
        id: Id,
        data_only: bool,
    },
    SyncAll,
    /// A sync whose writes the disk refused. They count as clean from here on.
    FailWriteback(Id),
    /// The inode has no name, and is no longer open.
    Forget(Id),
    /// A power loss has left this.
    Restart(Box<Tree>),
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub stamp: Stamp,
    pub change: Change,
}

impl Edit {
    pub(crate) fn bytes(&self) -> u64 {
        OVERHEAD + if let Self::Write { data, .. } = self { data.len() as u64 } else { 0 }
    }

    /// The file's length after it.
    pub(crate) fn length_from(&self, before: u64) -> u64 {
        match self {
            Self::Write { offset, data } => before.max(offset + data.len() as u64),
            Self::Resize(length) => *length,
            Self::Punch(_) | Self::Allocate(_) => before,
        }
    }
}

impl Naming {
    /// Each name, with what has it afterwards.
    pub fn assignments(&self) -> impl Iterator<Item = (&Place, Option<Id>)> {
        let left = self.displaced.filter(|_| self.verb == Verb::Exchange);
        let from = self.from.iter().map(move |place| (place, left));
        from.chain(self.to.iter().map(|place| (place, Some(self.id))))
    }

    pub fn folders(&self) -> impl Iterator<Item = Id> {
        self.assignments().map(|(place, _)| place.folder)
    }

    /// Those that gain or lose a name.
    pub fn inodes(&self) -> impl Iterator<Item = Id> {
        [self.id].into_iter().chain(self.displaced)
    }
}

impl Entry {
    pub fn bytes(&self) -> u64 {
        match &self.change {
            Change::Edit(_, edit) => edit.bytes(),
            Change::Describe(_, attributes) => {
                2 * OVERHEAD + attributes.extended.values().map(|it| it.len() as u64).sum::<u64>()
            }
            Change::Make(..) | Change::Name(_) => 3 * OVERHEAD,
            _ => OVERHEAD,
        }
    }

    /// Does the part of it that is durable at once, which is all but names and contents.
    pub fn apply_attributes(&self, tree: &mut Tree) {
        let mut touch = |id, is_modified: bool| {
            tree.update(id, |Inode { attributes, .. }| {
                attributes.changed = self.stamp.time;
                if is_modified {
                    attributes.modified = self.stamp.time;
                }
            })
        };
        match &self.change {
            Change::Name(naming) => {
                naming.folders().for_each(|folder| touch(folder, true));
                naming.inodes().for_each(|id| touch(id, false));
            }
            Change::Edit(id, _) => touch(*id, true),
            Change::Make(id, inode) => tree.insert(*id, inode.clone()),
            Change::Describe(id, new) => tree.update(*id, |it| it.attributes = (**new).clone()),
            _ => {}
        }
    }
}
