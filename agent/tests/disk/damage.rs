//! Damage to files. What the evidence says is compared with what the files hold.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, symlink},
    path::PathBuf,
};

use landfall_protocol::{Change, Damage, DiskFault, Evidence, Fault, Harm, Target};
use landfall_testkit::{eventually, process::signal};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{
    support::{Agent, assert_proven},
    volumes::Mount,
};

const BLOCK: usize = 4096;
const DATA: usize = 4 * BLOCK;
const HARMS: [Harm; 4] = [Harm::BitFlip, Harm::Truncate, Harm::TornBlock, Harm::MisdirectedBlock];

/// A folder with a log: a little data, then many zeroes that are really written.
struct Data {
    folder: TempDir,
    log: PathBuf,
    original: Vec<u8>,
}

impl Data {
    fn new() -> Self {
        let (folder, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(1));
        let mut original = Vec::from_iter((0..DATA).map(|_| random.u8(1..)));
        original.resize(64 * BLOCK, 0);
        let log = folder.path().join("wal/0.wal");
        fs::create_dir(log.parent().unwrap()).and_then(|()| fs::write(&log, &original)).unwrap();
        Self { folder, log, original }
    }

    fn arm(&self, agent: &Agent, damage: Damage) -> u64 {
        agent.arm(Target::Folder(self.folder.path().into()), Fault::Disk(DiskFault::Damage(damage)))
    }

    fn apply(&self, agent: &Agent, damage: Damage) -> Evidence {
        agent.heal(self.arm(agent, damage))
    }

    fn now(&self) -> Vec<u8> {
        fs::read(&self.log).unwrap()
    }

    fn differences(&self) -> Vec<usize> {
        let now = self.now();
        (0..now.len()).filter(|at| now[*at] != self.original[*at]).collect()
    }
}

#[test]
#[ignore = "needs root"]
fn each_harm_hits_data_and_records_just_what_it_did() {
    let agent = Agent::start();
    for (harm, seed) in HARMS.into_iter().flat_map(|harm| [(harm, 1), (harm, 2)]) {
        let data = Data::new();
        let evidence = data.apply(&agent, Damage { seed, ..Damage::once(harm, "*.wal") });
        assert_proven(&evidence);
        let ([recorded], now) = (&evidence.changes[..], data.now()) else { panic!("{evidence:?}") };
        assert_eq!(recorded.file, data.log.to_str().unwrap());
        let shown = |bytes: &[u8]| hex::encode(&bytes[..bytes.len().min(64)]);
        if harm == Harm::Truncate {
            let (offset, cut) = (now.len() as u64, &data.original[now.len()..]);
            let expected = Change::Truncated { offset, length: cut.len() as u64, old: shown(cut) };
            assert!(recorded.change == expected && now.len() < DATA, "{recorded:?}");
            continue;
        }
        let differences = data.differences();
        let (first, end) = (differences[0], differences.last().unwrap() + 1);
        let Change::Overwritten { offset, length, old, new, source } = &recorded.change else {
            panic!("{recorded:?}")
        };
        assert_eq!((*offset as usize, *length as usize), (first, end - first));
        assert_eq!([old, new], [&shown(&data.original[first..end]), &shown(&now[first..end])]);
        assert!(end <= DATA && first / BLOCK == (end - 1) / BLOCK);
        assert!(match harm {
            Harm::BitFlip => *length == 1 && (now[first] ^ data.original[first]).count_ones() == 1,
            Harm::TornBlock => {
                let is_zeroed = now[first..end].iter().all(|byte| *byte == 0);
                is_zeroed && first % 512 == 0 && first % BLOCK > 0 && end % BLOCK == 0
            }
            _ => {
                let from: usize =
                    source.as_ref().unwrap().rsplit(':').next().unwrap().parse().unwrap();
                now[first / BLOCK * BLOCK..][..BLOCK] == data.original[from..][..BLOCK]
            }
        });
    }
}

#[test]
#[ignore = "needs root"]
fn the_seed_or_a_given_offset_decides_the_places() {
    let agent = Agent::start();
    let flip = |offset, count, seed| {
        let (data, once) = (Data::new(), Damage::once(Harm::BitFlip, "wal/*"));
        let doubts = data.apply(&agent, Damage { offset, count, seed, ..once }).doubts();
        (data.differences(), doubts.join("; "))
    };
    assert_eq!(flip(None, 3, 7), flip(None, 3, 7));
    assert_ne!(flip(None, 3, 7), flip(None, 3, 8));
    assert_eq!(flip(Some(100_000), 1, 0), (vec![100_000], String::new()));
    assert_eq!(flip(None, 5, 0).1, "only 4 places of 5 could be damaged");
    assert!(flip(Some(1 << 30), 1, 0).1.ends_with("no place for this damage in 1 matching file"));
}

#[test]
#[ignore = "needs root"]
fn old_bytes_come_back_unless_the_program_has_written_there_since() {
    let agent = Agent::start();
    for harm in HARMS {
        let (data, damage) = (Data::new(), Damage { restore: true, ..Damage::once(harm, "*.wal") });
        let fault = data.arm(&agent, damage);
        assert!(data.now() != data.original);
        assert_proven(&agent.heal(fault));
        assert!(data.now() == data.original, "{harm:?}");
    }

    let tear =
        Damage { restore: true, offset: Some(512), ..Damage::once(Harm::TornBlock, "*.wal") };
    let data = Data::new();
    let fault = data.arm(&agent, tear.clone());
    File::options().write(true).open(&data.log).unwrap().write_all_at(b"newer", 600).unwrap();
    assert!(agent.heal(fault).caveats.iter().any(|caveat| caveat.contains("changed since")));
    assert_eq!(&data.now()[600..605], b"newer");

    // Where the damage is, a log that was begun anew has zeroes too.
    let (data, mut reset) = (Data::new(), b"header".to_vec());
    let fault = data.arm(&agent, tear.clone());
    reset.resize(data.original.len(), 0);
    File::options().write(true).open(&data.log).unwrap().write_all_at(&reset, 0).unwrap();
    agent.heal(fault);
    assert!(data.now() == reset);

    let data = Data::new();
    data.arm(&agent, tear);
    signal(agent.pid(), Signal::SIGKILL);
    eventually("the old bytes", || data.now() == data.original);
}

#[test]
#[ignore = "needs root"]
fn no_link_or_mount_leads_out_of_the_folder() {
    let (agent, outside, folder) = (Agent::start(), Data::new(), TempDir::new().unwrap());
    let inside = |name| folder.path().join(name);
    symlink(&outside.log, inside("symbolic.wal")).unwrap();
    symlink(outside.folder.path(), inside("elsewhere")).unwrap();
    fs::hard_link(&outside.log, inside("hard.wal")).unwrap();
    fs::create_dir(inside("mounted")).unwrap();
    let _mount = Mount::tmpfs(&inside("mounted"));
    fs::write(inside("mounted/0.wal"), "mounted").unwrap();

    let target = || Target::Folder(folder.path().into());
    let flip = |path| Fault::Disk(DiskFault::Damage(Damage::once(Harm::BitFlip, path)));
    let doubts = agent.heal(agent.arm(target(), flip("*"))).doubts();
    assert!(doubts[0].ends_with("hard.wal has a hard link outside the folder"), "{doubts:?}");
    assert!(agent.refusal(target(), flip("../*")).contains("not a path within the folder"));
    // Harmless even if it were not refused.
    let own = Target::Folder("/proc/self/fdinfo".into());
    assert!(agent.refusal(own, flip("none")).contains("the kernel's settings"));
    assert!(outside.now() == outside.original);
    assert_eq!(fs::read(inside("mounted/0.wal")).unwrap(), b"mounted");
}
