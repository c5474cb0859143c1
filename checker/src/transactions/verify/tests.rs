//! The verifier must reject whatever the search might wrongly claim.

use strum::VariantArray;

use super::Verifier;
use crate::{
    Consistency, History,
    history::ValueId,
    transactions::{
        claim::{Flaw, FoundFlaw, Kind, Lemma, Step, Txn},
        infer::Sources,
        level::Level,
    },
};

/// Transactions that run in turn, each in its own process, on key 0.
fn with_verifier(txns: &[(&str, &str)], level: Consistency, test: impl Fn(Verifier, ValueId)) {
    let events = txns.iter().enumerate().flat_map(|(process, (outcome, steps))| {
        ["invoke", outcome]
            .map(|kind| format!("{{:process {process} :type :{kind} :value [{steps}]}}"))
    });
    let history = History::read(events.collect::<String>().as_bytes()).unwrap();
    let key = ValueId::of_small(0).unwrap();
    let mut sources = Sources::default();
    sources.longest_readers.insert(key, txns.len() as Txn - 1);
    let (level, has_lists) = (Level::of(level).unwrap(), txns[0].1.contains("append"));
    test(Verifier { history: &history, level, has_lists, sources: &sources }, key);
}

#[test]
fn nothing_is_confirmed_of_a_serial_history() {
    use Kind::*;
    let lists = ["[:append 0 1] [:append 0 2]", "[:r 0 [1 2]] [:append 0 3]", "[:r 0 [1 2 3]]"];
    let registers = ["[:w 0 1] [:w 0 2]", "[:r 0 2] [:w 0 3]", "[:r 0 3]"];
    let kinds = [WriteWrite, WriteRead, ReadWrite, Relay, Process, RealTime];

    for txns in [lists, registers].map(|txns| txns.map(|steps| ("ok", steps))) {
        with_verifier(&txns, Consistency::StrictSerializable, |verifier, key| {
            for (a, b) in (0..3).flat_map(|a| (0..3).map(move |b| (a, b))) {
                for &flaw in Flaw::VARIANTS {
                    let found = FoundFlaw { flaw, key, reader: a, other: b };
                    assert!(verifier.confirm_flaw(found).is_none(), "{found:?}");
                }
                for (there, back) in kinds.into_iter().flat_map(|k| kinds.map(|other| (k, other))) {
                    let step = |from, to, kind| Step { from, to, kind, key, supposing: None };
                    let proof = [Lemma::Cycle(vec![step(a, b, there), step(b, a, back)])];
                    assert!(verifier.confirm_proof(&proof).is_none(), "{proof:?}");
                }
            }
        });
    }
}

#[test]
fn a_proof_needs_every_case_committed_writers_and_a_level_that_forbids_it() {
    let confirms = |outcome, level, lemmas: &[usize], expected: bool| {
        let txns = [("ok", "[:w 0 1]"), (outcome, "[:w 0 2]"), ("ok", "[:r 0 1]")];
        with_verifier(&txns, level, |verifier, key| {
            let step = |from, to, kind, supposing| Step { from, to, kind, key, supposing };
            let case = |supposed: Step| {
                Lemma::Cycle(vec![supposed, step(supposed.to, supposed.from, Kind::RealTime, None)])
            };
            let all = [
                case(step(2, 1, Kind::ReadWrite, Some(0))),
                case(step(1, 0, Kind::WriteWrite, Some(1))),
                Lemma::EitherOrder { key, writers: [0, 1], cases: [0, 1] },
            ];
            let proof: Vec<_> = lemmas.iter().map(|&index| all[index].clone()).collect();
            assert_eq!(verifier.confirm_proof(&proof).is_some(), expected, "{proof:?}");
        });
    };
    let strict = Consistency::StrictSerializable;
    confirms("ok", strict, &[0, 1, 2], true);
    confirms("ok", strict, &[0, 1], false);
    confirms("ok", strict, &[0, 0, 2], false);
    confirms("ok", Consistency::Serializable, &[0, 1, 2], false);
    confirms("fail", strict, &[0, 1, 2], false);
    confirms("info", strict, &[0, 1, 2], false);
}
