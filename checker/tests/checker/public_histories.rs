//! Histories from other checkers' test suites, whose verdicts are known.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use landfall_checker::{Error, History, check, check_reader};

use crate::support::{options, to_edn};

#[test]
fn every_history_gets_its_published_verdict_and_keeps_it_through_export() {
    let Some(folder) = std::env::var_os("LANDFALL_HISTORIES").map(PathBuf::from) else {
        // Not `eprintln!`, which the harness hides when a test passes.
        let notice = b"SKIPPED: set LANDFALL_HISTORIES to the folder that holds expected.tsv\n";
        return std::io::stderr().write_all(notice).unwrap();
    };
    let table = fs::read_to_string(folder.join("expected.tsv")).unwrap();
    let rows: Vec<_> = table.lines().skip(1).collect();
    let wrong = rows.iter().filter_map(|row| {
        let mistake = mistake(&folder, row).unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("{row}\n    {mistake}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(!rows.is_empty() && wrong.is_empty(), "of {} rows:\n{wrong}", rows.len());
}

fn mistake(folder: &Path, row: &str) -> Result<Option<String>, Error> {
    let [path, _format, model, level, expected, anomalies] =
        row.split('\t').collect::<Vec<_>>()[..]
    else {
        panic!("bad row: {row}");
    };
    let options = options(format!("{model} {level}").trim_end_matches(" -"));
    let bytes = fs::read(folder.join(path)).unwrap();
    let report = check_reader(&bytes[..], &options)?;
    // Other checkers call a history valid even if no operation succeeded.
    let history = History::read(&bytes[..])?;
    let is_blind = history.operations().all(|op| op.timeout_marker || op.error.is_some());
    let expected = if is_blind { "unknown" } else { expected };
    let is_found = |name: &str| name == "-" || report.anomalies.iter().any(|found| found == name);
    if report.result.to_string() != expected || !anomalies.split(',').all(is_found) {
        return Ok(Some(format!("{} {:?} {:?}", report.result, report.anomalies, report.reason)));
    }

    let again = check(&History::read(to_edn(&history).as_bytes())?, &options)?;
    let differs = again.result != report.result;
    Ok(differs.then(|| format!("after export: {again}")))
}
