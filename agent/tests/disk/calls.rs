//! Faults on the calls that only a real filesystem takes.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
};

use landfall_protocol::{CallEffect, Filesystem};

use crate::{
    support::{
        Agent,
        victim::{Victim, calls_on, fail},
    },
    volumes::{FILESYSTEMS, Volume},
};

/// Its files `data` and `data.source` are on the volume.
fn victim_on(volume: &Volume) -> Victim {
    let victim = Victim::start();
    for name in ["data", "data.source"] {
        fs::write(volume.folder().join(name), "12345678").unwrap();
        symlink(volume.folder().join(name), victim.path(name)).unwrap();
    }
    victim
}

#[test]
#[ignore = "needs root"]
fn a_direct_write_is_cut_only_between_blocks() {
    let agent = Agent::start();
    for filesystem in FILESYSTEMS {
        let volume = Volume::new(&agent, filesystem);
        let mut victim = victim_on(&volume);
        let block = fs::metadata(victim.path("data")).unwrap().blksize();
        for (bytes, taken, landed) in [(2 * block + 100, 2 * block as i32, 2), (100, 12_288, 0)] {
            let short = CallEffect::Short { bytes: Some(bytes) };
            let fault = agent.arm(victim.target(), short.on(calls_on("write", "data")));
            assert_eq!(victim.call(2, "direct", "data"), [(taken, 2)].into());
            let evidence = agent.heal(fault);
            assert_eq!((evidence.landed, evidence.matched), (landed, 2));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_file_that_is_cloned_escapes_a_write_fault() {
    let agent = Agent::start();
    let volume = Volume::new(&agent, Filesystem::Xfs);
    let mut victim = victim_on(&volume);
    let fault = agent.arm(victim.target(), fail(calls_on("write", "data")));
    assert_eq!(victim.call(2, "copy-clone", "data"), [(8, 2)].into());
    assert_eq!(agent.heal(fault).escaped, Some(2));
}
