//! How time and memory grow with a journal. Each size is measured in a process of its own.

use std::{env, hint::black_box, process::Command, time::SystemTime};

use anyhow::{Context, Result};
use landfall_protocol::{Loss, Persistence};
use landfall_storage::{Attributes, Edit, FileSystem, Place, ROOT, Stamp, Tree};
use nix::libc::{S_IFDIR, S_IFREG};

use crate::{
    rounds::seconds,
    table::{Bound, MEGABYTES, MILLISECONDS, Row},
};

/// What a few seconds of a busy database write, in megabytes.
const USUAL: u64 = 25;
const STATES: u64 = 100;
const WRITE: usize = 4096;
/// Ten times, and half as much again for the processor's caches.
const LINEAR: Bound = Bound::AtMost(15.0);

pub fn measure() -> Result<Vec<Row>> {
    let figures = |megabytes: u64| -> Result<Vec<f64>> {
        let output =
            Command::new(env::current_exe()?).args(["journal", &megabytes.to_string()]).output()?;
        Ok(String::from_utf8(output.stdout)?
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<_, _>>()?)
    };
    let (usual, large) = (figures(USUAL)?, figures(10 * USUAL)?);
    let rows = [
        ("Recording", MILLISECONDS),
        ("Working out one state of", MILLISECONDS),
        ("Memory for", MEGABYTES),
    ];
    let rows =
        rows.into_iter().zip(large.into_iter().zip(usual)).map(|((what, unit), (large, usual))| {
            let row = Row::new(format!("{what} a journal of {} MB", 10 * USUAL), large, unit);
            row.beside(&format!("{USUAL} MB"), usual).ratio_target(LINEAR)
        });
    Ok(rows.collect())
}

/// Prints the three figures for a synced log, beside a table that is seldom synced.
pub fn one_journal(megabytes: u64) -> Result<()> {
    let (time, mut random) = (SystemTime::now(), fastrand::Rng::with_seed(1));
    let stamp = |at| Stamp { at, time, is_strangers: false };
    let root = Tree::new(Attributes::new(S_IFDIR, 0, 0, time));
    let mut files = FileSystem::new(root, Persistence::Posix, u64::MAX, u64::MAX, 0);
    let [log, table] = ["log", "table"].map(|name| {
        let place = Place { folder: ROOT, name: name.into() };
        files.create(place, Attributes::new(S_IFREG, 0, 0, time), &[], stamp(0))
    });
    let (log, table, steps) = (log?, table?, megabytes * 1_000_000 / (2 * WRITE as u64));
    let recording = seconds(|| {
        for step in 0..steps {
            for (id, page) in [(log, step), (table, random.u64(..=step))] {
                let write = Edit::Write {
                    offset: page * WRITE as u64,
                    data: [random.u8(1..); WRITE].into(),
                };
                files.edit(id, write, stamp(step))?;
            }
            files.sync(log, true, stamp(step));
            if step % 1_000 == 0 {
                files.sync_all(stamp(step));
            }
        }
        Ok(())
    })?;
    let exploring = seconds(|| {
        for (seed, loss) in (0..STATES).zip(Loss::ALL.into_iter().cycle()) {
            let disk = files.journal.cut(random.u64(..steps));
            let crash = disk.crash(Persistence::Posix, loss, seed);
            black_box(crash.summary(&crash.tree()));
        }
        Ok(())
    })?;
    let peak = procfs::process::Process::myself()?.status()?.vmhwm.context("no peak")?;
    println!("{} {} {}", recording * 1e3, exploring * 1e3 / STATES as f64, peak as f64 / 1e3);
    Ok(())
}
