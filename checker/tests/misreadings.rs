//! Histories that are easy to misread into a wrong verdict.

use landfall_checker::{History, Model, Options, check_reader};

/// The result, or the error.
fn judge(model: &str, history: &str) -> String {
    let (model, level) = model.split_once(' ').map_or((model, None), |(a, b)| (a, Some(b)));
    let mut options = Options::new(model.parse().unwrap());
    if let Some(level) = level {
        options = options.consistency(level.parse().unwrap());
    }
    let checked = check_reader(history.as_bytes(), &options);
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

fn exported(history: &str) -> String {
    let mut edn = Vec::new();
    History::read(history.as_bytes()).unwrap().write_edn(&mut edn).unwrap();
    String::from_utf8(edn).unwrap()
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
fn skipped_processes_do_not_make_a_history_valid() {
    let history = edn(&[["write", "1", "1"], ["read", "nil", "2"]]);
    let with_process =
        |name| judge("register", &history.replace(":process 0", &format!(":process {name}")));
    assert_eq!([r#""0""#, "1.0", ":alice"].map(with_process), ["invalid", "invalid", "unknown"]);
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
fn a_recorders_slip_is_not_a_verdict() {
    let refused = lines(&[["write", "1", "false"], ["read", "null", "null"]]);
    assert!(judge("register", &refused).contains("give it an error"));
    let misnamed = lines(&[["write", "1", "null"]]).replace("input", "value");
    assert!(judge("register", &misnamed).contains("no operation has an input"));
    let reads_only = lines(&[["txn", r#"[["w","x",1],["r","y",null]]"#, r#"[["r","y",0]]"#]]);
    assert!(judge("multi-register", &reads_only).contains("not those of its input"));
}

#[test]
fn export_keeps_a_null_result_and_a_refusal() {
    assert_eq!(judge("register", &exported(&lines(&[["read", "7", "null"]]))), "valid");
    assert!(exported(&lines(&[["acquire", "null", "false"]])).contains(":type :fail"));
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
        ("counter", ["add", "1", "null"], ["read", "null", "1"]),
        ("counter linearizable", ["add", "1", "null"], ["read", "null", "1"]),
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
