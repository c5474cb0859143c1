//! A file that a service logs to, through rotation and truncation.

use std::{
    fs::File,
    io::{Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use landfall_protocol::{Refusal, monotonic_now};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::{
    data_folder,
    logs::{LogSink, MAX_LINE, read_some, take_lines},
};
use crate::sys::Worker;

const LOG_FOLDER: &str = "/var/log";
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// `main_pid` gives the process whose view of the files counts, while there is one.
pub fn follow(
    path: PathBuf,
    data: Option<&Path>,
    main_pid: impl Fn() -> Option<u32> + Send + 'static,
    sink: LogSink,
) -> Result<Worker> {
    data_folder::require_plain(&path)?;
    let refuse = |why: String| {
        let help = format!("give a file of the node's user, in its data folder or {LOG_FOLDER}");
        Refusal::bad_request(format!("{} cannot be its log: {why}", path.display()), help)
    };
    if !data.into_iter().chain([Path::new(LOG_FOLDER)]).any(|folder| path.starts_with(folder)) {
        bail!(refuse("it lies elsewhere".into()));
    }
    let mut file = open(&path, main_pid()).map_err(|error| refuse(error.to_string()))?;
    file.seek(SeekFrom::End(0))?;
    Ok(Worker::start("log file", move |wakeup| {
        let (mut pending, mut pause) = (Vec::new(), POLL_INTERVAL);
        while wakeup.wait(None, Some(pause)) {
            let has_more = read_some(&mut file, &mut pending);
            take_lines(&mut pending, MAX_LINE, |line| sink.line(monotonic_now(), line));
            pause = if has_more { Duration::ZERO } else { POLL_INTERVAL };
            if !has_more
                && let Ok(newer) = open(&path, main_pid())
                && is_replaced(&mut file, &newer).unwrap_or(true)
            {
                file = newer;
            }
        }
    })?)
}

pub fn is_replaced(old: &mut File, new: &File) -> std::io::Result<bool> {
    let (was, is) = (old.metadata()?, new.metadata()?);
    Ok((was.dev(), was.ino()) != (is.dev(), is.ino()) || is.len() < old.stream_position()?)
}

/// The service can write in that folder, so no link of its making is followed.
fn open(path: &Path, main_pid: Option<u32>) -> Result<File> {
    let Some(pid) = main_pid else { bail!("it is not running") };
    let root = File::open(format!("/proc/{pid}/root"))?;
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    let file = File::from(openat2(root, path, flags, Mode::empty(), inside)?);
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(data_folder::is_owned_by(pid, &metadata), "it is another user's");
    Ok(file)
}
