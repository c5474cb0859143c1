//! How a command ends: its exit code, and errors that name a cause and a cure.

use std::{
    fmt::Display,
    fs::File,
    io::{self, ErrorKind, Write},
    os::fd::AsFd,
    process::ExitCode,
    sync::OnceLock,
};

use landfall_protocol::{ConnectionError, Refusal, RefusalKind};
use serde_json::json;

use crate::text::printable;

/// In rising order of precedence, for commands with several results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Holds,
    Inconclusive,
    Violation,
    BadInput,
}

impl Outcome {
    pub fn holds_if(proven: bool) -> Self {
        if proven { Self::Holds } else { Self::Inconclusive }
    }
}

impl From<Outcome> for ExitCode {
    fn from(outcome: Outcome) -> Self {
        Self::from(match outcome {
            Outcome::Holds => 0,
            Outcome::Violation => 1,
            Outcome::BadInput => 2,
            Outcome::Inconclusive => 3,
        })
    }
}

/// Something that the user can put right.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    cause: String,
    cure: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { cause: cause.into(), cure: cure.into() }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.cause, refusal.cure.unwrap_or_default())
    }
}

/// Tells the user of an error.
pub fn explain(error: &anyhow::Error, as_json: bool) -> Outcome {
    let see_doctor = || Some("`landfall doctor` shows what this host can do".to_owned());
    let (outcome, cure) = match error.downcast_ref::<ConnectionError>() {
        Some(ConnectionError::Refused(refusal)) if refusal.kind == RefusalKind::BadRequest => {
            (Outcome::BadInput, refusal.cure.clone())
        }
        Some(_) => (Outcome::Inconclusive, see_doctor()),
        None => {
            (Outcome::BadInput, error.downcast_ref::<Problem>().map(|found| found.cure.clone()))
        }
    };
    note(format!("error: {error:#}"));
    if let Some(cure) = &cure {
        note(format!("help: {cure}"));
    }
    if as_json {
        print(json!({ "error": format!("{error:#}"), "help": cure }));
    }
    outcome
}

/// Why some of the output did not arrive.
static LOSS: OnceLock<io::Error> = OnceLock::new();

/// A result, on stdout.
pub fn print(text: impl Display) {
    let line = format!("{}\n", printable(text.to_string().trim_end()));
    write_out(|out| out.write_all(line.as_bytes()));
}

/// A failure must not stop the command, which may have faults to heal, so it waits for [`conclude`].
pub fn write_out(write: impl FnOnce(&mut File) -> io::Result<()>) {
    // `Stdout` itself reports success for a descriptor that is not open for writing.
    let stdout = io::stdout().lock();
    let written = stdout.as_fd().try_clone_to_owned().and_then(|out| write(&mut out.into()));
    if let Err(error) = written {
        _ = LOSS.set(error);
    }
}

/// The exit code, which is never 0 if output was lost.
pub fn conclude(outcome: Outcome) -> ExitCode {
    // A reader such as `head` leaves on purpose.
    let loss = LOSS.get().filter(|error| error.kind() != ErrorKind::BrokenPipe);
    let Some(error) = loss else { return outcome.into() };
    note(format!("error: cannot write the output: {error}"));
    if outcome == Outcome::Holds { Outcome::BadInput } else { outcome }.into()
}

/// Progress or a diagnostic, on stderr.
pub fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}
