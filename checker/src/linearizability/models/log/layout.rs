//! Works out which append went to which offset, as far as the results show.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Action, Shown, defect::Defect};
use crate::linearizability::machine::Call;

/// Where an append went.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: usize,
    /// The read that shows it, if the append returned no offset.
    pub shown_by: Option<usize>,
}

/// The place of each append that shows its place, or `None` if repeated values leave that open.
pub fn lay_out(
    shown: &Shown,
    calls: &[Call<Action>],
) -> Result<Option<Vec<Option<Place>>>, Defect> {
    let mut places = vec![None; calls.len()];
    let mut returned = HashMap::default();
    let mut appends = HashMap::<_, SmallVec<[usize; 2]>>::default();
    for (index, call) in calls.iter().enumerate() {
        if let Some((offset, _)) = call.action.entries().find(|(at, value)| shown[at].0 != *value) {
            return Err(Defect::Clash { offset, calls: [shown[&offset].1, index] });
        }
        let Action::Append { value, offset } = call.action else { continue };
        appends.entry(value).or_default().push(index);
        let Some(offset) = offset else { continue };
        places[index] = Some(Place { offset, shown_by: None });
        if let Some(earlier) = returned.insert(offset, index) {
            return Err(Defect::Clash { offset, calls: [earlier, index] });
        }
    }

    let mut read: Vec<_> = shown.iter().filter(|(at, _)| !returned.contains_key(at)).collect();
    read.sort_unstable();
    let mut is_open = false;
    for (&offset, &(value, reader)) in read {
        match appends.get(&value).map_or(&[][..], |appends| appends) {
            [] => return Err(Defect::Surplus { value, calls: vec![reader] }),
            &[append] => {
                let place = Place { offset, shown_by: Some(reader) };
                if let Some(Place { shown_by, .. }) = places[append].replace(place) {
                    let calls = [reader, append].into_iter().chain(shown_by).collect();
                    return Err(Defect::Surplus { value, calls });
                }
            }
            _ => is_open = true,
        }
    }
    Ok((!is_open).then_some(places))
}
