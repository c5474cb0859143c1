//! What the tests have to leave on the host as they found it.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

/// For the watchdog of an agent that the last test has killed.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(20);
/// How the files and cgroups of Landfall begin, and those of the tests' stand-in hosts.
const PREFIXES: [&str; 2] = ["landfall", "site-"];

/// A line for each link, route, mount and loop device, and for all that bears Landfall's name. A
/// cgroup cannot be removed while it has processes, so this covers those too.
pub struct HostState(BTreeSet<String>);

impl HostState {
    pub fn read() -> Self {
        let mut lines = BTreeSet::new();
        // The further columns of the last two are counters.
        for (table, columns) in [
            ("mountinfo", usize::MAX),
            ("net/route", usize::MAX),
            ("net/dev", 1),
            ("net/ipv6_route", 1),
        ] {
            let text = fs::read_to_string(format!("/proc/self/{table}")).unwrap_or_default();
            let rows = text.lines().map(|row| Vec::from_iter(row.split_whitespace().take(columns)));
            lines.extend(rows.map(|row| format!("{table}: {}", row.join(" "))));
        }
        for device in entries("/sys/block".as_ref()) {
            let file = fs::read_to_string(device.path().join("loop/backing_file"));
            lines.extend(file.map(|file| format!("{}: {}", device.path().display(), file.trim())));
        }
        for (folder, depth) in [("/var/tmp", 1), ("/run", 1), ("/sys/fs/cgroup", usize::MAX)] {
            find_named(folder.as_ref(), depth, &mut lines);
        }
        Self(lines)
    }

    /// Fails unless the host is, or soon comes back to, what it was.
    pub fn ensure_unchanged(&self) -> Result<()> {
        let deadline = Instant::now() + CLEANUP_TIMEOUT;
        loop {
            let changes = self.changes_to(&Self::read());
            if changes.is_empty() {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "the tests left the host changed:\n{changes}");
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn changes_to(&self, now: &Self) -> String {
        let gone = self.0.difference(&now.0).map(|line| format!("- {line}\n"));
        gone.chain(now.0.difference(&self.0).map(|line| format!("+ {line}\n"))).collect()
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn find_named(folder: &Path, depth: usize, found: &mut BTreeSet<String>) {
    for entry in entries(folder) {
        if PREFIXES.iter().any(|prefix| entry.file_name().to_string_lossy().starts_with(prefix)) {
            found.insert(entry.path().display().to_string());
        } else if depth > 1 && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            find_named(&entry.path(), depth - 1, found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_bears_landfalls_name_is_a_change_at_any_depth() {
        let folder = xshell::Shell::new().unwrap().create_temp_dir().unwrap();
        let read = || {
            let mut found = BTreeSet::new();
            find_named(folder.path(), usize::MAX, &mut found);
            HostState(found)
        };
        let (before, left) = (read(), folder.path().join("cpu/landfall-1"));
        fs::create_dir_all(left.join("node-a")).unwrap();
        assert_eq!(before.changes_to(&read()), format!("+ {}\n", left.display()));
        assert_eq!(read().changes_to(&before), format!("- {}\n", left.display()));
    }
}
