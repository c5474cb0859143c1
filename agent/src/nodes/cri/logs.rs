//! A container's output, from the files that the runtime writes for the kubelet. Each start of the
//! container has a file `N.log`, and each pod a folder.

use std::{
    fs::{self, File},
    io::{Seek, SeekFrom},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use landfall_protocol::monotonic_now;

use super::lineage;
use crate::{
    nodes::{
        log_file::is_replaced,
        logs::{LogSink, MAX_LINE, read_some, take_lines},
    },
    sys::Worker,
};

const POD_LOGS: &str = "/var/log/pods";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

struct Reader {
    sink: LogSink,
    /// What has been read, and is no whole record yet.
    pending: Vec<u8>,
    /// Of stdout and of stderr, the start of a line that the runtime has split.
    partial: [Vec<u8>; 2],
}

pub fn follow(name: String, sink: LogSink) -> Result<Worker> {
    let mut path =
        files(&name).pop().with_context(|| format!("{POD_LOGS} has no log of {name}"))?;
    let mut file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    file.seek(SeekFrom::End(0))?;
    let mut reader = Reader { sink, pending: Vec::new(), partial: Default::default() };
    Ok(Worker::start("pod log", move |wakeup| {
        let mut goes_on = true;
        while goes_on {
            goes_on = wakeup.wait(None, Some(POLL_INTERVAL));
            // Looked for first, since the old file is complete once there is a new one.
            let next = next_file(&name, &path, &mut file);
            while read_some(&mut file, &mut reader.pending) {
                reader.take_records();
            }
            if let Some(next) = next {
                (path, file) = next;
            }
        }
    })?)
}

/// The same path after a rotation, or else that of the next start.
fn next_file(name: &str, path: &Path, file: &mut File) -> Option<(PathBuf, File)> {
    let rotated = File::open(path).ok().filter(|new| is_replaced(file, new).unwrap_or(false));
    rotated.map(|file| (path.into(), file)).or_else(|| {
        let is_later = |it: &PathBuf| it.parent() != path.parent() || number(it) > number(path);
        let next = files(name).into_iter().find(is_later)?;
        File::open(&next).ok().map(|file| (next, file))
    })
}

/// Those of the latest pod, oldest first.
fn files(name: &str) -> Vec<PathBuf> {
    let container = name.rsplit('/').next().unwrap_or_default();
    let folder = lineage::latest(name)
        .map(|sandbox| sandbox.metadata)
        .map(|pod| format!("{POD_LOGS}/{}_{}_{}/{container}", pod.namespace, pod.name, pod.uid));
    let entries = folder.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|it| it.path()).filter(|it| number(it).is_some()));
    paths.sort_by_key(|path| number(path));
    paths
}

fn number(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_suffix(".log")?.parse().ok()
}

impl Reader {
    /// A record is a time, a stream, `P` for a part of a line or `F` for its end, and the text.
    fn take_records(&mut self) {
        let Self { sink, pending, partial } = self;
        take_lines(pending, 2 * MAX_LINE, |record| {
            let words = Vec::from_iter(record.splitn(4, |byte| *byte == b' '));
            let [time, stream, tag, text] = words[..] else { return };
            let line = &mut partial[usize::from(stream == b"stderr")];
            line.extend(text.strip_suffix(b"\n").unwrap_or(text));
            if tag.starts_with(b"F") || line.len() >= MAX_LINE {
                let time = str::from_utf8(time)
                    .ok()
                    .and_then(|it| chrono::DateTime::parse_from_rfc3339(it).ok());
                let at = time.map_or_else(monotonic_now, |time| LogSink::moment_of(time.into()));
                sink.line(at, &std::mem::take(line));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use landfall_protocol::Event;

    use super::*;

    #[test]
    fn the_parts_of_a_line_are_joined_by_stream_and_keep_their_time_in_any_zone() {
        let (sender, events) = mpsc::channel();
        let sink =
            LogSink { node: "n1".into(), events: Arc::new(move |it| sender.send(it).unwrap()) };
        let pending = b"1970-01-01T00:00:01.5Z stdout P a b\n\
            1970-01-01T01:00:02+01:00 stderr F  c\n\
            1970-01-01T00:00:03Z stdout F d\n\
            1970-01-01T00:00:04Z stdout F unfinished";
        Reader { sink, pending: pending.into(), partial: Default::default() }.take_records();
        let lines = events.try_iter().map(|event| match event {
            Event::Log { at: 0, line, .. } => line,
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(lines), [" c", "a bd"]);
    }
}
