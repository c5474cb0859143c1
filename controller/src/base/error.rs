//! Errors that the user can put right. Any other error is Landfall's or its host's.

use std::{fmt::Display, path::Path};

use landfall_protocol::Refusal;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct UserError {
    cause: String,
    /// What to do about it.
    pub help: Option<String>,
}

impl UserError {
    pub fn new(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { cause: cause.into(), help: Some(help.into()) }
    }

    /// For a cause that says what to do.
    pub fn plain(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), help: None }
    }

    /// An error of a file that the user named or has changed, after what failed.
    pub fn in_file(failure: &str, path: &Path, error: impl Display) -> Self {
        Self::plain(format!("{failure} {}: {error:#}", path.display()))
    }
}

impl From<Refusal> for UserError {
    fn from(Refusal { cause, help, .. }: Refusal) -> Self {
        Self { cause, help }
    }
}
