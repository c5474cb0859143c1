//! Compiles a glob into a table that a kernel program can step through.

use globset::Glob;
use landfall_agent_common::files::Automaton;
use regex_automata::{
    Anchored, MatchKind,
    dfa::{Automaton as _, StartKind, dense},
    nfa::thompson,
    util::{start, syntax},
};

const MAX_BYTES: Option<usize> = Some(1 << 20);

/// `None` for a glob with more states than the table has.
pub fn compile(glob: &Glob) -> Option<Box<Automaton>> {
    let config = dense::Config::new().start_kind(StartKind::Anchored).match_kind(MatchKind::All);
    let dfa = dense::Builder::new()
        .configure(config.dfa_size_limit(MAX_BYTES).determinize_size_limit(MAX_BYTES))
        .syntax(syntax::Config::new().utf8(false).dot_matches_new_line(true))
        .thompson(thompson::Config::new().utf8(false))
        .build(glob.regex())
        .ok()?;
    let mut table = Box::new(Automaton { next: [[0; _]; _], accepts: [0; _] });
    let mut states = vec![dfa.start_state(&start::Config::new().anchored(Anchored::Yes)).ok()?];
    let mut index = 0;
    while let Some(&state) = states.get(index) {
        table.accepts[index] = dfa.is_match_state(dfa.next_eoi_state(state)).into();
        for byte in 0..=u8::MAX {
            let next = dfa.next_state(state, byte);
            let position = states.iter().position(|known| *known == next).unwrap_or_else(|| {
                states.push(next);
                states.len() - 1
            });
            table.next[index][usize::from(byte)] = position.try_into().ok()?;
        }
        index += 1;
    }
    Some(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_accepts_what_the_glob_does() {
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        let pieces = ["/", "a", "wal", ".wal", "0", "\n", "é"];
        for pattern in ["*.wal", "wal/*", "/a/**/?.wal", "{a,wal}/[0-9]*", "/é*", "[!a]"] {
            let glob = landfall_protocol::glob(pattern).unwrap();
            let (table, matcher) = (compile(&glob).unwrap(), glob.compile_matcher());
            for _ in 0..3_000 {
                let length = random.usize(1..7);
                let path = String::from_iter((0..length).map(|_| random.choice(pieces).unwrap()));
                let path = format!("/{path}");
                let end =
                    path.bytes().fold(0, |state, byte| table.next[state][byte as usize].into());
                assert_eq!(
                    table.accepts[end] != 0,
                    matcher.is_match(&path),
                    "{pattern} on {path:?}"
                );
                accepted += u32::from(table.accepts[end]);
            }
        }
        assert!(accepted > 500);
    }

    #[test]
    fn a_glob_that_needs_too_many_states_is_left_to_the_tracer() {
        assert!(compile(&landfall_protocol::glob("*a????????????").unwrap()).is_none());
    }
}
