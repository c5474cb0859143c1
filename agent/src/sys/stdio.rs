//! The agent's own standard streams.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
};

/// Ignores a failed write: stderr may be gone, as when ssh is, and the clean-up has to go on.
pub fn warn(message: impl Display) {
    _ = io::stderr().write_all(format!("landfall-agent: {message}\n").as_bytes());
}

/// The standard streams buffer by line, which suits no frame.
pub fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}
