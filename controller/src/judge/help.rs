//! What to change in a scenario that has neither passed nor failed.

use itertools::Itertools;

use super::{audits::Audit, one_run::JudgedRun};
use crate::{
    base::text::joined,
    proof::{JudgedFault, counted},
};

pub const RESUME: &str = "Make the missing runs with `landfall run --resume`, or with `--scenario` if it was not selected.";
pub const NOT_RUN: &str = "Remove `not_run` once the arm can run.";
pub const HOST: &str = "Give the host what it lacks, or fit the plan to its nodes. `landfall doctor` says what a kernel can do.";
pub const START: &str = "Correct what keeps the cluster from starting. `landfall run --keep` leaves it up for you to look at.";
pub const COMMAND: &str =
    "Make the command run to its end and exit with 0. Its output is in `command.log`.";
pub const ACTION: &str = "Correct the action's command, or schedule it at a time without faults.";
pub const CHECK_ERROR: &str =
    "Correct the oracle's command or the driver's answers, so that every check can run.";
pub const GAP: &str = "Give the undecided check what its reason asks for. If a checker met a limit, \
                       use more keys, or shorter runs with more seeds.";

/// `None` if the run was not cut short.
pub fn for_cut(run: &JudgedRun) -> Option<String> {
    run.cut_short.as_ref()?;
    Some(match run.command {
        Some(_) => COMMAND.into(),
        None => "Remove what cut the run short, and run the scenario again.".into(),
    })
}

pub fn for_audits<'a>(audits: impl IntoIterator<Item = &'a Audit>) -> String {
    first_few(audits.into_iter().filter(|audit| audit.open).map(|audit| audit.id.help()))
}

pub fn for_faults(run: &JudgedRun) -> String {
    first_few(counted(&run.faults).filter(|fault| !fault.proven).map(for_fault))
}

fn for_fault(fault: &JudgedFault) -> String {
    let (evidence, was_armed) = (&fault.evidence, fault.window.is_some());
    let help = if evidence.lapsed_at.is_some() {
        "Run the scenario again on a host with less load."
    } else if !was_armed && fault.planned.when.is_some() {
        "Aim its `when` at a call or a line that the node makes, or lengthen `when.within`."
    } else if !was_armed {
        "Plan it for a time at which the cluster serves and has such a target."
    } else if evidence.escapes().is_some() {
        "Close the way round it: narrow its `path` or `peer`, raise its `queue`, or name a class of syscalls and a `path` in {data} on a volume, from `cluster.volume = {}`."
    } else if evidence.landed == 0 {
        "Aim it at something that the node does, or lengthen its `for`. The run's `observed.json` lists each node's calls, files and peers."
    } else if fault.witnesses.iter().any(|witness| witness.seen.is_none()) {
        "Take its `witness` from what the node really logs, or lengthen `witness.within`."
    } else {
        "Change the plan so that this cannot happen, or set `optional = true` if the other faults are enough."
    };
    format!("Fault {}: {help}", fault.number)
}

/// A scenario can have thousands of faults.
fn first_few(sentences: impl Iterator<Item = String>) -> String {
    joined(sentences.unique().take(5), " ")
}
