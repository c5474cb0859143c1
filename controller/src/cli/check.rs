//! `landfall check`

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use flate2::bufread::MultiGzDecoder;
use landfall_checker::{Consistency, Model, Options, Report, Validity, check_reader};
use serde_json::{Value, json};

use super::{Output, outcome::Outcome};
use crate::{
    base::{
        parse_duration,
        text::{columns, list},
    },
    runtime::{note, print},
};

#[derive(Args)]
pub struct Arguments {
    /// History files, or - for stdin. The format is detected, and a .gz file is unpacked
    #[arg(required = true, value_name = "HISTORY")]
    histories: Vec<PathBuf>,
    /// What the operations act on
    #[arg(long, value_name = "M", long_help = models())]
    model: Model,
    /// The level to judge at [default: the model's first; see --help]
    #[arg(long, value_name = "C")]
    consistency: Option<Consistency>,
    /// What each key of a register or kv holds at first, as JSON [default: null]
    #[arg(long, value_parser = json_value, value_name = "VALUE", allow_negative_numbers = true)]
    initial: Option<Value>,
    /// The sum of a bank's balances [default: that of the first read]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    total: Option<i64>,
    /// Let a bank's balances fall below zero
    #[arg(long)]
    allow_negative: bool,
    /// Answer "unknown" after this long per file [default: 60s]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    time_limit: Option<Duration>,
    /// Answer "unknown" rather than use more memory than this [default: 2GiB]
    #[arg(long, value_parser = |text: &str| parse_size::parse_size(text), value_name = "BYTES")]
    memory_limit: Option<u64>,
}

fn json_value(text: &str) -> Result<Value, String> {
    let help = r#"write a string with its quotes, as in '"red"'"#;
    text.parse().map_err(|error| format!("not JSON ({error}); {help}"))
}

fn models() -> String {
    let named = Model::ALL.iter().filter(|model| **model != Model::Other);
    let rows: Vec<_> = named.map(|model| [model.to_string(), list(model.levels())]).collect();
    format!("What the operations act on. The models, with their levels:\n\n{}", columns(&rows))
}

pub fn run(arguments: &Arguments, output: Output) -> Result<Outcome> {
    arguments.model.level(arguments.consistency)?;
    let mut options = Options::new(arguments.model)
        .initial(arguments.initial.clone().unwrap_or_default())
        .allow_negative(arguments.allow_negative);
    if let Some(total) = arguments.total {
        options = options.total(total);
    }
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
    Ok(check_reader(open(path)?, options)?)
}

/// A history file, unpacked if its name ends in `.gz`, or stdin for `-`.
pub fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = BufReader::new(File::open(path)?);
    Ok(match path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gz")) {
        true => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        false => Box::new(file),
    })
}

fn outcome_of(report: &Report) -> Outcome {
    match report.result {
        Validity::Valid => Outcome::Holds,
        Validity::Invalid => Outcome::Violation,
        _ => Outcome::Inconclusive,
    }
}
