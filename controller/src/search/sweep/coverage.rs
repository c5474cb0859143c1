//! Sums up a sweep: the state of every point, its failures by cause, and its status.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Sweep, case::Case, order};
use crate::{
    base::{Status, text::joined},
    judge::{self, Attempt, Counts, Coverage, JudgedCause, JudgedPoint, JudgedSweep, State},
    plan::Plan,
};

impl Sweep {
    pub fn judge(&self) -> JudgedSweep {
        let (points, causes) = (self.judged_points(), self.judged_causes());
        let of_size =
            |is_pair| points.iter().filter(move |it| it.attempt.after.is_some() == is_pair);
        let found = order::pairs(self.points(), &self.made()).len();
        let (counts, pairs) = (Counts::of(of_size(false)), Counts::of(of_size(true)));
        let pairs = Counts { found: found.max(pairs.found), ..pairs };
        let blind_spots =
            self.record.discovery.iter().flat_map(|it| it.blind_spots.clone()).collect();
        let (seconds, labs) = (self.record.seconds, self.record.labs);
        let sweep = Coverage { seconds, labs, counts, pairs, causes, points, blind_spots };

        let scenarios = self.cases.iter().map(|case| case.scenario().clone()).collect();
        let plan = Plan { scenarios, ..Plan::clone(&self.session.plan) };
        let leaves = Vec::from_iter(self.cases.iter().map(|case| case.judged.clone()));
        let mut session = judge::session(&plan, &self.session.manifest, &leaves);
        for judged in &mut session.scenarios {
            let leaf = if judged.arms.is_empty() { judged } else { &mut judged.arms[0] };
            let cause = sweep.causes.iter().find(|cause| cause.scenarios.contains(&leaf.id));
            leaf.finding.iter_mut().for_each(|it| it.id = cause.map(|cause| cause.id.clone()));
        }
        (session.status, session.headline) = self.status(&sweep);
        JudgedSweep { session, sweep }
    }

    fn judged_points(&self) -> Vec<JudgedPoint> {
        let made = self.record.entries.iter().zip(&self.cases);
        let made = made.filter_map(|(entry, case)| Some((entry.attempt.as_ref()?, case)));
        let by_attempt = made.clone().map(|((attempt, motive), case)| (attempt, (motive, case)));
        let by_attempt = HashMap::<_, _>::from_iter(by_attempt);
        let pairs = made.map(|((attempt, _), _)| attempt.clone()).filter(|it| it.after.is_some());
        let judge = |attempt: Attempt| {
            let (motive, case) = by_attempt.get(&attempt).copied().unzip();
            let (state, reason) =
                case.map_or((State::Untried, String::new()), |it| it.state(&attempt));
            JudgedPoint {
                name: attempt.to_string(),
                attempt,
                state,
                scenario: case.map(|case| case.judged.id.clone()),
                motive: motive.cloned(),
                reason,
                new_signs: case.map(|case| case.novelty.signs.clone()).unwrap_or_default(),
            }
        };
        self.points().iter().cloned().map(Attempt::from).chain(pairs).map(judge).collect()
    }

    fn judged_causes(&self) -> Vec<JudgedCause> {
        let judged = self.causes().into_iter().zip(1..).filter_map(|(cause, number)| {
            let lead = self.cases.iter().position(|case| case.judged.id == cause.members[0])?;
            let judged = &self.cases[lead].judged;
            let reduction = judged.finding.as_ref().and_then(|finding| finding.reduction.as_ref());
            let reduction = reduction.filter(|reduction| reduction.confirmed[0] > 0);
            Some(JudgedCause {
                id: format!("F{number}"),
                anomalies: cause.anomalies.clone(),
                trigger: cause.trigger(),
                scenarios: cause.members.iter().map(ToString::to_string).collect(),
                found_after: self.record.entries[lead].judged_after.unwrap_or(self.record.seconds),
                is_reduced: reduction.is_some(),
                reproduce: reduction.map_or(&judged.reproduce, |it| &it.reproduce).clone(),
            })
        });
        judged.collect()
    }

    fn status(
        &self,
        Coverage { counts, pairs, causes, points, .. }: &Coverage,
    ) -> (Status, String) {
        let Some(observed) = self.cases.first().map(|case| &case.judged) else {
            return (Status::Blocked, "nothing was observed".into());
        };
        let kinds = |is_meant: fn(State) -> bool| {
            let singles =
                points.iter().filter(|it| it.attempt.after.is_none() && is_meant(it.state));
            HashSet::<_>::from_iter(singles.map(|it| it.attempt.point.kind())).len()
        };
        let uncovered_kinds =
            kinds(|_| true) - kinds(|it| matches!(it, State::Passed | State::Failed));
        let undecided = counts.undecided + pairs.undecided;
        let (covered, found) = (counts.passed + counts.failed, counts.found);
        let mut headline = Vec::from_iter(causes.iter().map(|cause| {
            format!("{}: {} after {}", cause.id, joined(&cause.anomalies, ", "), cause.trigger)
        }));
        headline.extend(match &self.record.discovery {
            Some(_) => vec![
                format!("{covered} of {found} points covered"),
                format!("pairs covered: {}", pairs.passed + pairs.failed),
            ],
            None => vec!["no point is known".into()],
        });
        headline.extend((undecided > 0).then(|| format!("undecided: {undecided}")));
        if uncovered_kinds > 0 {
            headline.push(format!("kinds not covered: {uncovered_kinds}"));
        }
        let lacks = BTreeSet::from_iter(self.cases.iter().skip(1).filter_map(Case::lack));
        headline.extend(lacks.iter().map(|lack| format!("points were left out, since {lack}")));
        let unreached = self.record.discovery.iter().flat_map(|it| &it.out_of_reach).flatten();
        let unreached = Some(joined(unreached, ", ")).filter(|work| !work.is_empty());
        headline.extend(unreached.iter().map(|work| format!("out of reach: {work}")));
        let has_left_out_work = !lacks.is_empty() || unreached.is_some();
        let is_unsettled = !observed.verdict.is_pass() && !observed.verdict.is_fail();
        if is_unsettled {
            headline.push(format!("the observed run is {}: {}", observed.verdict, observed.reason));
        }

        let status = if !causes.is_empty() {
            Status::Fail
        } else if !observed.runs.iter().any(|run| run.started()) {
            Status::Blocked
        } else if covered == 0 {
            Status::Inconclusive
        } else if undecided > 0 || uncovered_kinds > 0 || is_unsettled || has_left_out_work {
            Status::DoneWithConcerns
        } else {
            Status::Done
        };
        (status, headline.join("; "))
    }
}
