//! Each anomaly, beside the legal histories that come closest to it.

use landfall_checker::{Error, Validity};

use super::support::{judge, script, try_judge};

/// `expected` is `valid`, `unknown` or the anomalies.
#[track_caller]
fn expect(rule: &str, text: &str, expected: &str) {
    let report = judge(rule, &script(text));
    let found = match report.result {
        Validity::Invalid => report.anomalies.join(" "),
        result => result.to_string(),
    };
    assert_eq!(found, expected, "{report}");
}

#[test]
fn lost_write_in_a_set() {
    expect("set", "add 1; add 2; read -> [2]", "lost-write");
    expect("set", "add 1; read -> []; read -> [1]", "valid");
    expect("set", "add 1; add 2 ?; add 3 ?; add 4 !; read -> [3,1]", "valid");
    expect("set", "add 1; read -> [1]; read -> [] &", "lost-write");
}

#[test]
fn a_watcher_is_told_of_each_write_once_and_in_order() {
    let watched = |watches: &str, expected| {
        expect("watch", &format!("write 7 -> 0; write 8 -> 1; write 9 -> 2; {watches}"), expected);
    };
    watched("watch 0 -> [7]; watch 1 -> []; watch 1 -> [8]; watch -> [7,8,9]", "valid");
    watched("watch 0 -> [7]; watch 1 -> [9]", "watch-gap");
    watched("watch 0 -> [8,7]", "watch-gap");
    watched("watch 0 -> [7,8]; watch 2 -> [8,9]", "watch-went-back");
    watched("watch 0 -> [7,8,9,6]", "unwritten-value");
    watched("watch 0 -> []", "unknown");
    expect("watch", "write 7 ?; write 8 -> 1; watch 0 -> [7,8]", "valid");
    expect("watch", "write 7 ?; write 8 -> 1; watch 0 -> [8]", "watch-gap");
    expect("watch", "write 7 ?; write 8 ?; watch 0 -> [7]; watch 0 -> [8]", "divergent-order");
    expect("watch", "write 7 -> 0; write 7 -> 1; watch 0 -> [7,7]", "valid");
    expect("watch no-lost-ack", "write 7 -> 0; write 8 -> 1; watch -> [7]", "lost-write");
    expect("watch no-lost-ack", "write 7 -> 0; watch 0 -> []", "unknown");
}

#[test]
fn unwritten_values() {
    expect("set", "add 1; read -> [1,2]", "unwritten-value");
    expect("set", "add 1 !; read -> [1]", "aborted-read");
    expect("set", "read -> [1]; add 1; read -> [1]", "future-read");
    expect("set", "add 1 !; add 1; read -> [1]", "valid");
    expect("queue no-lost-ack", "dequeue -> 1", "unwritten-value");
    expect("register no-lost-ack", "write 1; write 2 !; read -> 2", "aborted-read");
}

#[test]
fn nothing_to_go_on_is_unknown() {
    expect("set", "add 1; read -> [1]; add 2", "unknown");
    expect("set", "add 1 #a; add 1 #b; read -> [1] #a", "unknown");
    expect("set", "add 1 ?; read ?", "unknown");
    expect("set-full", "read -> []; add 1", "unknown");
    expect("bank", "read -> [1,2]", "unknown");
    expect("ledger", "credit [1,5]; balance ?", "unknown");
    expect("kv no-lost-ack", "put a; get -> a &", "unknown");
    expect("queue no-lost-ack", "enqueue 1; enqueue 2; dequeue -> 1", "unknown");
    expect("log no-lost-ack", "append a; append b; read 1 -> [\"b\"]", "unknown");
    expect("log prefix-order", "append 1; read -> [1]", "unknown");
    expect("session", "write a -> 1 %1; read -> 0 %2", "unknown");
    expect("kv replica-reconciliation", "put a; get -> a @n1; get -> b", "unknown");
    expect("membership", r#"join n2; view -> ["n1","n2"] @n1"#, "unknown");
    expect("long-fork", r#"read -> [["r",0,1],["r",1,null]]"#, "unknown");
}

#[test]
fn set_full_tells_lost_from_stale() {
    expect("set-full", "add 1 ?; read -> [1]; read -> []", "lost-write");
    expect("set-full", "add 1; read -> [1]; read -> [] &", "unknown");
    expect("set-full", "add 1; read -> [1,1]", "duplicate");
    let report = judge("set-full", &script("add 1; read -> []; read -> [1]; add 2"));
    assert_eq!(report.result, Validity::Valid);
    assert_eq!(
        report.blind_spots[1..],
        [
            "Elements that were added too late for any read to need them: 1.",
            "Elements that a read missed and a later one held: 1."
        ]
    );
}

#[test]
fn money_that_appears_or_vanishes() {
    let after = |read: &str| format!(r#"read -> {{"a":5,"b":5}}; transfer; read -> {read}"#);
    expect("bank", &after(r#"{"b":10,"a":0}"#), "valid");
    expect("bank", &after(r#"{"a":4,"b":5}"#), "wrong-total");
    expect("bank", &after(r#"{"a":-1,"b":11}"#), "negative-balance");
    expect("bank", &after(r#"{"a":null,"b":10}"#), "nil-balance");
    expect("bank", &after(r#"{"a":5,"c":5}"#), "wrong-accounts");
    expect("bank", "read -> [5,5]; read -> [6,5]", "wrong-total");
}

#[test]
fn long_fork() {
    let writes = r#"write 1 #x; txn [["w","y",1]];"#;
    let only_x = r#"read -> [["r","x",1],["r","y",null]];"#;
    let only_y = r#"read -> [["r","y",1],["r","x",null]];"#;
    expect("long-fork", &[writes, only_x, only_y].concat(), "long-fork");
    expect("long-fork", &[writes, only_x, only_x].concat(), "valid");
    expect("long-fork", &["write 2 #x;", only_x, only_x].concat(), "unwritten-value");
}

#[test]
fn counter_out_of_bounds() {
    expect("counter", "inc; add 2; read -> 2", "counter-too-low");
    expect("counter", "add 5; add -2; read -> 5", "counter-too-high");
    expect("counter", "add 5; add -2 ?; add 1 !; read -> 3", "valid");
    expect("counter", "add 9223372036854775807; inc; read -> 0", "counter-too-low");
    let unread = judge("counter", &script("inc; inc"));
    assert_eq!(unread.result, Validity::Valid);
    assert!(unread.blind_spots.iter().any(|spot| spot.contains("never read")));
}

#[test]
fn duplicate_payment() {
    let retried = r#"credit {"id":"a","amount":5} ?; credit {"id":"a","amount":5};"#;
    expect("ledger", &format!("{retried} balance -> 10"), "duplicate");
    expect("ledger", &format!("{retried} balance -> 0; balance -> 5"), "valid");
    expect("ledger", &format!("{retried} balance -> 0"), "lost-write");
    expect("ledger", "credit [1,9]; debit [2,4]; debit [2,4]; balance -> 1", "duplicate");
    expect("ledger", "credit [1,5]; credit [2,5]; balance -> 10", "valid");
    expect("ledger", "credit [1,5]; credit [2,100] ?; balance -> 12", "wrong-balance");
    expect("ledger", &format!("{retried} credit [2,100] ?; balance -> 10"), "duplicate");
}

#[test]
fn lost_write_in_a_register() {
    let rule = "cas-register no-lost-ack";
    expect(rule, "write 1; write 2; read -> 1", "lost-write");
    expect(rule, "write 1; read", "lost-write");
    expect(rule, "write 1; write 2 &; read -> 1", "valid");
    expect(rule, "write 1 ?; write 2; read -> 1", "valid");
    expect(rule, "write 1; cas [5,2] -> false; read -> 1", "valid");
    expect(rule, "write 1 ?; cas [1,2] -> true; read -> 1", "lost-write");
}

#[test]
fn lost_append_to_a_string() {
    let rule = "kv no-lost-ack";
    expect(rule, "append a; append b; append c; get -> ac", "lost-write");
    expect(rule, "append a; put x; append b; get -> xb", "valid");
    expect(rule, "put ab; append b; get -> ab", "lost-write");
    expect(rule, "put a; append b; put a; get -> ab", "lost-write");
    expect(rule, "append a; get -> xa", "unwritten-value");
    expect(rule, "append a; put x; get -> a", "lost-write");
    expect(rule, "put a; put \"\"; get", "valid");
}

#[test]
fn lost_message() {
    let rule = "queue no-lost-ack";
    expect(rule, "enqueue 1; enqueue 2; dequeue -> 2; dequeue", "lost-write");
    expect(rule, "enqueue 1; enqueue 2; dequeue ?; drain -> [2]", "valid");
    expect(rule, "enqueue 1; enqueue 2; dequeue ?; drain -> []", "lost-write");
    expect(rule, "enqueue 1; drain ?; dequeue", "unknown");
    expect(rule, "enqueue 1; dequeue; dequeue -> 1; dequeue -> 1", "valid");
    expect("log no-lost-ack", "append 7 -> 0; append 8; read -> [8]", "lost-write");
    expect("log no-lost-ack", "append 7; append 8; read -> [7]; read 1 -> [8]", "valid");
}

#[test]
fn a_gap_in_a_log_loses_only_what_was_acknowledged_there() {
    let gaps = "append 6 ?; append 7 ?; append 8 -> 2; read -> [null,null,8]";
    for level in ["no-lost-ack", "exactly-once", "prefix-order"] {
        expect(&format!("log {level}"), gaps, "valid");
    }
    expect("log no-lost-ack", "append 7 -> 0; append 8 -> 1; read -> [null,8]", "lost-write");
}

#[test]
fn duplicate_message() {
    expect("queue exactly-once", "enqueue 1 ?; enqueue 1; drain -> [1,1]", "duplicate");
    expect("queue exactly-once", "enqueue 1; enqueue 1; drain -> [1]", "valid");
    expect("log exactly-once", "append 7 ?; append 7; read -> [7,7]", "duplicate");
    expect("log exactly-once", "append 7 -> 0; append 7 -> 1", "duplicate");
    expect("log exactly-once", "append 7; read -> [7]; append 8; read 1 -> [8]", "valid");
}

#[test]
fn divergent_order() {
    let rule = "log prefix-order";
    expect(rule, "append 7; append 8; read -> [7,8]; read -> [8]", "divergent-order");
    expect(rule, "append 7; append 8; read -> [7,8]; read 1 -> [8]; read -> [7]", "valid");
    expect(rule, "append 7 -> 0; append 8; read -> [8,7]", "divergent-order");
}

#[test]
fn session_falls_back() {
    expect("session", "write a -> 2; read -> 1", "missed-own-write");
    expect("session", r#"read -> ["a",2]; read -> {"version":1}"#, "non-monotonic-read");
    expect("session", "write a -> 2; write b -> 1", "non-monotonic-write");
    expect("session", "read -> 2; write b -> 1", "write-behind-read");
    expect("session read-your-writes", "write a -> 1; read -> 3; read -> 2", "valid");
    expect("session monotonic-reads", "write a -> 9; read; read -> 2", "valid");
    expect("session", "write a -> 2; read -> 2; read -> 1 %2; read -> 1 #other", "valid");
}

#[test]
fn divergent_replicas() {
    let rule = "register replica-reconciliation";
    expect(rule, "write 1; write 2; read -> 2 @a; read -> 1 @b", "divergent-replicas");
    expect(rule, "write 1; write 2; read -> 1 @b; read -> 2 @a; read -> 2 @b", "valid");
    let round = "read -> 1 @a; read -> 2 @b;";
    expect(rule, &format!("write 1; write 2 ?; {round}"), "unknown");
    expect(rule, &format!("write 1; write 2 ?; {round} {round}"), "divergent-replicas");
}

#[test]
fn wrong_views() {
    let (two, three) = (r#"["a","b"]"#, r#"["b","c","a"]"#);
    let expect = |changes: &str, a: &str, b: &str, expected| {
        expect("membership", &format!("{changes}; view -> {a} @a; view -> {b} @b"), expected);
    };
    expect("join c", three, three, "valid");
    expect("join @c", three, two, "missing-member");
    expect("join c; leave c", three, three, "ghost-member");
    expect(&format!("join c; leave c; view -> {three} @c"), two, two, "valid");
    expect("", three, two, "divergent-views");
    expect("join c ?", two, three, "unknown");
    expect("join c ?", three, two, "divergent-views");
}

#[test]
fn a_witness_reads_as_sentences() {
    let report = judge("set", &script("add 1 @n1; add 2; add 3 !; read ?; read -> [2] @n2"));
    assert_eq!((report.checked, report.ignored), (3, 2));
    assert_eq!(
        report.violations[0].explanation,
        [
            "Op 1 on n1 called add 1, and was acknowledged.",
            "Op 5 on n2 began after that, and did not see 1.",
            "No later read saw it either, so it was lost."
        ]
    );
    assert_eq!(Vec::from_iter(report.violations[0].operations.iter().map(|op| op.op_id)), [1, 5]);
}

#[test]
fn an_operation_that_does_not_fit_is_malformed_at_its_line() {
    for (rule, text) in [
        ("set", "add 1; remove 1"),
        ("set", "add 1; read -> 1"),
        ("counter", "inc; add 0.5"),
        ("bank", "transfer; read -> [0.5]"),
        ("ledger", "credit [1,5]; credit 5"),
        ("ledger", "credit [1,5]; credit [1,6]"),
        ("long-fork", "write 1 #x; write 2 #x"),
        ("queue exactly-once", "dequeue; enqueue"),
        ("log prefix-order", "append a; read -1 -> []"),
        ("kv no-lost-ack", "append a; put 1"),
        ("register no-lost-ack", "write 1; cas [1,2]"),
        ("session", "read; write a"),
        ("membership", "join a; leave"),
    ] {
        let result = try_judge(rule, &script(text));
        assert!(matches!(result, Err(Error::Malformed { line: 2, .. })), "{text}: {result:?}");
    }
}

#[test]
fn a_balance_with_too_many_possible_sums_is_not_taken_on_trust() {
    // Every amount is even, so the balance is wrong, though within its bounds.
    let credits: String = (1..25).map(|id| format!("credit [{id},{}] ?;", 1 << id)).collect();
    expect("ledger", &format!("{credits} balance -> 101"), "unknown");
}
