//! A user's own checker. It is held to the same rules: a count for a PASS, a witness for a FAIL.

use landfall_checker::{History, Validity};
use serde::Deserialize;

use super::{Ran, commands_of};
use crate::{
    judge::{Check, Violation, check::Calibration, scene::Scene},
    plan::{OneOrMore, OracleKind},
};

const MOST_OPERATIONS_SHOWN: usize = 50;

/// `landfall check --json` prints one too.
#[derive(Deserialize)]
struct Told {
    result: Validity,
    checked: u64,
    #[serde(default)]
    ignored: u64,
    reason: Option<String>,
    #[serde(default)]
    blind_spots: Vec<String>,
    #[serde(default)]
    violations: Vec<ToldViolation>,
}

#[derive(Deserialize)]
struct ToldViolation {
    anomaly: String,
    explanation: OneOrMore<String>,
    operations: Vec<Named>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Named {
    Id(u64),
    Whole { op_id: u64 },
}

pub fn judge(scene: Scene, number: usize) -> Result<Check, String> {
    let on = |history: &str| commands_of(scene, number).find(|ran| ran.step == history).map(read);
    let Some(told) = on("history") else {
        return Ok(Check::idle(OracleKind::Command, "the run ended first"));
    };
    let (told, operations) = (told?, &scene.facts.calls.history);
    if told.checked.saturating_add(told.ignored) > operations.len() as u64 {
        return Err(format!(
            "it counts more operations than the {} that there are",
            operations.len()
        ));
    }
    let violations = told.violations.into_iter().map(|violation| witnessed(violation, operations));
    let violations: Vec<_> = violations.collect::<Result<_, _>>()?;
    if violations.is_empty() == (told.result == Validity::Invalid) {
        return Err("it has to list violations if it says invalid, and only then".into());
    }
    let flags = |history| {
        on(history).is_some_and(|told| told.is_ok_and(|it| it.result == Validity::Invalid))
    };
    let summary = format!(
        "{} of {} operations; {} say nothing",
        told.checked,
        operations.len(),
        told.ignored
    );
    let check = Check {
        recorded: operations.len() as u64,
        ignored: told.ignored,
        blind_spots: told.blind_spots,
        calibration: Some(Calibration {
            flags_known_good: flags("good"),
            flags_known_bad: flags("bad"),
        }),
        ..Check::of(OracleKind::Command, told.checked as usize, summary)
    };
    let reason =
        (told.result == Validity::Unknown).then(|| told.reason.unwrap_or("it gave up".into()));
    Ok(check.with(violations).undecided(reason))
}

fn read(Ran { result, .. }: Ran) -> Result<Told, String> {
    let (code, printed) = result?;
    // Indented JSON, or else a last line after any chatter.
    let last_line = printed.trim_end().lines().next_back().unwrap_or_default();
    let told: Told = serde_json::from_str(printed)
        .or_else(|_| serde_json::from_str(last_line))
        .map_err(|error| format!("it exited with code {code} and printed no report ({error})"))?;
    match (told.result, code) {
        (Validity::Valid, 0) | (Validity::Invalid, 0 | 1) | (Validity::Unknown, 0 | 3) => Ok(told),
        (result, _) => Err(format!("it said {result} and exited with code {code}")),
    }
}

fn witnessed(told: ToldViolation, history: &History) -> Result<Violation, String> {
    let ToldViolation { anomaly, explanation: OneOrMore(explanation), operations } = told;
    let find = |named: &Named| {
        let (Named::Id(id) | Named::Whole { op_id: id }) = named;
        history
            .rows()
            .find(|op| op.op_id() == *id)
            .ok_or(format!("its witness, op {id}, is not in the history"))
    };
    let shown: Vec<_> =
        operations.iter().take(MOST_OPERATIONS_SHOWN).map(find).collect::<Result<_, _>>()?;
    if shown.is_empty() || anomaly.trim().is_empty() {
        return Err("a violation lacks its name or its operations".into());
    }
    Ok(Violation { anomaly, explanation, ..Violation::default() }.shown_by(shown))
}
