//! Volumes beside other mount namespaces, as containers and `unshare` make them.

use std::{
    fs::{self, File, Permissions},
    io::{BufRead, BufReader, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::Path,
    process::{Command, Stdio},
};

use landfall_protocol::{
    Capability, DiskFault, Fault, Filesystem, LabNetwork, Target, VolumeInfo, VolumeRequest,
};
use landfall_testkit::{eventually, process::signal};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{
    power::{assert_only_synced_data_is_left, parse, sleeper, start_writer},
    support::{Agent, WaitOnDrop, as_its_lab_sees, assert_proven},
    volumes::{Volume, image_folder, is_gone, smallest},
};

/// A process that has run `script` in a private mount namespace. It ends with its stdin.
struct Bystander(WaitOnDrop);

impl Bystander {
    fn start(script: &str, arguments: &[&Path]) -> Self {
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &format!("{script}; echo ready; read -r _"), "sh"]);
        let command = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "ready");
        Self(WaitOnDrop(process))
    }

    fn has_mounted(&self, folder: &Path) -> bool {
        let mounts = fs::read_to_string(format!("/proc/{}/mountinfo", self.0.0.id())).unwrap();
        mounts.contains(&folder.to_str().unwrap().replace(' ', "\\040"))
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        drop(self.0.0.stdin.take());
    }
}

fn lab_with_a_volume(agent: &Agent) -> VolumeInfo {
    agent.connection.create_lab(vec!["a".into()], LabNetwork::Loopback).unwrap();
    let request = VolumeRequest::ForNode { node: "a".into(), spec: smallest(Filesystem::Ext4) };
    agent.connection.volumes(request).unwrap().remove(0)
}

#[test]
#[ignore = "needs root"]
fn a_labs_volume_is_not_copied_into_other_namespaces() {
    let agent = Agent::start();
    let volume = lab_with_a_volume(&agent);
    let bystander = Bystander::start(":", &[]);
    assert!(!bystander.has_mounted(&volume.folder));
    assert!(!Agent::start().connection.volumes(VolumeRequest::List).unwrap().contains(&volume));

    let file = as_its_lab_sees(&volume).join("file");
    File::create(&file).unwrap().sync_all().unwrap();
    fs::write(&file, "unsynced").unwrap();
    let loss = Fault::Disk(DiskFault::PowerLoss { volume: None, seed: 0 });
    assert_proven(&agent.heal(agent.arm(Target::Node("a".into()), loss)));
    assert_eq!(fs::read(file).unwrap(), b"");
}

#[test]
#[ignore = "needs root"]
fn a_connection_is_back_among_the_hosts_mounts_after_a_probe_and_after_its_lab() {
    let (agent, folder) = (Agent::start(), TempDir::new().unwrap());
    assert!(agent.connection.probe(Capability::Ext4Volume).unwrap().works);
    lab_with_a_volume(&agent);
    let spec = smallest(Filesystem::Ext4);
    let create = VolumeRequest::Create { folder: folder.path().into(), spec };
    let refusal = agent.connection.volumes(create).unwrap_err().to_string();
    assert!(refusal.contains("cannot change the host's mounts"), "{refusal}");

    agent.connection.destroy_lab().unwrap();
    let volume = Volume::new(&agent, Filesystem::Ext4);
    let device = |folder: &Path| fs::metadata(folder).unwrap().dev();
    assert_ne!(device(volume.folder()), device(folder.path()));
}

#[test]
#[ignore = "needs root"]
fn an_unused_copy_of_a_hosts_volume_stops_neither_a_power_loss_nor_its_removal() {
    let (agent, folder) = (Agent::start(), TempDir::new().unwrap());
    let (path, spec) = (folder.path(), smallest(Filesystem::Ext4));
    chown(path, Some(123), Some(456)).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o750)).unwrap();
    agent.connection.volumes(VolumeRequest::Create { folder: path.into(), spec }).unwrap();
    let (writer, mut lines) = start_writer(path);
    let (early, bystander) = (lines.nth(9), Bystander::start(":", &[]));
    assert!(bystander.has_mounted(path));

    let loss = Fault::Disk(DiskFault::PowerLoss { volume: Some(path.into()), seed: 0 });
    let evidence = agent.heal(agent.arm(Target::Process(writer.0.id()), loss));
    let (acknowledged, _) = parse(&lines.last().or(early).unwrap().unwrap());
    assert_only_synced_data_is_left(path, acknowledged, &evidence);

    let another = Bystander::start(":", &[]);
    assert!(another.has_mounted(path));
    agent.connection.volumes(VolumeRequest::Remove(path.into())).unwrap();
    assert!(!bystander.has_mounted(path) && !another.has_mounted(path));
    let left = fs::metadata(path).unwrap();
    assert_eq!((left.uid(), left.gid(), left.mode() & 0o777), (123, 456, 0o750));
}

#[test]
#[ignore = "needs root"]
fn a_volume_that_another_namespace_has_mounted_for_itself_keeps_its_power() {
    let (agent, inside) = (Agent::start(), TempDir::new().unwrap());
    let volume = Volume::new(&agent, Filesystem::Ext4);
    let victim = sleeper(volume.folder());
    let user = Bystander::start(r#"mount --bind "$1" "$2""#, &[volume.folder(), inside.path()]);
    let refusal = agent.refusal(Target::Process(victim.id()), volume.power_loss());
    assert!(refusal.contains("is outside the target"), "{refusal}");
    assert!(user.has_mounted(inside.path()));
}

#[test]
#[ignore = "needs root"]
fn a_labs_gate_is_opened_when_the_agent_and_its_helper_are_killed() {
    let agent = Agent::start();
    let volume = lab_with_a_volume(&agent);
    let device = volume.device.clone().unwrap();
    let images = image_folder(&device);
    // It keeps the devices attached, so that no other test can take them.
    let mut file = File::create(as_its_lab_sees(&volume).join("file")).unwrap();
    let about = |device: &Path| Path::new("/sys/block").join(device.file_name().unwrap());
    let gate = fs::read_to_string(about(&device).join("loop/backing_file")).unwrap();
    let is_closed = || fs::read(about(gate.trim_end().as_ref()).join("ro")).unwrap() == b"1\n";

    agent.arm(Target::Node("a".into()), Fault::Disk(DiskFault::WritebackFailure { path: None }));
    assert!(is_closed() && file.write_all(b"lost").and_then(|()| file.sync_data()).is_err());
    signal(agent.helper("disk-helper"), Signal::SIGKILL);
    signal(agent.pid(), Signal::SIGKILL);
    eventually("an open gate", || !is_closed());
    drop(file);
    eventually("the removal", || is_gone(&images, &volume.folder) && !volume.folder.exists());
}
