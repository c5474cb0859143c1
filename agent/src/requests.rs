//! What each request does.

use std::{thread, time::Duration};

use anyhow::Result;
use landfall_protocol::{Nanos, Reply, Request, monotonic_now};

use crate::{host, journal, probe, session::Session, volume};

const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub fn carry_out(session: &mut Session, request: Request) -> Result<Reply> {
    if !matches!(request, Request::Clock | Request::Over(_)) {
        tracing::debug!("{request:?}");
    }
    Ok(match request {
        // The server has checked it.
        Request::Hello { .. } => Reply::Done,
        Request::Clock => Reply::Time(monotonic_now()),
        Request::Probe(capability) => Reply::Probe(probe::try_out(capability)),
        Request::Describe => Reply::Host(host::describe()?),
        Request::FindProgram { name, search_path } => {
            Reply::Program(host::find_program(&name, &search_path)?)
        }
        Request::Adopt(adoption) => Reply::Adopted(session.adopt(adoption)?),
        Request::Cleanup => {
            session.require_host_mounts()?;
            Reply::Cleanup(journal::recover()?)
        }
        Request::CreateLab { nodes, network, limits } => {
            Reply::Lab(session.create_lab(&nodes, network, &limits)?)
        }
        Request::Addresses(target) => Reply::Addresses(session.addresses(&target)?),
        Request::Volumes(request) => Reply::Volumes(volume::carry_out(session, request)?),
        Request::StartNode { node, launch } => {
            session.start_node(&node, launch).map(|()| Reply::Done)?
        }
        Request::DestroyLab => session.destroy_lab().map(|()| Reply::Done)?,
        Request::Prepare { target, fault } => Reply::Prepared(session.prepare(&target, fault)?),
        Request::Arm { faults, until, at } => {
            at.into_iter().for_each(await_moment);
            Reply::Time(session.arm(&faults, until)?)
        }
        Request::Over(faults) => Reply::Over(session.are_over(&faults)?),
        Request::Heal(faults) => Reply::Evidence(session.heal(&faults)?),
        Request::Strays(traces) => Reply::Strays(session.strays(&traces)),
    })
}

fn await_moment(at: Nanos) {
    thread::sleep(Duration::from_nanos(at.saturating_sub(monotonic_now())).min(LONGEST_WAIT));
}
