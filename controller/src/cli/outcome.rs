//! How a command ends: its exit code, and errors that name a cause and what to do.

use std::process::ExitCode;

use landfall_protocol::{ConnectionError, Refusal, RefusalKind};
use serde_json::json;

use crate::{
    base::UserError,
    runtime::{lost_output, note, print},
};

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

/// Tells the user of an error. Only the user's own mistake is bad input: any other error leaves
/// the command without a result.
pub fn explain(error: &anyhow::Error, as_json: bool) -> Outcome {
    let refusal = match error.downcast_ref() {
        Some(ConnectionError::Refused(refusal)) => Some(refusal),
        _ => error.downcast_ref::<Refusal>(),
    };
    let (outcome, help) = match (refusal, error.downcast_ref::<UserError>()) {
        (Some(refusal), _) if refusal.kind == RefusalKind::BadRequest => {
            (Outcome::BadInput, refusal.help.clone())
        }
        (_, Some(error)) => (Outcome::BadInput, error.help.clone()),
        _ if error.is::<landfall_checker::Error>() => (Outcome::BadInput, None),
        _ if error.is::<ConnectionError>() => {
            (Outcome::Inconclusive, Some("`landfall doctor` shows what this host can do".into()))
        }
        _ => (Outcome::Inconclusive, None),
    };
    note(format!("error: {error:#}"));
    if let Some(help) = &help {
        note(format!("help: {help}"));
    }
    if as_json {
        print(json!({ "error": format!("{error:#}"), "help": help }));
    }
    outcome
}

/// The exit code, which is never 0 if output was lost.
pub fn exit_code(outcome: Outcome) -> ExitCode {
    let Some(error) = lost_output() else { return outcome.into() };
    note(format!("error: cannot write the output: {error}"));
    if outcome == Outcome::Holds { Outcome::BadInput } else { outcome }.into()
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn only_a_users_mistake_is_bad_input() {
        let refusal = || Refusal::bad_request("no such errno", "name another");
        let mistakes = [
            anyhow!(UserError::plain("no such plan")).context("in a file"),
            refusal().into(),
            ConnectionError::from(refusal()).into(),
        ];
        assert_eq!(mistakes.map(|error| explain(&error, false)), [Outcome::BadInput; 3]);
        let others = [
            anyhow!("no lab was made"),
            std::io::Error::other("no threads").into(),
            ConnectionError::Lost("it died".into()).into(),
        ];
        assert_eq!(others.map(|error| explain(&error, false)), [Outcome::Inconclusive; 3]);
    }
}
