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

pub(super) use call::Dialect;
use call::{Call, Register};
use explain::STALE_READ;
use judge::RegisterJudge;
use search::Effort;

use super::{
    judge::{Judge, KEY_BY_KEY, WORKING_BYTES_PER_CALL},
    keys::{Round, Undecided, in_parallel, judge_in_rounds},
};
use crate::{
    Error,
    budget::{Budget, Limit},
    report::Findings,
};

pub(super) fn check(judge: Judge, dialect: Dialect) -> Result<Findings, Error> {
    let Judge { history, preference, budget } = judge;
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
    let budget = &match budget.reserve(call_count * size_of::<Call>()) {
        Ok(budget) => budget,
        Err(limit) => return Ok(Findings { undecided: Some(limit.to_string()), ..findings }),
    };
    let room = |register: &Register, share: &Budget| {
        share.reserve(register.calls.len() * WORKING_BYTES_PER_CALL)
    };
    let note = |register: &Register, why: Undecided, findings: &mut Findings| {
        findings.leave_undecided(why, history, history.key[register.calls[0].row as usize]);
    };
    let verdicts = judge_in_rounds(&registers, budget, |register, round, share| {
        let judge =
            RegisterJudge { history, register, preference, budget: &room(register, share)? };
        match round {
            Round::WithoutSearch => judge.without_search()?.ok_or(Limit::Effort.into()),
            Round::Search(level) => judge.by_search(Effort::of_round(level)),
            Round::Last => judge.by_search(Effort::FULL),
        }
    });
    let mut with_stale_reads = Vec::new();
    for (register, verdict) in registers.iter().zip(verdicts) {
        let verdict = verdict.map_err(|why| note(register, why, &mut findings));
        let Ok(violations) = verdict else { continue };
        findings.checked += register.calls.len();
        if !violations.is_empty() && violations.iter().all(|(_, v)| v.anomaly == STALE_READ) {
            with_stale_reads.push(register);
        }
        findings.add(violations);
    }
    let verdicts = in_parallel(&with_stale_reads, budget, |register, share| {
        let budget = &room(register, share)?;
        RegisterJudge { history, register, preference, budget }.apart_from_reads()
    });
    for (register, verdict) in with_stale_reads.into_iter().zip(verdicts) {
        match verdict {
            Ok(violations) => findings.add(violations),
            Err(why) => note(register, why, &mut findings),
        }
    }
    Ok(findings)
}

fn blind_spots(registers: &[Register]) -> Vec<String> {
    let mut spots = vec![KEY_BY_KEY.to_owned()];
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
