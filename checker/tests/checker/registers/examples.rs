//! Small register histories, each with the verdict and witness that it must get.

use landfall_checker::{
    Consistency, History,
    Model::{self, Register},
    Operation, Options, Report, Validity, check,
};
use serde_json::json;

use crate::support::{assert_finds, assert_valid, first_witness, history, judge, script};

fn judge_text(text: &str) -> Report {
    judge(Register, &script(text))
}

fn judge_with(ops: Vec<Operation>, options: Options) -> Report {
    check(&history(&ops), &options).unwrap()
}

const STALE: &str = "
    10 20 write 1 - n1
    30 40 write 2 - n2
    55 60 read  - 1 n1";

#[test]
fn a_stale_read_is_reported_in_words_and_as_a_table() {
    let mut ops = script(STALE);
    ops.iter_mut().for_each(|op| op.key = json!("x"));
    ops[2].fault_epoch = Some("F1".to_owned());
    let report = judge(Register, &ops);
    assert_eq!(report.violations[0].operations, ops);
    assert_eq!(
        report.to_string(),
        r#"invalid: stale-read
register, linearizable: 3 of 3 operations checked, 0 ignored

stale-read on key "x"
  Op 1 on n1 wrote 1, and was acknowledged.
  Op 2 on n2 wrote 2, and was acknowledged.
  Op 3 on n1 during fault F1 read 1.
  Op 2 began 10.0ns after op 1 completed, and op 3 began 15.0ns after op 2 completed.
  So 1 had been replaced before op 3 began, and no operation could have stored it again.

  op  process  node  fault  invoked  completed  call     result
  1   1        n1           10       20         write 1  ok
  2   2        n2           30       40         write 2  ok
  3   3        n1    F1     55       60         read     1

Blind spots:
  Keys are judged one by one, and only by what clients saw."#
    );
}

#[test]
fn a_report_survives_json() {
    let report = judge_text(STALE);
    let json = serde_json::to_value(&report).unwrap();
    let names = [&json["result"], &json["model"], &json["consistency"]];
    assert_eq!(names, ["invalid", "register", "linearizable"]);
    assert_eq!(serde_json::from_value::<Report>(json).unwrap(), report);
}

#[test]
fn models_and_levels_go_by_name() {
    for model in Model::ALL {
        assert_eq!(model.to_string().parse::<Model>().unwrap(), *model);
    }
    assert_eq!("linearizable".parse::<Consistency>().unwrap(), Consistency::Linearizable);
    let error = "registre".parse::<Model>().unwrap_err().to_string();
    assert!(error.starts_with("unknown model `registre`; choose one of: register, cas-register, "));
}

#[test]
fn equal_timestamps_are_concurrent() {
    assert_valid(Register, "10 20 write 1 -; 30 40 write 2 -; 40 50 read - 1");
    assert_valid(Register, "10 20 read - 1; 20 30 write 1 -");
}

#[test]
fn reading_the_initial_value_after_a_write_is_stale() {
    assert_finds(Register, "10 20 write 1 -; 30 40 read - null", "stale-read", &[1, 2]);
}

#[test]
fn an_overwrite_known_only_through_a_read_makes_a_later_read_stale() {
    let text = "
        10 20 write 1 -
        30 ?  write 2 -
        40 50 read  - 2
        60 70 read  - 1";
    assert_finds(Register, text, "stale-read", &[1, 2, 3, 4]);
}

#[test]
fn one_of_two_reads_that_disagree_after_all_writes_is_stale() {
    let text = "
        10 20 write 1 -
        11 21 write 2 -
        30 40 read  - 1
        31 41 read  - 2";
    assert_finds(Register, text, "stale-read", &[1, 2, 3, 4]);
}

#[test]
fn an_unknown_write_takes_effect_late_or_never_but_only_once() {
    let late = "10 ? write 1 -; 20 30 write 1 -; 40 50 write 2 -; 60 70 read - 1";
    assert_valid(Register, late);
    assert_valid(Register, "10 ? write 1 -; 20 30 read - null");
    let twice = format!("{late}; 80 90 write 3 -; 95 99 read - 1");
    assert_finds(Register, &twice, "stale-read", &[1, 3, 4, 5, 6]);
}

#[test]
fn values_that_were_not_stored_are_named_by_cause() {
    assert_finds(Register, "10 20 write 1 -; 30 40 read - 7", "unwritten-value", &[2]);
    assert_finds(Register, "10 20 write 1 fail; 30 40 read - 1", "aborted-read", &[1, 2]);
    assert_finds(Register, "10 20 read - 1; 30 40 write 1 -", "future-read", &[1, 2]);
}

const FORK: &str = "
    110 120 write 5     -
    130 140 cas   [5,6] true
    131 141 cas   [5,7] true";

#[test]
fn two_cas_from_one_value_are_a_lost_update() {
    assert_finds(Register, FORK, "lost-update", &[1, 2, 3]);
}

#[test]
fn stale_reads_do_not_mask_a_lost_update() {
    assert_eq!(judge_text(&format!("{STALE}{FORK}")).anomalies, ["lost-update", "stale-read"]);
}

#[test]
fn a_cas_mismatch_is_checked() {
    let mismatch = "10 20 write 1 -; 30 40 cas [1,2] false";
    assert_finds(Register, mismatch, "non-linearizable", &[1, 2]);
    assert_valid(Register, &format!("{mismatch}; 5 ? write 3 -"));
    assert_valid(Register, &format!("{mismatch}; 5 ? cas [1,3] -"));
    assert_valid(Register, "10 20 write 1 -; 30 40 cas [1,2] fail; 50 60 read - 1");
}

#[test]
fn unknown_writes_explain_only_as_many_mismatches_as_they_number() {
    let text = |mismatches: u64| {
        let timeouts = (0..30).map(|i| format!("{i} ? write {} -\n", 1000 + i));
        let rounds = (1..=mismatches)
            .map(|i| format!("{i}00 {i}10 write {i} -; {i}20 {i}30 cas [{i},0] false\n"));
        timeouts.chain(rounds).collect::<String>()
    };
    assert_valid(Register, &text(30));
    assert_eq!(judge_text(&text(31)).anomalies, ["non-linearizable"]);
}

#[test]
fn a_burst_of_timeouts_during_a_slow_call_is_decided() {
    let timeouts = (100..10_100).map(|i| match i % 2 {
        0 => format!("{i} ? write {i} -\n"),
        _ => format!("{i} ? cas [1,{i}] -\n"),
    });
    let text = timeouts.collect::<String>()
        + "1 2 write 1 -; 3 20000 read - 1; 20010 20020 cas [1,2] false";
    assert_valid(Register, &text);
    assert_eq!(judge_text(&(text + "\n 20030 20040 cas [1,3] true")).result, Validity::Invalid);
}

#[test]
fn keys_are_independent() {
    let mut ops = script(STALE);
    ops[1].key = json!("other");
    assert_eq!(judge(Model::CasRegister, &ops).result, Validity::Valid);
}

#[test]
fn the_widest_gap_comes_first_unless_a_preference_says_otherwise() {
    let text = "
        10  20  write 1 - old
        30  40  write 2 - old
        300 310 read  - 1 follower
        400 410 write 3 - leader
        420 430 read  - 2 isolated";
    assert_eq!(first_witness(&judge_text(text)), [1, 2, 3]);

    let is_preferred =
        |op: &Operation| matches!(op.node_seen.as_deref(), Some("leader" | "isolated"));
    let options = Options::new(Register).prefer(move |op| is_preferred(op).into());
    assert_eq!(first_witness(&judge_with(script(text), options.clone())), [2, 4, 5]);

    // The preferred overwrite is chosen even though an earlier one exists.
    let ops = script(&text.replace("- 2 isolated", "- 1 isolated"));
    assert_eq!(first_witness(&judge_with(ops, options)), [1, 4, 5]);
}

#[test]
fn failures_and_unanswered_reads_are_ignored() {
    let report = judge_text("1 2 write 1 fail; 3 ? read - -; 4 ? write 2 -; 5 6 read - 2");
    assert_eq!((report.recorded, report.checked, report.ignored), (4, 2, 2));
}

#[test]
fn a_search_that_outgrows_its_memory_gives_unknown() {
    // Nothing stores 98, but a search tries many orders of the other cas before it sees that.
    let swaps = (0..36).map(|i| format!("10 90 cas [{},{}] true\n", i / 6, i % 6));
    let text =
        swaps.collect::<String>() + "1 2 write 0 -; 10 90 cas [99,99] true; 10 ? cas [98,99] -";
    let report = judge_with(script(&text), Options::new(Register).memory_limit(30_000));
    assert_eq!(report.result, Validity::Unknown, "{report}");
    assert!(report.reason.unwrap().contains("memory limit"));
}

#[test]
fn operations_that_do_not_fit_a_register_are_malformed() {
    for (line, cause) in [
        ("1 2 append 1 -", "only read, write and cas"),
        ("1 2 cas 1 true", "must be [old, new]"),
        ("1 2 cas [1,2] -", "must be true or false"),
    ] {
        let history = History::from_operations(script(&format!("0 1 read - null\n{line}")));
        let error = check(&history.unwrap(), &Options::new(Register)).unwrap_err();
        assert!(error.to_string().starts_with("line 2: op 2 "), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}
