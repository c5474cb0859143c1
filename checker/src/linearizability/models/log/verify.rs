//! Confirms a log's defect by counting, straight from the calls.

use std::collections::{HashMap, HashSet};

use super::{
    Action,
    defect::{Bound, Defect},
};
use crate::{history::ValueId, linearizability::machine::Call};

struct Evidence<'a> {
    calls: &'a [Call<Action<'a>>],
    /// How many appends of each value may have happened.
    appended: HashMap<ValueId, usize>,
}

pub fn confirms(calls: &[Call<Action>], defect: &Defect) -> bool {
    let mut appended = HashMap::new();
    for call in calls {
        if let Action::Append { value, .. } = call.action {
            *appended.entry(value).or_default() += 1;
        }
    }
    Evidence { calls, appended }.supports(defect).unwrap_or(false)
}

impl Evidence<'_> {
    fn supports(&self, defect: &Defect) -> Option<bool> {
        let entries = |index: usize| self.calls[index].action.entries();
        Some(match defect {
            &Defect::Clash { offset, calls: [one, other] } => {
                let at = |index| entries(index).find(|entry| entry.0 == offset);
                let is_append = |i: usize| matches!(self.calls[i].action, Action::Append { .. });
                at(one)? != at(other)? || (one != other && is_append(one) && is_append(other))
            }
            Defect::Surplus { value, calls } => {
                let shown = calls.iter().flat_map(|&index| entries(index));
                let offsets: HashSet<_> = shown.filter(|entry| entry.1 == *value).collect();
                offsets.len() > self.appended.get(value).copied().unwrap_or(0)
            }
            Defect::Shrunk { floor, ceiling } => {
                floor.length > ceiling.length && self.reached(floor)? < self.not_passed(ceiling)?
            }
            Defect::Gap { ceiling, floor } => {
                let from = ceiling.as_ref().map_or(Some(0), |bound| self.not_passed(bound))?;
                let until = self.reached(floor)?;
                let (holes, spares) =
                    self.unaccounted(ceiling.map_or(0, |b| b.length), floor.length);
                let spares = spares.into_iter().map(|spare| &self.calls[spare]);
                holes > spares.filter(|spare| spare.start <= until && spare.end >= from).count()
            }
            Defect::Lost { floor, appends, ceiling } => {
                let from = if let Some(floor) = floor { Some(self.reached(floor)?) } else { None };
                let until = self.not_passed(ceiling)?;
                let (holes, spares) =
                    self.unaccounted(floor.map_or(0, |b| b.length), ceiling.length);
                let between = appends.iter().filter(|&&index| {
                    let call = &self.calls[index];
                    spares.contains(&index) && Some(call.start) > from && call.end < until
                });
                between.collect::<HashSet<_>>().len() > holes
            }
        })
    }

    /// The least length just after the bound's call, and the greatest just before it.
    fn lengths(&self, bound: &Bound) -> Option<(usize, usize)> {
        let offset = match self.calls[bound.call].action {
            Action::Read { from, values } => {
                let end = from + values.len();
                return Some((if values.is_empty() { 0 } else { end }, end));
            }
            Action::Append { offset: Some(offset), .. } => offset,
            Action::Append { value, offset: None } => {
                let mut shown = self.calls[bound.shown_by?].action.entries();
                shown.find(|entry| entry.1 == value && self.appended[&value] == 1)?.0
            }
        };
        Some((offset + 1, offset))
    }

    /// A time by which the log had at least the floor's length.
    fn reached(&self, floor: &Bound) -> Option<u64> {
        (self.lengths(floor)?.0 >= floor.length).then_some(self.calls[floor.call].end)
    }

    /// A time until which the log had at most the ceiling's length.
    fn not_passed(&self, ceiling: &Bound) -> Option<u64> {
        (self.lengths(ceiling)?.1 <= ceiling.length).then_some(self.calls[ceiling.call].start)
    }

    /// How many offsets of a range no result shows, and the appends that can only be at such.
    fn unaccounted(&self, first: usize, end: usize) -> (usize, HashSet<usize>) {
        let mut shown: HashMap<_, _> = self.calls.iter().flat_map(|c| c.action.entries()).collect();
        let taken = shown.keys().filter(|offset| (first..end).contains(offset)).count();
        for call in self.calls {
            if let Action::Append { offset: Some(offset), .. } = call.action {
                shown.remove(&offset);
            }
        }
        let only_read: HashSet<ValueId> = shown.into_values().collect();
        let spares = (0..self.calls.len()).filter(|&index| {
            matches!(self.calls[index].action,
                Action::Append { value, offset: None } if !only_read.contains(&value))
        });
        (end.saturating_sub(first) - taken, spares.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_defect_is_confirmed_in_a_legal_history() {
        let [one, two] = [ValueId::FALSE, ValueId::TRUE];
        let both = [one, two];
        let actions = [
            Action::Append { value: one, offset: Some(0) },
            Action::Read { from: 0, values: &both[..1] },
            Action::Append { value: two, offset: None },
            Action::Read { from: 0, values: &both },
            Action::Append { value: ValueId::NULL, offset: None },
            Action::Append { value: one, offset: Some(3) },
        ];
        let call = |(action, time)| Call { start: time, end: time, required: true, row: 0, action };
        let calls = Vec::from_iter(actions.into_iter().zip(0..).map(call));
        let bounds = || (0..30).map(|n| Bound { length: n / 6, call: n % 6, shown_by: Some(3) });
        for (floor, ceiling) in bounds().flat_map(|floor| bounds().map(move |other| (floor, other)))
        {
            let pair = [floor.call, ceiling.call];
            for defect in [
                Defect::Clash { offset: floor.length, calls: pair },
                Defect::Surplus { value: both[floor.length % 2], calls: pair.to_vec() },
                Defect::Shrunk { floor, ceiling },
                Defect::Gap { ceiling: Some(ceiling), floor },
                Defect::Lost { floor: Some(floor), appends: vec![0, 2, 4, 4], ceiling },
            ] {
                assert!(!confirms(&calls, &defect));
            }
        }
    }
}
