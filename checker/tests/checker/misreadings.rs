//! Histories that are easy to misread into a wrong verdict.

use landfall_checker::{History, Model, Options, check_reader};
use serde_json::{Value, json};

use crate::support::{exported, options};

/// The result, or the error.
fn judge(model: &str, history: &str) -> String {
    judge_with(model, |options| options, history)
}

fn judge_with(model: &str, adjust: impl Fn(Options) -> Options, history: &str) -> String {
    let checked = check_reader(history.as_bytes(), &adjust(options(model)));
    checked.map_or_else(|error| error.to_string(), |report| report.result.to_string())
}

/// One successful call after another, each as its function, its argument and its result.
fn edn(calls: &[[&str; 3]]) -> String {
    let events = |[f, input, output]: &[&str; 3]| {
        format!(
            "{{:process 0 :type :invoke :f :{f} :value {input}}}\n{{:process 0 :type :ok :f :{f} :value {output}}}\n"
        )
    };
    calls.iter().map(events).collect()
}

/// The same in JSON Lines. A result of `?` is a timeout.
fn lines(calls: &[[&str; 3]]) -> String {
    let line = |(&[op_type, input, output], id): (&[&str; 3], u64)| {
        let end = match output {
            "?" => r#""timeout_marker":true"#.to_owned(),
            _ => format!(r#""complete_ts":{id}5,"output":{output}"#),
        };
        format!(
            "{{\"op_id\":{id},\"process_id\":1,\"invoke_ts\":{id}0,\"op_type\":\"{op_type}\",\"input\":{input},{end}}}\n"
        )
    };
    calls.iter().zip(1..).map(line).collect()
}

#[test]
fn a_dequeue_that_began_after_the_drain_excuses_no_loss() {
    let (enqueue, drain, timeout) =
        (["enqueue", "1", "null"], ["drain", "null", "[]"], ["dequeue", "null", "?"]);
    assert_eq!(judge("queue no-lost-ack", &lines(&[enqueue, timeout, drain])), "valid");
    assert_eq!(judge("queue no-lost-ack", &lines(&[enqueue, drain, timeout])), "invalid");
    assert!(judge("queue", &lines(&[enqueue, drain])).contains("only no-lost-ack"));
}

#[test]
fn a_process_may_have_a_name() {
    let history = edn(&[["write", "1", "1"], ["read", "nil", "2"]]);
    let with_process =
        |name| judge("register", &history.replace(":process 0", &format!(":process {name}")));
    assert_eq!([r#""0""#, "1.0", ":alice"].map(with_process), ["invalid"; 3]);
    let mixed = "{:process :cutter :type :info :f :cut} {:process :a :type :invoke :f :read}
                 {:process 1 :type :invoke :f :read} {:process :b :type :invoke :f :read}";
    let history = History::read(mixed.as_bytes()).unwrap();
    assert_eq!(Vec::from_iter(history.operations().map(|op| op.process_id)), [2, 1, 3]);
}

#[test]
fn transactions_of_different_tuples_share_no_keys() {
    let append = ["txn", "[1 [[:append 1 1]]]", "[1 [[:append 1 1]]]"];
    let read = |tuple| judge("list-append", &edn(&[append, ["txn", tuple, tuple]]));
    assert_eq!(["[2 [[:r 1 nil]]]", "[1 [[:r 1 nil]]]"].map(read), ["valid", "invalid"]);
}

#[test]
fn a_history_that_is_only_partly_tuples_is_malformed() {
    let write = ["write", "[1 5]", "[1 5]"];
    let bare_call = edn(&[write, ["read", "[1 nil]", "[1 5]"], ["read", "nil", "5"]]);
    assert!(
        judge("register", &bare_call).starts_with("line 5: this value is not a [key value] tuple")
    );
    assert!(judge("register", &edn(&[write, ["read", "[1 nil]", "5"]])).starts_with("line 3:"));
}

#[test]
fn a_log_read_of_nil_keeps_its_offset() {
    let read_from = |offset| judge("log", &edn(&[["append", ":a", ":a"], ["read", offset, "nil"]]));
    assert_eq!(["1", "0"].map(read_from), ["valid", "invalid"]);
}

#[test]
fn a_recorders_error_is_not_a_verdict() {
    let refused = lines(&[["write", "1", "false"], ["read", "null", "null"]]);
    assert!(judge("register", &refused).contains("give it an error"));
    let in_words = lines(&[["acquire", "null", "true"], ["acquire", "null", r#""false""#]]);
    assert!(judge("mutex", &in_words).contains("give it an error"));
    assert!(
        judge("register", &lines(&[["write", "null", "null"]]))
            .contains("no operation has an input")
    );
    let reads_only = lines(&[["txn", r#"[["w","x",1],["r","y",null]]"#, r#"[["r","y",0]]"#]]);
    assert!(judge("multi-register", &reads_only).contains("not those of its input"));
}

#[test]
fn export_keeps_a_null_result_and_a_refusal() {
    assert_eq!(judge("register", &exported(&lines(&[["read", "7", "null"]]))), "valid");
    let refused = exported(&lines(&[["acquire", "null", "false"]]));
    assert!(refused.contains(":type :fail"));
    assert_eq!(judge("mutex", &refused), "invalid");
}

#[test]
fn a_history_in_which_nothing_succeeded_is_unknown() {
    let failure = "{:type :invoke :f :write :value 1} {:type :fail :f :write :value 1}";
    let nemesis = "{:process :nemesis :type :info :f :kill}";
    for history in ["", "\n", "[]", nemesis, failure, &lines(&[["write", "1", "?"]])] {
        assert_eq!(judge("register", history), "unknown", "{history}");
    }
    let report = check_reader(failure.as_bytes(), &Options::new(Model::Register)).unwrap();
    assert_eq!(report.reason.unwrap(), "no operation is known to have succeeded");
}

#[test]
fn a_history_in_which_nothing_was_observed_is_unknown() {
    let (write, read) = (r#"[["w","x",1]]"#, r#"[["r","x",null]]"#);
    for (model, change, observation) in [
        ("register", ["write", "1", "null"], ["read", "null", "1"]),
        ("kv", ["append", r#""a""#, "null"], ["get", "null", r#""a""#]),
        ("queue", ["enqueue", "1", "null"], ["dequeue", "null", "1"]),
        ("log", ["append", "7", "null"], ["append", "8", "1"]),
        ("lease", ["release", "null", "true"], ["acquire", "5", "true"]),
        ("multi-register", ["txn", write, write], ["txn", read, r#"[["r","x",1]]"#]),
        ("rw-register", ["txn", write, write], ["txn", read, r#"[["r","x",1]]"#]),
    ] {
        let unanswered = [observation[0], observation[1], "?"];
        let histories = [&[change][..], &[change, unanswered], &[change, observation]];
        let results = histories.map(|calls| judge(model, &lines(calls)));
        assert_eq!(results, ["unknown", "unknown", "valid"], "{model}");
    }
}

#[test]
fn completions_alone_are_judged_only_where_no_time_is_needed() {
    let cycle = "{:type :ok :value [[:append 1 1] [:r 2 [2]]]} {:type :ok :value [[:append 2 2] [:r 1 [1]]]}";
    let late = "{:type :ok :value [[:append 1 1]]} {:type :ok :value [[:r 1 []]]}";
    let in_session = late.replace("{", "{:process 4 ");
    for (history, level, expected) in [
        (cycle, "serializable", "invalid"),
        (late, "serializable", "valid"),
        (late, "strong-session-serializable", "line 1: no event has a :process"),
        (&in_session, "strong-session-serializable", "invalid"),
        (&in_session, "strict-serializable", "line 1: the history lists only completions"),
    ] {
        for history in [history, &exported(history)] {
            let result = judge(&format!("list-append {level}"), history);
            assert!(result.starts_with(expected), "{level}: {result} of {history}");
        }
    }
    assert!(judge("register", "{:type :ok :f :read :value 1}").contains("only completions"));
    let mixed = format!("{late}\n{{:type :invoke :value []}}");
    assert!(judge("list-append serializable", &mixed).contains("did not invoke"));
}

#[test]
fn an_initial_value_takes_the_place_of_null() {
    let read = |value| ["read", "null", value];
    let (zero, write) = (r#""0""#, ["write", r#""1""#, "null"]);
    for model in ["register", "kv", "register no-lost-ack", "kv no-lost-ack"] {
        let judge = |calls: &[_]| judge_with(model, |it| it.initial(json!("0")), &lines(calls));
        assert_eq!(judge(&[read(zero)]), "valid", "{model}");
        assert_eq!(judge(&[read("null")]), "invalid", "{model}");
        assert_eq!(judge(&[write, read(zero)]), "invalid", "{model}");
    }
    let append = ["append", r#""1""#, "null"];
    for model in ["kv", "kv no-lost-ack"] {
        let judge = |initial: &Value, seen| {
            judge_with(model, |it| it.initial(initial.clone()), &lines(&[append, read(seen)]))
        };
        let (text, number) = (json!("0"), json!(0));
        assert_eq!([judge(&text, r#""01""#), judge(&text, r#""1""#)], ["valid", "invalid"]);
        assert!(judge(&number, r#""01""#).contains("must be a string"));
    }
    assert!(judge_with("queue", |it| it.initial(json!(0)), "").contains("only to register"));
    let unsaid = check_reader(lines(&[read("0")]).as_bytes(), &Options::new(Model::Register));
    assert!(unsaid.unwrap().to_string().contains("If it started as 0, say so"));
}

#[test]
fn a_bank_is_held_to_a_given_total_and_may_allow_overdrafts() {
    let reads = |balances| lines(&[["read", "null", balances]; 2]);
    let with_total = |total| judge_with("bank", |it| it.total(total), &reads("[3,4]"));
    assert_eq!([7, 8].map(with_total), ["valid", "invalid"]);
    let overdrawn = |balances| judge_with("bank", |it| it.allow_negative(true), &reads(balances));
    assert_eq!(["[-1,8]", "[null,7]"].map(overdrawn), ["valid", "invalid"]);
    assert_eq!(judge("bank", &reads("[-1,8]")), "invalid");
    assert!(judge_with("ledger", |it| it.total(7), "").contains("only to bank"));
}

#[test]
fn a_deleted_key_stays_empty() {
    let (put, delete) = (["put", r#""a""#, "null"], ["delete", "null", "null"]);
    for model in ["kv", "kv no-lost-ack"] {
        for before in [put, ["append", r#""a""#, "null"]] {
            let get = |seen| judge(model, &lines(&[before, delete, ["get", "null", seen]]));
            assert_eq!(["null", r#""""#, r#""a""#].map(get), ["valid", "valid", "invalid"]);
        }
    }
}

#[test]
fn a_broadcast_is_an_add() {
    for model in ["set", "set-full"] {
        let read = |seen| judge(model, &edn(&[["broadcast", "4", "4"], ["read", "nil", seen]]));
        assert_eq!(["[4]", "[]"].map(read), ["valid", "invalid"]);
    }
}

#[test]
fn jepsen_completions_repeat_their_arguments() {
    let log = [["append", "1", "1"], ["append", "0", "0"], ["read", "nil", "[1 0]"]];
    assert_eq!(judge("log exactly-once", &edn(&log)), "valid");
    assert_eq!(judge("log", &edn(&[["append", "5", "5"], ["read", "nil", "[5]"]])), "valid");
    let queue = [["enqueue", "1", "1"], ["enqueue", "2", "2"], ["drain", "nil", "[2]"]];
    assert_eq!(judge("queue no-lost-ack", &edn(&queue)), "invalid");
    let sets = [["add", "[:a 1]", "[:a 1]"], ["read", "[:a nil]", "[:a #{1}]"]];
    assert_eq!(judge("set", &edn(&sets)), "valid");
}
