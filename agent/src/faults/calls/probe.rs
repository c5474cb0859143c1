//! Tries each way of acting on calls against a test process.

use std::{thread, time::Duration};

use anyhow::{Context, Result, ensure};
use landfall_protocol::{CallEffect, CallFault, CallSelection, Capability, Exit, FunctionCall};

use super::observe::ObserveCalls;
use crate::{
    faults::{CapabilityProbe, ProbeLab},
    sys::wait_for,
};

pub const PROBES: &[CapabilityProbe] = &[
    (Capability::Fail, fail_syscall, FAIL_HELP),
    (Capability::Function, catch_function, FUNCTION_HELP),
    (Capability::Observe, observe, OBSERVE_HELP),
];

const FAIL_HELP: &str = "use a kernel with BTF and syscall tracepoints, where root may \
    load eBPF programs and use ptrace";
const FUNCTION_HELP: &str =
    "use a kernel that can fail syscalls and has uprobes, where root may open perf events";
const OBSERVE_HELP: &str =
    "use a kernel with BTF and syscall tracepoints, where root may load eBPF programs";
const OBSERVE_FOR: Duration = Duration::from_millis(100);

fn fail_syscall(lab: &mut ProbeLab) -> Result<String> {
    lab.start_victim()?;
    let fault = CallFault { effect: CallEffect::fail("EIO"), calls: CallSelection::every("fsync") };
    let (exit, evidence) = lab.during(fault, ProbeLab::await_exit)?;
    ensure!(exit == Exit::Code(libc::EIO), "the test process {exit} instead of seeing EIO");
    Ok(format!("{}: a running process saw its fsync fail with EIO", evidence.mechanism))
}

fn catch_function(lab: &mut ProbeLab) -> Result<String> {
    lab.start_victim()?;
    let call = FunctionCall { name: "landfall_probe_sync".into(), nth: None };
    let ((), evidence) = lab.during(call, ProbeLab::await_trigger)?;
    Ok(format!("{}: a running process was caught in a function", evidence.mechanism))
}

fn observe(lab: &mut ProbeLab) -> Result<String> {
    lab.start_victim()?;
    let syncs = wait_for(ProbeLab::TIMEOUT, || -> Result<_> {
        let ((), evidence) = lab.inject(ObserveCalls, |_| thread::sleep(OBSERVE_FOR))?;
        let files = evidence.observation.unwrap_or_default().files;
        Ok(Some(files.iter().map(|file| file.syncs).sum::<u64>()).filter(|syncs| *syncs > 0))
    });
    let syncs = syncs?.context("the test process's syncs were not seen")?;
    Ok(format!("tracepoints: saw {syncs} syncs of a running process"))
}
