//! The changes that cannot expire by themselves, in a form that another process can undo.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::OnceLock};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::sys::{cgroup::Cgroup, files::unless_gone, mounts};

/// The kinds that the modules above this one define.
static REGISTERED: OnceLock<Vec<UndoKind>> = OnceLock::new();

/// A change to the host. A later release has to read its kind and its serialized form.
pub trait Undoable {
    fn kind() -> &'static str
    where
        Self: Sized;

    /// What is removed by undoing the change, such as `folder /var/tmp/a`.
    fn describe(&self) -> String;

    /// Succeeds also when the change was never made or is already undone.
    fn undo(&self) -> Result<()>;
}

/// The way to read one kind of change back.
#[derive(Clone, Copy)]
pub struct UndoKind {
    name: &'static str,
    decode: fn(&Value) -> serde_json::Result<Box<dyn Undoable>>,
}

impl UndoKind {
    pub fn of<T: Undoable + DeserializeOwned + 'static>() -> Self {
        Self { name: T::kind(), decode: |data| Ok(Box::new(T::deserialize(data)?)) }
    }
}

pub fn register(kinds: Vec<UndoKind>) {
    REGISTERED.get_or_init(|| kinds);
}

/// A change as `{"KIND": DATA}`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Undo(BTreeMap<String, Value>);

impl Undo {
    /// Fails for a kind that is not registered, which would otherwise show only after a crash.
    pub fn of<T: Undoable + Serialize>(change: &T) -> Result<Self> {
        let undo = Self([(T::kind().into(), serde_json::to_value(change)?)].into());
        undo.decode()?;
        Ok(undo)
    }

    pub fn decode(&self) -> Result<Box<dyn Undoable>> {
        let [(name, data)] = Vec::from_iter(&self.0)[..] else { bail!("it is not one change") };
        let own = [UndoKind::of::<Cgroup>(), UndoKind::of::<CreatedFolder>()];
        let mut kinds = own.iter().chain(REGISTERED.get().into_iter().flatten());
        let kind = kinds.find(|kind| kind.name == name);
        Ok((kind.with_context(|| format!("unknown kind of change `{name}`"))?.decode)(data)?)
    }

    /// Undoes the change, and describes what was removed.
    pub fn apply(&self) -> Result<String> {
        let change = self.decode()?;
        change.undo().with_context(|| format!("cannot remove {}", change.describe()))?;
        Ok(change.describe())
    }
}

impl Undoable for Cgroup {
    fn kind() -> &'static str {
        "cgroup"
    }

    fn describe(&self) -> String {
        format!("cgroup {}", self.0.display())
    }

    fn undo(&self) -> Result<()> {
        self.remove()
    }
}

/// Undoing removes the folder with its contents.
#[derive(Serialize, Deserialize)]
pub struct CreatedFolder(pub PathBuf);

impl Undoable for CreatedFolder {
    fn kind() -> &'static str {
        "folder"
    }

    fn describe(&self) -> String {
        format!("folder {}", self.0.display())
    }

    fn undo(&self) -> Result<()> {
        mounts::detach_below(&self.0)?;
        Ok(unless_gone(fs::remove_dir_all(&self.0))?)
    }
}
