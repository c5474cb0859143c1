//! What one controller owns, and what each of its requests does.

use std::{env, path::Path, thread, time::Duration};

use anyhow::{Result, bail};
use landfall_protocol::{
    CrashReply, CrashRequest, Executable, HostInfo, Nanos, Refusal, Reply, Request, Target,
    VolumeInfo, VolumeRequest, monotonic_now,
};
use nix::unistd::syncfs;

use super::{confinement, registry};
use crate::{
    faults::FaultTable,
    nodes::{Nodes, PodScope},
    safety::journal,
    sys::executable,
    volume::{SyncWatch, Volume},
};

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Dropping it heals the faults, and then removes the lab.
pub struct Session {
    pub faults: FaultTable,
    pub nodes: Nodes,
}

pub fn carry_out(Session { faults, nodes }: &mut Session, request: Request) -> Result<Reply> {
    if !matches!(request, Request::Clock | Request::Over(_) | Request::Listens(_)) {
        tracing::debug!("{request:?}");
    }
    if PodScope::is_in_force() {
        confinement::require_only_pods(&request)?;
    }
    Ok(match request {
        // The server has checked it.
        Request::Hello { .. } => Reply::Done,
        Request::Clock => Reply::Time(monotonic_now()),
        Request::Probe(capability) => Reply::Probe(registry::probe(capability)?),
        Request::Describe => Reply::Host(describe_host()?),
        Request::FindProgram { name, search_path } => {
            Reply::Program(find_program(&name, &search_path)?)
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
        Request::Pod(target) => {
            let target = nodes.name(&target)?;
            Reply::Pod(nodes.pod(&target)?.1.status.pod)
        }
        Request::Readdress(moves) => {
            faults.state.moves.extend(moves);
            faults.maintain(nodes);
            Reply::Done
        }
        Request::Volumes(request) => Reply::Volumes(on_volumes(nodes, request)?),
        Request::Crashes { node, request } => Reply::Crashes(on_crashes(nodes, &node, request)?),
        Request::SetUpNode { node, user, files } => {
            nodes.in_lab(&node)?.set_up(user.as_deref(), &files).map(|()| Reply::Done)?
        }
        Request::Listens(node) => Reply::Listens(nodes.in_lab(&node)?.listens()?),
        Request::WatchStarvation => nodes.watch_starvation().map(|()| Reply::Done)?,
        Request::StartNode { node, launch } => nodes.start(&node, launch).map(|()| Reply::Done)?,
        Request::DestroyLab => {
            faults.state.network.forget_lab();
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
        Request::Strays(traces) => Reply::Strays(faults.state.network.strays.take(&traces)),
    })
}

fn await_moment(at: Nanos) {
    thread::sleep(Duration::from_nanos(at.saturating_sub(monotonic_now())).min(LONGEST_WAIT));
}

fn on_volumes(nodes: &mut Nodes, request: VolumeRequest) -> Result<Vec<VolumeInfo>> {
    let known = |folder: &Path| -> Result<Volume> {
        let cause = format!("there is no volume at {}", folder.display());
        let unknown = Refusal::bad_request(cause, "`landfall volume list` shows where they are");
        Ok(Volume::at(folder)?.ok_or(unknown)?)
    };
    let volumes = match request {
        VolumeRequest::ForNode { node, spec } => return Ok(vec![nodes.add_volume(&node, spec)?]),
        VolumeRequest::Create { folder, spec } => {
            nodes.require_host_mounts()?;
            let _lock = nodes.locks.on_folder(&folder)?;
            let (volume, entry) = Volume::create(&folder, spec, None)?;
            entry.keep()?;
            vec![volume]
        }
        VolumeRequest::Sync(folder) => {
            let (_lock, volume) = (nodes.locks.on_folder(&folder)?, known(&folder)?);
            syncfs(volume.require_mounted()?.root()?)?;
            vec![volume]
        }
        VolumeRequest::SyncNode(node) => {
            let target = &Target::Node(node);
            if let Some(volume) = nodes.journalled(target) {
                return Ok(vec![volume.sync().and_then(|()| volume.info())?]);
            }
            let synced = on_volumes(nodes, VolumeRequest::Sync(nodes.folder(target)?))?;
            // No sync up to this one has saved anything that is under test.
            if let Ok((_, node)) = nodes.lab_node(target) {
                node.syncs.lock().as_mut().map(SyncWatch::look).transpose()?;
            }
            return Ok(synced);
        }
        VolumeRequest::Remove(folder) => {
            nodes.require_host_mounts()?;
            let (_lock, volume) = (nodes.locks.on_folder(&folder)?, known(&folder)?);
            volume.unmount()?;
            volume.discard()?;
            vec![volume]
        }
        VolumeRequest::List => Volume::all()?,
    };
    volumes.iter().map(Volume::info).collect()
}

fn on_crashes(nodes: &Nodes, name: &str, request: CrashRequest) -> Result<CrashReply> {
    let node = nodes.in_lab(name)?;
    let none = || Refusal::bad_request(format!("{name} has no journalled volume"), "give it one");
    let volume = node.journalled.get().ok_or_else(none)?;
    match request {
        CrashRequest::Halt => node.halt().map(|()| CrashReply::Done),
        CrashRequest::Load(_) if node.cgroup.is_populated() => {
            bail!(Refusal::bad_request(format!("{name} is running"), "halt it first"))
        }
        request => volume.on_crashes(request),
    }
}

fn describe_host() -> Result<HostInfo> {
    Ok(HostInfo {
        release: env!("CARGO_PKG_VERSION").into(),
        kernel: nix::sys::utsname::uname()?.release().to_string_lossy().into(),
        search_path: env::var("PATH").unwrap_or_default(),
        invoker: landfall_protocol::Account::invoker(),
    })
}

/// A name is looked up in `search_path`. A relative path would start at no folder of the plan's.
fn find_program(name: &str, search_path: &str) -> Result<Option<Executable>> {
    let found = which::which_in_global(name, Some(search_path)).ok().and_then(|mut all| all.next());
    let found = found.filter(|path| path.is_absolute());
    // A program may go by the name of its link.
    Ok(found.map(|path| executable(&path).map(|real| Executable { path, ..real })).transpose()?)
}
