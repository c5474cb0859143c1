//! Files and folders as they are at one moment. Copies share each inode until one changes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    sync::Arc,
    time::SystemTime,
};

use nix::libc::{S_IFDIR, S_IFMT, S_IFREG};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    change::{Edit, Naming},
    contents::Contents,
};

/// An inode's number.
pub type Id = u64;
/// That of the top folder.
pub const ROOT: Id = 1;

/// A name in a folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The folder.
    pub folder: Id,
    /// The name.
    pub name: OsString,
}

/// What `chmod`, `chown`, `utimensat` and `setxattr` set.
#[derive(Clone)]
pub struct Attributes {
    /// The type and the permissions.
    pub mode: u32,
    /// The owner.
    pub user: u32,
    /// The owner's group.
    pub group: u32,
    /// The number of a device file.
    pub device: u32,
    /// A read does not move it, as under `noatime`.
    pub accessed: SystemTime,
    /// Of its contents.
    pub modified: SystemTime,
    /// Of anything about it.
    pub changed: SystemTime,
    /// Extended attributes.
    pub extended: BTreeMap<OsString, Vec<u8>>,
}

/// A file of any type.
#[derive(Clone)]
pub struct Inode {
    /// Its type, owner and times.
    pub attributes: Attributes,
    /// Of a regular file, or the target of a symbolic link.
    pub contents: Contents,
    /// Of a folder.
    pub entries: BTreeMap<OsString, Id>,
    /// One of its names, or the last that it had.
    pub place: Option<Place>,
    pub(crate) names: u32,
    subfolders: u32,
}

/// All inodes, also those that have no name.
#[derive(Clone)]
pub struct Tree {
    inodes: BTreeMap<Id, Arc<Inode>>,
    /// Each inode counts as one too, so that the size of a volume bounds their number.
    pages: u64,
}

impl Attributes {
    /// Those of a new file.
    pub fn new(mode: u32, user: u32, group: u32, now: SystemTime) -> Self {
        let (accessed, modified, changed, extended) = (now, now, now, BTreeMap::new());
        Self { mode, user, group, device: 0, accessed, modified, changed, extended }
    }
}

impl Inode {
    pub(crate) fn new(attributes: Attributes, bytes: &[u8]) -> Self {
        let (mut contents, entries) = (Contents::default(), BTreeMap::new());
        contents.put(0, bytes);
        contents.extend_to(bytes.len() as u64);
        Self { attributes, contents, entries, place: None, names: 0, subfolders: 0 }
    }

    /// Whether it is a directory.
    pub fn is_folder(&self) -> bool {
        self.attributes.mode & S_IFMT == S_IFDIR
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.attributes.mode & S_IFMT == S_IFREG
    }

    /// As `stat` counts them.
    pub fn links(&self) -> u32 {
        if self.is_folder() && self.names > 0 { 2 + self.subfolders } else { self.names }
    }
}

impl Tree {
    /// One that holds only its top folder.
    pub fn new(attributes: Attributes) -> Self {
        let root = Inode { names: 1, ..Inode::new(attributes, &[]) };
        Self { inodes: [(ROOT, root.into())].into(), pages: 1 }
    }

    /// `None` once the inode is gone.
    pub fn get(&self, id: Id) -> Option<&Inode> {
        self.inodes.get(&id).map(|inode| &**inode)
    }

    /// What has this name.
    pub fn look_up(&self, place: &Place) -> Option<Id> {
        self.get(place.folder)?.entries.get(&place.name).copied()
    }

    /// How many pages of the volume it takes.
    pub fn pages(&self) -> u64 {
        self.pages
    }

    /// From the top folder, which has an empty one.
    pub fn path_of(&self, id: Id) -> PathBuf {
        let place = self.get(id).and_then(|inode| inode.place.as_ref());
        place.map(|place| self.path_at(place)).unwrap_or_default()
    }

    /// The same for a name, whether or not anything has it.
    pub fn path_at(&self, place: &Place) -> PathBuf {
        let above = |place: &&Place| self.get(place.folder)?.place.as_ref();
        let places = Vec::from_iter(std::iter::successors(Some(place), above));
        places.iter().rev().map(|place| &place.name).collect()
    }

    /// Each name below the top folder, by its path.
    pub fn listing(&self) -> BTreeMap<PathBuf, &Inode> {
        let named = self.reachable().into_iter();
        named.map(|(place, id)| (self.path_at(&place), &*self.inodes[&id])).collect()
    }

    /// The same for trees whose paths and contents are the same.
    pub fn digest(&self) -> u64 {
        let digests = self.listing().into_iter().map(|(path, inode)| {
            let seed = inode.contents.digest() ^ u64::from(inode.attributes.mode);
            xxh3_64_with_seed(path.as_os_str().as_bytes(), seed)
        });
        digests.fold(0, u64::wrapping_add)
    }

    fn reachable(&self) -> Vec<(Place, Id)> {
        let (mut found, mut folders) = (Vec::new(), vec![ROOT]);
        while let Some(folder) = folders.pop() {
            for (name, id) in &self.inodes[&folder].entries {
                found.push((Place { folder, name: name.clone() }, *id));
                folders.extend(self.inodes[id].is_folder().then_some(*id));
            }
        }
        found
    }

    pub(crate) fn last_id(&self) -> Id {
        self.inodes.last_key_value().map_or(ROOT, |(id, _)| *id)
    }

    pub(crate) fn insert(&mut self, id: Id, inode: Arc<Inode>) {
        self.pages += 1 + inode.contents.pages();
        self.inodes.insert(id, inode);
    }

    pub(crate) fn remove(&mut self, id: Id) {
        self.pages -= self.inodes.remove(&id).map_or(0, |inode| 1 + inode.contents.pages());
    }

    pub(crate) fn update(&mut self, id: Id, change: impl FnOnce(&mut Inode)) {
        let Some(inode) = self.inodes.get_mut(&id).map(Arc::make_mut) else { return };
        self.pages -= inode.contents.pages();
        change(inode);
        self.pages += inode.contents.pages();
    }

    pub(crate) fn edit(&mut self, id: Id, edit: &Edit) {
        self.update(id, |Inode { contents, .. }| match edit {
            Edit::Write { offset, data } => {
                contents.put(*offset, data);
                contents.extend_to(offset + data.len() as u64);
            }
            Edit::Resize(length) => contents.set_length(*length),
            Edit::Punch(range) => contents.punch(range.clone()),
            Edit::Allocate(range) => contents.allocate(range),
        });
    }

    pub(crate) fn name(&mut self, naming: &Naming) {
        let mut unnamed = Vec::new();
        for (place, id) in naming.assignments() {
            let old = self.look_up(place);
            let [loses, gains] =
                [old, id].map(|id| id.and_then(|id| self.get(id)).is_some_and(Inode::is_folder));
            self.update(place.folder, |folder| {
                folder.subfolders = folder.subfolders + u32::from(gains) - u32::from(loses);
                match id {
                    Some(id) => folder.entries.insert(place.name.clone(), id),
                    None => folder.entries.remove(&place.name),
                };
            });
            if let Some(old) = old {
                self.update(old, |inode| inode.names -= 1);
                unnamed.push(old);
            }
            if let Some(id) = id {
                self.update(id, |inode| {
                    (inode.names, inode.place) = (inode.names + 1, Some(place.clone()));
                });
            }
        }
        unnamed.into_iter().for_each(|id| self.find_another_name(id));
    }

    /// For a file with hard links, whose `place` may be the name that it has just lost.
    fn find_another_name(&mut self, id: Id) {
        let Some(Inode { names: 1.., place: Some(place), .. }) = self.get(id) else { return };
        if self.look_up(place) != Some(id) {
            let other = self.inodes.iter().find_map(|(folder, inode)| {
                let (name, _) = inode.entries.iter().find(|(_, named)| **named == id)?;
                Some(Place { folder: *folder, name: name.clone() })
            });
            self.update(id, |inode| inode.place = other);
        }
    }

    /// Drops what no path leads to, as a filesystem does when it is mounted after a crash.
    pub(crate) fn drop_orphans(&mut self) {
        let mut names = BTreeMap::<Id, Vec<Place>>::new();
        self.reachable()
            .into_iter()
            .for_each(|(place, id)| names.entry(id).or_default().push(place));
        for id in BTreeSet::from_iter(self.inodes.keys().copied().filter(|id| *id != ROOT)) {
            match names.get_mut(&id) {
                None => self.remove(id),
                Some(places) if places.len() == self.inodes[&id].names as usize => {}
                Some(places) => self.update(id, |inode| {
                    (inode.names, inode.place) = (places.len() as u32, places.pop());
                }),
            }
        }
    }
}
