//! Decides whether the offsets of a log can be filled in order and in time, in O(n log n).
//!
//! Every result bounds the length at some time, which gives each offset a window. An offset whose
//! append is not known is a hole, and takes the spare append that ends first.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    Action,
    defect::{Bound, Defect},
    layout::Place,
};
use crate::linearizability::machine::{Call, NEVER};

/// When one offset can be filled: after its ceiling began, and before its floor ended.
#[derive(Clone, Copy, Default)]
struct Window {
    ceiling: Option<Bound>,
    floor: Option<Bound>,
    is_taken: bool,
}

struct Schedule<'a> {
    calls: &'a [Call<Action<'a>>],
    /// A window for each append, and a last window for the offsets beyond, which nothing can fill.
    windows: Vec<Window>,
    /// The appends that have no known place, by start.
    spares: Vec<usize>,
}

pub fn defect(calls: &[Call<Action>], places: &[Option<Place>]) -> Option<Defect> {
    let is_append = |&index: &usize| matches!(calls[index].action, Action::Append { .. });
    let appends = || (0..calls.len()).filter(is_append);
    let spares = appends().filter(|&index| places[index].is_none()).collect();
    let windows = vec![Window::default(); appends().count() + 1];
    let mut schedule = Schedule { calls, windows, spares };
    schedule.bound(places);
    schedule.shrinkage().or_else(|| schedule.fill())
}

impl Schedule<'_> {
    fn opens(&self, ceiling: Option<Bound>) -> Option<u64> {
        ceiling.map(|bound| self.calls[bound.call].start)
    }

    fn closes(&self, floor: Option<Bound>) -> u64 {
        floor.map_or(NEVER, |bound| self.calls[bound.call].end)
    }

    fn lower_ceiling(&mut self, offset: usize, ceiling: Option<Bound>) {
        if self.windows.get(offset).is_some_and(|w| self.opens(ceiling) > self.opens(w.ceiling)) {
            self.windows[offset].ceiling = ceiling;
        }
    }

    fn raise_floor(&mut self, offset: usize, floor: Option<Bound>) {
        let offset = offset.min(self.windows.len() - 1);
        let old = self.windows[offset].floor;
        if old.is_none() || self.closes(floor) < self.closes(old) {
            self.windows[offset].floor = floor;
        }
    }

    fn bound(&mut self, places: &[Option<Place>]) {
        for (call, place) in places.iter().enumerate() {
            let (before, after, shown_by) = match (self.calls[call].action, *place) {
                (Action::Read { from, values: [] }, _) => (from, 0, None),
                (Action::Read { from, values }, _) => {
                    (from + values.len(), from + values.len(), None)
                }
                (_, Some(Place { offset, shown_by })) => {
                    let fillable = self.windows.len() - 1;
                    self.windows[offset.min(fillable)].is_taken |= offset < fillable;
                    (offset, offset + 1, shown_by)
                }
                (_, None) => continue,
            };
            self.lower_ceiling(before, Some(Bound { length: before, call, shown_by }));
            if after > 0 && self.calls[call].required {
                self.raise_floor(after - 1, Some(Bound { length: after, call, shown_by }));
            }
        }
        for offset in 1..self.windows.len() {
            self.lower_ceiling(offset, self.windows[offset - 1].ceiling);
        }
        for offset in (1..self.windows.len()).rev() {
            self.raise_floor(offset - 1, self.windows[offset].floor);
        }
    }

    fn shrinkage(&self) -> Option<Defect> {
        let is_shut = |w: &&Window| self.opens(w.ceiling) > Some(self.closes(w.floor));
        let window = self.windows.iter().find(is_shut)?;
        Some(Defect::Shrunk { floor: window.floor?, ceiling: window.ceiling? })
    }

    fn fill(&self) -> Option<Defect> {
        let (mut spares, mut begun) = (self.spares.iter().peekable(), BinaryHeap::new());
        for (offset, window) in self.windows.iter().enumerate().filter(|(_, w)| !w.is_taken) {
            let closes = self.closes(window.floor);
            while let Some(&spare) = spares.next_if(|&&spare| self.calls[spare].start <= closes) {
                begun.push(Reverse(self.calls[spare].end));
            }
            match (begun.pop(), window.ceiling, window.floor) {
                (None, _, None) => break,
                (None, _, Some(floor)) => return Some(self.gap(offset, floor)),
                (Some(Reverse(end)), Some(ceiling), _) if end < self.calls[ceiling.call].start => {
                    return Some(self.lost(offset, ceiling));
                }
                _ => {}
            }
        }
        None
    }

    /// Finds the shortest run of offsets up to `last` that has more holes than spares.
    fn gap(&self, last: usize, floor: Bound) -> Defect {
        let spares = self.spares.iter().map(|&spare| &self.calls[spare]);
        let in_time = spares.filter(|spare| spare.start <= self.calls[floor.call].end);
        let mut ends: Vec<u64> = in_time.map(|spare| spare.end).collect();
        ends.sort_unstable();
        let mut holes = 0;
        let first = self.windows[..=last].iter().rfind(|window| {
            holes += usize::from(!window.is_taken);
            holes > ends.len() - ends.partition_point(|&end| Some(end) < self.opens(window.ceiling))
        });
        Defect::Gap { ceiling: first.and_then(|window| window.ceiling), floor }
    }

    /// Finds the shortest run of offsets before `end` that has fewer holes than spares to place.
    fn lost(&self, end: usize, ceiling: Bound) -> Defect {
        let mut appends = self.spares.clone();
        appends.retain(|&spare| self.calls[spare].end < self.calls[ceiling.call].start);
        let mut holes = 0;
        for window in self.windows[..end].iter().rev() {
            let closes = self.closes(window.floor);
            let later = &appends[appends.partition_point(|&i| self.calls[i].start <= closes)..];
            if later.len() > holes {
                let appends = later[..=holes].to_vec();
                return Defect::Lost { floor: window.floor, appends, ceiling };
            }
            holes += usize::from(!window.is_taken);
        }
        appends.truncate(holes + 1);
        Defect::Lost { floor: None, appends, ceiling }
    }
}
