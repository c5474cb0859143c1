//! What a run showed that none before it did: an exit, a pattern in a log, or a call on a file.

use std::collections::HashSet;

use super::observed_calls::ObservedCalls;
use crate::{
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
    /// Those that the fault's own nodes made.
    pub calls: Vec<Call>,
    /// A node ended by itself, whether or not that is new.
    pub has_exit: bool,
}

impl Seen {
    /// `subject` is what the run's fault was on, since an exit is new for each.
    pub fn note_novelty(
        &mut self,
        run: &JudgedRun,
        facts: &Facts,
        files: &RunFiles,
        subject: &str,
    ) -> Novelty {
        let mut novelty = Novelty::default();
        for (at, node, exit) in facts.exits() {
            if !run.faults.iter().any(|fault| fault.killed(node, at, exit)) {
                novelty.has_exit = true;
                if self.0.insert(format!("{exit} {subject}")) {
                    novelty.signs.push(format!("{node} {exit}"));
                }
            }
        }
        // A run has only some of these, and none if its plan turns observing off.
        let observed =
            [Phase::Steady, Phase::Restart].map(|it| ObservedCalls::load(files, it, facts.nodes()));
        for phase in observed.iter().flatten() {
            let of_targets = phase.calls(|node| run.faults.iter().any(|fault| fault.hits(node)));
            for (key, (call, _)) in phase.calls(|_| true) {
                if self.0.insert(call.subject()) {
                    novelty.signs.push(call.subject());
                    let own = of_targets.contains_key(&key);
                    novelty.calls.extend(own.then_some(Call { phase: Phase::Restart, ..call }));
                }
            }
        }
        let end = facts.end();
        for line in facts.logs.values().flatten().filter(|line| line.at < end) {
            let is_new = self.0.insert(pattern(&line.text));
            novelty.signs.extend(is_new.then(|| format!("logged: {:.160}", line.text)));
        }
        novelty.signs.truncate(SIGNS_KEPT);
        novelty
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
