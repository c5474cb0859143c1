//! Builds, judges and exports histories, and offers them to the fuzzer.

use std::ops::Range;

use landfall_checker::{Consistency, History, Model, Operation, Options, Report, Validity, check};
use serde_json::{Value, json};

use crate::seed;

/// Only a short history makes a useful seed.
const MOST_OPERATIONS: usize = 12;

/// Offers a history to the fuzzer, in Landfall's format and in Jepsen's.
pub fn offered(history: History) -> History {
    if history.len() <= MOST_OPERATIONS && std::env::var_os("LANDFALL_CORPUS").is_some() {
        let (mut lines, mut edn) = (Vec::new(), Vec::new());
        history.operations().for_each(|op| op.write_json_line(&mut lines).unwrap());
        seed::offer(&lines);
        if history.write_edn(&mut edn).is_ok() {
            seed::offer(&edn);
        }
    }
    history
}

/// `LANDFALL_SEEDS` asks for a longer run.
pub fn seeds(count: u64) -> Range<u64> {
    0..std::env::var("LANDFALL_SEEDS").map_or(count, |count| count.parse().unwrap())
}

/// `rule` is a model, and perhaps a level after a space.
pub fn options(rule: &str) -> Options {
    let mut names = rule.split(' ');
    let options = Options::new(names.next().unwrap().parse().unwrap());
    names.fold(options, |options, level| options.consistency(level.parse().unwrap()))
}

pub fn linearizable(model: Model) -> Options {
    Options::new(model).consistency(Consistency::Linearizable)
}

pub fn history(ops: &[Operation]) -> History {
    offered(History::from_operations(ops.iter().cloned()).unwrap())
}

pub fn read(text: &str) -> History {
    History::read(text.as_bytes()).unwrap_or_else(|error| panic!("{error} in\n{text}"))
}

pub fn to_edn(history: &History) -> String {
    let mut edn = Vec::new();
    history.write_edn(&mut edn).unwrap();
    String::from_utf8(edn).unwrap()
}

pub fn exported(text: &str) -> String {
    to_edn(&read(text))
}

pub fn judge(model: Model, ops: &[Operation]) -> Report {
    check(&history(ops), &linearizable(model)).unwrap()
}

pub fn first_witness(report: &Report) -> Vec<u64> {
    report.violations[0].operations.iter().map(|op| op.op_id).collect()
}

/// Operations numbered from 1, each by its own process: `start end type [input [output [node]]]`,
/// parted by `;` or a line end. An end of `?` is a timeout, and an output of `fail` a failure.
pub fn script(text: &str) -> Vec<Operation> {
    let operation = |(line, op_id): (&str, u64)| {
        let words: Vec<_> = line.split_whitespace().chain(["null"; 2]).collect();
        let [input, output] = [3, 4].map(|word| match words[word] {
            "-" | "fail" => Value::Null,
            word => serde_json::from_str(word).unwrap_or(json!(word)),
        });
        Operation {
            op_id,
            process_id: op_id,
            invoke_ts: words[0].parse().unwrap(),
            complete_ts: words[1].parse().ok(),
            op_type: words[2].to_owned(),
            input,
            output,
            timeout_marker: words[1] == "?",
            error: (words[4] == "fail").then(|| "refused".to_owned()),
            node_seen: line.split_whitespace().nth(5).map(String::from),
            ..Operation::default()
        }
    };
    text.split([';', '\n']).filter(|line| !line.trim().is_empty()).zip(1..).map(operation).collect()
}

#[track_caller]
pub fn assert_valid(model: Model, text: &str) {
    let report = judge(model, &script(text));
    assert_eq!(report.result, Validity::Valid, "{report}");
}

#[track_caller]
pub fn assert_finds(model: Model, text: &str, anomaly: &str, witness: &[u64]) {
    let report = judge(model, &script(text));
    assert_eq!(report.anomalies, [anomaly], "{report}");
    assert_eq!(report.result, Validity::Invalid, "{report}");
    assert_eq!(first_witness(&report), witness, "{report}");
}
