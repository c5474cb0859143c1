//! One small history for each anomaly and each rule of the input.

use landfall_checker::{
    Consistency::{self, *},
    Error, History,
    Model::{self, ListAppend, RwRegister},
    Options, Report, Validity, check,
};

use crate::support::{offered, read};

/// Runs each `(process, outcome, steps)` in turn, with no overlap. Ops are 0, 2, 4 and so on.
fn in_turn(txns: &[(u32, &str, &str)]) -> History {
    let events = txns.iter().flat_map(|&(process, outcome, steps)| {
        ["invoke", outcome]
            .map(|kind| format!("{{:process {process} :type :{kind} :value [{steps}]}}\n"))
    });
    offered(read(&events.collect::<String>()))
}

/// Each succeeds in a process of its own.
pub fn committed(txns: &[&str]) -> History {
    in_turn(&Vec::from_iter(txns.iter().zip(0..).map(|(&steps, process)| (process, "ok", steps))))
}

fn judge(history: &History, model: Model, level: Consistency) -> Report {
    check(history, &Options::new(model).consistency(level)).unwrap()
}

#[track_caller]
fn assert_finds(history: &History, model: Model, level: Consistency, anomalies: &[&str]) {
    let report = judge(history, model, level);
    assert_eq!(report.anomalies, anomalies, "{report}");
    assert_ne!(report.result, Validity::Unknown, "{report}");
}

#[test]
fn g0_names_the_read_that_shows_the_order() {
    let history = committed(&[
        "[:append :x 1] [:append :y 1]",
        "[:append :x 2] [:append :y 2]",
        "[:r :x [1 2]] [:r :y [2]]",
    ]);
    let report = judge(&history, ListAppend, ReadUncommitted);
    assert_eq!(report.anomalies, ["G0"]);
    assert_eq!(report.violations[0].operations.len(), 3);
    let text = report.to_string();
    assert!(text.contains("op 4 read key \"x\" as [1,2], with 1 before 2"), "{text}");
    assert!(text.contains("op 4 read key \"y\" as [2], with 2 but not yet 1"), "{text}");
}

#[test]
fn g1a_and_g1b_are_dirty_reads() {
    let aborted = in_turn(&[(0, "fail", "[:append :x 1]"), (1, "ok", "[:r :x [1]]")]);
    assert_finds(&aborted, ListAppend, ReadCommitted, &["G1a"]);
    assert_finds(&aborted, ListAppend, ReadUncommitted, &[]);
    let intermediate = committed(&["[:w :x 1] [:w :x 2]", "[:r :x 1]"]);
    assert_finds(&intermediate, RwRegister, ReadCommitted, &["G1b"]);
    assert_finds(&intermediate, RwRegister, ReadUncommitted, &[]);
}

#[test]
fn a_failed_write_may_be_retried() {
    let history =
        in_turn(&[(0, "fail", "[:w :x 1]"), (0, "ok", "[:w :x 1]"), (1, "ok", "[:r :x 1]")]);
    let report = judge(&history, RwRegister, StrictSerializable);
    assert_eq!((report.result, report.checked, report.ignored), (Validity::Valid, 2, 1));
}

#[test]
fn g1c_is_a_circle_of_reads() {
    let history = committed(&["[:w :x 1] [:r :y 1]", "[:w :y 1] [:r :x 1]"]);
    assert_finds(&history, RwRegister, ReadCommitted, &["G1c"]);
}

#[test]
fn g_single_shows_that_an_unanswered_transaction_committed() {
    let history = in_turn(&[
        (0, "info", "[:append :x 1] [:append :y 1]"),
        (1, "ok", "[:r :x [1]] [:r :y []]"),
    ]);
    assert_finds(&history, ListAppend, ReadCommitted, &[]);
    let report = judge(&history, ListAppend, SnapshotIsolation);
    assert_eq!(report.anomalies, ["G-single-item"]);
    assert!(report.to_string().contains("Op 0 got no answer, but committed"), "{report}");
}

#[test]
fn g_nonadjacent_is_a_long_fork() {
    let history =
        committed(&["[:w :x 1]", "[:w :y 1]", "[:r :x 1] [:r :y nil]", "[:r :x nil] [:r :y 1]"]);
    assert_finds(&history, RwRegister, SnapshotIsolation, &["G-nonadjacent-item"]);
}

#[test]
fn g2_item_is_allowed_under_snapshots() {
    let history = committed(&["[:r :x []] [:append :y 1]", "[:r :y []] [:append :x 1]"]);
    assert_finds(&history, ListAppend, SnapshotIsolation, &[]);
    assert_finds(&history, ListAppend, RepeatableRead, &["G2-item"]);
}

#[test]
fn unread_appends_must_not_overlap_under_snapshots() {
    let history = committed(&[
        "[:r :x []] [:append :y 1] [:append :z 1]",
        "[:r :y []] [:append :x 1] [:append :z 2]",
    ]);
    assert_finds(&history, ListAppend, SnapshotIsolation, &["G-single-item"]);
}

#[test]
fn a_stale_read_needs_a_process_or_the_clock() {
    let own = in_turn(&[(0, "ok", "[:append :x 1]"), (0, "ok", "[:r :x nil]")]);
    assert_finds(&own, ListAppend, Serializable, &[]);
    assert_finds(&own, ListAppend, StrongSessionSnapshotIsolation, &["G-single-item-process"]);
    let other = committed(&["[:append :x 1]", "[:r :x nil]"]);
    assert_finds(&other, ListAppend, StrongSessionSerializable, &[]);
    assert_finds(&other, ListAppend, StrictSerializable, &["G-single-item-realtime"]);
}

#[test]
fn a_stale_register_is_refuted_in_both_orders_of_its_writes() {
    let history = committed(&["[:w :x 1]", "[:w :x 2]", "[:r :x 1]"]);
    assert_finds(&history, RwRegister, Serializable, &[]);
    let report = judge(&history, RwRegister, StrictSerializable);
    assert_eq!(report.anomalies, ["G-single-item-realtime"]);
    let text = report.to_string();
    assert!(text.contains("Suppose that op 0 wrote key \"x\" before op 2."), "{text}");
    assert!(text.contains("Suppose that op 2 wrote key \"x\" before op 0."), "{text}");
}

#[test]
fn lost_update() {
    let history = committed(&["[:w :x 0]", "[:r :x 0] [:w :x 1]", "[:r :x 0] [:w :x 2]"]);
    assert_finds(&history, RwRegister, ReadCommitted, &[]);
    assert_finds(&history, RwRegister, SnapshotIsolation, &["lost-update"]);
}

#[test]
fn impossible_reads() {
    let finds =
        |txns: &[&str], level, name| assert_finds(&committed(txns), ListAppend, level, &[name]);
    finds(&["[:append :x 1] [:r :x []]"], Serializable, "internal");
    finds(&["[:r :x [1]] [:append :x 1]"], ReadCommitted, "future-read");
    finds(&["[:r :x [1]]"], ReadUncommitted, "unwritten-value");
    finds(&["[:append :x 1]", "[:r :x [1 1]]"], ReadUncommitted, "duplicate-elements");
    let forked = ["[:append :x 1]", "[:append :x 2]", "[:r :x [1]]", "[:r :x [2]]"];
    finds(&forked, ReadCommitted, "incompatible-order");
    finds(&["[:append :x 1] [:append :x 2]", "[:r :x [2]]"], ReadCommitted, "incompatible-order");
}

#[test]
fn a_very_long_cycle_is_found_and_cut_short() {
    let mut txns: Vec<String> = (0..30_000).map(|key| format!("[:append {key} 1]")).collect();
    txns.push("[:r 0 []]".to_owned());
    let history = committed(&Vec::from_iter(txns.iter().map(String::as_str)));
    let report = judge(&history, ListAppend, StrictSerializable);
    assert_eq!(report.anomalies, ["G-single-item-realtime"]);
    assert_eq!(report.violations[0].operations.len(), 2);
}

#[test]
fn a_transaction_may_lag_under_snapshots_but_not_behind_its_process() {
    let history =
        in_turn(&[(0, "ok", "[:w :x 1]"), (0, "ok", "[:w :x 2]"), (0, "ok", "[:r :x 1]")]);
    assert_finds(&history, RwRegister, SnapshotIsolation, &[]);
    assert_finds(&history, RwRegister, StrongSessionSnapshotIsolation, &["G-single-item-process"]);
}

#[test]
fn malformed_transactions_name_their_line() {
    let first = r#"{"op_id":1,"process_id":1,"invoke_ts":1,"complete_ts":5,"op_type":"txn","input":[["append","x",1]]}"#;
    for (fields, expected) in [
        (r#""input":7"#, "not a transaction"),
        (r#""input":[["w","x",2]]"#, "has the step"),
        (r#""input":[["append","x",1]]"#, "must be unique"),
        (r#""input":[["r","x"]]"#, "no output"),
        (r#""input":[["r","x"]],"output":[["r","x",1]]"#, "not a list"),
        (r#""input":[["r","x"]],"output":[["r","y",[]]]"#, "not those of its input"),
        (r#""input":[["r","x"]],"output":[["r","x",[]]]"#, "overlaps op 1"),
    ] {
        let second = r#""op_id":2,"process_id":1,"invoke_ts":3,"complete_ts":9,"op_type":"txn""#;
        let history = History::read(format!("{first}\n{{{second},{fields}}}").as_bytes()).unwrap();
        let result =
            check(&history, &Options::new(ListAppend).consistency(StrongSessionSerializable));
        let Err(Error::Malformed { line: 2, cause, .. }) = result else { panic!("{result:?}") };
        assert!(cause.contains(expected), "{cause}");
    }
    let result = check(&committed(&["[:w :x nil]"]), &Options::new(RwRegister));
    assert!(matches!(result, Err(Error::Malformed { line: 1, .. })), "{result:?}");
}
