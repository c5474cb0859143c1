//! Once joins and leaves have ended, every member holds the same, right view.

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;

use super::timeline::{acknowledged, last_read_by_node, possible};
use crate::{
    budget::Limit,
    history::{Outcome, ValueId},
    invariants::{
        call::{Call, Verb},
        claim::{Claim, Ref},
        context::Context,
    },
};

/// An upper estimate of the tables for each name in each view.
const BYTES_PER_LISTING: usize = 64;

/// What the joins and leaves say of one name.
#[derive(Default)]
struct Status<'a> {
    /// The acknowledged change that began last.
    latest: Option<Ref<'a>>,
    /// Whether a change the other way can have come after it.
    is_contested: bool,
    may_yet_join: bool,
    may_yet_leave: bool,
}

impl<'a> Status<'a> {
    fn deciding_change(&self) -> Option<Ref<'a>> {
        self.latest.filter(|_| !self.is_contested)
    }
}

fn statuses<'a>(calls: &'a [Call]) -> HashMap<ValueId, Status<'a>> {
    let mut statuses = HashMap::<ValueId, Status>::default();
    for change in acknowledged(calls) {
        let latest = &mut statuses.entry(change.value).or_default().latest;
        *latest = latest.filter(|known| known.start > change.start).or(Some(change));
    }
    // A failed join counts too, as a sign that the node is no founding member.
    for change in calls.iter().filter(|call| call.is_possible_change() || call.verb == Verb::Write)
    {
        let status = statuses.entry(change.value).or_default();
        let contests = |latest: Ref| latest.verb != change.verb && !change.precedes(latest);
        status.is_contested |= change.is_possible_change() && status.latest.is_some_and(contests);
        if change.outcome == Outcome::Unknown {
            status.may_yet_join |= change.verb == Verb::Write;
            status.may_yet_leave |= change.verb == Verb::Leave;
        }
    }
    statuses
}

pub(super) fn judge(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    let statuses = statuses(calls);
    let mut views = last_read_by_node(calls);
    context.meter.hold(views.iter().map(|view| view.items.len() * BYTES_PER_LISTING).sum())?;
    let listed = views.iter().flat_map(|view| view.items.iter().copied());
    let names: IndexSet<_> = listed.chain(possible(calls).map(|call| call.value)).collect();
    let is_member = |name: &ValueId| match statuses.get(name) {
        Some(status) => status.deciding_change().is_some_and(|change| change.verb == Verb::Write),
        None => names.contains(name),
    };
    // A node that is, or may be, outside the group need not know of it.
    views.retain(|view| is_member(&view.node));
    if views.len() < 2 {
        context.undecided(
            "fewer than two members, named as in node_seen, gave a view after the last change",
        );
    }
    let held: Vec<HashSet<_>> = views.iter().map(|view| view.items.iter().collect()).collect();
    let viewers: HashSet<_> = views.iter().map(|view| view.node).collect();
    let silent = names.iter().filter(|name| is_member(name) && !viewers.contains(name)).count();
    context.count_unseen("Members that gave no view after the last change", silent);

    let unchanged = Status::default();
    for &member in &names {
        context.spend(views.len())?;
        let status = statuses.get(&member).unwrap_or(&unchanged);
        let side = |holds: bool| {
            let views = views.iter().zip(&held);
            views.filter(move |(_, held)| held.contains(&member) == holds).map(|(view, _)| *view)
        };
        if let Some(change) = status.deciding_change() {
            if let Some(view) = side(change.verb == Verb::Leave).next() {
                context.report(calls, Claim::WrongView { change, view });
            }
            continue;
        }
        // A change of unknown outcome only explains views that differ in its own direction.
        let (with, without) = match status.may_yet_join {
            true => (side(true).min_by_key(|v| v.end), side(false).max_by_key(|v| v.start)),
            false => (side(true).max_by_key(|v| v.start), side(false).min_by_key(|v| v.end)),
        };
        let Some((with, without)) = with.zip(without) else { continue };
        if (status.may_yet_join && !with.precedes(without))
            || (status.may_yet_leave && !without.precedes(with))
        {
            context.undecided(
                "views differ, but a join or leave of unknown outcome may have landed between them",
            );
        } else {
            context.report(calls, Claim::SplitViews { member, with, without });
        }
    }
    Ok(())
}
