//! What an attempt showed that none before it did: an exit, a pattern in a log, or a call on a file.

use std::{collections::HashSet, ops::Range, time::Duration};

use landfall_protocol::Nanos;

use super::observed_calls::ObservedCalls;
use crate::{
    base::text::cut,
    facts::{Facts, Phase},
    judge::{Call, JudgedRun},
    store::RunFiles,
};

/// A line's start says what it is about.
const WORDS_IN_A_PATTERN: usize = 10;
const SIGNS_KEPT: usize = 5;

#[derive(Default)]
pub struct Seen(HashSet<String>);

#[derive(Clone, Default)]
pub struct Novelty {
    /// In words, and only the first few.
    pub signs: Vec<String>,
    /// Each with the most that one node made.
    pub calls: Vec<(Call, u64)>,
    /// A node ended by itself, whether or not that is new.
    pub has_exit: bool,
}

/// When an attempt ran, and what its fault was on, since an exit is new for each.
pub type Window = (Range<Nanos>, String);

impl Seen {
    /// One for each window. What lies in none is only noted as seen.
    pub fn note_novelty(
        &mut self,
        run: &JudgedRun,
        facts: &Facts,
        files: &RunFiles,
        windows: &[Window],
    ) -> Vec<Novelty> {
        let mut all = vec![Novelty::default(); windows.len()];
        let window_of = |at| windows.iter().position(|(span, _)| span.contains(&at));
        for (at, node, exit) in facts.exits() {
            let is_killed = run.faults.iter().any(|fault| fault.killed(node, at, exit));
            let Some(index) = window_of(at).filter(|_| !is_killed) else { continue };
            all[index].has_exit = true;
            if self.0.insert(format!("{exit} {}", windows[index].1)) {
                all[index].signs.push(format!("{node} {exit}"));
            }
        }
        let end = facts.end();
        for line in facts.logs.values().flatten().filter(|line| line.at < end) {
            let is_new = self.0.insert(pattern(&line.text));
            if let Some(index) = window_of(line.at).filter(|_| is_new) {
                all[index].signs.push(format!("logged: {}", cut(&line.text, 160)));
            }
        }
        // Calls are counted over the whole run, so they go to the attempt that was the most novel.
        let mut novel = all.iter_mut().rev().max_by_key(|novelty| novelty.signs.len());
        // A run has only some of these, and none if its plan turns observing off.
        let observed =
            [Phase::Steady, Phase::Restart].map(|it| ObservedCalls::load(files, it, facts.nodes()));
        for phase in observed.iter().flatten() {
            for (call, count) in phase.calls(|_| true, Duration::ZERO).into_values() {
                let is_new = self.0.insert(call.subject());
                if let Some(novelty) = novel.as_mut().filter(|_| is_new) {
                    novelty.signs.insert(0, call.subject());
                    novelty.calls.push((call, count));
                }
            }
        }
        all.iter_mut().for_each(|novelty| novelty.signs.truncate(SIGNS_KEPT));
        all
    }
}

/// Without times, ids, addresses and counts.
fn pattern(line: &str) -> String {
    let words = line.split(|symbol: char| symbol.is_whitespace() || matches!(symbol, '"' | ','));
    let is_fixed = |word: &&str| {
        word.contains(char::is_alphabetic) && !word.contains(|symbol: char| symbol.is_ascii_digit())
    };
    Vec::from_iter(words.filter(is_fixed).take(WORDS_IN_A_PATTERN)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_differ_only_in_what_varies_have_one_pattern() {
        let same = [
            "09:01:02.3 8e9e0 became leader at term 2",
            "10:00:00.0 a41f became leader at term 17",
        ];
        assert_eq!(same.map(pattern), ["became leader at term"; 2]);
        assert_ne!(pattern(r#"{"t":1,"msg":"synced"}"#), pattern(r#"{"t":1,"msg":"failed"}"#));
    }
}
