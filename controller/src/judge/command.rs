//! What a command scenario's output shows: a count for a PASS, and a line for a FAIL.

use std::sync::LazyLock;

use landfall_protocol::Exit;
use regex::Regex;
use serde::Serialize;

use crate::{
    base::text::cut,
    facts::{COMMAND_LOG, Fact, Facts, LogLine},
    oracles::{Check, Violation},
    plan::{Job, Tally},
    proof::Sighting,
};

static COLOURS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b(\[[0-9;?]*[A-Za-z]|\(B)").expect("it is valid"));
const LINES_BEFORE_A_WITNESS: usize = 3;
const LINES_AFTER_A_WITNESS: usize = 8;
const LAST_LINES: usize = 10;

/// How a command ran.
#[derive(Clone, Serialize)]
pub struct CommandRun {
    /// With the placeholders filled in.
    pub words: Vec<String>,
    pub user: String,
    /// Null if it did not end by itself.
    pub exit: Option<Exit>,
    pub last_lines: Vec<String>,
}

/// Without colours, and without what it printed once it was told to stop: a test runner then calls
/// its unfinished tests failed.
pub fn lines(facts: &Facts) -> Vec<LogLine> {
    let (all, end) = (facts.logs.get(COMMAND_LOG).into_iter().flatten(), facts.end());
    let plain =
        |line: &LogLine| LogLine { at: line.at, text: COLOURS.replace_all(&line.text, "").into() };
    all.filter(|line| line.at <= end).map(plain).collect()
}

impl CommandRun {
    /// `None` if it never started.
    pub fn of(facts: &Facts, lines: &[LogLine]) -> Option<Self> {
        let (_, (words, user)) = facts.find(|fact| match fact {
            Fact::CommandStarted { words, user } => Some((words.clone(), user.clone())),
            _ => None,
        })?;
        let exit = facts.find(|fact| match fact {
            Fact::CommandEnded { exit } => Some(*exit),
            _ => None,
        });
        let last_lines =
            lines[lines.len().saturating_sub(LAST_LINES)..].iter().map(brief).collect();
        Some(Self { words, user, exit: exit.map(|(_, exit)| exit), last_lines })
    }

    /// How it ended, if by itself and badly.
    pub fn failure(&self) -> Option<Exit> {
        self.exit.filter(|exit| *exit != Exit::Code(0))
    }

    /// For a failure that has no witness.
    pub fn unexplained_failure(&self) -> Option<String> {
        let exit = self.failure()?;
        let last = self.last_lines.last().map_or("it printed nothing".into(), |line| {
            format!("its last line is {:?}", cut(line, 200))
        });
        Some(format!("the command {exit}, and no line matches a `violation`; {last}"))
    }
}

/// `is_whole` says that it exited with 0, and that all its output was kept.
pub fn check(job: &Job, lines: &[LogLine], is_whole: bool) -> Check {
    let count = count(job, lines);
    let violations = job.violations.iter().filter_map(|(anomaly, pattern)| {
        let first = lines.iter().position(|line| pattern.is_match(&line.text))?;
        let around = lines.iter().take(first + 1 + LINES_AFTER_A_WITNESS);
        let around = around.skip(first.saturating_sub(LINES_BEFORE_A_WITNESS));
        let seen =
            |line: &LogLine| Sighting { node: COMMAND_LOG.into(), at: line.at, text: brief(line) };
        let explanation = format!("The command printed: {}", brief(&lines[first]));
        Some(around.map(seen).fold(Violation::new(anomaly.clone(), explanation), Violation::seen))
    });
    let doubt = match is_whole {
        true => (count < job.at_least).then(|| format!("it takes a count of {}", job.at_least)),
        false => Some("the command did not end well".into()),
    };
    let summary = format!("it counted {count} in {} lines of output", lines.len());
    Check::of(count as usize, summary)
        .by_a_command()
        .blind_to("What the command checks, and whether its count is true.")
        .with(violations)
        .undecided(doubt)
}

fn count(job: &Job, lines: &[LogLine]) -> u64 {
    let matches = lines.iter().filter_map(|line| job.checked.captures(&line.text));
    if job.checked.captures_len() == 1 {
        return matches.count() as u64;
    }
    let numbers =
        matches.filter_map(|found| found.get(1)?.as_str().replace([',', '_'], "").parse().ok());
    match job.tally {
        Tally::Largest => numbers.max().unwrap_or(0),
        Tally::Sum => numbers.fold(0, u64::saturating_add),
    }
}

fn brief(line: &LogLine) -> String {
    cut(&line.text, 500)
}
