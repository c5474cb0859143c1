//! Making and removing volumes, and refusing every other filesystem.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Command,
};

use landfall_protocol::{
    DiskFault, Fault, Filesystem, LabNetwork, Target, VolumeRequest, VolumeSpec,
};
use landfall_testkit::{eventually, process::signal};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::signal::Signal,
};
use tempfile::TempDir;

use crate::support::{Agent, victim::Victim};

pub const FILESYSTEMS: [Filesystem; 2] = [Filesystem::Ext4, Filesystem::Xfs];

pub fn smallest(filesystem: Filesystem) -> VolumeSpec {
    VolumeSpec { size: filesystem.smallest(), ..VolumeSpec::of(filesystem) }
}

/// A volume that outlasts its agent, as `landfall volume create` makes it.
pub struct Volume(TempDir);

impl Volume {
    pub fn new(agent: &Agent, filesystem: Filesystem) -> Self {
        let volume = Self(TempDir::with_prefix("with a space").unwrap());
        let (folder, spec) = (volume.0.path().into(), smallest(filesystem));
        agent.connection.volumes(VolumeRequest::Create { folder, spec }).unwrap();
        volume
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// How many bytes its data takes on the host's own filesystem.
    pub fn bytes_on_host(&self) -> u64 {
        let device = fs::metadata(self.folder()).unwrap().dev();
        let device = format!("/sys/dev/block/{}:{}", libc::major(device), libc::minor(device));
        let image = image_folder(&fs::canonicalize(device).unwrap()).join("data.img");
        fs::metadata(image).unwrap().blocks() * 512
    }

    pub fn target(&self) -> Target {
        Target::Folder(self.folder().into())
    }

    pub fn power_loss(&self) -> Fault {
        Fault::Disk(DiskFault::PowerLoss { volume: Some(self.folder().into()), seed: 0 })
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let agent = Agent::start();
        let remove = || agent.connection.volumes(VolumeRequest::Remove(self.folder().into()));
        if std::thread::panicking() {
            _ = remove();
        } else {
            // An agent that was just killed has its claim until it is gone.
            eventually("the volume's removal", || remove().is_ok());
        }
    }
}

/// A filesystem that the test has mounted.
pub struct Mount(PathBuf);

impl Mount {
    pub fn tmpfs(folder: &Path) -> Self {
        mount(Some("none"), folder, Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
        Self(folder.into())
    }

    fn ext4(folder: &Path, image: &Path) -> Self {
        File::create(image).unwrap().set_len(8 << 20).unwrap();
        let run = |command: &mut Command| assert!(command.status().unwrap().success());
        run(Command::new("/usr/sbin/mkfs.ext4").arg("-q").arg(image));
        run(Command::new("mount").args(["-t", "ext4", "-o", "loop"]).args([image, folder]));
        Self(folder.into())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        umount2(&self.0, MntFlags::MNT_DETACH).unwrap();
    }
}

/// The folder of a volume's images, as the kernel names it.
pub fn image_folder(device: &Path) -> PathBuf {
    let backing = |device: &Path| {
        let about = Path::new("/sys/block").join(device.file_name().unwrap());
        PathBuf::from(fs::read_to_string(about.join("loop/backing_file")).unwrap().trim_end())
    };
    backing(&backing(device)).parent().unwrap().into()
}

pub fn is_gone(images: &Path, folder: &Path) -> bool {
    let backing =
        |device: fs::DirEntry| fs::read_to_string(device.path().join("loop/backing_file"));
    let mut files = fs::read_dir("/sys/block").unwrap().flatten().flat_map(backing);
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    !images.exists()
        && !files.any(|file| file.contains(images.to_str().unwrap()))
        && !mounts.contains(folder.to_str().unwrap())
}

#[test]
#[ignore = "needs root"]
fn a_volume_stands_in_for_an_empty_folder_until_it_is_removed() {
    let folder = TempDir::new().unwrap();
    let path = || folder.path().to_owned();
    chown(path(), Some(123), Some(456)).unwrap();
    fs::set_permissions(path(), Permissions::from_mode(0o750)).unwrap();
    let create = || VolumeRequest::Create { folder: path(), spec: smallest(Filesystem::Ext4) };
    let made = Agent::start().connection.volumes(create()).unwrap().remove(0);
    let images = image_folder(made.device.as_ref().unwrap());

    let agent = Agent::start();
    let ask = |request| agent.connection.volumes(request).map_err(|error| error.to_string());
    let root = fs::metadata(path()).unwrap();
    assert_eq!((root.uid(), root.gid(), root.mode() & 0o777), (123, 456, 0o750));
    assert_eq!(fs::read_dir(path()).unwrap().count(), 0);
    assert!(ask(VolumeRequest::List).unwrap().contains(&made));
    assert!(ask(create()).unwrap_err().contains("already"));

    let open = File::create(path().join("open")).unwrap();
    assert!(ask(VolumeRequest::Remove(path())).unwrap_err().contains("is in use"));
    drop(open);
    ask(VolumeRequest::Remove(path())).unwrap();
    eventually("the removal", || is_gone(&images, &path()));
    assert!(ask(VolumeRequest::Remove(path())).unwrap_err().contains("there is no volume"));

    fs::write(path().join("precious"), "").unwrap();
    assert!(ask(create()).unwrap_err().contains("is not empty"));
}

#[test]
#[ignore = "needs root"]
fn a_nodes_volume_goes_with_its_lab_even_if_the_agent_is_killed() {
    for is_killed in [false, true] {
        let agent = Agent::start();
        agent.connection.create_lab(vec!["a".into()], LabNetwork::Loopback).unwrap();
        let request = VolumeRequest::ForNode { node: "a".into(), spec: smallest(Filesystem::Ext4) };
        let made = agent.connection.volumes(request).unwrap().remove(0);
        let images = image_folder(&made.device.unwrap());
        assert!(!is_gone(&images, &made.folder));
        if is_killed {
            signal(agent.pid(), Signal::SIGKILL);
        } else {
            agent.connection.destroy_lab().unwrap();
        }
        eventually("the removal", || is_gone(&images, &made.folder) && !made.folder.exists());
    }
}

#[test]
#[ignore = "needs root"]
fn no_filesystem_but_the_agents_own_is_shut_down_or_filled() {
    let (agent, victim, scratch) = (Agent::start(), Victim::start(), TempDir::new().unwrap());
    let (volume, plain) = (Volume::new(&agent, Filesystem::Ext4), scratch.path().join("plain"));
    fs::create_dir(&plain).unwrap();
    let places =
        [(plain.as_path(), "not a volume that the agent made"), (volume.folder(), "covered")];
    for (folder, cause) in places {
        for is_loop in [true, false] {
            let image = scratch.path().join(format!("{}.img", cause.len()));
            let _mount = if is_loop { Mount::ext4(folder, &image) } else { Mount::tmpfs(folder) };
            for (target, fault) in [
                (victim.target(), DiskFault::PowerLoss { volume: Some(folder.into()), seed: 0 }),
                (Target::Folder(folder.into()), DiskFault::Full),
                (Target::Folder(folder.into()), DiskFault::WritebackFailure { path: None }),
            ] {
                let refusal = agent.refusal(target, Fault::Disk(fault));
                assert!(refusal.contains(cause), "{refusal}");
            }
            File::create(folder.join("works")).unwrap().sync_all().unwrap();
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_mount_over_the_volume_after_preparing_is_not_shut_down() {
    let (agent, victim, scratch) = (Agent::start(), Victim::start(), TempDir::new().unwrap());
    let volume = Volume::new(&agent, Filesystem::Ext4);
    let fault = agent.connection.prepare(victim.target(), volume.power_loss()).unwrap();
    let cover = Mount::ext4(volume.folder(), &scratch.path().join("image"));
    let refusal = agent.connection.arm(&[fault], 0).unwrap_err();
    assert!(refusal.to_string().contains("covered"), "{refusal}");
    File::create(volume.folder().join("works")).unwrap().sync_all().unwrap();
    drop(cover);
    assert_eq!(agent.heal(fault).landed, 0);
    eventually("the victim's release", || victim.is_free());
}
