//! What one controller owns, and what each of its requests does.

use std::{thread, time::Duration};

use anyhow::Result;
use landfall_protocol::{Nanos, Reply, Request, monotonic_now};

use super::{host, registry, volumes};
use crate::{
    faults::{FaultTable, network::take_strays},
    nodes::Nodes,
    safety::journal,
};

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Dropping it heals the faults, and then removes the lab.
pub struct Session {
    pub faults: FaultTable,
    pub nodes: Nodes,
}

pub fn carry_out(Session { faults, nodes }: &mut Session, request: Request) -> Result<Reply> {
    if !matches!(request, Request::Clock | Request::Over(_)) {
        tracing::debug!("{request:?}");
    }
    Ok(match request {
        // The server has checked it.
        Request::Hello { .. } => Reply::Done,
        Request::Clock => Reply::Time(monotonic_now()),
        Request::Probe(capability) => Reply::Probe(registry::probe(capability)?),
        Request::Describe => Reply::Host(host::describe()?),
        Request::FindProgram { name, search_path } => {
            Reply::Program(host::find_program(&name, &search_path)?)
        }
        Request::Adopt(adoption) => {
            let adopted = nodes.adopt(adoption)?;
            nodes.ensure_undo_helpers(&faults.state.leases)?;
            Reply::Adopted(adopted)
        }
        Request::Cleanup => {
            nodes.require_host_mounts()?;
            Reply::Cleanup(journal::recover()?)
        }
        Request::CreateLab { nodes: names, network, limits } => {
            Reply::Lab(nodes.create_lab(&names, network, &limits)?)
        }
        Request::Addresses(target) => {
            let target = nodes.name(&target)?;
            Reply::Addresses(nodes.netns(&target)?.addresses()?)
        }
        Request::Volumes(request) => Reply::Volumes(volumes::carry_out(nodes, request)?),
        Request::StartNode { node, launch } => nodes.start(&node, launch).map(|()| Reply::Done)?,
        Request::DestroyLab => {
            faults.forget_lab();
            nodes.release().map(|()| Reply::Done)?
        }
        Request::Prepare { target, fault } => {
            Reply::Prepared(faults.prepare(nodes, &target, registry::mechanism(&fault)?)?)
        }
        Request::Arm { faults: ids, until, at } => {
            at.into_iter().for_each(await_moment);
            Reply::Time(faults.arm(nodes, &ids, until)?)
        }
        Request::Over(ids) => Reply::Over(faults.are_over(&ids)?),
        Request::Heal(ids) => Reply::Evidence(faults.heal(&ids)?),
        Request::Strays(traces) => Reply::Strays(take_strays(&mut faults.state, &traces)),
    })
}

fn await_moment(at: Nanos) {
    thread::sleep(Duration::from_nanos(at.saturating_sub(monotonic_now())).min(LONGEST_WAIT));
}
