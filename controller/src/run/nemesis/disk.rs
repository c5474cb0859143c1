//! Puts nodes' data folders on volumes, and lays out disk faults on them.

use anyhow::{Context, Result};
use landfall_protocol::{
    Damage, DiskFault, Fault, MountView, VolumeInfo, VolumeRequest, VolumeSpec,
};

use crate::run::cluster::Cluster;

/// Returns where a thread has to be to see them, if not on the host.
pub fn mount_volumes(spec: VolumeSpec, cluster: &Cluster) -> Result<Option<MountView>> {
    let mut made = Vec::new();
    for node in &cluster.nodes {
        let request = VolumeRequest::ForNode { node: node.name.clone(), spec };
        let volumes = ask(cluster, &node.name, request);
        made.extend(volumes.with_context(|| format!("cannot make a volume for {}", node.name))?);
    }
    let thread = made.into_iter().find_map(|volume| volume.seen_by);
    thread.map(|it| MountView::of(&it).context("cannot find the lab's mounts")).transpose()
}

/// What the nodes wrote to set themselves up is not under test, and must survive a power loss.
pub fn sync_volumes(cluster: &Cluster) -> Result<()> {
    for node in &cluster.nodes {
        ask(cluster, &node.name, VolumeRequest::SyncNode(node.name.clone()))
            .with_context(|| format!("cannot sync the volume of {}", node.name))?;
    }
    Ok(())
}

fn ask(cluster: &Cluster, node: &str, request: VolumeRequest) -> Result<Vec<VolumeInfo>> {
    Ok(cluster.fleet.station_of(node).ask(|agent| agent.volumes(request))?)
}

pub fn aim(fault: &DiskFault, cluster: &Cluster, node: usize, seed: u64) -> Fault {
    Fault::Disk(match fault.clone() {
        DiskFault::Damage(damage) => {
            let path = cluster.plan.fill(&damage.path, &cluster.nodes, node);
            DiskFault::Damage(Damage { path, seed, ..damage })
        }
        other => other,
    })
}
