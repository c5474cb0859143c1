//! One fault in the tracer: which calls it wants, and for how long.

use anyhow::Result;
use aya::maps::{Array, HashMap, Map, MapData};
use globset::GlobMatcher;
use landfall_agent_common::{
    calls::{Choice, Note},
    chance,
    lease::{Lease, Phase},
};
use landfall_protocol::{
    CallEffect, CallFault, CallSelection, Nanos, monotonic_now,
    syscall::{Selection, Syscall},
};
use nix::errno::Errno;

use super::{
    Assignment, JobId, Task,
    stats::{self, JobStats},
};
use crate::arch::syscalls;

pub struct Job {
    pub id: JobId,
    pub effect: CallEffect,
    pub errno: Errno,
    /// The calls that it takes on their way in, and those that are trapped for it on their way out.
    pub before: Vec<Syscall>,
    pub after: Vec<Syscall>,
    pub selection: Selection,
    /// The job takes the traps that are not at a syscall.
    pub is_for_function: bool,
    pub stats: JobStats,
    pub lease: Lease,
    /// From then on it only takes the traps that are under way.
    pub ended_at: Option<Nanos>,
    lease_map: Array<MapData, Lease>,
    notes: Option<HashMap<MapData, u32, Note>>,
    selector: Selector,
}

struct Selector {
    path: Option<GlobMatcher>,
    choice: Choice,
    matched: u64,
    candidates: u64,
}

/// Which matching calls a fault hits.
pub fn choice(CallFault { effect, calls }: &CallFault) -> Choice {
    let usual = choice_among(calls);
    if matches!(effect, CallEffect::Hold { .. }) { Choice { most: 1, ..usual } } else { usual }
}

pub fn choice_among(calls: &CallSelection) -> Choice {
    Choice {
        first: calls.nth.unwrap_or(1),
        most: calls.most().unwrap_or(u64::MAX),
        seed: calls.seed,
        threshold: chance::threshold(calls.probability),
    }
}

impl Job {
    pub fn new(id: JobId, assignment: &Assignment) -> Result<Self> {
        let Assignment { task, lease_map, notes_map, .. } = assignment;
        let open = |id| -> Result<_> { Ok(Map::LruHashMap(MapData::from_id(id)?).try_into()?) };
        let without_syscalls = |nth| {
            let calls = CallSelection { nth, ..CallSelection::default() };
            (CallFault { effect: CallEffect::Hold { before: false }, calls }, None)
        };
        let (fault, parsed) = match task {
            Task::Calls(fault) => (fault.clone(), Some(fault.parse_for(syscalls::in_place_of)?)),
            Task::Function { nth } => without_syscalls(*nth),
            Task::Clock(_) => without_syscalls(None),
        };
        let path = parsed.as_ref().and_then(|it| it.path.as_ref()).map(|it| it.compile_matcher());
        let errno = parsed.as_ref().and_then(|parsed| parsed.errno).unwrap_or(Errno::EIO);
        let is_for_function = matches!(task, Task::Function { .. });
        let (before, after, selection) =
            parsed.map(|it| (it.before, it.after, it.selection)).unwrap_or_default();
        Ok(Self {
            id,
            selector: Selector { path, choice: choice(&fault), matched: 0, candidates: 0 },
            effect: fault.effect,
            errno,
            before,
            after,
            selection,
            is_for_function,
            stats: JobStats::default(),
            lease: Lease::default(),
            ended_at: None,
            lease_map: Map::Array(MapData::from_id(*lease_map)?).try_into()?,
            notes: notes_map.map(open).transpose()?,
        })
    }

    /// Takes out the note that the job's kernel program left when it last trapped the thread.
    pub fn take_note(&mut self, tid: u32) -> Option<Note> {
        let notes = self.notes.as_mut()?;
        notes.get(&tid, 0).ok().inspect(|_| _ = notes.remove(&tid))
    }

    /// Reads the lease, and ends the job once that is over.
    pub fn check_lease(&mut self) -> Result<()> {
        let was_armed = self.was_armed();
        self.lease = self.lease_map.get(&0, 0)?;
        if (was_armed || self.lease.deadline != 0) && !self.lease_is_live() {
            self.end();
        }
        Ok(())
    }

    /// For when the agent is dead. Its programs can outlast it by a moment, and must trap no more.
    pub fn abandon(&mut self) {
        _ = self.check_lease();
        _ = self.lease_map.set(0, Lease { deadline: 0, ..self.lease }, 0);
        self.end();
    }

    pub fn end(&mut self) {
        self.ended_at.get_or_insert_with(monotonic_now);
    }

    fn was_armed(&self) -> bool {
        self.lease.deadline != 0 || (self.ended_at.is_some() && self.lease.start != 0)
    }

    fn lease_is_live(&self) -> bool {
        self.lease.phase(monotonic_now()) == Phase::Live
    }

    /// The lease is read again unless it is known to be live, since it may just have been armed.
    pub fn is_live(&mut self) -> Result<bool> {
        if self.ended_at.is_none() && !self.lease_is_live() {
            self.check_lease()?;
        }
        Ok(self.ended_at.is_none() && self.lease_is_live())
    }

    /// Which of a call's files the fault is about: `Some(None)` if it has none and needs none.
    pub fn file_among<'a>(&mut self, files: &'a [String]) -> Option<Option<&'a str>> {
        let Some(glob) = &self.selector.path else {
            return Some(files.first().map(String::as_str));
        };
        let found = files.iter().find(|file| glob.is_match(file));
        if let (None, Some(other)) = (found, files.first()) {
            stats::add(&mut self.stats.other_files, other, 1);
        }
        found.map(|file| Some(file.as_str()))
    }

    /// Whether the next matching call is hit.
    pub fn chooses_next(&mut self) -> bool {
        let Selector { choice, matched, candidates, .. } = &mut self.selector;
        *matched += 1;
        choice.hits(*matched, || std::mem::replace(candidates, *candidates + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hits_among_six(effect: CallEffect, nth: Option<u64>, count: Option<u64>) -> Vec<u64> {
        let calls = CallSelection { nth, count, ..CallSelection::every("fsync") };
        let (choice, mut candidates) = (choice(&CallFault { effect, calls }), 0..);
        (1..=6).filter(|nth| choice.hits(*nth, || candidates.next().unwrap())).collect()
    }

    #[test]
    fn nth_and_count_pick_a_run_of_calls_and_a_trigger_only_one() {
        assert_eq!(hits_among_six(CallEffect::Lie, None, None), [1, 2, 3, 4, 5, 6]);
        assert_eq!(hits_among_six(CallEffect::Lie, Some(3), None), [3]);
        assert_eq!(hits_among_six(CallEffect::Lie, None, Some(2)), [1, 2]);
        assert_eq!(hits_among_six(CallEffect::Lie, Some(3), Some(2)), [3, 4]);
        assert_eq!(hits_among_six(CallEffect::Hold { before: false }, None, Some(4)), [1]);
    }
}
