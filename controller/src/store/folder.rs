//! The layout of a session folder.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, bail};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;

use super::{
    access::Access,
    inventory::{self, Contents, Inventory},
    plans::is_private,
    unlisted::LastReport,
};
use crate::{
    base::{NodeId, UserError, secrets},
    facts::Phase,
    report::ReportFile,
};

/// The audit log of a run's private agent. Only root can read it until the session ends.
const REQUESTS: &str = "requests.jsonl";

/// What comes before a finding's number and after a node's name, for its files in a failing crash state.
const CRASH_STATE: (&str, &str) = ("state-", ".tar.gz");

pub struct Folder {
    root: PathBuf,
    pub access: Access,
    /// A run that is still being written looks like one that was killed.
    _lock: File,
    /// Over the one file that [`Self::store`] goes through.
    writing: Mutex<()>,
    inventory: Mutex<Inventory>,
    /// As it was before this process wrote one.
    last_report: OnceLock<LastReport>,
}

/// The files of one run of one scenario.
#[derive(Clone)]
pub struct RunFiles {
    root: PathBuf,
    pub access: Access,
    /// Such as `S1/run-2`.
    pub name: String,
}

impl Folder {
    pub fn create(
        chosen: Option<&Path>,
        plan: &Path,
        started: &str,
        access: Access,
    ) -> Result<Self> {
        let root = chosen.map_or_else(|| default_root(plan, started), Path::to_path_buf);
        let folder = Self::create_empty(&root, access)?;
        for part in ["logs", "metrics", "artifacts", "findings"] {
            access.make_folder(&root.join(part)).map_err(|error| cannot_make(&root, error))?;
        }
        folder.save_inventory().map(|()| folder)
    }

    /// Fails if it exists and holds anything.
    pub fn create_empty(root: &Path, access: Access) -> Result<Self> {
        let cannot_make = |error| cannot_make(root, error);
        let missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
        let made_above: Vec<PathBuf> =
            root.ancestors().take_while(missing).map(Into::into).collect();
        // Made before it is looked into, because a path such as `new/..` cannot be read until then.
        let above = root.parent().map_or(Ok(()), |parent| Access::new(false).make_folder(parent));
        above.and_then(|()| access.make_folder(root)).map_err(cannot_make)?;
        if fs::read_dir(root).map_err(cannot_make)?.next().is_some() {
            made_above.iter().for_each(|made| _ = fs::remove_dir(made));
            let cause = format!("{} is not empty", root.display());
            bail!(UserError::new(cause, "give --out a new folder, so that nothing is overwritten"));
        }
        Self::at(root, access)
    }

    pub fn open(root: &Path) -> Result<Self> {
        if !root.join("session.json").is_file() {
            let cause = format!("{} is not a session folder", root.display());
            bail!(UserError::new(cause, "give the folder that holds session.json"));
        }
        Self::at(root, Access::new(is_private(&root.join("plan.toml"))))
    }

    fn at(root: &Path, access: Access) -> Result<Self> {
        let (writing, inventory, last_report) = Default::default();
        Ok(Self { _lock: lock(root)?, root: root.into(), access, writing, inventory, last_report })
    }

    /// Fails if a file that the inventory lists is not as its run left it.
    pub fn check_inventory(&self, is_required: bool) -> Result<()> {
        let (listed, path) = (self.read(inventory::FILE)?, self.path(inventory::FILE));
        let is_gone = is_required && listed.is_none();
        inventory::require_none(is_gone.then(|| format!("{} is gone", path.display())))?;
        *self.inventory() = listed.unwrap_or_default();
        Ok(inventory::check(&self.inventory(), &self.root)?)
    }

    pub fn lists(&self, files: &RunFiles) -> bool {
        self.inventory().contains_key(&format!("artifacts/{}/events.jsonl", files.name))
    }

    /// By scenario or arm, the archive of each node in the failing crash state of this number.
    pub fn crash_states(&self, number: usize) -> BTreeMap<String, BTreeMap<NodeId, PathBuf>> {
        let mut saved = BTreeMap::<_, BTreeMap<_, _>>::new();
        for path in self.inventory().keys() {
            let parse = || {
                let (run, file) = path.strip_prefix("artifacts/")?.rsplit_once('/')?;
                let node = file.strip_prefix(CRASH_STATE.0)?.strip_suffix(CRASH_STATE.1)?;
                let node = node.strip_prefix(&format!("{number}-"))?;
                Some((run.rsplit_once('/')?.0, Some(node).filter(|it| !it.starts_with('.'))?))
            };
            if let Some((scenario, node)) = parse() {
                saved.entry(scenario.into()).or_default().insert(node.into(), self.path(path));
            }
        }
        saved
    }

    /// Enters a finished run's files in the inventory. Folders among them are a command's own.
    pub fn list(&self, files: &RunFiles) -> Result<()> {
        let mut listed = Inventory::new();
        for folder in files.folders() {
            // What is listed has to be readable for the user, also after a later kill.
            self.access.give_contents(&self.path(&folder));
            for entry in fs::read_dir(self.path(&folder)).into_iter().flatten() {
                let entry = entry?;
                if entry.file_type()?.is_file() && entry.file_name() != REQUESTS {
                    let path = entry.path();
                    let contents = Contents::of(&path)
                        .with_context(|| format!("cannot read {}", path.display()))?;
                    listed.insert(format!("{folder}/{}", entry.file_name().display()), contents);
                }
            }
        }
        // They have nothing to lose, and some ways of copying leave them out.
        listed.retain(|_, contents| contents.bytes > 0);
        self.inventory().append(&mut listed);
        self.save_inventory()
    }

    fn save_inventory(&self) -> Result<()> {
        let inventory = self.inventory();
        self.store(inventory::FILE, &(serde_json::to_string_pretty(&*inventory)? + "\n"))
    }

    fn inventory(&self) -> MutexGuard<'_, Inventory> {
        self.inventory.lock()
    }

    pub fn last_report(&self) -> &LastReport {
        self.last_report.get_or_init(|| LastReport::of(self))
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// Stores reports, without the plan's secrets.
    pub fn write(&self, reports: impl IntoIterator<Item = ReportFile>) -> Result<()> {
        reports.into_iter().try_for_each(|(path, text)| self.store(&path, &secrets::hide(&text)))
    }

    /// Replaces a file in one step, so that a killed run leaves a whole one.
    pub fn store(&self, relative: &str, text: &str) -> Result<()> {
        let _writing = self.writing.lock();
        let (path, unfinished) = (self.path(relative), self.path(".unfinished"));
        path.parent()
            .map_or(Ok(()), |parent| self.access.make_folder(parent))
            .and_then(|()| self.access.replace(&unfinished)?.write_all(text.as_bytes()))
            .and_then(|()| fs::rename(&unfinished, &path))
            .map_err(|error| UserError::in_file("cannot write", &path, error).into())
    }

    /// `None` if there is no such file.
    pub fn read<T: DeserializeOwned>(&self, relative: &str) -> Result<Option<T>> {
        let path = self.path(relative);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| UserError::in_file("cannot read", &path, error))?,
        };
        let parsed = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        let damaged = |error| UserError::plain(format!("{} is damaged: {error}", path.display()));
        Ok(Some(parsed.map_err(damaged)?))
    }

    /// Runs are numbered from 1.
    pub fn run(&self, scenario: &str, number: usize) -> RunFiles {
        let name = format!("{scenario}/run-{number}");
        RunFiles { root: self.root.clone(), access: self.access, name }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.access.give_contents(&self.root);
    }
}

fn cannot_make(root: &Path, error: io::Error) -> UserError {
    let cause = format!("cannot make the session folder {}: {error}", root.display());
    UserError::new(cause, "choose another with --out")
}

fn lock(root: &Path) -> Result<File> {
    let folder =
        File::open(root).map_err(|error| UserError::in_file("cannot open", root, error))?;
    if let Err(TryLockError::WouldBlock) = folder.try_lock() {
        let cause = format!("another landfall is at work in {}", root.display());
        bail!(UserError::new(cause, "wait for it; a run rewrites its reports as it goes"));
    }
    Ok(folder)
}

/// Named after the plan, or after its folder if the file is just `plan.toml`.
fn default_root(plan: &Path, started: &str) -> PathBuf {
    let plan = std::path::absolute(plan).unwrap_or_else(|_| plan.into());
    let stem = plan.file_stem().filter(|stem| *stem != "plan");
    let slug = stem.or_else(|| plan.parent()?.file_name()).unwrap_or("plan".as_ref());
    let (parent, time) = (Path::new("test-sessions").join(slug), started.replace(['-', ':'], ""));
    let mut root = parent.join(&time);
    for attempt in 2.. {
        if !root.exists() {
            break;
        }
        root = parent.join(format!("{time}-{attempt}"));
    }
    root
}

impl RunFiles {
    pub fn create_folders(&self) -> io::Result<()> {
        let folders = self.folders().map(|folder| self.root.join(folder));
        folders.iter().chain([&self.under_way()]).try_for_each(|it| self.access.make_folder(it))
    }

    fn folders(&self) -> [String; 3] {
        ["artifacts", "logs", "metrics"].map(|part| format!("{part}/{}", self.name))
    }

    pub fn events(&self) -> PathBuf {
        self.artifact("events.jsonl")
    }

    /// Where the events go of a run that could not be recorded whole, and is to be made again.
    pub fn abandoned_events(&self) -> PathBuf {
        self.artifact("events.incomplete")
    }

    pub fn history(&self) -> PathBuf {
        self.artifact("history.jsonl")
    }

    /// The crash states that were recovered.
    pub fn trials(&self) -> PathBuf {
        self.artifact("states.jsonl")
    }

    pub fn crash_state(&self, number: usize, node: &str) -> PathBuf {
        self.artifact(&format!("{}{number}-{node}{}", CRASH_STATE.0, CRASH_STATE.1))
    }

    /// Holds each client's latest call from before it is made, and each file's length. It is removed
    /// when a run ends.
    pub fn under_way(&self) -> PathBuf {
        self.artifact("under-way")
    }

    /// A file there, to be written over again and again.
    pub fn create_under_way(&self, name: &str) -> io::Result<File> {
        let path = self.under_way().join(name);
        File::create(&path).inspect(|_| self.access.give(&path))
    }

    pub fn artifact(&self, name: &str) -> PathBuf {
        self.root.join("artifacts").join(&self.name).join(name)
    }

    /// Where an oracle's command has its stdout.
    pub fn output(&self, name: &str) -> PathBuf {
        self.artifact(&format!("{}.out", name.replace('/', "-")))
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs").join(&self.name)
    }

    pub fn observed(&self, phase: Phase) -> PathBuf {
        let name = match phase {
            Phase::StartUp => "observed-start-up.json",
            Phase::Steady => "observed.json",
            Phase::Restart => "observed-restart.json",
        };
        self.root.join("metrics").join(&self.name).join(name)
    }

    pub fn log(&self, node: &str) -> PathBuf {
        self.logs().join(format!("{node}.log"))
    }
}
