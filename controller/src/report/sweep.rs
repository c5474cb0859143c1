//! The report on a sweep: its findings, what it explored, and what it could not.

use std::{array, collections::BTreeSet};

use super::{figures, lead, page::Page, scenario, shards};
use crate::{
    base::{
        Status,
        text::{columns, cut, joined, list},
    },
    facts::{Manifest, Phase},
    judge::{Action, Call, Counts, Coverage, JudgedCause, JudgedPoint, JudgedSweep, Shard, State},
};

const COUNTS: [&str; 8] =
    ["", "found", "tried", "landed", "passed", "failed", "undecided", "not reached"];

pub fn page(JudgedSweep { session, sweep }: &JudgedSweep) -> Page {
    let Manifest { scenarios, started, kernel, seed, .. } = &session.session;
    let (Coverage { seconds, labs, .. }, mut page) = (sweep, Page::default());
    let part = joined(sweep.shard.map(|shard| format!("shard {shard} of ")), "");
    page.heading(1, &format!("{}: {part}a sweep of {}", session.status, session.name()));
    let advice = match session.status {
        Status::Fail => "Do not release until each finding is explained.",
        Status::Done => "Every point that the sweep could see has passed.",
        Status::DoneWithConcerns => "Nothing failed, but the sweep has left something out.",
        Status::Inconclusive => "This sweep is no evidence for a release.",
        Status::Blocked => "Nothing could be run.",
    };
    let (covered, found) = (sweep.counts.covered(), sweep.counts.found);
    page.paragraph(&match session.status {
        Status::Fail => format!("{advice} {covered} of {found} points are covered."),
        _ => format!("{advice} In short: {}.", cut(&session.headline, 600)),
    });
    for JudgedCause { id, anomalies, trigger, reproduce, .. } in
        sweep.causes.iter().take(lead::MOST_TOLD)
    {
        page.paragraph(&format!(
            "{id}: {} It came after {trigger}. To see it again:",
            lead::what_broke(anomalies)
        ));
        page.code(reproduce);
    }
    causes(&mut page, sweep);
    page.bullets(unreduced(sweep));
    let is_merged = !sweep.shards.is_empty();
    if is_merged {
        shards::section(&mut page, &sweep.shards);
    }

    page.heading(2, "Explored over time");
    page.figure(figures::exploration(sweep));
    let last_new = sweep.progress.iter().find(|it| it.covered >= covered.max(1));
    let last_new =
        last_new.map(|it| format!(" The last new point was covered at {:.0} s.", it.seconds));
    let how = match is_merged {
        true => format!("in shards, for up to {seconds:.0} s each"),
        false => {
            format!("from {started} for {seconds:.0} s on Linux {kernel}, with the seed {seed}")
        }
    };
    page.paragraph(&format!(
        "Scenario {} was swept {how}. Clusters side by side: {labs}. {}{}",
        list(scenarios),
        extent(sweep),
        last_new.unwrap_or_default()
    ));
    if !is_merged {
        page.links([("plan", "../plan.toml".into()), ("session log", "../session-log.md".into())]);
    }
    blind_spots(&mut page, sweep);

    page.heading(2, "Coverage");
    page.paragraph(
        "A point is covered if its fault is proven to have landed, and it passed or failed.",
    );
    page.table(COUNTS, count_rows(sweep));
    map(&mut page, sweep);
    runs(&mut page, sweep);

    let leads = sweep.causes.iter().map(|cause| &cause.scenarios[0]);
    for judged in leads.filter_map(|id| session.leaves().find(|judged| judged.id == *id)) {
        let home = shards::home_of(&judged.id, &sweep.shards);
        page.linked_from(&home, |page| scenario::deciding_run(page, judged));
    }
    page
}

/// For the terminal.
pub fn summary(sweep: &Coverage) -> String {
    let rows = [COUNTS.map(str::to_uppercase)].into_iter().chain(count_rows(sweep));
    let causes = sweep.causes.iter().map(|cause| {
        let JudgedCause { id, anomalies, trigger, scenarios, found_after, reproduce, .. } = cause;
        let what = format!("{} after {trigger}, first in {}", list(anomalies), scenarios[0]);
        let count = scenarios.len();
        format!(
            "\n\n{id}: {what} at {found_after:.0} s; scenarios with it: {count}\n    {reproduce}"
        )
    });
    let extent =
        joined([extent(sweep)].into_iter().chain(not_promised(sweep)).chain(unreduced(sweep)), " ");
    let tables = shards::summary(&sweep.shards).into_iter().chain([columns(&Vec::from_iter(rows))]);
    format!("{}\n\n{extent}{}", joined(tables, "\n\n"), String::from_iter(causes))
}

fn unreduced(sweep: &Coverage) -> Option<String> {
    let leads = sweep.causes.iter().filter(|it| !it.is_reduced).map(|it| &it.scenarios[0]);
    let leads = Some(list(leads)).filter(|ids| !ids.is_empty())?;
    Some(format!(
        "Not reduced: {leads}. `landfall reduce` with the session and `--scenario` shrinks one."
    ))
}

fn extent(Coverage { attempts, crash_states, .. }: &Coverage) -> String {
    format!("Attempts made: {attempts}. Crash states recovered: {crash_states}.")
}

fn not_promised(Coverage { not_promised, .. }: &Coverage) -> Option<String> {
    let keys = Some(list(not_promised)).filter(|keys| !keys.is_empty())?;
    Some(format!("Not tried, as `tolerates` lacks them: {keys}."))
}

fn blind_spots(page: &mut Page, sweep: &Coverage) {
    page.heading(2, "Blind spots");
    page.paragraph(match sweep.blind_spots.is_empty() {
        true => "The nodes were seen to do no work at which a crash cannot be aimed.",
        false => "The nodes were seen to do this work, at which no crash can be aimed.",
    });
    page.bullets(&sweep.blind_spots);
    let left_out = (!sweep.left_out.is_empty())
        .then(|| format!("Left out: {}.", joined(&sweep.left_out, "; ")));
    let resume = (sweep.counts.tried < sweep.counts.found)
        .then(|| "`landfall sweep --resume` goes on with the untried points.".into());
    let unseen = "Work that did not come up while the nodes were observed has no points.".into();
    page.bullets(left_out.into_iter().chain(resume).chain(not_promised(sweep)).chain([unseen]));
}

fn causes(page: &mut Page, sweep: &Coverage) {
    let rows = sweep.causes.iter().map(|cause| {
        [
            cause.id.clone(),
            list(&cause.anomalies),
            cause.trigger.clone(),
            cause.scenarios[0].clone(),
            format!("{:.0} s", cause.found_after),
            list(&cause.scenarios[1..]),
            cause.reproduce.clone(),
        ]
    });
    let header =
        ["finding", "anomalies", "after", "first in", "found at", "also in", "to reproduce"];
    page.titled_table("Findings", header, rows.collect());
}

fn count_rows(sweep: &Coverage) -> Vec<[String; 8]> {
    let actions = BTreeSet::from_iter(singles(sweep).map(|it| it.attempt.first().action));
    let by_action = actions.into_iter().map(|action| {
        let points = singles(sweep).filter(|it| it.attempt.first().action == action);
        (action.to_string(), Counts::of(points))
    });
    let totals = [("all points".into(), sweep.counts), ("sequences".into(), sweep.pairs)];
    let row = |(name, counts): (String, Counts)| {
        let Counts { found, tried, landed, passed, failed, undecided, not_reached } = counts;
        let mut row = [0, found, tried, landed, passed, failed, undecided, not_reached]
            .map(|it| it.to_string());
        row[0] = name;
        row
    };
    by_action.chain(totals).map(row).collect()
}

fn singles(sweep: &Coverage) -> impl Iterator<Item = &JudgedPoint> + Clone {
    sweep.points.iter().filter(|point| !point.attempt.is_sequence())
}

/// A row for each occurrence of each call, with a column for each action.
fn map(page: &mut Page, sweep: &Coverage) {
    let others = singles(sweep).filter(|it| it.attempt.first().call().is_none());
    let phases = [
        (Phase::Steady, "Steady state"),
        (Phase::Restart, "Recovery from a kill"),
        (Phase::StartUp, "Start-up"),
    ];
    for (phase, title) in phases {
        let is_in_phase =
            |it: &&JudgedPoint| it.attempt.first().call().is_some_and(|call| call.phase == phase);
        let points = Vec::from_iter(singles(sweep).filter(is_in_phase));
        let place = |it: &JudgedPoint| {
            let point = it.attempt.first();
            (point.who(), point.call().map(Call::place))
        };
        let rows = points.chunk_by(|one, next| place(one) == place(next)).filter_map(|row| {
            let (role, Some((during, _, subject, nth))) = place(row[0]) else { return None };
            let during = joined(during.map(|name| format!(" during {name}")), "");
            Some(map_row([role, subject + &during, nth.to_string()], |action| {
                let point = row.iter().find(|it| it.attempt.first().action == action);
                point.map(|point| point.state.to_string()).unwrap_or_default()
            }))
        });
        let header =
            map_row(["role", "calls", "occurrence"].map(String::from), |it| it.to_string());
        let counts @ Counts { found, .. } = Counts::of(points.iter().copied());
        let title = format!("{title}: {} of {found} points covered", counts.covered());
        let fill = |page: &mut Page| page.table(header.each_ref().map(String::as_str), rows);
        if phase == Phase::Steady {
            page.heading(3, &title);
            fill(page);
            let rows = others.clone().map(|it| [it.name.clone(), it.state.to_string()]);
            page.table(["other point", "state"], rows);
        } else if found > 0 {
            page.folded(3, &title, fill);
        }
    }
}

fn map_row(
    place: [String; 3],
    cell: impl Fn(Action) -> String,
) -> [String; 3 + Action::ON_CALLS.len()] {
    let mut cells = place.into_iter().chain(Action::ON_CALLS.map(cell));
    array::from_fn(|_| cells.next().unwrap_or_default())
}

fn runs(page: &mut Page, sweep: &Coverage) {
    let mut tried = Vec::from_iter(sweep.points.iter().filter(|it| it.state != State::Untried));
    tried.sort_by_key(|point| {
        let id = point.scenario.as_deref()?;
        let own = Shard::unqualified(id);
        Some((id.len() - own.len(), id.strip_suffix(own), own.len(), own))
    });
    let rows =
        tried.iter().map(|JudgedPoint { scenario, name, state, reason, new_signs, .. }| {
            let [id, first] =
                [scenario.clone(), new_signs.first().cloned()].map(Option::unwrap_or_default);
            [id, name.clone(), state.to_string(), cut(reason, 300), first]
        });
    let title = format!("All that was tried: {}. Each scenario has a file of its own", tried.len());
    page.folded(3, &title, |page| {
        page.table(["scenario", "faults", "state", "why", "first to show"], rows)
    });
}
