//! Results on stdout, and progress on stderr.

use std::{
    fmt::Display,
    fs::File,
    io::{self, ErrorKind, Write},
    os::fd::AsFd,
    sync::OnceLock,
};

use crate::base::text::printable;

static LOSS: OnceLock<io::Error> = OnceLock::new();

/// A result, on stdout.
pub fn print(text: impl Display) {
    let line = format!("{}\n", printable(text.to_string().trim_end()));
    write_out(|out| out.write_all(line.as_bytes()));
}

/// A failure must not stop the command, which may have faults to heal, so it waits for [`lost_output`].
pub fn write_out(write: impl FnOnce(&mut File) -> io::Result<()>) {
    // `Stdout` itself reports success for a descriptor that is not open for writing.
    let stdout = io::stdout().lock();
    let written = stdout.as_fd().try_clone_to_owned().and_then(|out| write(&mut out.into()));
    if let Err(error) = written {
        _ = LOSS.set(error);
    }
}

/// Progress or a diagnostic, on stderr.
pub fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Why some of the output did not arrive. A reader such as `head` leaves on purpose.
pub fn lost_output() -> Option<&'static io::Error> {
    LOSS.get().filter(|error| error.kind() != ErrorKind::BrokenPipe)
}
