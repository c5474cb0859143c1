//! What can go wrong before there is a verdict.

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
}

impl Error {
    pub(crate) fn malformed(line: u64, cause: impl Into<String>) -> Self {
        Self::Malformed { line, cause: cause.into() }
    }
}
