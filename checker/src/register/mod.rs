//! Linearizability of read, write and cas registers, one per key.

mod call;
mod chains;
mod explain;
mod judge;
mod reads;
mod search;
mod shortage;
mod verify;
mod witness;

pub(crate) use call::Dialect;
use call::{Call, Register};
use explain::STALE_READ;
use judge::Judge;
use search::Effort;

use crate::{
    Error, History,
    budget::{Budget, Limit},
    linearizability::keys::{Round, Undecided, in_parallel, judge_in_rounds},
    options::Preference,
    report::Findings,
};

/// An upper estimate of the working memory for each call of the key being judged, search apart.
const WORKING_BYTES_PER_CALL: usize = 256;

pub(crate) fn check(
    history: &History,
    dialect: Dialect,
    preference: Option<&Preference>,
    budget: &Budget,
) -> Result<Findings, Error> {
    let keys = history.rows_by_key();
    let registers = keys.iter().map(|rows| Register::decode(history, dialect, rows));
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
    match budget.reserve(call_count * size_of::<Call>()) {
        Ok(budget) => judge_keys(history, &registers, preference, &budget, &mut findings),
        Err(limit) => findings.undecided = Some(limit.to_string()),
    }
    Ok(findings)
}

fn judge_keys(
    history: &History,
    registers: &[Register],
    preference: Option<&Preference>,
    budget: &Budget,
    findings: &mut Findings,
) {
    let room = |register: &Register, share: &Budget| {
        share.reserve(register.calls.len() * WORKING_BYTES_PER_CALL)
    };
    let note = |register: &Register, why: Undecided, findings: &mut Findings| {
        why.note(history.values.to_json(history.key[register.calls[0].row as usize]), findings);
    };
    let verdicts = judge_in_rounds(registers, budget, |register, round, share| {
        let judge = Judge { history, register, preference, budget: &room(register, share)? };
        match round {
            Round::WithoutSearch => judge.without_search()?.ok_or(Limit::Effort.into()),
            Round::Search(level) => judge.by_search(Effort::of_round(level)),
            Round::Last => judge.by_search(Effort::FULL),
        }
    });
    let mut with_stale_reads = Vec::new();
    for (register, verdict) in registers.iter().zip(verdicts) {
        let Ok(violations) = verdict.map_err(|why| note(register, why, findings)) else { continue };
        findings.checked += register.calls.len();
        if !violations.is_empty() && violations.iter().all(|(_, v)| v.anomaly == STALE_READ) {
            with_stale_reads.push(register);
        }
        findings.add(violations);
    }
    let verdicts = in_parallel(&with_stale_reads, budget, |register, share| {
        Judge { history, register, preference, budget: &room(register, share)? }.apart_from_reads()
    });
    for (register, verdict) in with_stale_reads.into_iter().zip(verdicts) {
        match verdict {
            Ok(violations) => findings.add(violations),
            Err(why) => note(register, why, findings),
        }
    }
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
