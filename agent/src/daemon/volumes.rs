//! What each request about volumes does.

use std::path::Path;

use anyhow::Result;
use landfall_protocol::{Refusal, Target, VolumeInfo, VolumeRequest};
use nix::unistd::syncfs;

use crate::{nodes::Nodes, volume::Volume};

pub fn carry_out(nodes: &mut Nodes, request: VolumeRequest) -> Result<Vec<VolumeInfo>> {
    let known = |folder: &Path| -> Result<Volume> {
        let cause = format!("there is no volume at {}", folder.display());
        let unknown = Refusal::bad_request(cause, "`landfall volume list` shows where they are");
        Ok(Volume::at(folder)?.ok_or(unknown)?)
    };
    let volumes = match request {
        VolumeRequest::ForNode { node, spec } => vec![nodes.add_volume(&node, spec)?],
        VolumeRequest::Create { folder, spec } => {
            nodes.require_host_mounts()?;
            let _claim = nodes.locks.on_folder(&folder)?;
            let (volume, entry) = Volume::create(&folder, spec, None)?;
            entry.keep()?;
            vec![volume]
        }
        VolumeRequest::Sync(folder) => {
            let (_claim, volume) = (nodes.locks.on_folder(&folder)?, known(&folder)?);
            syncfs(volume.require_mounted()?.root()?)?;
            vec![volume]
        }
        VolumeRequest::SyncNode(node) => {
            let folder = nodes.folder(&Target::Node(node))?;
            return carry_out(nodes, VolumeRequest::Sync(folder));
        }
        VolumeRequest::Remove(folder) => {
            nodes.require_host_mounts()?;
            let (_claim, volume) = (nodes.locks.on_folder(&folder)?, known(&folder)?);
            volume.unmount()?;
            volume.discard()?;
            vec![volume]
        }
        VolumeRequest::List => Volume::all()?,
    };
    volumes.iter().map(Volume::info).collect()
}
