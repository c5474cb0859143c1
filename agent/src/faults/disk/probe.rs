//! Tries a volume on a scratch node, and a power loss on that.

use std::{
    fs::{self, File},
    io::Write,
};

use anyhow::{Result, ensure};
use landfall_protocol::{DiskFault, Fault, Filesystem, Target, VolumeSpec, monotonic_now};

use crate::session::Session;

pub const EXT4_CURE: &str = "use a kernel with ext4 and loop devices; a container must be \
                             privileged and see the host's /dev";
pub const XFS_CURE: &str = "use a kernel with XFS and loop devices; plans that ask for no XFS \
                            volume run without";
const TEXT: &[u8] = b"probe";

pub fn lose_power(session: &mut Session, node: &str, filesystem: Filesystem) -> Result<String> {
    let spec = VolumeSpec { filesystem, size: filesystem.smallest() };
    let folder = session.add_volume(node, spec)?.folder;
    let mut file = File::create(folder.join("written"))?;
    file.write_all(TEXT)?;
    file.sync_all()?;
    File::open(&folder)?.sync_all()?;
    file.write_all(TEXT)?;
    drop(file);

    let fault = Fault::Disk(DiskFault::PowerLoss { volume: None });
    let fault = [session.prepare(&Target::Node(node.into()), fault)?];
    session.arm(&fault, monotonic_now())?;
    let evidence = session.heal(&fault)?.remove(0);
    ensure!(evidence.doubts().is_empty(), evidence.doubts().join("; "));
    let left = fs::read(folder.join("written"))?;
    ensure!(left == TEXT, "{} bytes were synced, and {} are left", TEXT.len(), left.len());
    Ok(format!("{}: a synced write survived, and an unsynced one did not", evidence.mechanism))
}
