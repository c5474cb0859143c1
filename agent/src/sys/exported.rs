//! A function that keeps its name in any build, so that a probe can set a trigger on it.

use std::{fs::File, io};

#[expect(unsafe_code, reason = "the name is the agent's own")]
#[unsafe(no_mangle)]
#[inline(never)]
pub fn landfall_probe_sync(file: &File) -> io::Result<()> {
    file.sync_all()
}
