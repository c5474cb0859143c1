//! Disk full and writeback failure. The test is the victim, and counts the errors that it meets.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    process::Command,
};

use landfall_protocol::{DiskFault, Fault, Filesystem};
use landfall_testkit::{eventually, process::signal};
use nix::sys::signal::Signal;

use crate::{
    support::{Agent, assert_proven},
    volumes::{FILESYSTEMS, Volume},
};

const BLOCK: usize = 4096;

/// The error's number, if there is one.
fn write_and_sync(file: &File, block: usize, byte: u8) -> Option<i32> {
    let written = file.write_all_at(&[byte; BLOCK], (block * BLOCK) as u64);
    written.and_then(|()| file.sync_data()).err().as_ref().and_then(io::Error::raw_os_error)
}

#[test]
#[ignore = "needs root"]
fn a_failed_writeback_is_reported_once_and_its_data_is_gone() {
    let agent = Agent::start();
    for filesystem in FILESYSTEMS {
        let volume = Volume::new(&agent, filesystem);
        let path = volume.folder().join("table");
        let file = File::create(&path).unwrap();
        (0..4).for_each(|block| assert_eq!(write_and_sync(&file, block, b'o'), None));

        let fault =
            agent.arm(volume.target(), Fault::Disk(DiskFault::WritebackFailure { path: None }));
        for block in 0..8 {
            assert_eq!(write_and_sync(&file, block, b'n'), Some(libc::EIO));
            file.sync_data().expect("a retry succeeds, having nothing left to write");
        }
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert_eq!(evidence.escaped, Some(0));
        // The filesystem can lose a write of its own too.
        assert!((8..16).contains(&evidence.landed), "{evidence:?}");
        let reader = File::open(&path).unwrap();
        for block in 0..8 {
            let mut left = [0; BLOCK];
            // Some kernels refuse to read a new block that was never written.
            let read = reader.read_at(&mut left, (block * BLOCK) as u64);
            let is_as_before = left == [if block < 4 { b'o' } else { 0 }; BLOCK];
            assert!(is_as_before, "block {block} on {filesystem}: {read:?}");
        }
        assert_eq!(write_and_sync(&file, 0, b'n'), None);
    }
}

#[test]
#[ignore = "needs root"]
fn a_writeback_failure_without_writes_is_not_proven_and_bars_a_second() {
    let agent = Agent::start();
    let volume = Volume::new(&agent, Filesystem::Ext4);
    let failure = || Fault::Disk(DiskFault::WritebackFailure { path: None });
    let first = agent.arm(volume.target(), failure());
    let second = agent.connection.prepare(volume.target(), failure()).unwrap();
    let refusal = agent.connection.arm(&[second], u64::MAX).unwrap_err();
    assert!(refusal.to_string().contains("is under a writeback failure"), "{refusal}");
    agent.heal(second);
    let doubts = agent.heal(first).doubts();
    assert_eq!(doubts, ["nothing matched; seen instead: no write reached the device"]);
}

#[test]
#[ignore = "needs root"]
fn a_write_that_reaches_the_disk_during_a_writeback_failure_has_escaped() {
    let agent = Agent::start();
    let volume = Volume::new(&agent, Filesystem::Ext4);
    let file = File::create(volume.folder().join("table")).unwrap();
    let fault = agent.arm(volume.target(), Fault::Disk(DiskFault::WritebackFailure { path: None }));
    let device = file.metadata().unwrap().dev();
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let gate = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/loop/backing_file"));
    // The helper would end the fault as soon as it saw the gate open.
    let helper = agent.helper("disk-helper");
    signal(helper, Signal::SIGSTOP);
    let opened = Command::new("blockdev").args(["--setrw", gate.unwrap().trim()]).status();
    let errors = [0, 1, 2].map(|block| write_and_sync(&file, block, b'n'));
    signal(helper, Signal::SIGCONT);
    assert!(opened.unwrap().success() && errors == [None; 3]);
    let evidence = agent.heal(fault);
    assert!(evidence.landed == 0 && evidence.escaped >= Some(3), "{evidence:?}");
}

#[test]
#[ignore = "needs root"]
fn a_full_volume_takes_no_new_block_even_after_space_is_freed() {
    let agent = Agent::start();
    for filesystem in FILESYSTEMS {
        let volume = Volume::new(&agent, filesystem);
        let [file, spare] = ["table", "spare"].map(|it| File::create(volume.folder().join(it)));
        let (file, spare) = (file.unwrap(), spare.unwrap());
        spare.write_all_at(&vec![1; 1 << 20], 0).and_then(|()| spare.sync_all()).unwrap();

        let bytes_on_host = volume.bytes_on_host();
        let fault = agent.arm(volume.target(), Fault::Disk(DiskFault::Full));
        assert_eq!(write_and_sync(&file, 0, b'n'), Some(libc::ENOSPC), "{filesystem}");
        assert_eq!(fs::read_dir(volume.folder()).unwrap().count(), 2);
        spare.set_len(0).and_then(|()| spare.sync_all()).unwrap();
        eventually("the space to be taken", || rustix::fs::fstatvfs(&file).unwrap().f_bavail < 64);
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert!(
            volume.bytes_on_host() < bytes_on_host + filesystem.smallest() / 8,
            "the host was filled"
        );
        assert_eq!(evidence.escaped, None);
        assert!(evidence.landed >= 2 && evidence.bytes > Some(filesystem.smallest() / 2));
        (0..8).for_each(|block| assert_eq!(write_and_sync(&file, block, b'n'), None));
    }
}

#[test]
#[ignore = "needs root"]
fn they_end_when_the_agent_is_killed_or_frozen() {
    let check = |fault: &DiskFault, errno, sent| {
        let agent = Agent::start();
        let volume = Volume::new(&agent, Filesystem::Ext4);
        let file = File::create(volume.folder().join("table")).unwrap();
        let fault = agent.arm(volume.target(), Fault::Disk(fault.clone()));
        assert_eq!(write_and_sync(&file, 0, b'n'), Some(errno));
        if sent == Signal::SIGKILL {
            signal(agent.helper("disk-helper"), sent);
        }
        signal(agent.pid(), sent);
        eventually("the fault's end", || write_and_sync(&file, 0, b'n').is_none());
        if sent == Signal::SIGSTOP {
            signal(agent.pid(), Signal::SIGCONT);
            assert!(agent.heal(fault).lapsed_at.is_some());
        }
    };
    let faults =
        [(DiskFault::Full, libc::ENOSPC), (DiskFault::WritebackFailure { path: None }, libc::EIO)];
    std::thread::scope(|scope| {
        for (fault, errno) in &faults {
            for sent in [Signal::SIGKILL, Signal::SIGSTOP] {
                scope.spawn(move || check(fault, *errno, sent));
            }
        }
    });
}
