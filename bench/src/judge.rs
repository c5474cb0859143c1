//! The peak memory of a whole run, beside that of `landfall check` on the history that it recorded.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::{
    measure::{Measurement, measure},
    session::Session,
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
    /// How many operations each run is to record
    #[arg(long, default_value_t = 3_000_000)]
    operations: u64,
    /// Only these models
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
        let session = Session::new("S1")?;
        let (ran, recorded) = record(landfall, &session, (model, level), *operations)?;
        let mut check = Command::new(landfall);
        check.args(["check", "--model", model]).arg(session.artifact("history.jsonl"));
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
    session: &Session,
    (model, level): (&str, &str),
    operations: u64,
) -> Result<(Measurement, u64)> {
    let milliseconds = (operations as f64 / RATE * 1e3).ceil();
    let cluster = r#"nodes = 1, start = ["sleep", "1h"], observe = false"#;
    let keys = format!(
        r#"
        workload = {{ driver = "model", model = "{model}", clients = 4, rate = {RATE} }}
        checkers = ["{level}"]
        oracle = [{{ kind = "slo", p50 = "500ms" }}]
        budget.smoke = {{ duration = "{milliseconds}ms" }}
        "#
    );
    let ran = measure(&mut session.command_for(landfall, cluster, &keys)?, CPU_SECONDS)?;
    let check = &session.report()?["runs"][0]["checks"][0];
    ensure!(check["result"] == "valid", "the run did not find the {model} history valid: {check}");
    Ok((ran, check["recorded"].as_u64().context("the report has no count")?))
}
