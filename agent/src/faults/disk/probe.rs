//! Tries a volume on the probe's node, and a power loss on that volume.

use std::{
    fs::{self, File},
    io::Write,
};

use anyhow::{Result, ensure};
use landfall_protocol::{Capability, DiskFault, Filesystem, VolumeSpec};

use crate::faults::{CapabilityProbe, ProbeLab};

const EXT4_HELP: &str = "use a kernel with ext4 and loop devices; a container must be \
                             privileged and see the host's /dev";
const XFS_HELP: &str = "use a kernel with XFS and loop devices; plans that ask for no XFS \
                            volume run without";
const TEXT: &[u8] = b"probe";

pub const PROBES: &[CapabilityProbe] = &[
    (Capability::Ext4Volume, |lab| lose_power(lab, Filesystem::Ext4), EXT4_HELP),
    (Capability::XfsVolume, |lab| lose_power(lab, Filesystem::Xfs), XFS_HELP),
];

fn lose_power(lab: &mut ProbeLab, filesystem: Filesystem) -> Result<String> {
    let spec = VolumeSpec { filesystem, size: filesystem.smallest() };
    let folder = lab.add_volume(spec)?.folder;
    let mut file = File::create(folder.join("written"))?;
    file.write_all(TEXT)?;
    file.sync_all()?;
    File::open(&folder)?.sync_all()?;
    file.write_all(TEXT)?;
    drop(file);

    let ((), evidence) = lab.during(DiskFault::PowerLoss { volume: None }, |_| Ok(()))?;
    let left = fs::read(folder.join("written"))?;
    ensure!(left == TEXT, "{} bytes were synced, and {} are left", TEXT.len(), left.len());
    Ok(format!("{}: a synced write survived, and an unsynced one did not", evidence.mechanism))
}
