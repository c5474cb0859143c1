//! Makes a run whole whose controller was killed.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Context, Result};
use landfall_checker::Operation;

use super::{facts::read_lines, folder::RunFiles};
use crate::{
    base::UserError,
    facts::{Fact, Stamped},
};

/// Adds the calls that were under way, with their outcome unknown. It can be killed and repeated.
pub fn close_if_killed(files: &RunFiles) -> Result<()> {
    if !files.under_way().exists() {
        return Ok(());
    }
    // The user's folder is at fault, as when it cannot be written.
    close(files).map_err(|error| UserError::plain(format!("{error:#}")).into())
}

fn close(files: &RunFiles) -> Result<()> {
    // After sudo, the logs of drivers and oracles are root's. They are not judged.
    let logs = fs::read_dir(files.logs()).into_iter().flatten().flatten().map(|entry| entry.path());
    let logs = logs.filter(|path| File::options().write(true).open(path).is_ok());
    for path in logs.chain([files.history(), files.events()]) {
        drop_torn_line(&path).with_context(|| format!("cannot repair {}", path.display()))?;
    }
    let recorded = read_lines(&files.history(), |line| {
        let operation: Operation = serde_json::from_str(line)?;
        Ok((operation.op_id, operation.complete_ts.unwrap_or(operation.invoke_ts)))
    })?;
    let ids = HashSet::<u64>::from_iter(recorded.iter().map(|(id, _)| *id));
    let mut last_time = recorded.iter().map(|(_, time)| *time).max().unwrap_or(0);
    let history = append_to(&files.history())?;
    for slot in fs::read_dir(files.under_way())? {
        let bytes = fs::read(slot?.path())?;
        let line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
        // A call whose line is torn was never made.
        let call = serde_json::from_slice::<Operation>(line).ok();
        if let Some(call) = call.filter(|call| !ids.contains(&call.op_id)) {
            last_time = last_time.max(call.invoke_ts);
            let error = Some("the controller was killed".into());
            Operation { error, ..call }.write_json_line(&history)?;
        }
    }

    let events: Vec<Stamped> = read_lines(&files.events(), |line| Ok(serde_json::from_str(line)?))?;
    // Even if it was only cleaning up, nothing shows that its logs are whole.
    if !events.iter().any(|event| matches!(event.fact, Fact::CutShort { .. })) {
        let at = events.iter().map(|event| event.at).fold(last_time, u64::max);
        let fact = Fact::CutShort { cause: "the controller was killed".into(), interrupted: true };
        let line = serde_json::to_string(&Stamped { at, fact })? + "\n";
        append_to(&files.events())?.write_all(line.as_bytes())?;
    }
    Ok(fs::remove_dir_all(files.under_way())?)
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

fn drop_torn_line(path: &Path) -> io::Result<()> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    let (mut length, mut last) = (file.metadata()?.len(), [0]);
    while length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
        if last == *b"\n" {
            break;
        }
        length -= 1;
    }
    file.set_len(length)
}
