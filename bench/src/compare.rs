//! Runs Landfall and a peer in turn on each case, and prints their medians as a Markdown table.

use std::{
    env,
    fs::{self, File},
    io::BufWriter,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use clap::Args;

use crate::{
    cases::{self, Case},
    lists,
    measure::{Measurement, measure},
    register,
};

#[derive(Args)]
pub struct Arguments {
    #[arg(long, hide = true)]
    landfall: PathBuf,
    #[arg(long, hide = true)]
    adya: PathBuf,
    /// Only the cases whose name holds this text
    filter: Option<String>,
    /// Runs of each program. A program that gives no answer is not run again
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// CPU seconds after which a program is stopped
    #[arg(long, default_value_t = 20)]
    limit: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// Fails if Landfall gives a verdict that is known to be wrong, or that the peer contradicts.
pub fn run(arguments: &Arguments) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let mut all_right = true;
    println!(
        "| History | Verdict | Landfall | Peer | CPU ratio | Memory ratio |\n|---|---|---|---|---|---|"
    );
    for case in cases::all() {
        if !case.to_string().contains(arguments.filter.as_deref().unwrap_or_default()) {
            continue;
        }
        let files = inputs(&case, arguments.seed, scratch.path())?;
        if files.is_empty() {
            println!("| {case} | SKIPPED: set LANDFALL_HISTORIES | | | | |");
            continue;
        }
        let [ours, theirs] = run_both(&case, &files, arguments)?;
        let contradicts = |other: Option<bool>| ours.valid.zip(other).is_some_and(|(a, b)| a != b);
        let is_wrong = contradicts(case.is_valid()) || contradicts(theirs.valid);
        all_right &= !is_wrong;
        let verdict = match ours.valid {
            _ if is_wrong => "DISPUTED",
            None => "unknown",
            Some(true) => "valid",
            Some(false) => "invalid",
        };
        // A peer that was stopped would have needed more.
        let bound = if theirs.valid.is_none() { "over " } else { "" };
        let ratio = |ratio: f64| {
            if ours.valid.is_some() { format!("{bound}{ratio:.1}×") } else { String::new() }
        };
        let cpu = ratio(theirs.cpu.div_duration_f64(ours.cpu));
        let memory = ratio(theirs.peak_bytes as f64 / ours.peak_bytes as f64);
        println!("| {case} | {verdict} | {} | {} | {cpu} | {memory} |", cost(ours), cost(theirs));
    }
    ensure!(all_right, "a verdict is disputed");
    Ok(())
}

fn inputs(case: &Case, seed: u64, scratch: &Path) -> Result<Vec<PathBuf>> {
    let path = scratch.join("history.edn");
    let file = || File::create(&path).map(BufWriter::new);
    match *case {
        Case::Register(shape) => register::generate(shape, seed, file()?)?,
        Case::Lists(shape) => lists::generate(shape, seed, file()?)?,
        Case::EtcdLogs => {
            let Some(folder) = env::var_os("LANDFALL_HISTORIES") else { return Ok(Vec::new()) };
            let logs = fs::read_dir(Path::new(&folder).join("porcupine/jepsen"))?;
            return logs.map(|entry| Ok(entry?.path())).collect();
        }
    }
    Ok(vec![path])
}

fn run_both(case: &Case, files: &[PathBuf], arguments: &Arguments) -> Result<[Measurement; 2]> {
    let is_lists = matches!(case, Case::Lists(_));
    let mut ours = Command::new(&arguments.landfall);
    ours.args(["check", "--model", if is_lists { "list-append" } else { "cas-register" }]);
    let mut theirs =
        Command::new(if is_lists { arguments.adya.clone() } else { env::current_exe()? });
    theirs.arg(if is_lists { "check" } else { "porcupine" });
    let mut programs = [ours, theirs].map(|mut command| {
        command.args(files);
        (command, Vec::<Measurement>::new())
    });
    for _ in 0..arguments.rounds {
        for (command, runs) in &mut programs {
            if runs.iter().all(|run| run.valid.is_some()) {
                runs.push(measure(command, arguments.limit)?);
            }
        }
    }
    Ok(programs.map(|(_, mut runs)| {
        runs.sort_by_key(|run| run.cpu);
        runs[runs.len() / 2]
    }))
}

fn cost(run: Measurement) -> String {
    let (seconds, megabytes) = (run.cpu.as_secs_f64(), run.peak_bytes as f64 / 1e6);
    let places = match seconds {
        ..0.1 => 3,
        ..10.0 => 2,
        _ => 0,
    };
    let outcome = if run.valid.is_none() { "no answer in " } else { "" };
    format!("{outcome}{seconds:.places$} s, {megabytes:.0} MB")
}
