//! Tries a volume on the probe's node, and a power loss on that volume.

use std::{
    fs::{self, File},
    io::Write,
};

use anyhow::{Result, ensure};
use landfall_protocol::{Capability, DiskFault, Filesystem, VolumeSpec};

use crate::faults::{CapabilityProbe, ProbeLab};

const JOURNALLED_HELP: &str = "use a kernel with FUSE and BTF, or ask for a real filesystem with \
                               cluster.volume = { filesystem = \"ext4\" }";
const EXT4_HELP: &str = "use a kernel with ext4 and loop devices; a container must be \
                             privileged and see the host's /dev";
const XFS_HELP: &str = "use a kernel with XFS and loop devices; plans that ask for no XFS \
                            volume run without";
const TEXT: &[u8] = b"probe";

pub const PROBES: &[CapabilityProbe] = &[
    (Capability::JournalledVolume, lose_journalled, JOURNALLED_HELP),
    (Capability::Ext4Volume, |lab| lose_power(lab, Filesystem::Ext4), EXT4_HELP),
    (Capability::XfsVolume, |lab| lose_power(lab, Filesystem::Xfs), XFS_HELP),
];

/// Only the node's own changes can be lost there.
fn lose_journalled(lab: &mut ProbeLab) -> Result<String> {
    let folder = lab.add_volume(VolumeSpec::of(Filesystem::Journalled))?.folder;
    fs::write(folder.join("written"), TEXT)?;
    lab.start_victim()?;
    let ((), evidence) = lab.during(DiskFault::PowerLoss { volume: None, seed: 0 }, |_| Ok(()))?;
    let left = fs::read_dir(&folder)?.count();
    ensure!(left == 1 && fs::read(folder.join("written"))? == TEXT, "{left} of 2 files are left");
    Ok(format!(
        "{}: a durable file survived, and one in an unsynced folder did not",
        evidence.mechanism
    ))
}

fn lose_power(lab: &mut ProbeLab, filesystem: Filesystem) -> Result<String> {
    let spec = VolumeSpec { size: filesystem.smallest(), ..VolumeSpec::of(filesystem) };
    let folder = lab.add_volume(spec)?.folder;
    let mut file = File::create(folder.join("written"))?;
    file.write_all(TEXT)?;
    file.sync_all()?;
    File::open(&folder)?.sync_all()?;
    file.write_all(TEXT)?;
    drop(file);

    let ((), evidence) = lab.during(DiskFault::PowerLoss { volume: None, seed: 0 }, |_| Ok(()))?;
    let left = fs::read(folder.join("written"))?;
    ensure!(left == TEXT, "{} bytes were synced, and {} are left", TEXT.len(), left.len());
    Ok(format!("{}: a synced write survived, and an unsynced one did not", evidence.mechanism))
}
