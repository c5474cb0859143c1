//! Reads the facts of a run from its files.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::Path,
};

use anyhow::Result;

use super::folder::RunFiles;
use crate::{
    base::UserError,
    facts::{COMMAND_LOG, Calls, Fact, Facts, MEMORY_LIMIT},
    faults::command_log,
};

pub fn load_facts(files: &RunFiles) -> Result<Facts> {
    let mut facts = Facts {
        events: read_lines(&files.events(), |line| Ok(serde_json::from_str(line)?))?,
        calls: read_calls(&files.history())?,
        trials: read_lines(&files.trials(), |line| Ok(serde_json::from_str(line)?))?,
        ..Facts::default()
    };
    facts.events.sort_by_key(|event| event.at);
    let mut logs = Vec::from_iter(facts.nodes().iter().map(|node| node.name.clone()));
    for event in &facts.events {
        if let Fact::CommandStarted { .. } = event.fact {
            logs.push(COMMAND_LOG.into());
        }
        if let Fact::FaultArmed { fault, kind, targets, .. } = &event.fact
            && kind.has_output
        {
            logs.extend(targets.iter().map(|node| command_log(*fault, node)));
        }
        if let Fact::Commanded { output, ending: Ok(_), .. } = &event.fact {
            let path = files.output(output);
            let bytes =
                fs::read(&path).map_err(|error| UserError::in_file("cannot read", &path, error))?;
            let text = String::from_utf8_lossy(&bytes);
            facts.outputs.insert(output.clone(), text.trim_start_matches('\u{feff}').into());
        }
    }
    for log in logs {
        let lines = read_lines(&files.log(&log), str::parse)?;
        facts.logs.insert(log, lines);
    }
    Ok(facts)
}

/// One line at a time, since an operation takes many times more room as JSON than in a history.
fn read_calls(path: &Path) -> Result<Calls> {
    let (lines, mut damage) = (lines(path, |line| Ok(serde_json::from_str(line)?))?, None);
    let operations = lines.map_while(|line| line.map_err(|error| damage = Some(error)).ok());
    let calls = Calls::of(operations, MEMORY_LIMIT);
    damage.map_or(Ok(calls), Err)
}

pub fn read_lines<T>(path: &Path, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    lines(path, parse)?.collect()
}

/// A file that was never written has no lines.
fn lines<T>(
    path: &Path,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<impl Iterator<Item = Result<T>>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        opened => Some(opened.map_err(|error| UserError::in_file("cannot read", path, error))?),
    };
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).lines());
    Ok(lines.zip(1..).map(move |(line, number)| {
        let damaged =
            |error| UserError::plain(format!("{}:{number} is damaged: {error:#}", path.display()));
        Ok(line.map_err(Into::into).and_then(|line| parse(&line)).map_err(damaged)?)
    }))
}
