//! `landfall report`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{Output, outcome::Outcome};
use crate::{
    base::{Status, UserError},
    judge::JudgedScenario,
    report,
    runtime::{note, print},
    search::Sweep,
    session::Session,
};

#[derive(Args)]
pub struct Arguments {
    /// The session folder, or the folders of a sweep's shards
    #[arg(required = true, value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// Write the shards' merged report into this folder, new or empty [default: only print it]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// First settle an open audit of a scenario or arm with a written reason; can be repeated
    #[arg(long, num_args = 3, value_names = ["ID", "AUDIT", "REASON"])]
    settle: Vec<String>,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<Outcome> {
    let refuse_settling = || {
        let help = "give the reason in the plan's `settled`, and sweep anew";
        let refusal = UserError::new("a sweep's scenarios are not settled one by one", help);
        if arguments.settle.is_empty() { Ok(()) } else { Err(refusal) }
    };
    let ([folder], None) = (&arguments.folders[..], &arguments.out) else {
        refuse_settling()?;
        return super::sweep::merge(&arguments.folders, arguments.out.as_deref(), output);
    };
    let mut session = Session::open(folder)?;
    if Sweep::is_in(&session) {
        refuse_settling()?;
        return super::sweep::conclude(&Sweep::open(session)?, Ok(()), output);
    }
    for [id, audit, reason] in arguments.settle.as_chunks().0 {
        session.settle(id, &audit.to_uppercase(), reason)?;
    }
    let judged = session.judge_stored()?;
    let stored = session.write_reports(&judged);
    conclude(&session, &judged, stored, output)
}

/// Prints the verdicts, which stand even if `stored` says that their files could not be written.
pub fn conclude(
    session: &Session,
    judged: &[JudgedScenario],
    stored: Result<()>,
    output: Output,
) -> Result<Outcome> {
    let summed = session.sum_up(judged);
    print(if output.json {
        serde_json::to_string_pretty(&summed)?
    } else {
        report::summary(&summed, &session.folder.path(""))
    });
    if let Err(error) = &stored {
        let folder = session.folder.path("").display().to_string();
        note(format!("error: {error:#}\nhelp: see that {folder} has room and can be written"));
    }
    Ok(outcome_of(summed.status, stored.is_ok()))
}

pub fn outcome_of(status: Status, is_stored: bool) -> Outcome {
    match status {
        Status::Done => Outcome::holds_if(is_stored),
        Status::Fail => Outcome::Violation,
        Status::DoneWithConcerns | Status::Inconclusive | Status::Blocked => Outcome::Inconclusive,
    }
}
