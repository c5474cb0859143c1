//! The audits of a command scenario, of which Landfall sees only the time and the output.

use super::{Answer, Audit, not_applicable, red};
use crate::{
    base::{AuditId, Category, text::cut},
    facts::LogLine,
    oracles::Check,
    plan::{Job, Scenario},
};

pub fn of_run(scenario: &Scenario, job: &Job, check: &Check, lines: &[LogLine]) -> Vec<Audit> {
    let answer = |id| match id {
        AuditId::R2 => (
            check.checked >= job.at_least,
            format!("`checked` counted {}, and a PASS takes {}", check.checked, job.at_least),
        ),
        AuditId::R7 => alarms(scenario, lines),
        _ => not_applicable("a command has no clients, faults or cluster of Landfall's"),
    };
    AuditId::OF_A_RUN.map(|id| Audit::new(scenario, id, answer(id))).into()
}

/// `usual` is the answer that a scenario with a workload would get.
pub fn of_scenario(scenario: &Scenario, job: &Job, id: AuditId, usual: Answer) -> Answer {
    let unseen = |what: &str| (false, format!("Landfall cannot see whether the command {what}"));
    match id {
        AuditId::R6 if !job.is_timed() => not_applicable("the command ends when it is done"),
        AuditId::W6 if !job.is_timed() => (false, "the command is not given the duration".into()),
        AuditId::W11 if !job.is_seeded() => (false, "the command is not given the seed".into()),
        AuditId::R6 | AuditId::W6 | AuditId::W11 | AuditId::W12 => usual,
        AuditId::W10 if scenario.claims.iter().any(|claim| claim.any_size) => {
            unseen("tries several sizes")
        }
        AuditId::W13 if scenario.tests(Category::Boundary) => unseen("has a negative control"),
        AuditId::W14 if scenario.tests(Category::Fairness) => unseen("compares groups"),
        AuditId::W10 | AuditId::W13 | AuditId::W14 => usual,
        AuditId::W15 => {
            (false, "no run shows that the command and its patterns find a known bug".into())
        }
        _ => not_applicable("the command brings its own load and checks"),
    }
}

fn alarms(scenario: &Scenario, lines: &[LogLine]) -> Answer {
    let mut alarms = lines.iter().filter(|line| red::is_alarming(scenario, &line.text));
    let Some(first) = alarms.next() else {
        return (true, format!("none of {} lines alarms", lines.len()));
    };
    let (text, more) = (cut(&first.text, 200), alarms.count());
    (false, format!("the command printed {text:?}, and {more} more lines alarm"))
}
