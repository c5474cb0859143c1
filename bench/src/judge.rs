//! The peak memory of a whole run, beside that of `landfall check` on the history that it recorded.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::Value;

use crate::{
    measure::{Measurement, measure},
    table::{self, Bound, MEGABYTES, Row},
};

/// Each model with the level that it is checked at.
const CASES: [(&str, &str); 3] =
    [("register", "linearizable"), ("set", "no-lost-ack"), ("list-append", "strict-serializable")];
const CPU_SECONDS: u64 = 1_200;
/// Operations a second, which the clients can keep up. So the duration decides the history's size.
const RATE: f64 = 50_000.0;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, hide = true)]
    landfall: PathBuf,
    /// How many each run is to record
    #[arg(long, default_value_t = 3_000_000)]
    operations: u64,
    /// Only these
    models: Vec<String>,
}

pub fn run(Arguments { landfall, operations, models }: &Arguments) -> Result<()> {
    let names = CASES.map(|(model, _)| model);
    ensure!(models.iter().all(|it| names.contains(&&**it)), "choose from {}", names.join(", "));
    println!("{}", table::HEADING);
    for (model, level) in CASES {
        if !models.is_empty() && !models.iter().any(|wanted| wanted == model) {
            continue;
        }
        let folder = tempfile::tempdir()?;
        let out = folder.path().join("out");
        let (ran, recorded) = record(landfall, &out, (model, level), *operations as f64 / RATE)?;
        let mut check = Command::new(landfall);
        check.args(["check", "--model", model]).arg(out.join("artifacts/S1/run-1/history.jsonl"));
        let checked = measure(&mut check, CPU_SECONDS)?;
        ensure!(checked.valid == Some(true), "`check` did not find the {model} history valid");
        let [ran, checked] = [ran, checked].map(|it| it.peak_bytes as f64 / 1e6);
        let name = format!("Peak memory of a run with {recorded} operations on a {model}");
        let row = Row::new(name, ran, MEGABYTES).beside("`check`", checked);
        println!("{}", row.ratio_target(Bound::AtMost(1.5)));
    }
    Ok(())
}

/// Also gives the number of operations.
fn record(
    landfall: &Path,
    out: &Path,
    (model, level): (&str, &str),
    seconds: f64,
) -> Result<(Measurement, u64)> {
    let (plan, milliseconds) = (out.with_extension("toml"), (seconds * 1e3).ceil());
    let text = format!(
        r#"
format = 1
cluster = {{ nodes = 1, start = ["sleep", "1h"], observe = false }}
claim = [{{ id = "C1", category = "safety", text = "None." }}]
[[scenario]]
id = "S1"
name = "judge"
falsifies = ["C1"]
workload = {{ driver = "model", model = "{model}", clients = 4, rate = {RATE} }}
checkers = ["{level}"]
oracle = [{{ kind = "slo", p50 = "500ms" }}]
budget.smoke = {{ duration = "{milliseconds}ms" }}
"#
    );
    fs::write(&plan, text)?;
    let mut command = Command::new(landfall);
    let ran = measure(command.arg("run").arg(&plan).arg("--out").arg(out), CPU_SECONDS)?;
    let report = fs::read(out.join("findings/report.json")).context("the run left no report")?;
    let report: Value = serde_json::from_slice(&report)?;
    let check = &report["scenarios"][0]["runs"][0]["checks"][0];
    ensure!(check["result"] == "valid", "the run did not find the {model} history valid: {check}");
    Ok((ran, check["recorded"].as_u64().context("the report has no count")?))
}
