//! The changes that cannot expire by themselves, in a form that another process can undo.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::OnceLock};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::sys::{Cgroup, mounts, unless_gone};

/// The kinds that the modules above this one define.
static REGISTERED: OnceLock<Vec<UndoKind>> = OnceLock::new();

/// A change to the host. A later release has to read its kind and its serialized form.
pub trait Undoable: Serialize + DeserializeOwned {
    const KIND: &str;

    /// What is removed by undoing the change, such as `folder /var/tmp/a`.
    fn describe(&self) -> String;

    /// Succeeds also when the change was never made or is already undone.
    fn undo(&self) -> Result<()>;
}

/// The way to read one kind of change back.
#[derive(Clone, Copy)]
pub struct UndoKind {
    name: &'static str,
    describe: fn(&Value) -> Result<String>,
    undo: fn(&Value) -> Result<()>,
}

impl UndoKind {
    pub const fn of<T: Undoable>() -> Self {
        Self {
            name: T::KIND,
            describe: |data| Ok(T::deserialize(data)?.describe()),
            undo: |data| T::deserialize(data)?.undo(),
        }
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
    pub fn of<T: Undoable>(change: &T) -> Result<Self> {
        let undo = Self([(T::KIND.into(), serde_json::to_value(change)?)].into());
        undo.describe().map(|_| undo)
    }

    /// Fails if the record is unreadable.
    pub fn describe(&self) -> Result<String> {
        self.kind().and_then(|(kind, data)| (kind.describe)(data))
    }

    /// Undoes the change, and describes what was removed.
    pub fn apply(&self) -> Result<String> {
        let (what, (kind, data)) = (self.describe()?, self.kind()?);
        (kind.undo)(data).with_context(|| format!("cannot remove {what}"))?;
        Ok(what)
    }

    fn kind(&self) -> Result<(UndoKind, &Value)> {
        let [(name, data)] = Vec::from_iter(&self.0)[..] else { bail!("it is not one change") };
        let own = [UndoKind::of::<Cgroup>(), UndoKind::of::<CreatedFolder>()];
        let mut kinds = own.iter().chain(REGISTERED.get().into_iter().flatten());
        let kind = kinds.find(|kind| kind.name == name);
        Ok((*kind.with_context(|| format!("unknown kind of change `{name}`"))?, data))
    }
}

impl Undoable for Cgroup {
    const KIND: &str = "cgroup";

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
    const KIND: &str = "folder";

    fn describe(&self) -> String {
        format!("folder {}", self.0.display())
    }

    fn undo(&self) -> Result<()> {
        mounts::detach_below(&self.0)?;
        Ok(unless_gone(fs::remove_dir_all(&self.0))?)
    }
}
