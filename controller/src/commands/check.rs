//! `landfall check`

use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use landfall_checker::{Consistency, History, Model, Options, Report, Validity, check};
use serde_json::json;

use crate::{
    Output,
    outcome::{Outcome, note, print},
    plan::parse_duration,
};

const READ_BUFFER: usize = 256 * 1024;

#[derive(Args)]
pub struct Arguments {
    /// History files, or - for stdin. The format is detected
    #[arg(required = true, value_name = "HISTORY")]
    histories: Vec<PathBuf>,
    /// What the operations act on, such as register
    #[arg(long)]
    model: Model,
    /// The level to judge at [default: the model's strongest]
    #[arg(long)]
    consistency: Option<Consistency>,
    /// Answer "unknown" after this long per file, such as 30s
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    time_limit: Option<Duration>,
    /// Answer "unknown" rather than use more memory than this, such as 2GB
    #[arg(long, value_parser = |text: &str| parse_size::parse_size(text), value_name = "BYTES")]
    memory_limit: Option<u64>,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<Outcome> {
    let mut options = Options::new(arguments.model);
    if let Some(consistency) = arguments.consistency {
        options = options.consistency(consistency);
    }
    if let Some(limit) = arguments.time_limit {
        options = options.time_limit(limit);
    }
    if let Some(limit) = arguments.memory_limit {
        options = options.memory_limit(limit);
    }

    let mut worst = Outcome::Holds;
    for path in &arguments.histories {
        let file = path.display().to_string();
        let (outcome, mut line) = match check_file(path, &options) {
            Ok(report) => {
                if !output.json {
                    print(format!("{file}: {report}"));
                }
                (outcome_of(&report), serde_json::to_value(report)?)
            }
            Err(error) => {
                note(format!("error: {file}: {error}"));
                let line =
                    json!({ "result": "unknown", "anomalies": [], "error": error.to_string() });
                (Outcome::BadInput, line)
            }
        };
        if output.json {
            line["file"] = file.into();
            print(line);
        }
        worst = worst.max(outcome);
    }
    Ok(worst)
}

fn check_file(path: &Path, options: &Options) -> Result<Report> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    Ok(check(&History::read(BufReader::with_capacity(READ_BUFFER, source))?, options)?)
}

fn outcome_of(report: &Report) -> Outcome {
    match report.result {
        Validity::Valid => Outcome::Holds,
        Validity::Invalid => Outcome::Violation,
        _ => Outcome::Inconclusive,
    }
}
