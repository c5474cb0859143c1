//! What an agent holds, as the kernel tells it.

use std::{fs, thread, time::Duration};

use anyhow::Result;

use crate::{
    measure::resident_megabytes,
    table::{Bound, COUNT, MEGABYTES, Row},
};

/// The kernel frees maps and programs a grace period after their last use.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// Which pages a heap has touched varies by this much without any leak.
const HEAP_NOISE: f64 = 1.1;

pub struct Resources {
    counts: [(&'static str, usize); 4],
    megabytes: f64,
}

impl Resources {
    pub fn of(pid: u32) -> Result<Self> {
        thread::sleep(GRACE_PERIOD);
        let count = |folder| fs::read_dir(format!("/proc/{pid}/{folder}")).map(Iterator::count);
        let counts = [
            ("descriptors", count("fd")?),
            ("threads", count("task")?),
            ("eBPF maps on the host", aya::maps::loaded_maps().count()),
            ("eBPF programs on the host", aya::programs::loaded_programs().count()),
        ];
        Ok(Self { counts, megabytes: resident_megabytes(pid)? })
    }

    pub fn beside(&self, early: &Self, after: &str, early_name: &str) -> Vec<Row> {
        let counts = self.counts.iter().zip(early.counts).map(|((what, now), (_, then))| {
            let row = Row::new(format!("{after}: {what}"), *now as f64, COUNT);
            row.beside(early_name, then as f64).target(Bound::AtMost(then as f64))
        });
        let memory = Row::new(format!("{after}: memory"), self.megabytes, MEGABYTES);
        let memory = memory.beside(early_name, early.megabytes);
        counts.chain([memory.ratio_target(Bound::AtMost(HEAP_NOISE))]).collect()
    }
}
