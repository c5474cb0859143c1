//! Puts nodes' data folders on volumes.

use anyhow::{Context, Result};
use landfall_protocol::{MountView, VolumeInfo, VolumeRequest, VolumeSpec};

use super::cluster::LiveCluster;

/// Returns where a thread has to be to see them, if not on the host.
pub fn mount_volumes(spec: VolumeSpec, cluster: &LiveCluster) -> Result<Option<MountView>> {
    let made =
        on_each_node(cluster, "make a volume for", |node| VolumeRequest::ForNode { node, spec })?;
    let thread = made.into_iter().find_map(|volume| volume.seen_by);
    thread.map(|it| MountView::of(&it).context("cannot find the lab's mounts")).transpose()
}

/// What the nodes wrote to set themselves up is not under test, and must survive a power loss.
pub fn sync_volumes(cluster: &LiveCluster) -> Result<()> {
    on_each_node(cluster, "sync the volume of", VolumeRequest::SyncNode).map(drop)
}

fn on_each_node(
    cluster: &LiveCluster,
    what: &str,
    request: impl Fn(String) -> VolumeRequest,
) -> Result<Vec<VolumeInfo>> {
    let mut volumes = Vec::new();
    for node in &cluster.plan.nodes {
        let own = cluster.fleet.host_of(node).ask(|agent| agent.volumes(request(node.to_string())));
        volumes.extend(own.with_context(|| format!("cannot {what} {node}"))?);
    }
    Ok(volumes)
}
