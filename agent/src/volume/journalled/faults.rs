//! The faults that are set up on a volume: which calls each one hits, and its counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use globset::GlobMatcher;
use landfall_agent_common::calls::Choice;
use landfall_protocol::{CallSelection, Evidence, Nanos, WriteHarm, monotonic_now};
use serde::{Deserialize, Serialize};

use super::callers;
use crate::{
    safety::LeaseView,
    tracer::{choice_among, stats},
};

const FILES_SHOWN: usize = 5;

/// What the volume is asked for, whatever the syscall.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    Write,
    Sync,
    Rename,
    Unlink,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FileEffect {
    Fail {
        errno: i32,
        run: Option<bool>,
    },
    Slow(Nanos),
    Lie,
    Short(Option<u64>),
    Harm(WriteHarm),
    FailWriteback,
    /// No call gets more space.
    Full,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileFault {
    pub effect: FileEffect,
    pub operations: Vec<Operation>,
    pub selection: CallSelection,
}

#[derive(Default)]
pub struct Faults {
    /// The older first.
    all: BTreeMap<u64, Armed>,
    last_number: u64,
}

struct Armed {
    fault: FileFault,
    lease: LeaseView,
    glob: Option<GlobMatcher>,
    choice: Choice,
    calls: u64,
    candidates: u64,
    evidence: Evidence,
    /// Some that the glob did not match.
    other_files: BTreeSet<String>,
}

/// A call by the target.
pub struct Call<'a> {
    pub tid: u32,
    pub operation: Operation,
    /// A rename has two.
    pub paths: &'a [PathBuf],
}

/// What an effect would do to a call.
pub enum Fit {
    /// The fault is not about such a call.
    Unrelated,
    /// It cannot be done to this one.
    Spared,
    Lands,
    /// It lands on each of this many blocks.
    Blocks(u64),
}

#[derive(Clone, Copy)]
pub struct Delay {
    pub fault: u64,
    pub by: Nanos,
}

#[derive(Default)]
pub struct Fate {
    /// That of the oldest fault which decides the call's result, with a seed for its details.
    pub effect: Option<(FileEffect, u64)>,
    pub delays: Vec<Delay>,
}

impl Faults {
    pub fn add(&mut self, fault: FileFault, lease_map: u32) -> Result<u64> {
        let mut evidence = Evidence::counted("journalled volume", 0, 0, 0);
        match fault.effect {
            FileEffect::Slow(_) => {
                (evidence.total_hold, evidence.longest_hold) = (Some(0), Some(0))
            }
            FileEffect::FailWriteback => evidence.bytes = Some(0),
            _ => {}
        }
        let armed = Armed {
            lease: LeaseView::open(lease_map)?,
            glob: fault.selection.check()?.map(|glob| glob.compile_matcher()),
            choice: choice_among(&fault.selection),
            calls: 0,
            candidates: 0,
            evidence,
            other_files: BTreeSet::new(),
            fault,
        };
        self.last_number += 1;
        self.all.insert(self.last_number, armed);
        Ok(self.last_number)
    }

    pub fn remove(&mut self, number: u64) -> Result<Evidence> {
        let Armed { mut evidence, other_files, fault, .. } =
            self.all.remove(&number).context("the volume has no such fault")?;
        if evidence.matched == 0 {
            evidence.seen_instead = match fault.effect {
                _ if !other_files.is_empty() => {
                    other_files.iter().map(|file| format!("such calls on {file}")).collect()
                }
                FileEffect::Full => vec!["no call needed more space".into()],
                FileEffect::FailWriteback => vec!["no sync had data to write".into()],
                _ => vec!["no such call on the volume".into()],
            };
        }
        Ok(evidence)
    }

    pub fn is_live(&self, number: u64) -> bool {
        self.all.get(&number).is_some_and(|armed| armed.lease.is_live())
    }

    /// Whether any is set up for this operation. Without one, a call needs no path.
    pub fn concern(&self, operation: Operation) -> bool {
        self.all.values().any(|armed| armed.fault.operations.contains(&operation))
    }

    pub fn makes_pages_stale(&self) -> bool {
        let does = |effect| matches!(effect, FileEffect::Harm(_) | FileEffect::FailWriteback);
        self.all.values().any(|armed| does(armed.fault.effect) && armed.lease.is_live())
    }

    /// Decides a call, and counts it.
    pub fn meet(&mut self, call: &Call, mut fit: impl FnMut(FileEffect) -> Fit) -> Fate {
        let mut fate = Fate::default();
        for (number, armed) in &mut self.all {
            let Some(path) = armed.selects(call) else { continue };
            let effect = armed.fault.effect;
            let is_settled = fate.effect.is_some() && !matches!(effect, FileEffect::Slow(_));
            let units = match fit(effect) {
                Fit::Unrelated => continue,
                Fit::Spared => None,
                Fit::Lands => Some(1),
                Fit::Blocks(blocks) => Some(blocks),
            };
            let Some(units) = units.filter(|_| !is_settled).filter(|_| armed.chooses_next()) else {
                armed.evidence.matched += 1;
                armed.evidence.spared += 1;
                continue;
            };
            armed.count_landing(call.tid, path, units);
            match effect {
                FileEffect::Slow(by) => fate.delays.push(Delay { fault: *number, by }),
                _ => fate.effect = Some((effect, armed.choice.seed.wrapping_add(armed.calls))),
            }
        }
        fate
    }

    pub fn is_full(&self) -> bool {
        self.all.values().any(Armed::fills)
    }

    pub fn count_lack_of_space(&mut self, tid: u32, path: &Path) {
        let full = self.all.values_mut().filter(|armed| armed.fills());
        full.for_each(|armed| armed.count_landing(tid, path, 1));
    }

    pub fn count_hold(&mut self, delays: &[Delay], held: Nanos) {
        for delay in delays {
            let Some(Armed { evidence, .. }) = self.all.get_mut(&delay.fault) else { continue };
            evidence.total_hold = evidence.total_hold.map(|total| total + held);
            evidence.longest_hold = evidence.longest_hold.max(Some(held));
        }
    }

    /// `sync` and `syncfs` do not ask the volume, so no fault can hit them. These have returned
    /// after `since`, and a fault may have ended by now.
    pub fn count_whole_syncs(&mut self, calls: u64, since: Nanos) {
        const GAP: &str = "a call of sync or syncfs went round the fault";
        for Armed { fault, lease, evidence, .. } in self.all.values_mut() {
            let record = lease.record();
            if fault.operations.contains(&Operation::Sync)
                && record.start != 0
                && since < record.end
            {
                evidence.add_escaped(calls);
                evidence.gaps = vec![GAP.into()];
            }
        }
    }
}

impl Armed {
    fn fills(&self) -> bool {
        self.fault.effect == FileEffect::Full && self.lease.is_live()
    }

    /// The path by which it does.
    fn selects<'a>(&mut self, call: &Call<'a>) -> Option<&'a PathBuf> {
        if !self.fault.operations.contains(&call.operation) || !self.lease.is_live() {
            return None;
        }
        let path =
            call.paths.iter().find(|path| self.glob.as_ref().is_none_or(|it| it.is_match(path)));
        if path.is_none() && self.other_files.len() < FILES_SHOWN {
            self.other_files.insert(call.paths[0].display().to_string());
        }
        path
    }

    fn chooses_next(&mut self) -> bool {
        self.calls += 1;
        self.choice.hits(self.calls, || {
            self.candidates += 1;
            self.candidates - 1
        })
    }

    fn count_landing(&mut self, tid: u32, path: &Path, units: u64) {
        let (evidence, caller) = (&mut self.evidence, callers::describe(tid));
        stats::add_hits(evidence, &self.lease.record(), monotonic_now(), units);
        stats::add(&mut evidence.by_file, &path.to_string_lossy(), units);
        stats::add(&mut evidence.by_process, &caller.process, units);
        stats::add(&mut evidence.by_thread, &caller.thread, units);
        evidence.bytes = evidence.bytes.map(|bytes| bytes + units * landfall_storage::PAGE);
    }
}
