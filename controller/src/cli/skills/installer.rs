//! Compares what is there with the record and with what is wanted.

use std::{
    collections::BTreeMap,
    fs, mem,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};

use super::{
    block,
    changes::{Change, Entry, make_all_or_none, resolve, resolve_folder_of},
    record::{self, Placed, Record, digest},
    source::{SHARE, SKILLS, Source, has_clone, store},
};
use crate::base::UserError;

/// Claude Code's and Codex's.
const LINK_FOLDERS: [&str; 2] = [".claude/skills", ".agents/skills"];
const MOVE_IT: &str = "move those files and links away, and install again";
const REWRITE_IT: &str = "move your text out of the block, delete the block, and install again";
const MEND_IT: &str = "correct that AGENTS.md, or choose another with --project";

pub struct Installer<'a> {
    home: &'a Path,
    /// Without links.
    clone: Option<PathBuf>,
    /// What is left of the record. Each entry is taken out when it has been dealt with.
    old: Record,
    new: Record,
    changes: Vec<Change>,
    /// These stop an install.
    pub obstacles: Vec<Obstacle>,
    /// These do its job already.
    handmade: Vec<Obstacle>,
}

/// Something that is not Landfall's to change.
pub struct Obstacle {
    pub path: PathBuf,
    /// The rest of a sentence about it.
    pub reason: String,
    pub help: &'static str,
}

impl<'a> Installer<'a> {
    pub fn new(home: &'a Path) -> Result<Self> {
        let mut old = read_record(&home.join(record::PATH))?;
        let clone = has_clone(home).then(|| match store(home).is_symlink() {
            true => resolve(&store(home)),
            false => resolve(&home.join(SHARE)),
        });
        if let Some(clone) = &clone {
            // It has taken the place of the copy, and may have the very same files.
            old.files.clear();
            old.folders.retain(|folder| !resolve(folder).starts_with(clone));
        }
        let folders = mem::take(&mut old.folders);
        let new = Record { format: record::FORMAT, folders, ..Record::default() };
        let (changes, obstacles, handmade) = Default::default();
        Ok(Self { home, clone, old, new, changes, obstacles, handmade })
    }

    pub fn install(&mut self, source: &Source, agents_file: &Path) -> Result<()> {
        for (path, contents) in &source.files {
            self.put_file(path, contents)?;
        }
        // One agent's folder can be a link to the other's.
        let links = BTreeMap::from_iter(LINK_FOLDERS.iter().flat_map(|folder| {
            let folder = resolve(&self.home.join(folder));
            SKILLS.map(|(name, _)| (folder.join(name), source.folder.join(name)))
        }));
        for (link, target) in links {
            self.put_link(link, target)?;
        }
        let text = block::text(&source.folder, self.home);
        self.put_block(&resolve(agents_file), &text, true)?;
        for elsewhere in Vec::from_iter(self.old.blocks.keys().cloned()) {
            self.put_block(&elsewhere, &text, false)?;
        }
        self.uninstall()
    }

    /// Removes all of the record that is not wanted again.
    pub fn uninstall(&mut self) -> Result<()> {
        for (path, recorded) in mem::take(&mut self.old.files) {
            match Entry::at(&path)? {
                Entry::Absent => {}
                Entry::File(found) if digest(&found) == recorded && !self.is_diverted(&path) => {
                    self.change(&path, Entry::File(found), Entry::Absent);
                }
                _ => {
                    self.refuse(&path, "was edited", MOVE_IT);
                    self.new.files.insert(path, recorded);
                }
            }
        }
        for (path, recorded) in mem::take(&mut self.old.links) {
            match Entry::at(&path)? {
                Entry::Absent => {}
                Entry::Link(found) if found == recorded => {
                    self.change(&path, Entry::Link(found), Entry::Absent);
                }
                _ => self.refuse(&path, "is no longer Landfall's link", MOVE_IT),
            }
        }
        for (path, placed) in mem::take(&mut self.old.blocks) {
            if !self.remove_block(&resolve(&path), &placed)? {
                self.new.blocks.insert(path, placed);
            }
        }
        Ok(())
    }

    /// Returns the files and links that it changed, and what it left alone.
    pub fn carry_out(mut self) -> Result<(Vec<Change>, Vec<Obstacle>)> {
        let path = resolve(&self.home.join(record::PATH));
        let before = Entry::at(&path)?;
        if self.new.is_empty() {
            self.change(&path, before, Entry::Absent);
            self.remove_emptied_folders();
        } else {
            self.make_folders_for(&path);
            self.remove_emptied_folders();
            let text = serde_json::to_string_pretty(&self.new)? + "\n";
            self.change(&path, before, Entry::File(text.into()));
        }
        make_all_or_none(&self.changes)?;
        self.changes
            .retain(|it| it.path != path && ![&it.before, &it.after].contains(&&Entry::Folder));
        self.obstacles.append(&mut self.handmade);
        Ok((self.changes, self.obstacles))
    }

    fn put_file(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        let (recorded, found) = (self.old.files.remove(path), Entry::at(path)?);
        let is_ours = match &found {
            Entry::Absent => true,
            // An install that was killed has left files and no record.
            Entry::File(found) => found == contents || recorded == Some(digest(found)),
            _ => false,
        };
        if self.is_diverted(path) {
            self.refuse(path, "is behind a link of yours", MOVE_IT);
        } else if is_ours {
            self.change(path, found, Entry::File(contents.into()));
            self.new.files.insert(path.into(), digest(contents));
        } else {
            self.refuse(path, recorded.map_or("is not Landfall's", |_| "was edited"), MOVE_IT);
        }
        Ok(())
    }

    fn put_link(&mut self, link: PathBuf, target: PathBuf) -> Result<()> {
        let (recorded, found) = (self.old.links.remove(&link).map(Entry::Link), Entry::at(&link)?);
        let wanted = Entry::Link(target.clone());
        let leads_to_the_copy =
            found == wanted && self.clone.is_none() && target.starts_with(store(self.home));
        if resolve(&link) == resolve(&target)
            && recorded.as_ref() != Some(&found)
            && !leads_to_the_copy
        {
            self.handmade.push(Obstacle {
                path: link,
                reason: "was made by hand".into(),
                help: "",
            });
        } else if self.is_in_clone(&link) {
            self.refuse(&link, "is inside the clone", "make that agent's folder a real one");
        } else if found == Entry::Absent || recorded.as_ref() == Some(&found) || leads_to_the_copy {
            self.change(&link, found, wanted);
            self.new.links.insert(link, target);
        } else {
            self.refuse(&link, "is not Landfall's", MOVE_IT);
        }
        Ok(())
    }

    /// Unless `must_have_one`, a block that the user has deleted stays so.
    fn put_block(&mut self, path: &Path, text: &str, must_have_one: bool) -> Result<()> {
        let recorded = self.old.blocks.remove(path);
        let path = &resolve(path);
        if self.new.blocks.contains_key(path) {
            return Ok(());
        }
        let Some((found, file)) = self.read_agents_file(path)? else { return Ok(()) };
        let fresh = |line_ends| Placed {
            digest: digest(text.as_bytes()),
            line_ends,
            made_the_file: found == Entry::Absent,
        };
        let (after, placed) = match block::find(&file) {
            Err(flaw) => {
                self.refuse(path, flaw, MEND_IT);
                return Ok(());
            }
            Ok(None) if !must_have_one => return Ok(()),
            Ok(None) => {
                let (after, line_ends) = block::append(&file, text);
                (after, fresh(line_ends))
            }
            Ok(Some(place)) => {
                let present = block::read(&file, place.clone());
                if recorded.is_none() && self.clone.is_some() {
                    let reason = "has a block that was made by hand".into();
                    self.handmade.push(Obstacle { path: path.into(), reason, help: "" });
                    return Ok(());
                }
                let is_unedited =
                    recorded.as_ref().is_some_and(|it| it.digest == digest(present.as_bytes()));
                if !is_unedited && present != text {
                    let reason = recorded.map_or(
                        "has a block that is not Landfall's",
                        |_| "was edited inside the block",
                    );
                    self.refuse(path, reason, REWRITE_IT);
                    return Ok(());
                }
                let placed =
                    Placed { digest: digest(text.as_bytes()), ..recorded.unwrap_or(fresh(0)) };
                (if present == text { file } else { block::replace(&file, place, text) }, placed)
            }
        };
        self.rewrite(path, found, Entry::File(after));
        self.new.blocks.insert(path.into(), placed);
        Ok(())
    }

    /// Says whether the file will be without it.
    fn remove_block(&mut self, path: &Path, placed: &Placed) -> Result<bool> {
        let Some((found, file)) = self.read_agents_file(path)? else { return Ok(false) };
        let flaw = match block::find(&file) {
            Ok(None) => return Ok(true),
            Ok(Some(place))
                if digest(block::read(&file, place.clone()).as_bytes()) == placed.digest =>
            {
                let rest = block::remove(&file, place, placed.line_ends);
                let is_spent = rest.is_empty() && placed.made_the_file;
                return Ok(self.rewrite(
                    path,
                    found,
                    if is_spent { Entry::Absent } else { Entry::File(rest) },
                ));
            }
            Ok(Some(_)) => "was edited inside the block".into(),
            Err(flaw) => flaw,
        };
        self.refuse(path, flaw, REWRITE_IT);
        Ok(false)
    }

    /// `path` is resolved, so a link that is left leads nowhere.
    fn read_agents_file(&mut self, path: &Path) -> Result<Option<(Entry, Vec<u8>)>> {
        let reason = match Entry::at(path)? {
            Entry::Absent => return Ok(Some((Entry::Absent, Vec::new()))),
            Entry::File(file) if is_utf16(&file) => "is not UTF-8",
            Entry::File(file) => return Ok(Some((Entry::File(file.clone()), file))),
            Entry::Link(_) => "is a link to nothing",
            Entry::Folder | Entry::Other => "is not a file",
        };
        self.refuse(path, reason, MEND_IT);
        Ok(None)
    }

    /// Says whether it may.
    fn rewrite(&mut self, agents_file: &Path, before: Entry, after: Entry) -> bool {
        let is_read_only = agents_file.metadata().is_ok_and(|it| it.permissions().readonly());
        let bars = [
            (is_read_only, "is read-only"),
            (self.is_in_clone(agents_file), "is inside the clone"),
        ];
        let bar = bars.into_iter().find(|(holds, _)| *holds && before != after);
        match bar {
            Some((_, reason)) => self.refuse(agents_file, reason, MEND_IT),
            None => self.change(agents_file, before, after),
        }
        bar.is_none()
    }

    fn is_in_clone(&self, path: &Path) -> bool {
        self.clone.as_ref().is_some_and(|clone| path.starts_with(clone))
    }

    /// Whether a link inside the copy leads this file of it somewhere else.
    fn is_diverted(&self, file: &Path) -> bool {
        let store = store(self.home);
        let expected = file.strip_prefix(&store).map(|rest| resolve(&store).join(rest));
        expected != Ok(resolve_folder_of(file))
    }

    fn refuse(&mut self, path: &Path, reason: impl Into<String>, help: &'static str) {
        self.obstacles.push(Obstacle { path: path.into(), reason: reason.into(), help });
    }

    fn change(&mut self, path: &Path, before: Entry, after: Entry) {
        if before != after {
            if after != Entry::Absent {
                self.make_folders_for(path);
            }
            self.changes.push(Change { path: path.into(), before, after });
        }
    }

    fn make_folders_for(&mut self, path: &Path) {
        let Some(folder) = path.parent().filter(|folder| !folder.is_dir()) else { return };
        if !self.changes.iter().any(|change| change.path == folder) {
            self.change(folder, Entry::Absent, Entry::Folder);
            self.new.folders.insert(folder.into());
        }
    }

    /// The deepest first, since their removal can empty those above.
    fn remove_emptied_folders(&mut self) {
        for folder in self.new.folders.clone().into_iter().rev() {
            let Ok(mut entries) = fs::read_dir(&folder) else { continue };
            let goes = |path: &Path| {
                self.changes.iter().any(|it| it.path == path && it.after == Entry::Absent)
            };
            let is_filled = self
                .changes
                .iter()
                .any(|it| it.path.starts_with(&folder) && it.after != Entry::Absent);
            let is_emptied = entries.all(|entry| entry.is_ok_and(|entry| goes(&entry.path())));
            let is_needed =
                !self.new.is_empty() && self.home.join(record::PATH).starts_with(&folder);
            if is_emptied && !is_filled && !is_needed && !folder.is_symlink() {
                self.change(&folder, Entry::Folder, Entry::Absent);
                self.new.folders.remove(&folder);
            }
        }
    }
}

fn read_record(path: &Path) -> Result<Record> {
    let Entry::File(text) = Entry::at(&resolve(path))? else { return Ok(Record::default()) };
    match serde_json::from_slice::<Record>(&text) {
        Ok(record) if record.format == record::FORMAT => Ok(record),
        _ => bail!(UserError::new(
            format!("{} is damaged, or from a later release", path.display()),
            "use that release, or delete the file and install again"
        )),
    }
}

fn is_utf16(file: &[u8]) -> bool {
    file.contains(&0) || file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff")
}
