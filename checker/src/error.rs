//! What can go wrong before there is a verdict.

use crate::{Consistency, Model, budget::Limit};

/// Why a history could not be read or judged. Never a fault of the system under test.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input could not be read.
    #[error("cannot read the history: {0}")]
    Io(std::io::Error),
    /// The history breaks a rule of its format or of the model.
    #[error("line {line}: {cause}")]
    #[non_exhaustive]
    Malformed {
        /// Counted from 1. For a history built in memory, the position of the operation.
        line: u64,
        /// What is wrong there.
        cause: String,
    },
    /// No model or consistency level has this name.
    #[error("unknown {kind} `{name}`; choose one of: {choices}")]
    #[non_exhaustive]
    UnknownName {
        /// What was being named.
        kind: &'static str,
        /// The name that was given.
        name: String,
        /// The names that exist.
        choices: String,
    },
    /// The model cannot be judged at this level.
    #[error("{model} cannot be judged as {consistency}; {}", choices(*model))]
    #[non_exhaustive]
    Unfit {
        /// The model that was asked for.
        model: Model,
        /// The level that does not fit it.
        consistency: Consistency,
    },
    /// An option does not fit the model or the history.
    #[error("{cause}")]
    #[non_exhaustive]
    BadOption {
        /// What does not fit.
        cause: String,
    },
    /// [`Model::Other`] was asked for without a supplied model.
    #[error("the model `other` stands for one that a program supplies to the library")]
    NoSpecification,
}

impl Error {
    pub(crate) fn malformed(line: u64, cause: impl Into<String>) -> Self {
        Self::Malformed { line, cause: cause.into() }
    }

    /// The limit that stopped the reading, if this error is a limit.
    pub(crate) fn limit(&self) -> Option<&Limit> {
        if let Self::Io(error) = self { error.get_ref()?.downcast_ref() } else { None }
    }
}

/// A limit ends reading as an I/O error would. It becomes a verdict before any caller sees it.
impl From<Limit> for Error {
    fn from(limit: Limit) -> Self {
        Self::Io(std::io::Error::other(limit))
    }
}

fn choices(model: Model) -> String {
    let levels: Vec<_> = model.levels().iter().map(ToString::to_string).collect();
    match levels.is_empty() {
        true => "it has one rule, so name no level".to_owned(),
        false => format!("choose one of: {}", levels.join(", ")),
    }
}
