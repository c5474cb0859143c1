//! Histories from other checkers' test suites, whose verdicts are known.

use std::{
    fs::{self, File},
    io::{BufReader, Write},
    path::PathBuf,
};

use landfall_checker::{History, Model, Options, Validity, check};

#[test]
fn every_register_history_gets_its_published_verdict() {
    let Some(folder) = std::env::var_os("LANDFALL_HISTORIES").map(PathBuf::from) else {
        // Not `eprintln!`, which the harness hides when a test passes.
        let notice = b"SKIPPED: set LANDFALL_HISTORIES to the folder that holds expected.tsv\n";
        return std::io::stderr().write_all(notice).unwrap();
    };
    let table = fs::read_to_string(folder.join("expected.tsv")).unwrap();
    let mut judged = 0;
    for row in table.lines().skip(1) {
        let [path, _format, model, consistency, expected, _anomalies] =
            row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("bad row: {row}");
        };
        let Ok(model @ Model::CasRegister) = model.parse::<Model>() else { continue };
        let history = History::read(BufReader::new(File::open(folder.join(path)).unwrap()));
        let history = history.unwrap_or_else(|error| panic!("{path}: {error}"));
        let options = Options::new(model).consistency(consistency.parse().unwrap());
        let report = check(&history, &options).unwrap();
        if history.operations().all(|op| op.timeout_marker || op.error.is_some()) {
            // Other checkers call a history valid in which nothing succeeded. It proves nothing.
            assert_eq!((report.result, expected), (Validity::Unknown, "valid"), "{path}");
        } else {
            assert_eq!(report.result.to_string(), expected, "{path}: {report}");
        }
        judged += 1;
    }
    assert!(judged > 0, "expected.tsv has no row for a known model");
}
