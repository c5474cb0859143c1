//! Reading and writing histories, well formed and not.

use std::io::{self, BufReader, Read};

use landfall_checker::{Error, History, Model, Operation, Options, check};
use serde_json::{Value, json};

use crate::{seed, support};

fn read(text: &str) -> Vec<Operation> {
    seed::offer(text.as_bytes());
    support::read(text).operations().collect()
}

#[track_caller]
fn assert_malformed(text: &str, expected_line: u64, expected_cause: &str) {
    seed::offer(text.as_bytes());
    match History::read(text.as_bytes()) {
        Err(Error::Malformed { line, cause, .. }) => {
            assert!(cause.contains(expected_cause), "{cause}");
            assert_eq!(line, expected_line, "{cause}");
        }
        other => panic!("expected `{expected_cause}`, got {other:?}"),
    }
}

/// A well-formed line, with some fields replaced.
fn line(op_id: u64, changes: Value) -> String {
    let mut fields = json!({"op_id": op_id, "process_id": 0, "invoke_ts": 5, "complete_ts": 6, "op_type": "read"});
    fields.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    format!("{fields}\n")
}

#[test]
fn a_written_line_has_every_field_and_reads_back() {
    let op = Operation {
        op_id: u64::MAX,
        op_type: "cas".to_owned(),
        key: json!({"shard": [1, -2.5]}),
        input: json!([null, "a\nb"]),
        error: Some("timed out".to_owned()),
        timeout_marker: true,
        node_seen: Some("n1".to_owned()),
        ..Operation::default()
    };
    let mut written = Vec::new();
    op.write_json_line(&mut written).unwrap();
    let written = String::from_utf8(written).unwrap();
    let expected = concat!(
        r#"{"format":1,"op_id":18446744073709551615,"process_id":0,"invoke_ts":0,"#,
        r#""complete_ts":null,"op_type":"cas","key":{"shard":[1,-2.5]},"input":[null,"a\nb"],"#,
        r#""output":null,"error":"timed out","timeout_marker":true,"node_seen":"n1","#,
        "\"fault_epoch\":null}\n"
    );
    assert_eq!(written, expected);
    assert_eq!(read(&written), [op]);
}

#[test]
fn other_recorders_types_are_accepted() {
    let changes =
        json!({"op_id": "7", "invoke_ts": "5", "fault_epoch": 2, "output": 1.0, "x": [{}]});
    let [op] = &read(&line(0, changes))[..] else { panic!("one operation") };
    assert_eq!((op.op_id, op.invoke_ts, op.fault_epoch.as_deref()), (7, 5, Some("2")));
    assert_eq!(op.output, json!(1));
}

#[test]
fn named_ids_are_numbered_and_keep_their_names_in_explanations() {
    let text = line(0, json!({"op_id": "a-1", "process_id": "alice"}))
        + &line(0, json!({"op_id": "b-1", "process_id": "bob", "output": 9}));
    let ids: Vec<_> = read(&text).iter().map(|op| (op.op_id, op.process_id)).collect();
    assert_eq!(ids, [(1, 1), (2, 2)]);
    let report = check(&support::read(&text), &Options::new(Model::Register)).unwrap();
    assert_eq!(report.violations[0].explanation[0], "Op b-1 read 9.");
    assert_malformed(&text.repeat(2), 3, "op a-1 repeats the op_id of line 1");
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (changes, cause) in [
        (json!({"op_id": 1}), "repeats the op_id of line 1"),
        (json!({"complete_ts": null}), "has no complete_ts"),
        (json!({"complete_ts": null, "error": "lost"}), "has no complete_ts"),
        (json!({"complete_ts": 4}), "completes before it is invoked"),
        (json!({"timeout_marker": true, "output": 1}), "both a timeout_marker and an output"),
        (json!({"timeout_marker": "yes"}), "`timeout_marker` must be true or false"),
        (json!({"error": ""}), "empty error"),
        (json!({"error": {}}), "empty error"),
        (json!({"error": []}), "empty error"),
        (json!({"error": 0}), "empty error"),
        (json!({"error": "None"}), "empty error"),
        (json!({"op_type": "write", "error": "Timed out"}), "`timeout_marker` is missing"),
        (json!({"format": 2}), "has format 2"),
        (json!({"invoke_ts": 1.5}), "`invoke_ts` must be a whole number"),
        (json!({"op_type": null}), "`op_type` is missing"),
        (json!({"output": 1e30}), "too large to compare"),
    ] {
        assert_malformed(&format!("{}\n{}", line(1, json!({})), line(2, changes)), 3, cause);
    }
    assert_malformed(&(line(1, json!({})) + "[1]"), 2, "expected a JSON object");
    assert_malformed(&(line(1, json!({})) + "{\"op_id\" 2}"), 2, "bad JSON");
    assert_malformed("time,op\n1,read\n", 1, "unknown format");
}

const EDN: &str = r#"; A comment.
[{:process 0, :type :invoke, :f :write, :value 1, :time 99}
 {:process :nemesis, :type :info, :f :cut, :value {"n1" #{:n2 \}} 1e400 #_gone ##Inf}}
 #jepsen.history.Op{:process 0 :type :ok :f :write :value 1 :at #inst "2020" :why "a \"}"}
 {:process 1, :type :invoke,
  :f :cas, :value [1 2]} ; Another.
 {:process 1, :type :info, :f :cas, :value [1 2]}
 {:process 2, :type :invoke, :f :cas, :value [nil 3]}
 {:process 2, :type :fail, :f :cas, :value [nil 3]}
 {:process 2, :type :invoke, :f :read, :value nil}
 {:process 2, :type :ok, :f :read, :value 2N}]"#;

const JSON: &str = r#"[{"process":0,"type":"invoke","f":"write","value":1,"time":99},
{"process":"nemesis","type":"info","f":"cut"}, {"process":0,"type":"ok","f":"write","value":1},
{"process":1,"type":"invoke",
"f":"cas","value":[1,2]}, {"process":1,"type":"info","f":"cas","value":[1,2]},
{"process":2,"type":"invoke","f":"cas","value":[null,3]},
{"process":2,"type":"fail","f":"cas","value":[null,3]},
{"process":2,"type":"invoke","f":"read"}, {"process":2,"type":"ok","f":"read","value":2}]"#;

const LOG: &str = "INFO  jepsen.core - Worker 0 starting
INFO  jepsen.util - 0\t:invoke\t:write\t1
INFO  jepsen.util - :nemesis\t:info\t:cut\t\"Cut off {n1
INFO  jepsen.util - 0   :ok     :write  1
INFO  jepsen.util - Waiting for n1
INFO [2024-01-01] jepsen worker 1 - jepsen.print 1\t:invoke\t:cas\t[1 2]
INFO  jepsen.util - 1\t:info\t:cas\t:timed-out
INFO\t[jepsen worker 2] jepsen.util: 2\t:invoke\t:cas\t[nil 3]
INFO  jepsen.util - 2\t:fail\t:cas\t[nil 3]
INFO  jepsen.util - 2\t:invoke\t:read\tnil
INFO  jepsen.util - 2\t:ok\t:read\t2";

const COLUMNS: &str = "0\t:invoke\t:write\t1
:nemesis\t:info\t:cut\t\"Cut off {n1
0\t:ok\t:write\t1
1\t:invoke\t:cas\t[1 2]
1\t:info\t:cas\t[1 2]\tindeterminate: no leader
    at some.Client(Client.java:7)
2   :invoke :cas    [nil 3]
2\t:fail\t:cas\t[nil 3]
2\t:invoke\t:read\tnil
2\t:ok\t:read\t2";

#[test]
fn jepsen_formats_give_the_same_operations() {
    let expected = read(
        r#"{"op_id":0,"process_id":0,"invoke_ts":0,"complete_ts":2,"op_type":"write","input":1}
{"op_id":3,"process_id":1,"invoke_ts":3,"timeout_marker":true,"op_type":"cas","input":[1,2]}
{"op_id":5,"process_id":2,"invoke_ts":5,"complete_ts":6,"op_type":"cas","input":[null,3],"error":"fail"}
{"op_id":7,"process_id":2,"invoke_ts":7,"complete_ts":8,"op_type":"read","output":2}"#,
    );
    let bare_edn = EDN.replacen("[{", "{", 1).replace("}]", "}");
    for text in [EDN, &bare_edn, JSON, &JSON[1..JSON.len() - 1], LOG, COLUMNS] {
        assert_eq!(read(text), expected, "{text}");
    }
}

#[test]
fn byte_order_marks_line_ends_and_blank_lines_change_nothing() {
    for text in [&(line(1, json!({})) + &line(2, json!({}))), EDN, JSON, LOG, COLUMNS] {
        assert_eq!(read(&text.replace('\n', "\r")), read(text));
        let padded = format!("\u{feff}\r\n{}\r\n \r\n", text.replace('\n', "\r\n\r\n"));
        assert_eq!(read(&padded), read(text));
    }
    assert_eq!(read("\u{feff} \n"), []);
}

#[test]
fn a_record_may_straddle_the_read_buffer_at_any_byte() {
    const BUFFER_BYTES: usize = 64 << 10;
    for text in [EDN, JSON, LOG] {
        let (first, rest) = text.split_once('\n').unwrap();
        let expected = read(text);
        for shift in first.len()..text.len() {
            let padding = " ".repeat(BUFFER_BYTES - shift);
            assert_eq!(read(&format!("{first}{padding}\n{rest}")), expected);
        }
    }
}

#[test]
fn a_cut_off_history_is_reported() {
    let lines = line(1, json!({})) + &line(2, json!({}));
    assert_malformed(&lines[..lines.len() - 5], 2, "cut off");
    assert_malformed(&LOG[..LOG.len() - 2], 11, "cut off");
    for text in [&EDN[EDN.find('[').unwrap()..], JSON] {
        for length in 1..text.len() {
            let error = History::read(&text.as_bytes()[..length]).unwrap_err();
            assert!(error.to_string().contains("cut off"), "{error}: {}", &text[..length]);
        }
    }
}

#[test]
fn bad_jepsen_histories_are_named_with_their_line() {
    let invoke = "{:process 0 :type :invoke :f :read}\n";
    for (next, cause) in [
        (invoke, "before completing that of line 1"),
        ("{:process 1 :type :ok :f :read}", "did not invoke"),
        ("{:process 0 :type :ok :f :write}", r#"completes "write", but invoked "read""#),
        ("{:process 0 :type :done}", "must be invoke, ok, fail or info"),
        ("{:type :invoke} {:type :ok :process 1}", ":process is missing"),
        ("{:process 0 :value [1}}", "unexpected `}`"),
        ("{:process 0 :type :ok :value 1 :value 2}", "duplicate field `:value`"),
        ("{:process 0 :type :ok :type :fail}", "duplicate field `:type`"),
        ("{:process 0 :type :ok :key 3}", "completes 3, but invoked null"),
        ("{:process 0 :type :ok :landfall {:session 1}}", "unlike that of other events"),
        ("{:process 1 :type :invoke :index 5} {:process 2 :type :invoke :index 1}", "1 follows 5"),
        ("oops ", "expected an EDN map"),
    ] {
        assert_malformed(&format!("{invoke}{next}"), 2, cause);
    }
    assert_malformed(&format!("[{invoke}] {invoke}"), 2, "follows the closing bracket");
}

#[test]
fn independent_tuples_become_keys() {
    let ops = read(
        "{:process 0 :type :invoke :f :cas :value [7 [1 2]]}
         {:process 1 :type :invoke :f :read :value [8 nil]}
         {:process 1 :type :ok :f :read :value [8 3]}",
    );
    let fields: Vec<_> = ops.iter().map(|op| json!([op.key, op.input, op.output])).collect();
    assert_eq!(fields, [json!([7, [1, 2], null]), json!([8, null, 3])]);
    assert_eq!(read("{:process 0 :type :invoke :f :cas :value [1 2]}")[0].key, Value::Null);
}

#[test]
fn nesting_is_limited() {
    let as_json = line(1, json!({"output": "VALUE"})).replace("\"VALUE\"", "VALUE");
    for template in [&as_json, "{:process 0 :type :invoke :f :write :value VALUE}"] {
        let nested = |depth| template.replace("VALUE", &("[".repeat(depth) + &"]".repeat(depth)));
        assert_eq!(read(&nested(64)).len(), 1);
        assert_malformed(&nested(65), 1, "limit of 64 levels");
        assert_malformed(&nested(100_000), 1, "limit of 64 levels");
    }
    assert_malformed(&format!("{{:a {} 1}}", "#_".repeat(100_000)), 1, "limit of 64 levels");
}

#[test]
fn an_endless_record_is_refused() {
    for start in ["{\"op_id\":\"", "[{\"process\":\"", "{:value \"", "INFO "] {
        let error = History::read(BufReader::new(start.as_bytes().chain(io::repeat(b'x'))));
        assert_eq!(error.unwrap_err().to_string(), "line 1: a record exceeds the limit of 16 MiB");
    }
}

#[test]
fn damaged_input_is_read_or_refused_at_one_of_its_lines() {
    let mut rng = fastrand::Rng::with_seed(1);
    for text in [&line(1, json!({"input": [1, "a"]})), EDN, JSON, LOG] {
        for _ in 0..2000 {
            let mut bytes = text.as_bytes().to_vec();
            for _ in 0..rng.usize(1..4) {
                bytes[rng.usize(..text.len())] = *rng.choice(b"[]{}()\"\\#_;:, 0\xff").unwrap();
            }
            if let Err(Error::Malformed { line, .. }) = History::read(&bytes[..]) {
                assert!((1..=text.lines().count() as u64 + 1).contains(&line));
            }
        }
    }
}

#[test]
fn every_kind_of_line_end_counts_one_line_wherever_the_buffer_ends() {
    for end in ["\n", "\r\n", "\r"] {
        for padding in (64 << 10) - 3..(64 << 10) + 1 {
            let text = format!("{}{end}{end}{{\"op_id\":1}}", " ".repeat(padding));
            assert_malformed(&text, 3, "is missing");
        }
    }
}

#[test]
fn nul_bytes_are_refused_wherever_they_are() {
    for text in [&(line(1, json!({})) + &line(2, json!({}))), EDN, JSON, LOG, COLUMNS] {
        for at in 0..=text.len() {
            let (before, after) = text.split_at(at);
            let line = 1 + before.matches('\n').count() as u64;
            assert_malformed(&format!("{before}\0\0\0\0{after}"), line, "NUL bytes");
        }
    }
}

#[test]
fn a_damaged_line_of_columns_is_not_skipped() {
    assert_malformed(&COLUMNS.replace("2\t:ok", "2\tok"), 10, "expected an event");
    assert_malformed("0 :invoke :write 1 2", 1, "text follows the value");
}

#[test]
fn an_unknown_field_that_may_stand_for_a_known_one_is_refused() {
    let first = line(1, json!({"op_type": "write", "input": 1, "latency": 3}));
    for (changes, known) in [
        (json!({"result": 1}), "output"),
        (json!({"output": null, "Ouput": 1}), "output"),
        (json!({"whatever_came_back": 1}), "output"),
        (json!({"op_type": "acquire", "result": false}), "error"),
        (json!({"op_type": "write", "payload": 2}), "input"),
        (json!({"op_type": "inc", "amount": 2}), "input"),
        (json!({"output": 1, "Key": "x"}), "key"),
        (json!({"output": 1, "err": "refused"}), "error"),
        (json!({"output": 1, "success": false}), "error"),
        (json!({"output": 1, "status": 503}), "error"),
        (json!({"op_type": "write", "input": 2, "timeoutMarker": true}), "timeout_marker"),
        (
            json!({"op_type": "write", "input": 2, "error": "x", "status": "timeout"}),
            "timeout_marker",
        ),
    ] {
        let text = first.clone() + &line(2, json!({"output": 1, "latency": 4})) + &line(3, changes);
        assert_malformed(&text, 3, &format!("may stand for `{known}`"));
    }
    let invoke = "{:type :invoke :f :read}\n";
    assert_malformed(&format!("{invoke}{{:type :ok :f :read :got 1}}"), 2, "stand for `value`");
    assert_malformed("{:type :invoke :f :read :client 1}", 1, "stand for `process`");
    assert_malformed(r#"[{"type":"invoke","f":"write","val":1}]"#, 1, "stand for `value`");
}

#[test]
fn other_unknown_fields_are_ignored_and_named() {
    let extras = json!({"latency": 3, "status": "ok", "timeout": 5000, "err": null});
    let mut with_output = extras.clone();
    (with_output["output"], with_output["result"]) = (json!(7), json!("7"));
    let history = support::read(&(line(1, extras) + &line(2, with_output)));
    let report = check(&history, &Options::new(Model::Register)).unwrap();
    assert_eq!(report.anomalies, ["unwritten-value"]);
    assert!(report.blind_spots.last().unwrap().contains(r#""latency""#), "{report}");
}

#[test]
fn text_in_another_encoding_is_refused_as_its_letters_would_all_be_equal() {
    let error = History::read(&b"{:type :invoke :f :write :value \"\xe9\"}"[..]).unwrap_err();
    assert!(error.to_string().contains("not UTF-8"), "{error}");
}
