//! How much of their work a sweep's shards repeat, beside as many whole sweeps with other seeds.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::Value;

use crate::{
    session::items,
    table::{Bound, COUNT, HEADING, PERCENT, Row},
};

const SHARDS: u32 = 4;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, hide = true)]
    landfall: PathBuf,
    /// For each sweep
    #[arg(long, default_value = "30s")]
    budget: String,
    #[arg(long, default_value = "examples/sweep/redis.toml")]
    plan: PathBuf,
    #[arg(long, default_value = "S2")]
    scenario: String,
}

#[derive(Default)]
struct Work {
    /// Each sweep's experiments, added up.
    made: usize,
    distinct: BTreeSet<String>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (mut sharded, mut whole) = (Work::default(), Work::default());
    for number in 1..=SHARDS {
        let seed = format!("--seed={number}");
        sharded.add(experiments(arguments, &[&seed, &format!("--shard={number}/{SHARDS}")])?);
        whole.add(experiments(arguments, &[&seed])?);
    }
    let row = |measure, unit, figure: fn(&Work) -> f64| {
        Row::new(measure, figure(&sharded), unit).beside("Whole sweeps", figure(&whole))
    };
    let rows = [
        row("Experiments", COUNT, |it| it.made as f64),
        row("Distinct experiments", COUNT, |it| it.distinct.len() as f64),
        row("Repeats of another sweep's", PERCENT, Work::repeats).target(Bound::Under(10.0)),
    ];
    println!("{HEADING}");
    rows.iter().for_each(|row| println!("{row}"));
    Ok(())
}

/// The names of the points and sequences that one sweep has tried, and of its observed run.
fn experiments(arguments: &Arguments, options: &[&str]) -> Result<BTreeSet<String>> {
    let Arguments { landfall, budget, plan, scenario } = arguments;
    let (folder, mut command) = (tempfile::tempdir()?, Command::new(landfall));
    command.arg("sweep").arg(plan).args(["--scenario", scenario, "--budget", budget]);
    command.args(options).args(["--jobs=2", "--json", "--out"]).arg(folder.path());
    let report: Value = serde_json::from_slice(&command.stderr(Stdio::inherit()).output()?.stdout)
        .context("a sweep gave no report")?;
    let tried = items(&report["sweep"]["points"]).iter().filter(|it| it["state"] != "untried");
    let all = tried.chain(items(&report["scenarios"]).first());
    let names = BTreeSet::from_iter(all.map(|it| it["name"].to_string()));
    ensure!(names.len() > 1, "a sweep has tried nothing: {}", report["headline"]);
    Ok(names)
}

impl Work {
    fn add(&mut self, experiments: BTreeSet<String>) {
        self.made += experiments.len();
        self.distinct.extend(experiments);
    }

    /// In percent.
    fn repeats(&self) -> f64 {
        100.0 * (self.made - self.distinct.len()) as f64 / self.made as f64
    }
}
