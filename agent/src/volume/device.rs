//! Loop devices. Each detaches by itself once it is neither open nor mounted.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use linux_raw_sys::loop_device::{LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO};
use nix::sys::stat::{major, minor};

use crate::sys::{block, entries, unless_gone};

/// Others on the host can take a free device first.
const ATTEMPTS: usize = 100;

pub struct Loop {
    pub path: PathBuf,
    pub number: u64,
    file: File,
}

/// What a device has been asked to write, whether or not it did.
#[derive(Clone, Copy, PartialEq)]
pub struct Writes {
    pub sectors: u64,
    pub in_flight: u64,
}

impl Loop {
    pub fn over_image(image: &Path) -> Result<Self> {
        Self::attach(&read_write(image)?, 0)
    }

    /// With no cache in between, so that each write meets the lower device's answer.
    pub fn over_device(lower: &Self) -> Result<Self> {
        let upper = Self::attach(&read_write(&lower.path)?, LO_FLAGS_DIRECT_IO as u32)?;
        let is_direct = block::loop_status(&upper.file)?.lo_flags & LO_FLAGS_DIRECT_IO as u32 != 0;
        ensure!(is_direct, "{} does no direct IO", upper.path.display());
        Ok(upper)
    }

    fn attach(backing: &File, flags: u32) -> Result<Self> {
        let control = read_write("/dev/loop-control".as_ref())?;
        for _ in 0..ATTEMPTS {
            let path = PathBuf::from(format!("/dev/loop{}", block::free_loop_number(&control)?));
            let attached = File::options().read(true).write(true).open(&path).and_then(|file| {
                block::configure_loop(&file, backing, flags | LO_FLAGS_AUTOCLEAR as u32)?;
                // The device's last user may have died with the flag set.
                block::set_read_only(&file, false)?;
                Ok(file)
            });
            match attached {
                Ok(file) => return Ok(Self { path, number: file.metadata()?.rdev(), file }),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ENXIO)) => {}
                Err(error) => bail!("cannot attach {}: {error}", path.display()),
            }
        }
        bail!("no loop device stays free")
    }

    /// `None` unless this is the number of an attached loop device.
    pub fn numbered(number: u64) -> Result<Option<Self>> {
        if !in_sysfs(number).join("loop").exists() {
            return Ok(None);
        }
        let name = in_sysfs(number).canonicalize()?;
        let path = Path::new("/dev").join(name.file_name().unwrap_or_default());
        // The device can detach until it is open, and not after.
        let opened = File::open(&path).and_then(|file| block::loop_status(&file).map(|_| file));
        let file = match opened {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => return Ok(None),
            opened => opened.with_context(|| format!("cannot open {}", path.display()))?,
        };
        ensure!(file.metadata()?.rdev() == number, "{} is another device", path.display());
        Ok(Some(Self { path, number, file }))
    }

    /// The loop device that this one is stacked on.
    pub fn lower(&self) -> Result<Option<Self>> {
        Self::numbered(block::loop_status(&self.file)?.lo_rdevice)
    }

    pub fn is_backed_by(&self, image: &Metadata) -> io::Result<bool> {
        let status = block::loop_status(&self.file)?;
        Ok((status.lo_device, status.lo_inode) == (image.dev(), image.ino()))
    }

    pub fn set_read_only(&self, read_only: bool) -> io::Result<()> {
        block::set_read_only(&self.file, read_only)
    }

    pub fn is_read_only(&self) -> io::Result<bool> {
        block::is_read_only(&self.file)
    }

    /// Writes out the device's own cache, where ext4 keeps metadata but not the files' contents.
    pub fn flush(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    pub fn writes(&self) -> Result<Writes> {
        let line = fs::read_to_string(in_sysfs(self.number).join("stat"))?;
        let field = |index| line.split_whitespace().nth(index)?.parse().ok();
        let (sectors, in_flight) = field(6).zip(field(8)).context("unreadable device counters")?;
        Ok(Writes { sectors, in_flight })
    }
}

/// Whether a file in a folder of this name backs any loop device.
pub fn any_backed_from(folder_name: &Path) -> io::Result<bool> {
    let mut devices = entries("/sys/block".as_ref())?;
    let is_ours = |device: &Path| is_backed_from(device, folder_name) == Some(true);
    Ok(devices.any(|device| device.is_ok_and(|it| is_ours(&it.path()))))
}

/// The read-only flag outlasts a device's use. A device that serves someone else by now is left
/// alone.
pub fn make_writable(device: &Path, folder_name: &Path) -> Result<()> {
    let Some(file) = unless_gone(File::open(device).map(Some))? else { return Ok(()) };
    if is_backed_from(&in_sysfs(file.metadata()?.rdev()), folder_name) != Some(false) {
        block::set_read_only(&file, false)?;
    }
    Ok(())
}

/// Given its folder in sysfs. `None` if nothing backs it.
fn is_backed_from(device: &Path, folder_name: &Path) -> Option<bool> {
    let file = fs::read_to_string(device.join("loop/backing_file")).ok()?;
    Some(Path::new(&file).parent().is_some_and(|it| it.ends_with(folder_name)))
}

fn in_sysfs(number: u64) -> PathBuf {
    format!("/sys/dev/block/{}:{}", major(number), minor(number)).into()
}

fn read_write(path: &Path) -> Result<File> {
    let opened = File::options().read(true).write(true).open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}
