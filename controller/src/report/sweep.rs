//! The report on a sweep: the decision, the causes, and a map of what was covered.

use super::{page::Page, scenario};
use crate::{
    base::{
        Status,
        text::{columns, list},
    },
    facts::{Manifest, Phase},
    judge::{Action, Counts, Coverage, JudgedCause, JudgedPoint, JudgedSweep, Site, State},
};

const COUNTS: [&str; 8] =
    ["", "found", "tried", "landed", "passed", "failed", "undecided", "not reached"];

pub fn page(JudgedSweep { session, sweep }: &JudgedSweep) -> Page {
    let Manifest { scenarios, started, kernel, seed, .. } = &session.session;
    let (Coverage { seconds, labs, .. }, mut page) = (sweep, Page::default());
    page.heading(1, &format!("{}: a sweep of {}", session.status, session.name()));
    let advice = match session.status {
        Status::Fail => "Do not release until each cause is explained.",
        Status::Done => "Each point that landed has passed. That says nothing of the others.",
        Status::DoneWithConcerns => "Nothing failed, but the sweep has left something open.",
        Status::Inconclusive => "This sweep is no evidence for a release.",
        Status::Blocked => "Nothing could be run.",
    };
    page.paragraph(&format!("{advice} In short: {}.", session.headline));
    page.paragraph(&format!(
        "Scenario {}, swept from {started} for {seconds:.0} s on Linux {kernel}, with the seed \
         {seed}. Labs side by side: {labs}.",
        list(scenarios)
    ));
    page.links([("plan", "../plan.toml".into()), ("session log", "../session-log.md".into())]);
    causes(&mut page, sweep);
    page.heading(2, "Coverage");
    page.paragraph(
        "A point is covered if its fault is proven to have landed, and it passed or failed.",
    );
    page.table(COUNTS, count_rows(sweep));
    map(&mut page, sweep);
    page.bullets(sweep.blind_spots.iter().map(|spot| format!("No point: {spot}")));
    runs(&mut page, sweep);

    let leads = sweep.causes.iter().map(|cause| &cause.scenarios[0]);
    for judged in leads.filter_map(|id| session.leaves().find(|judged| judged.id == *id)) {
        scenario::deciding_run(&mut page, judged);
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
    columns(&Vec::from_iter(rows)) + &String::from_iter(causes)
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
            format!("{}{}", if cause.is_reduced { "" } else { "Not reduced: " }, cause.reproduce),
        ]
    });
    let header = ["cause", "anomalies", "after", "first in", "found at", "also in", "to reproduce"];
    page.titled_table("Failures by cause", header, rows.collect());
}

fn count_rows(sweep: &Coverage) -> Vec<[String; 8]> {
    let by_action = Action::ON_CALLS.into_iter().chain(Action::ON_LINKS).map(|action| {
        let points = singles(sweep).filter(|it| it.attempt.point.action == action);
        (action.to_string(), Counts::of(points))
    });
    let totals = [("all points".into(), sweep.counts), ("pairs".into(), sweep.pairs)];
    let row = |(name, counts): (String, Counts)| {
        let Counts { found, tried, landed, passed, failed, undecided, not_reached } = counts;
        let mut row = [0, found, tried, landed, passed, failed, undecided, not_reached]
            .map(|it| it.to_string());
        row[0] = name;
        row
    };
    by_action.filter(|(_, counts)| counts.found > 0).chain(totals).map(row).collect()
}

fn singles(sweep: &Coverage) -> impl Iterator<Item = &JudgedPoint> + Clone {
    sweep.points.iter().filter(|point| point.attempt.after.is_none())
}

/// A row for each occurrence of each call, with a column for each action.
fn map(page: &mut Page, sweep: &Coverage) {
    let links = singles(sweep).filter(|it| matches!(it.attempt.point.site, Site::Link { .. }));
    let phases = [
        (Phase::Steady, "Steady state"),
        (Phase::Restart, "Recovery from a kill"),
        (Phase::StartUp, "Start-up"),
    ];
    for (phase, title) in phases {
        let is_in_phase =
            |it: &&JudgedPoint| it.attempt.point.call().is_some_and(|call| call.phase == phase);
        let points = Vec::from_iter(singles(sweep).filter(is_in_phase));
        let place = |it: &JudgedPoint| (it.attempt.point.role, it.attempt.point.call().cloned());
        let rows = points.chunk_by(|one, next| place(one) == place(next)).filter_map(|row| {
            let (role, call) = place(row[0]);
            let [a, b, c, d] = Action::ON_CALLS.map(|action| {
                let point = row.iter().find(|it| it.attempt.point.action == action);
                point.map(|point| point.state.to_string()).unwrap_or_default()
            });
            Some([role.to_string(), call.as_ref()?.subject(), call?.nth.to_string(), a, b, c, d])
        });
        let [a, b, c, d] = Action::ON_CALLS.map(|action| action.to_string());
        let Counts { found, passed, failed, .. } = Counts::of(points.iter().copied());
        let title = format!("{title}: {} of {found} points covered", passed + failed);
        let fill =
            |page: &mut Page| page.table(["role", "calls", "occurrence", &a, &b, &c, &d], rows);
        if phase == Phase::Steady {
            page.heading(3, &title);
            fill(page);
            let rows = links.clone().map(|it| [it.name.clone(), it.state.to_string()]);
            page.table(["link", "state"], rows);
        } else if found > 0 {
            page.folded(3, &title, fill);
        }
    }
}

fn runs(page: &mut Page, sweep: &Coverage) {
    let mut tried = Vec::from_iter(sweep.points.iter().filter(|it| it.state != State::Untried));
    tried.sort_by_key(|point| point.scenario.clone().map(|id| (id.len(), id)));
    let rows =
        tried.iter().map(|JudgedPoint { scenario, name, state, reason, new_signs, .. }| {
            let [id, first] =
                [scenario.clone(), new_signs.first().cloned()].map(Option::unwrap_or_default);
            [id, name.clone(), state.to_string(), format!("{reason:.300}"), first]
        });
    let title = format!("Every scenario: {}, each with a file of its own", tried.len());
    page.folded(3, &title, |page| {
        page.table(["id", "fault", "state", "why", "first to show"], rows)
    });
}
