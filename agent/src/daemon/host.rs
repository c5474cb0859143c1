//! What a controller on another host cannot see for itself.

use std::env;

use anyhow::Result;
use landfall_protocol::{Executable, HostInfo};

use crate::sys::executable;

pub fn describe() -> Result<HostInfo> {
    Ok(HostInfo {
        release: env!("CARGO_PKG_VERSION").into(),
        kernel: nix::sys::utsname::uname()?.release().to_string_lossy().into(),
        search_path: env::var("PATH").unwrap_or_default(),
    })
}

/// A name is looked up in `search_path`. A relative path would start at no folder of the plan's.
pub fn find_program(name: &str, search_path: &str) -> Result<Option<Executable>> {
    let found = which::which_in_global(name, Some(search_path)).ok().and_then(|mut all| all.next());
    let found = found.filter(|path| path.is_absolute());
    // A program may go by the name of its link.
    Ok(found.map(|path| executable(&path).map(|real| Executable { path, ..real })).transpose()?)
}
