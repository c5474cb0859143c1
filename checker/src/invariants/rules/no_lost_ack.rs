//! Acknowledged writes to a register or a string survive, unless they were rightly replaced.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use indexmap::IndexSet;

use super::{
    elements::{Sources, note_repeated_values},
    timeline::{NO_FINAL_READ, acknowledged, final_reads, observations, possible},
};
use crate::{
    budget::Limit,
    history::ValueId,
    invariants::{
        call::{Call, Verb},
        claim::{Claim, Ref},
        context::Context,
    },
};

/// An upper estimate of what the matcher needs for each byte of its patterns.
const MATCHER_BYTES: usize = 64;

pub(super) fn judge(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    let finals = final_reads(calls, observations(calls));
    if finals.is_empty() {
        context.undecided(NO_FINAL_READ);
    }
    note_repeated_values(context, calls);
    let has_appends = possible(calls).any(|call| call.verb == Verb::Append);
    let what = "Keys with appends, where text counts as kept if it occurs anywhere after the put";
    context.count_unseen(what, has_appends.into());
    let sources = Sources::new(calls);
    for read in finals {
        context.spend(calls.len())?;
        let claim = match has_appends {
            true => judge_string(context, calls, read)?,
            false => judge_register(calls, &sources, read, context.history.initial),
        };
        if let Some(claim) = claim {
            context.report(calls, claim);
        }
    }
    Ok(())
}

/// The writes that `read` could have seen, with `None` for the initial state.
fn origins<'a>(calls: &'a [Call], read: Ref<'a>) -> impl Iterator<Item = Option<Ref<'a>>> {
    let writes = possible(calls).filter(|call| call.verb == Verb::Write && !read.precedes(call));
    writes.map(Some).chain([None])
}

fn follows(call: &Call, origin: Option<Ref>) -> bool {
    origin.is_none_or(|origin| origin.precedes(call))
}

/// If any acknowledged write follows an origin, the latest write does.
fn latest_write<'a>(calls: &'a [Call]) -> Option<Ref<'a>> {
    acknowledged(calls).filter(|call| call.verb == Verb::Write).max_by_key(|call| call.start)
}

fn judge_register<'a>(
    calls: &'a [Call],
    sources: &Sources<'a>,
    read: Ref<'a>,
    initial: ValueId,
) -> Option<Claim<'a>> {
    let stores_it = |origin: &Option<Ref>| origin.map_or(initial, |w| w.value) == read.value;
    let origins: Vec<_> = origins(calls, read).filter(stores_it).collect();
    if origins.is_empty() {
        return sources.unwritten(read, read.value);
    }
    let latest = latest_write(calls)?;
    if origins.iter().all(|&origin| follows(latest, origin)) {
        return Some(Claim::Reverted { read, missed: vec![latest] });
    }
    let replaces_it = |cas: &Ref| cas.expected == Some(read.value) && cas.value != read.value;
    let cas = acknowledged(calls).find(replaces_it).filter(|_| origins.len() == 1)?;
    Some(Claim::Replaced { read, cas })
}

/// A string must be some put, or the initial string, and then every later append.
fn judge_string<'a>(
    context: &mut Context,
    calls: &'a [Call],
    read: Ref<'a>,
) -> Result<Option<Claim<'a>>, Limit> {
    let values = context.values;
    let text = |call: &Call| values.as_text(call.value).unwrap_or_default();
    let mut appends: Vec<_> = acknowledged(calls)
        .filter(|call| call.verb == Verb::Append && call.value != ValueId::NULL)
        .collect();
    appends.sort_by_key(|append| append.start);
    let patterns: IndexSet<&str> = appends.iter().map(|append| text(append)).collect();
    context
        .meter
        .budget
        .allow(patterns.iter().map(|pattern| pattern.len() * MATCHER_BYTES).sum())?;
    let matcher =
        AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(&patterns);
    let Ok(matcher) = matcher else {
        context.undecided("too much text was appended to search for it");
        return Ok(None);
    };
    let mut last_found = vec![None; patterns.len()];
    for found in matcher.find_overlapping_iter(text(read)) {
        context.spend(0)?;
        last_found[found.pattern().as_usize()] = Some(found.start());
    }
    // From each append on, the append that is absent, or else whose last occurrence is leftmost.
    let found_at = |append: Ref| patterns.get_index_of(text(append)).and_then(|at| last_found[at]);
    let mut weakest: Vec<_> = appends.iter().map(|&append| (found_at(append), append)).collect();
    for index in (1..weakest.len()).rev() {
        if weakest[index].0 <= weakest[index - 1].0 {
            weakest[index - 1] = weakest[index];
        }
    }

    let initial = values.as_text(context.history.initial).unwrap_or_default();
    let latest = latest_write(calls);
    let mut missed = Vec::new();
    for origin in origins(calls, read) {
        let prefix = origin.map_or(initial, text);
        if !text(read).starts_with(prefix) {
            continue;
        }
        let later = weakest.get(appends.partition_point(|append| !follows(append, origin)));
        let absent = later.filter(|(at, _)| *at < Some(prefix.len())).map(|(_, append)| *append);
        match latest.filter(|put| follows(put, origin)).or(absent) {
            Some(write) => missed.push(write),
            None => {
                // Text that no later append begins is left over from before the put.
                context.spend(calls.len())?;
                let rest = &text(read)[prefix.len()..];
                let begins_rest = |append: Ref| {
                    append.verb == Verb::Append
                        && append.value != ValueId::NULL
                        && rest.starts_with(text(append))
                        && !read.precedes(append)
                        && origin.is_none_or(|put| !append.precedes(put))
                };
                if rest.is_empty() || possible(calls).any(begins_rest) {
                    return Ok(None);
                }
                missed.extend(origin.filter(|put| put.is_acknowledged_change()));
            }
        }
    }
    if missed.is_empty() {
        return Ok(Some(Claim::UnwrittenText { read }));
    }
    missed.sort_by_key(|write| write.row);
    missed.dedup_by_key(|write| write.row);
    Ok(Some(Claim::Reverted { read, missed }))
}
