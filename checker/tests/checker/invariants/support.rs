//! Builds and judges small histories.

use landfall_checker::{Error, Operation, Report, check};
use serde_json::Value;

use crate::support::{history, options};

pub fn try_judge(rule: &str, operations: &[Operation]) -> Result<Report, Error> {
    let numbered = operations.iter().zip(1..).map(|(op, op_id)| Operation { op_id, ..op.clone() });
    check(&history(&Vec::from_iter(numbered)), &options(rule))
}

pub fn judge(rule: &str, operations: &[Operation]) -> Report {
    let report = try_judge(rule, operations).unwrap();
    assert!(!report.to_string().contains("unconfirmed"), "{report}\n{}", listing(operations));
    report
}

pub fn listing(operations: &[Operation]) -> String {
    operations.iter().map(|op| serde_json::to_string(op).unwrap() + "\n").collect()
}

/// One operation per line or `;`: `type [input] [-> output] [@node] [#key] [%process] [?|!|&]`.
///
/// Operations run in turn, unless `&` makes two overlap. `?` is a timeout, `!` a failure.
pub fn script(text: &str) -> Vec<Operation> {
    let mut clock = 0;
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        let mut op = Operation { op_type: words.next().unwrap().into(), ..Operation::default() };
        let json = |word: &str| serde_json::from_str(word).unwrap_or_else(|_| Value::from(word));
        clock += 10;
        while let Some(word) = words.next() {
            match word.split_at(1) {
                ("-", ">") => op.output = json(words.next().unwrap()),
                ("@", node) => op.node_seen = Some(node.into()),
                ("#", key) => op.key = json(key),
                ("%", process) => op.process_id = process.parse().unwrap(),
                ("?", _) => op.timeout_marker = true,
                ("!", _) => op.error = Some("refused".into()),
                ("&", _) => clock -= 10,
                _ => op.input = json(word),
            }
        }
        Operation { invoke_ts: clock, complete_ts: (!op.timeout_marker).then_some(clock + 5), ..op }
    };
    text.split([';', '\n']).filter(|line| !line.trim().is_empty()).map(parse).collect()
}
