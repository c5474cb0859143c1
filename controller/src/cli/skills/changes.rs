//! Changes to files, links and folders, each of which can be taken back.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown, symlink},
    path::{Path, PathBuf},
    process,
};

use anyhow::{Context, Result, bail};

use crate::base::{UserError, text::list};

/// What is at a path.
#[derive(Clone, PartialEq)]
pub enum Entry {
    Absent,
    File(Vec<u8>),
    Link(PathBuf),
    Folder,
    /// Such as a device, which is never changed.
    Other,
}

pub struct Change {
    pub path: PathBuf,
    pub before: Entry,
    pub after: Entry,
}

impl Entry {
    pub fn at(path: &Path) -> Result<Self> {
        let entry = path.symlink_metadata().and_then(|found| match found.file_type() {
            kind if kind.is_file() => fs::read(path).map(Self::File),
            kind if kind.is_symlink() => fs::read_link(path).map(Self::Link),
            kind if kind.is_dir() => Ok(Self::Folder),
            _ => Ok(Self::Other),
        });
        match entry {
            Err(error)
                if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) =>
            {
                Ok(Self::Absent)
            }
            entry => entry.with_context(|| format!("cannot read {}", path.display())),
        }
    }
}

impl Change {
    pub fn action(&self) -> &'static str {
        match (&self.before, &self.after) {
            (_, Entry::Absent) => "removed",
            (_, Entry::Link(_)) => "linked",
            (Entry::Absent, _) => "created",
            _ => "updated",
        }
    }
}

/// Without links, as far as it exists.
pub fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| resolve_folder_of(path))
}

/// The same, but a link at the path itself is not followed.
pub fn resolve_folder_of(path: &Path) -> PathBuf {
    let parts = path.parent().zip(path.file_name());
    parts.map_or_else(|| path.into(), |(folder, name)| resolve(folder).join(name))
}

pub fn make_all_or_none(changes: &[Change]) -> Result<()> {
    for (done, Change { path, before, after }) in changes.iter().enumerate() {
        let Err(error) = apply(path, before, after) else { continue };
        let earlier = changes[..done].iter().rev();
        let stuck = earlier.filter(|it| apply(&it.path, &it.after, &it.before).is_err());
        let outcome = match list(stuck.map(|it| it.path.display())) {
            stuck if stuck.is_empty() => "nothing was changed".into(),
            stuck => format!("these could not be put back: {stuck}"),
        };
        let cause = format!("cannot change {}: {error}; {outcome}", path.display());
        bail!(UserError::new(cause, "see that its folder has room and can be written"));
    }
    Ok(())
}

fn apply(path: &Path, from: &Entry, to: &Entry) -> io::Result<()> {
    match (from, to) {
        (Entry::Folder, Entry::Absent) => fs::remove_dir(path),
        (_, Entry::Absent) => fs::remove_file(path),
        (_, Entry::Folder) => fs::create_dir(path),
        (_, Entry::Link(target)) => in_one_step(path, |new| symlink(target, new)),
        (_, Entry::File(contents)) => write(path, contents),
        (_, Entry::Other) => Err(ErrorKind::Unsupported.into()),
    }
}

fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let old = path.metadata().ok();
    // A new file would part it from its other names.
    if old.as_ref().is_some_and(|old| old.nlink() > 1) {
        let mut file = File::options().write(true).open(path)?;
        return file.write_all(contents).and_then(|()| file.set_len(contents.len() as u64));
    }
    in_one_step(path, |new| {
        let mut file = File::create_new(new)?;
        if let Some(old) = &old {
            _ = fchown(&file, Some(old.uid()), Some(old.gid()));
            file.set_permissions(old.permissions())?;
        } else if contents.starts_with(b"#!") {
            file.set_permissions(Permissions::from_mode(0o755))?;
        }
        file.write_all(contents)?;
        // A crash must not leave an empty file in place of the user's.
        old.map_or(Ok(()), |_| file.sync_all())
    })
}

fn in_one_step(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let new = path.with_file_name(format!(".landfall-{}", process::id()));
    make(&new).and_then(|()| fs::rename(&new, path)).inspect_err(|_| _ = fs::remove_file(&new))
}
