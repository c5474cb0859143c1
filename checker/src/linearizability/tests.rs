//! The checker offers only true claims, so mistakes have to be planted.

use foldhash::HashSet;

use super::{
    judge::Judge,
    machine::{Machine, Object, decode_calls},
    verify::{Answer, Case, models},
};
use crate::{
    History,
    budget::{Budget, Meter},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    None,
    Initial,
    Step,
    ReadOnly,
    BearsOn,
    Aged,
    Strands,
    TimeoutsEndAtOnce,
}

/// A lock whose state is whether it is held, and whose action is whether it acquires.
struct Lock(Mistake);

impl Machine for Lock {
    type State = bool;
    type Action = bool;

    fn initial(&self) -> bool {
        self.0 == Mistake::Initial
    }

    fn step(&self, held: &bool, acquires: &bool) -> Option<bool> {
        (held != acquires).then_some(*acquires || self.0 == Mistake::Step)
    }

    fn verifier_finds_order(&self, case: Case) -> Answer {
        models::mutex::has_order(&case)
    }

    fn is_read_only(&self, acquires: &bool) -> bool {
        self.0 == Mistake::ReadOnly && !acquires
    }

    fn bears_on(&self, _: &HashSet<&bool>, _: &bool) -> bool {
        self.0 != Mistake::BearsOn
    }

    fn aged<'a>(&self, acquires: &'a bool, _: u64) -> Option<&'a bool> {
        (self.0 == Mistake::Aged && !acquires).then_some(&true)
    }

    fn blocks(&self, _: &bool, _: &bool, _: &bool) -> bool {
        self.0 == Mistake::Strands
    }
}

#[test]
fn a_mistake_that_fools_the_search_does_not_fool_the_verifier() {
    use Mistake::*;
    // Legal, if the release that timed out takes effect between the last two acquires.
    let (acquire, release) = (["acquire", "", ""], ["release", "", ""]);
    let calls = [&[["release", "", "?"]], &[acquire, release].repeat(10)[..], &[acquire; 2]];
    let history = &History::in_turn(&calls.concat());
    for mistake in [None, Initial, Step, ReadOnly, BearsOn, Aged, Strands, TimeoutsEndAtOnce] {
        let decode = |history, rows: &[u32]| {
            let mut calls = decode_calls(history, rows, |it| Ok(Some(it.name == "acquire")))?;
            if mistake == TimeoutsEndAtOnce {
                calls[0].end = calls[0].start;
            }
            Ok(Object { machine: Lock(mistake), calls })
        };
        let judge = Judge { history, preference: Option::None, budget: &Budget::unlimited() };
        let findings = judge.each_key(decode, &[]).unwrap();
        let is_rejected = findings.undecided.is_some_and(|why| why.contains("verifier rejected"));
        assert!(findings.violations.is_empty(), "{mistake:?}");
        assert_eq!(is_rejected, mistake != None, "{mistake:?}");
    }
}

#[test]
fn a_claim_that_a_timeout_explains_is_rejected_in_every_model() {
    type Verifier = fn(&Case) -> Answer;
    let (ttl, owner) = (r#"{"ttl":99,"owner":1}"#, r#"{"owner":1}"#);
    let (write, read) = (r#"[["w",1,5]]"#, r#"[["r",1,6]]"#);
    let cases: [(Verifier, _); 7] = [
        (
            models::mutex::has_order,
            [["acquire", "", ""], ["release", "", "?"], ["acquire", "", ""]],
        ),
        (models::counter::has_order, [["read", "", "0"], ["inc", "", "?"], ["read", "", "1"]]),
        (
            |case| models::kv::has_order(case),
            [["put", r#""a""#, ""], ["append", r#""b""#, "?"], ["get", "", r#""ab""#]],
        ),
        (
            models::queue::has_order,
            [["enqueue", "1", ""], ["dequeue", "", "?"], ["dequeue", "", ""]],
        ),
        (
            models::log::has_order,
            [["append", "7", "0"], ["append", "8", "?"], ["append", "9", "2"]],
        ),
        (
            models::lease::has_order,
            [["acquire", ttl, ""], ["release", owner, "?"], ["acquire", "99", ""]],
        ),
        (
            models::multi_register::has_order,
            [["txn", write, ""], ["txn", r#"[["w",1,6]]"#, "?"], ["txn", read, read]],
        ),
    ];
    let meter = &Meter::new(Budget::unlimited(), usize::MAX);
    for (has_order, calls) in cases {
        for needs_past in [false, true] {
            let history = &History::in_turn(&calls);
            let among =
                |rows| has_order(&Case { history, meter, rows, core: vec![0, 2], needs_past });
            assert_eq!([vec![0, 2], vec![0, 1, 2]].map(among), [Ok(false), Ok(true)], "{calls:?}");
        }
    }
}
