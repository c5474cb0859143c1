//! Seeded sequences of calls give the same results on the volume as on real ext4.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink},
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use fastrand::Rng;
use landfall_protocol::{Filesystem, LabNetwork};
use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{
    AtFlags, CWD, FallocateFlags, RenameFlags, SeekFrom, XattrFlags, fallocate, fgetxattr,
    fremovexattr, fsetxattr, linkat, llistxattr, renameat_with, seek,
};

use super::Lab;
use crate::{support::assert_proven, volumes::smallest};

const NAMES: [&str; 8] = ["a", "b", "c", "d", "d/a", "d/e", "e", "e/d"];
const KINDS_OF_CALL: u32 = 24;

struct Side {
    folder: PathBuf,
    open: [Option<File>; 4],
}

impl Side {
    /// Makes one call, and says what came of it.
    fn step(&mut self, kind: u32, mut random: Rng) -> io::Result<String> {
        let [path, other] = [0; 2].map(|_| self.folder.join(random.choice(NAMES).unwrap()));
        let (slot, offset, length) =
            (random.usize(..4), random.u64(..40_000), random.u64(1..10_000));
        let mut options = File::options();
        options.read(true).write(true);
        let done = |()| String::new();
        match kind {
            0 | 1 => {
                self.open[slot] =
                    Some(options.create(true).truncate(random.u8(..4) == 0).open(path)?)
            }
            2 => self.open[slot] = Some(options.custom_flags(libc::O_TMPFILE).open(&self.folder)?),
            3 => fs::create_dir(path)?,
            4 => fs::remove_file(path)?,
            5 => fs::remove_dir(path)?,
            6 => fs::hard_link(path, other)?,
            // It leads nowhere outside the folder.
            7 => symlink(random.choice(["a", "b", "missing"]).unwrap(), path)?,
            8 | 9 => {
                let flags = [RenameFlags::empty(), RenameFlags::NOREPLACE, RenameFlags::EXCHANGE];
                renameat_with(CWD, path, CWD, other, random.choice(flags).unwrap())?;
            }
            10 => fs::set_permissions(path, Permissions::from_mode(random.u32(..0o10000)))?,
            11 => lchown(path, Some(random.u32(..3)), Some(random.u32(..3)))?,
            _ => {
                let Some(file) = &self.open[slot] else { return Ok("closed".into()) };
                let name = random.choice(["user.a", "user.b"]).unwrap();
                return match kind {
                    12 | 13 => {
                        file.write_all_at(&vec![random.u8(1..); length as usize], offset).map(done)
                    }
                    14 => file.set_len(offset).map(done),
                    15 => {
                        let [keep, punch, zero] = [
                            FallocateFlags::KEEP_SIZE,
                            FallocateFlags::PUNCH_HOLE,
                            FallocateFlags::ZERO_RANGE,
                        ];
                        let mode = random.choice([
                            FallocateFlags::empty(),
                            keep,
                            keep | punch,
                            zero,
                            keep | zero,
                        ]);
                        Ok(fallocate(file, mode.unwrap(), offset, length).map(done)?)
                    }
                    16 => {
                        let source = format!("/proc/self/fd/{}", file.as_raw_fd());
                        Ok(linkat(CWD, source, CWD, path, AtFlags::SYMLINK_FOLLOW).map(done)?)
                    }
                    17 => {
                        let flags = random.choice([
                            XattrFlags::empty(),
                            XattrFlags::CREATE,
                            XattrFlags::REPLACE,
                        ]);
                        Ok(fsetxattr(file, name, &offset.to_le_bytes(), flags.unwrap())
                            .map(done)?)
                    }
                    18 if random.bool() => Ok(fremovexattr(file, name).map(done)?),
                    18 => Ok(format!(
                        "{:?}",
                        fgetxattr(file, name, &mut vec![0; random.usize(..12)][..])?
                    )),
                    19 => Ok(format!(
                        "{:?}",
                        [File::try_lock, File::try_lock_shared][random.usize(..2)](file).is_ok()
                    )),
                    20 => {
                        let l_type = random
                            .choice([libc::F_RDLCK, libc::F_WRLCK, libc::F_UNLCK])
                            .unwrap() as i16;
                        let lock = libc::flock {
                            l_type,
                            l_whence: 0,
                            l_start: offset as i64,
                            l_len: length as i64,
                            l_pid: 0,
                        };
                        Ok(fcntl(file, FcntlArg::F_OFD_SETLK(&lock))?.to_string())
                    }
                    21 => {
                        file.set_modified(
                            SystemTime::UNIX_EPOCH + Duration::new(offset, length as u32),
                        )?;
                        Ok(format!("{:?}", file.metadata()?.modified()?))
                    }
                    22 => file.sync_all().map(done),
                    _ => Ok(format!("{} links, {}", file.metadata()?.nlink(), contents(file)?)),
                };
            }
        }
        Ok(String::new())
    }
}

/// As runs of bytes. It also checks that what `lseek` calls a hole reads as zeroes.
fn contents(file: &File) -> io::Result<String> {
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    let mut at = 0;
    while let Ok(hole) = seek(file, SeekFrom::Hole(at)) {
        at = seek(file, SeekFrom::Data(hole)).unwrap_or(bytes.len() as u64);
        assert!(bytes[hole as usize..at as usize].iter().all(|byte| *byte == 0));
    }
    Ok(format!("{:?}", Vec::from_iter(bytes.chunk_by(u8::eq).map(|run| (run[0], run.len())))))
}

fn listing(folder: &Path) -> BTreeMap<PathBuf, String> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, name, it) =
            (entry.path(), PathBuf::from(entry.file_name()), entry.metadata().unwrap());
        let inside = match entry.file_type().unwrap() {
            kind if kind.is_file() => contents(&File::open(&path).unwrap()).unwrap(),
            kind if kind.is_symlink() => fs::read_link(&path).unwrap().display().to_string(),
            _ => format!("{:?}", listing(&path)),
        };
        let extended = llistxattr(&path, &mut [0; 64]).unwrap();
        all.insert(
            name,
            format!("{:o} {} {} {} {extended} {inside}", it.mode(), it.uid(), it.gid(), it.nlink()),
        );
    }
    all
}

#[test]
#[ignore = "needs root"]
fn random_calls_give_what_they_give_on_ext4() {
    let lab = Lab::new();
    let real = Lab::on(smallest(Filesystem::Ext4), LabNetwork::Loopback);
    let (folders, mut successes) =
        ([&lab, &real].map(|it| it.path("").into()), [0; KINDS_OF_CALL as usize]);
    for seed in 0..if crate::support::in_guest() { 2 } else { 40 } {
        let mut sides = folders.each_ref().map(|it: &PathBuf| Side {
            folder: it.join(seed.to_string()),
            open: Default::default(),
        });
        sides.iter().for_each(|side| fs::create_dir(&side.folder).unwrap());
        let mut random = Rng::with_seed(seed);
        for step in 0..500 {
            let (kind, details) = (random.u32(..KINDS_OF_CALL), random.fork());
            let [own, real] = sides
                .each_mut()
                .map(|it| it.step(kind, details.clone()).map_err(|error| error.raw_os_error()));
            assert_eq!(own, real, "seed {seed}, step {step}, call {kind}");
            successes[kind as usize] += u32::from(own.is_ok());
        }
        assert_eq!(listing(&sides[0].folder), listing(&sides[1].folder), "seed {seed}");
    }
    assert!(
        crate::support::in_guest() || successes.iter().all(|count| *count > 10),
        "{successes:?}"
    );
    // This shows the journal's own account, without the kernel's caches.
    assert_proven(&lab.lose_power());
    assert_eq!(listing(&folders[0]), listing(&folders[1]));
}

#[test]
#[ignore = "needs root"]
fn a_hole_takes_no_space_and_a_file_that_is_removed_frees_its_own_when_closed() {
    let lab = Lab::new();
    let free = || rustix::fs::statvfs(lab.path("")).unwrap().f_bavail;
    let (empty, file) = (free(), File::create(lab.path("sparse")).unwrap());
    file.write_all_at(&[1; 8_192], 1 << 40).unwrap();
    assert_eq!((seek(&file, SeekFrom::Data(0)), empty - free()), (Ok(1 << 40), 3));
    assert_eq!(
        fallocate(&file, FallocateFlags::empty(), 0, 1 << 30),
        Err(rustix::io::Errno::NOSPC)
    );
    fs::remove_file(lab.path("sparse")).unwrap();
    assert_eq!(empty - free(), 3);
    drop(file);
    landfall_testkit::eventually("its space", || free() == empty);
}
