//! JUnit XML, with a case for each arm or scenario. Only a PASS or a met control is green.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::{
    base::text::printable,
    judge::{JudgedScenario, JudgedSession, JudgedShard, ShardState},
};

pub fn render(session: &JudgedSession, shards: &[JudgedShard]) -> Result<String> {
    let name = text(session.name());
    let (mut report, mut suite) = (Report::new(&name), TestSuite::new(&name));
    suite.timestamp = session.session.started.parse().ok();
    suite.add_test_cases(session.leaves().map(test_case).chain(shards.iter().map(shard_case)));
    Ok(report.add_test_suite(suite).to_string()?)
}

fn test_case(judged: &JudgedScenario) -> TestCase {
    let JudgedScenario { id, name, verdict, reason, reproduce, .. } = judged;
    let trouble = match &judged.control {
        Some(control) if control.met => None,
        Some(control) if control.unexpected.is_empty() => Some(NonSuccessKind::Error),
        _ if verdict.is_fail() => Some(NonSuccessKind::Failure),
        _ => (!verdict.is_pass()).then_some(NonSuccessKind::Error),
    };
    let told = text(&format!("{verdict}: {reason}\n{reproduce}"));
    let mut status = trouble.map_or(TestCaseStatus::success(), TestCaseStatus::non_success);
    status.set_type(verdict.to_string()).set_message(text(reason)).set_description(&told);
    let mut case = TestCase::new(text(&format!("{id} {name}")), status);
    let time = judged.runs.iter().filter_map(|run| run.events.last()).map(|it| it.at).sum();
    case.set_classname(judged.family()).set_time(Duration::from_nanos(time));
    case.system_out = trouble.is_none().then(|| told.into());
    case
}

/// Or the scenarios of the other shards would make it all green.
fn shard_case(JudgedShard { shard, state, .. }: &JudgedShard) -> TestCase {
    let mut status = match state {
        ShardState::Finished => TestCaseStatus::success(),
        _ => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    status.set_message(format!("it is {state}"));
    let mut case = TestCase::new(format!("shard {shard}"), status);
    case.set_classname("shards");
    case
}

/// XML cannot hold these two even when they are escaped.
fn text(raw: &str) -> String {
    printable(raw).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
