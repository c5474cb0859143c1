//! Finds the syscall faults that a journalled volume can carry out. It sees a write or a sync
//! however the program made it, and needs no tracer.

use anyhow::Result;
use landfall_protocol::{CallEffect, CallFault, ParsedCalls};
use nix::errno::Errno;
use procfs::process::FDTarget;

use crate::{
    sys::proc,
    target::{Folder, Processes},
    volume::{FileEffect, FileFault, Journalled, Operation},
};

/// `None` for a fault on single syscalls, on other classes, or on files that can be elsewhere.
pub fn for_volume(
    (fault, parsed): (&CallFault, &ParsedCalls),
    volume: &Journalled,
    target: &Processes,
) -> Result<Option<FileFault>> {
    let effect = match (&fault.effect, parsed.errno) {
        // The kernel would never ask the volume for that call again.
        (_, Some(Errno::ENOSYS)) => return Ok(None),
        (CallEffect::Fail { run, .. }, Some(errno)) => {
            FileEffect::Fail { errno: errno as i32, run: *run }
        }
        (CallEffect::Slow { by }, _) => FileEffect::Slow(*by),
        (CallEffect::Lie, _) => FileEffect::Lie,
        (CallEffect::Short { bytes }, _) => FileEffect::Short(*bytes),
        _ => return Ok(None),
    };
    // After an error the kernel would go on showing the old names.
    let runs_and_fails = matches!(effect, FileEffect::Fail { run: Some(true), .. });
    let operation = |class: &String| match class.trim().to_ascii_lowercase().as_str() {
        "write" => Some(Operation::Write),
        "sync" => Some(Operation::Sync),
        "rename" if !runs_and_fails => Some(Operation::Rename),
        "unlink" if !runs_and_fails => Some(Operation::Unlink),
        _ => None,
    };
    let Some(operations) = fault.calls.syscalls.iter().map(operation).collect() else {
        return Ok(None);
    };
    let Some((pattern, glob)) = fault.calls.path.as_ref().zip(parsed.path.as_ref()) else {
        return Ok(None);
    };
    let is_within = if pattern.starts_with('/') {
        std::path::Path::new(pattern).starts_with(&volume.folder)
    } else {
        let (glob, files) = (glob.compile_matcher(), Folder::open(&volume.folder)?.list()?);
        let mut open = target.list()?.into_iter().flat_map(proc::descriptors);
        files.iter().any(|file| glob.is_match(volume.folder.join(&file.path)))
            && !open.any(|open| {
                matches!(&open.target, FDTarget::Path(path) if glob.is_match(path) && !path.starts_with(&volume.folder))
            })
    };
    Ok(is_within.then(|| FileFault { effect, operations, selection: fault.calls.clone() }))
}
