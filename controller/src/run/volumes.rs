//! Puts nodes' data folders on volumes.

use anyhow::{Context, Result};
use landfall_protocol::{MountView, VolumeInfo, VolumeRequest, VolumeSpec};

use super::cluster::LiveCluster;
use crate::base::NodeId;

/// Returns where a thread has to be to see them, if not on the host.
pub fn mount_volumes(spec: VolumeSpec, cluster: &LiveCluster) -> Result<Option<MountView>> {
    let mut made = Vec::new();
    for node in &cluster.plan.nodes {
        made.extend(ask(
            cluster,
            node,
            "make a volume for",
            VolumeRequest::ForNode { node: node.to_string(), spec },
        )?);
    }
    let thread = made.into_iter().find_map(|volume| volume.seen_by);
    thread.map(|it| MountView::of(&it).context("cannot find the lab's mounts")).transpose()
}

/// What the nodes wrote to set themselves up is not under test, and must survive a power loss.
pub fn sync_volumes(cluster: &LiveCluster) -> Result<()> {
    cluster.plan.nodes.iter().try_for_each(|node| sync_volume(cluster, node))
}

pub fn sync_volume(cluster: &LiveCluster, node: &NodeId) -> Result<()> {
    ask(cluster, node, "sync the volume of", VolumeRequest::SyncNode(node.to_string())).map(drop)
}

fn ask(
    cluster: &LiveCluster,
    node: &NodeId,
    what: &str,
    request: VolumeRequest,
) -> Result<Vec<VolumeInfo>> {
    cluster
        .fleet
        .host_of(node)
        .ask(|agent| agent.volumes(request))
        .with_context(|| format!("cannot {what} {node}"))
}
