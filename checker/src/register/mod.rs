//! Linearizability of read, write and cas registers, one per key.

mod call;
mod chains;
mod explain;
mod judge;
mod reads;
mod search;
mod verify;
mod witness;

use call::{Call, Register};
use explain::STALE_READ;
use judge::{Judge, Undecided};
use search::Effort;

use crate::{Error, History, budget::Budget, options::Preference, report::Findings};

/// An upper estimate of the working memory for each call of the key being judged, search apart.
const WORKING_BYTES_PER_CALL: usize = 256;

pub(crate) fn check(
    history: &History,
    preference: Option<&Preference>,
    budget: &Budget,
) -> Result<Findings, Error> {
    let keys = history.rows_by_key();
    let registers = keys.iter().map(|rows| Register::decode(history, rows));
    let mut registers = registers.collect::<Result<Vec<_>, _>>()?;
    let call_count: usize = registers.iter().map(|register| register.calls.len()).sum();
    let mut findings = Findings {
        ignored: history.len() - call_count,
        blind_spots: blind_spots(&registers),
        ..Findings::default()
    };
    if !registers.iter().flat_map(|register| &register.calls).any(|call| call.required) {
        return Ok(findings);
    }
    registers.retain(|register| !register.calls.is_empty());
    let largest = registers.iter().map(|register| register.calls.len()).max().unwrap_or(0);
    match budget.reserve(call_count * size_of::<Call>() + largest * WORKING_BYTES_PER_CALL) {
        Ok(budget) => {
            let judge = |register| Judge { history, register, preference, budget: &budget };
            judge_keys(registers.iter().map(judge), &mut findings);
        }
        Err(limit) => findings.undecided = Some(limit.to_string()),
    }
    Ok(findings)
}

/// Works in rounds of rising cost, so that a hard key cannot hide an easy violation on another.
fn judge_keys<'a>(judges: impl Iterator<Item = Judge<'a>>, findings: &mut Findings) {
    let mut with_stale_reads = Vec::new();
    let mut record = |judge: Judge<'a>, verdict: judge::Verdict, findings: &mut Findings| {
        let Ok(violations) = verdict.map_err(|why| note(&judge, &why, findings)) else { return };
        findings.checked += judge.register.calls.len();
        if !violations.is_empty() && violations.iter().all(|(_, v)| v.anomaly == STALE_READ) {
            with_stale_reads.push(judge);
        }
        findings.add(violations);
    };

    let mut hard = Vec::new();
    for judge in judges {
        match judge.without_search().transpose() {
            Some(verdict) => record(judge, verdict, findings),
            None => hard.push(judge),
        }
    }
    for judge in hard {
        let effort = if findings.violations.is_empty() { Effort::Full } else { Effort::Modest };
        record(judge, judge.by_search(effort), findings);
    }
    for judge in with_stale_reads {
        match judge.apart_from_reads() {
            Ok(violations) => findings.add(violations),
            Err(why) => note(&judge, &why, findings),
        }
    }
}

fn note(judge: &Judge, why: &Undecided, findings: &mut Findings) {
    findings.undecided.get_or_insert_with(|| match judge.key() {
        serde_json::Value::Null => why.to_string(),
        key => format!("{why}, on key {key}"),
    });
}

fn blind_spots(registers: &[Register]) -> Vec<String> {
    let mut spots = vec!["Keys are judged one by one, and only by what clients saw.".to_owned()];
    let calls = registers.iter().flat_map(|register| &register.calls);
    let unknown = calls.filter(|call| !call.required).count();
    if unknown > 0 {
        spots.push(format!(
            "Writes and cas of unknown outcome ({unknown}) may have taken effect at any later \
             time, or never."
        ));
    }
    let count = |test: fn(&Register) -> bool| registers.iter().filter(|r| test(r)).count();
    let repeating = count(|register| !register.has_unique_values());
    if repeating > 0 {
        spots.push(format!(
            "Values repeat on {repeating} of {} keys, where a stale read can pass for a fresh one.",
            registers.len()
        ));
    }
    let unread = count(|register| !register.is_observed());
    if unread > 0 {
        spots.push(format!(
            "No read or cas was answered on {unread} of {} keys, where a lost write cannot show.",
            registers.len()
        ));
    }
    spots
}
