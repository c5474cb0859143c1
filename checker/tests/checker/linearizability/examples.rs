//! Small histories, each with the verdict and witness that it must get.

use landfall_checker::{Error, Model, Operation, Validity, check};
use serde_json::json;

use crate::support::{assert_finds, assert_valid, history, judge, linearizable, script};

#[test]
fn kv_lost_append() {
    let text = "1 2 put a; 3 4 append b; 5 6 get - a";
    assert_finds(Model::Kv, text, "non-linearizable", &[1, 2, 3]);
    assert_valid(Model::Kv, "1 2 write a; 3 ? append b; 5 6 read - a; 7 8 get - ab");
}

#[test]
fn kv_stale_read_without_appends() {
    assert_finds(Model::Kv, "1 2 put 1; 3 4 put 2; 5 6 get - 1", "stale-read", &[1, 2, 3]);
    assert_valid(Model::Kv, r#"1 2 get - ""; 3 4 get; 5 6 put [1]; 7 8 get - [1]"#);
}

#[test]
fn multi_register_torn_transaction() {
    let text = r#"1 9 txn [["w","x",1],["w","y",1]]; 2 3 txn - [["r","x",1],["r","y",null]]"#;
    assert_finds(Model::MultiRegister, text, "non-linearizable", &[2]);
}

#[test]
fn multi_register_nil_in_a_jepsen_history_matches_anything() {
    let result = |read| {
        let edn = format!(
            "{{:type :invoke :value [[:write :x 1]]}} {{:type :ok :value [[:write :x 1]]}}
             {{:type :invoke :value [[:read :x nil]]}} {{:type :ok :value [[:read :x {read}]]}}"
        );
        let report =
            landfall_checker::check_reader(edn.as_bytes(), &linearizable(Model::MultiRegister));
        report.unwrap().result.to_string()
    };
    assert_eq!(["nil", "1", "0"].map(result), ["unknown", "valid", "invalid"]);
}

#[test]
fn mutex_double_grant() {
    let text = "1 2 acquire; 3 4 release; 5 6 acquire; 7 8 acquire";
    assert_finds(Model::Mutex, text, "double-grant", &[3, 4]);
    assert_valid(Model::Mutex, "1 2 acquire; 3 ? release; 4 5 acquire - false; 7 8 acquire");
}

#[test]
fn lease_double_grant() {
    assert_finds(Model::Lease, "0 5 acquire 50; 40 49 acquire 50", "double-grant", &[1, 2]);
    assert_valid(Model::Lease, "0 5 acquire 50; 40 50 acquire 50");
}

#[test]
fn lease_is_kept_by_a_renewal_but_not_ended_by_a_rivals_timeout() {
    let text = r#"0 1 acquire {"owner":"a","ttl":10}; 8 9 renew {"owner":"a","ttl":10};
                  10 ? acquire 1; 14 15 acquire 10"#;
    assert_finds(Model::Lease, text, "double-grant", &[2, 4]);
}

#[test]
fn counter_read_out_of_bounds() {
    assert_finds(Model::Counter, "1 2 inc; 3 4 add 5; 5 6 read - 1", "read-out-of-bounds", &[3]);
}

#[test]
fn counter_that_runs_backwards_within_its_bounds() {
    let text = "1 ? inc; 2 3 read - 1; 4 5 read - 0";
    assert_finds(Model::Counter, text, "non-linearizable", &[2, 3]);
}

#[test]
fn queue_out_of_order() {
    let text = "1 2 enqueue a; 3 4 enqueue b; 5 6 dequeue - b; 7 8 dequeue - a";
    assert_finds(Model::Queue, text, "out-of-order", &[1, 2, 3, 4]);
}

#[test]
fn queue_lost_enqueue() {
    assert_valid(Model::Queue, "1 2 enqueue a; 3 ? dequeue; 5 6 dequeue");
    let text = "1 2 enqueue a; 3 4 enqueue b; 5 ? dequeue; 7 8 dequeue";
    assert_finds(Model::Queue, text, "lost-enqueue", &[1, 2, 3, 4]);
}

#[test]
fn queue_with_a_retried_enqueue() {
    let retried = "1 ? enqueue a; 3 4 enqueue b; 5 6 enqueue a; 7 8 dequeue - a;";
    assert_valid(Model::Queue, &format!("{retried} 9 10 dequeue - b; 11 12 dequeue - a"));
    let text = format!("{retried} 9 10 dequeue - a; 11 12 dequeue - b");
    assert_eq!(judge(Model::Queue, &script(&text)).result, Validity::Invalid);
}

#[test]
fn queue_false_empty_behind_two_values() {
    let text = "1 2 enqueue a; 3 9 dequeue; 4 5 enqueue b; 6 7 dequeue - a; 10 11 dequeue - b";
    assert_finds(Model::Queue, text, "false-empty", &[1, 2, 3, 4, 5]);
}

#[test]
fn queue_value_that_should_not_come_out() {
    let text = "1 2 enqueue a; 3 4 dequeue - a; 5 6 dequeue - a";
    assert_finds(Model::Queue, text, "duplicate-dequeue", &[1, 2, 3]);
    assert_finds(Model::Queue, "1 2 enqueue a fail; 3 4 dequeue - a", "aborted-read", &[1, 2]);
    assert_finds(Model::Queue, "1 2 dequeue - a; 3 4 enqueue a", "future-read", &[1, 2]);
    assert_finds(Model::Queue, "1 2 dequeue - a", "unwritten-value", &[1]);
}

#[test]
fn log_entry_in_the_wrong_place() {
    assert_finds(Model::Log, "1 2 append 7 0; 3 4 append 8 0", "offset-conflict", &[1, 2]);
    assert_finds(Model::Log, "1 2 append 7; 3 4 read - [7,7]", "duplicate-entry", &[1, 2]);
    assert_finds(Model::Log, "1 2 append 7 1; 3 4 append 8 0", "out-of-order", &[1, 2]);
}

#[test]
fn log_stale_read() {
    let text = "1 2 append 7 0; 3 4 append 8 1; 5 6 read - [7]";
    assert_finds(Model::Log, text, "stale-read", &[2, 3]);
}

#[test]
fn log_lost_append() {
    assert_finds(Model::Log, "1 2 append 7; 3 4 append 8; 5 6 read - [8]", "lost-append", &[1, 3]);
}

#[test]
fn log_offset_gap() {
    assert_valid(Model::Log, "1 ? append 7; 3 4 append 8 1");
    assert_finds(Model::Log, "1 2 append 8 9000000000000000000", "offset-gap", &[1]);
}

#[test]
fn an_operation_that_does_not_fit_is_malformed() {
    for (model, text) in [
        (Model::Kv, "1 2 append a; 3 4 put 1"),
        (Model::MultiRegister, r#"1 2 txn []; 3 4 txn [["r","x",null]]"#),
        (Model::Mutex, "1 2 acquire; 3 4 renew"),
        (Model::Lease, "1 2 acquire 5; 3 4 renew"),
        (Model::Counter, "1 2 inc; 3 4 add 0.5"),
        (Model::Queue, "1 2 dequeue; 3 4 enqueue"),
        (Model::Log, "1 2 append a; 3 4 read -1 []"),
    ] {
        let result = check(&history(&script(text)), &linearizable(model));
        assert!(matches!(result, Err(Error::Malformed { line: 2, .. })), "{model}: {result:?}");
    }
}

#[test]
fn hard_keys_do_not_hide_an_easy_violation() {
    // No subset of these even amounts is odd, which a search learns only by trying them all.
    let adds = (1..=40).map(|bit| format!("1 9 add {};", 1u64 << bit));
    let hard = adds.collect::<String>() + "2 3 read - 1099511627777";
    let keys = [&hard, &hard, "1 ? inc; 2 3 read - 1; 4 5 read - 0"].into_iter().zip(0..);
    let ops = keys.flat_map(|(text, key): (_, u64)| {
        let on_key =
            move |op: Operation| Operation { op_id: op.op_id + 100 * key, key: json!(key), ..op };
        script(text).into_iter().map(on_key)
    });
    let report = judge(Model::Counter, &Vec::from_iter(ops));
    assert_eq!(report.violations[0].key, 2, "{report}");
    assert!(report.blind_spots.iter().any(|spot| spot.contains("cut short")), "{report}");
}
