//! Gives a lab node an empty data folder with the plan's files, owned by its user.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, lchown},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use landfall_protocol::{Account, Refusal};

use super::node::Node;
use crate::sys::entries;

impl Node {
    pub fn set_up(&self, user: Option<&str>, files: &BTreeMap<PathBuf, String>) -> Result<()> {
        let (name, data) = (&self.description.name, &self.description.data);
        if self.cgroup.is_populated() {
            bail!(Refusal::bad_request(format!("{name} is running"), "kill it first"));
        }
        let is_inside = |path: &&PathBuf| {
            path.file_name().is_some()
                && path.components().all(|it| matches!(it, Component::Normal(_)))
        };
        if let Some(path) = files.keys().find(|path| !is_inside(path)) {
            let cause = format!("{} is not a file of the data folder", path.display());
            bail!(Refusal::bad_request(cause, "give a relative path without `..`"));
        }
        let account = user.map(Account::named).transpose()?;
        let work = || {
            // Until the end only root can get in, so no link can appear in the way.
            lchown(data, Some(0), Some(0))?;
            fs::set_permissions(data, Permissions::from_mode(0o700))?;
            for entry in entries(data)? {
                let entry = entry?;
                match entry.file_type()?.is_dir() {
                    true => fs::remove_dir_all(entry.path())?,
                    false => fs::remove_file(entry.path())?,
                }
            }
            files.iter().try_for_each(|(path, text)| write(&data.join(path), text))?;
            account.iter().try_for_each(|account| give(data, account).and(self.open_lab()))
        };
        work().with_context(|| format!("cannot set {} up", data.display()))
    }

    /// A folder beside the node's data, for its commands.
    pub fn scratch_folder(&self, user: Option<&Account>) -> io::Result<PathBuf> {
        let folder = self.description.data.with_extension("scratch");
        DirBuilder::new().mode(0o700).recursive(true).create(&folder)?;
        if let Some(user) = user {
            lchown(&folder, Some(user.uid), Some(user.gid))?;
            self.open_lab()?;
        }
        Ok(folder)
    }

    /// Lets other users reach the folders in the lab's that are theirs.
    fn open_lab(&self) -> io::Result<()> {
        let lab = self.description.data.parent().expect("a lab has a folder");
        fs::set_permissions(lab, Permissions::from_mode(0o711))
    }
}

/// Servers refuse a key file that others can read.
fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map(|it| DirBuilder::new().mode(0o700).recursive(true).create(it)).transpose()?;
    let mode = if text.starts_with("#!") { 0o700 } else { 0o600 };
    File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(text.as_bytes())
}

/// A folder is given last, so that its new owner cannot change it meanwhile.
fn give(path: &Path, account: &Account) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() {
        entries(path)?.try_for_each(|entry| give(&entry?.path(), account))?;
    }
    lchown(path, Some(account.uid), Some(account.gid))
}
