//! Runs every scenario of the example plans a few times, and counts the runs that went as planned.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::Value;

use crate::{
    rounds::median,
    session::{Session, anomalies, items},
};

#[derive(Args)]
pub struct Arguments {
    #[arg(long, hide = true)]
    landfall: PathBuf,
    /// How often each scenario is run
    #[arg(long, default_value_t = 5)]
    runs: u64,
    /// How many scenarios run at once
    #[arg(long, default_value_t = 1)]
    jobs: usize,
    /// Folders of examples/, or single scenarios such as redis:S3
    #[arg(default_values = ["etcd", "redis", "postgres", "nats"])]
    systems: Vec<String>,
}

/// One run with a new seed.
struct Sample {
    name: String,
    is_control: bool,
    is_as_planned: bool,
    anomalies: Vec<String>,
    /// From the start of the run to its end, when it is judged.
    seconds: f64,
    /// What `no-lost-ack` counted.
    lost: Option<f64>,
}

/// Fails if a scenario that should pass did not, or a control was never met.
pub fn run(arguments: &Arguments) -> Result<()> {
    let mut scenarios = Vec::new();
    for wanted in &arguments.systems {
        let (system, only) = wanted.split_once(':').unwrap_or((wanted, ""));
        let plan = PathBuf::from(format!("examples/{system}/plan.toml"));
        let listed = Command::new(&arguments.landfall)
            .args(["plan", "check", "--json"])
            .arg(&plan)
            .output()?;
        let listed: Value = serde_json::from_slice(&listed.stdout)?;
        let ids = listed["scenarios"].as_array().with_context(|| listed.to_string())?;
        let ids = ids.iter().filter_map(Value::as_str).filter(|id| only.is_empty() || *id == only);
        scenarios.extend(ids.map(|id| (system, plan.clone(), id.to_owned())));
    }
    let (queue, rows) = (Mutex::new(scenarios.iter().enumerate()), Mutex::new(Vec::new()));
    let work = || -> Result<()> {
        let next = || queue.lock().expect("no holder panics").next();
        while let Some((position, (system, plan, id))) = next() {
            let samples =
                (1..=arguments.runs).map(|seed| sample(&arguments.landfall, plan, id, seed));
            let row = row(system, id, &samples.collect::<Result<Vec<_>>>()?);
            eprintln!("{}", row.0);
            rows.lock().expect("no holder panics").push((position, row));
        }
        Ok(())
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..arguments.jobs.max(1)).map(|_| scope.spawn(work)));
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })?;
    let mut rows = rows.into_inner().expect("no holder panics");
    rows.sort();
    println!(
        "| System | Scenario | Found | Runs | Time | Writes lost |\n|---|---|---|---|---|---|"
    );
    rows.iter().for_each(|(_, (row, _))| println!("{row}"));
    ensure!(rows.iter().all(|(_, (_, holds))| *holds), "a scenario did not go as planned");
    Ok(())
}

fn sample(landfall: &Path, plan: &Path, id: &str, seed: u64) -> Result<Sample> {
    let session = Session::new(id)?;
    session.run_once(landfall, plan, seed)?;
    let scenario = session.report()?;
    let run = &scenario["runs"][0];
    let anomalies = anomalies(run);
    let (control, summary) =
        (&scenario["control"], run["checks"][0]["summary"].as_str().unwrap_or_default());
    let is_as_planned = match control["expected"]["verdict"].as_str() {
        None => scenario["verdict"] == "PASS-smoke",
        Some("FAIL-reproducible") => {
            let is_proven = items(&run["faults"]).iter().all(|fault| fault["proven"] == true);
            is_proven && !anomalies.is_empty() && items(&control["unexpected"]).is_empty()
        }
        Some(_) => control["met"] == true,
    };
    let sample = Sample {
        name: scenario["name"].as_str().unwrap_or_default().replace('_', " "),
        is_control: !control.is_null(),
        is_as_planned,
        anomalies,
        seconds: session.seconds()?,
        lost: summary
            .split_once(" of ")
            .filter(|_| summary.contains(" lost"))
            .and_then(|it| it.0.parse().ok()),
    };
    if !is_as_planned {
        let folder = session.folder.keep();
        eprintln!("{id} did not go as planned, see {}: {}", folder.display(), scenario["reason"]);
    }
    Ok(sample)
}

fn row(system: &str, id: &str, samples: &[Sample]) -> (String, bool) {
    let Sample { name, is_control, .. } = &samples[0];
    let found = BTreeSet::from_iter(samples.iter().flat_map(|it| &it.anomalies));
    let found = Vec::from_iter(found.iter().map(|name| format!("`{name}`")));
    let found = if found.is_empty() { "Nothing".into() } else { found.join(", ") };
    let (planned, runs) = (samples.iter().filter(|it| it.is_as_planned).count(), samples.len());
    let seconds = median(samples.iter().map(|it| it.seconds));
    let mut lost = Vec::from_iter(samples.iter().filter_map(|it| it.lost));
    lost.sort_by(f64::total_cmp);
    let lost = match lost.first().zip(lost.last()) {
        Some((least, most)) if least < most => format!("{least} to {most}"),
        only => only.map(|(count, _)| count.to_string()).unwrap_or_default(),
    };
    let row = format!(
        "| {system} | {id} {name} | {found} | {planned} of {runs} | {seconds:.0} s | {lost} |"
    );
    (row, planned == runs || (*is_control && planned > 0))
}
