//! Holds the ext4 model to the real thing: it has to allow every state that a real cut leaves.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::SystemTime,
};

use fastrand::Rng;
use landfall_protocol::{Filesystem, Nanos, Persistence, VolumeRequest};
use landfall_storage::{Attributes, Edit, FileSystem, Place, ROOT, Renaming, Stamp, Tree};
use rustix::fs::{Advice, fadvise};

use crate::{
    power::sleeper,
    support::{Agent, in_guest},
    volumes::Volume,
};

const STAMP: Stamp = Stamp { at: 0, time: SystemTime::UNIX_EPOCH, is_strangers: false };

/// The kinds of call that each round draws from. The kernel's own writeback makes the rarest states.
const MIXES: [&[u8]; 3] =
    [&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12], &[0, 0, 11], &[0, 2, 2, 4, 5, 9, 11, 11, 11]];

type Files = BTreeMap<PathBuf, Vec<u8>>;

/// A real folder, and a model that gets the same calls.
struct Pair {
    folder: PathBuf,
    model: FileSystem,
    calls: Vec<String>,
}

fn files_of(tree: &Tree) -> Files {
    tree.listing().into_iter().map(|(path, it)| (path, it.contents.read(0, u64::MAX))).collect()
}

impl Pair {
    fn new(folder: PathBuf, persistence: Persistence) -> Self {
        fs::create_dir(&folder).unwrap();
        let root = Tree::new(Attributes::new(libc::S_IFDIR, 0, 0, STAMP.time));
        Self {
            folder,
            model: FileSystem::new(root, persistence, 1 << 30, 1 << 30, 0),
            calls: Vec::new(),
        }
    }

    /// Kinds below 8 change something.
    fn step(&mut self, kind: u8, random: &mut Rng) {
        let names = [0; 2].map(|_| random.choice(["a", "b", "c"]).unwrap());
        let [place, other_place] = names.map(|name| Place { folder: ROOT, name: name.into() });
        let ([path, other], model) = (names.map(|name| self.folder.join(name)), &mut self.model);
        let Some(id) = model.tree().look_up(&place) else {
            File::create(path).unwrap();
            model
                .create(place, Attributes::new(libc::S_IFREG, 0, 0, STAMP.time), &[], STAMP)
                .unwrap();
            return self.calls.push(format!("create {}", names[0]));
        };
        let file = File::options().write(true).open(&path).unwrap();
        let end = file.metadata().unwrap().len();
        let (offset, length) =
            (if kind < 2 { end } else { random.u64(..=end) }, random.usize(1..5_000));
        match kind {
            0..4 => {
                let data = vec![random.u8(1..); length];
                file.write_all_at(&data, offset).unwrap();
                model.edit(id, Edit::Write { offset, data: data.into() }, STAMP).unwrap();
            }
            4 => {
                file.set_len(offset).unwrap();
                model.edit(id, Edit::Resize(offset), STAMP).unwrap();
            }
            5 => {
                fs::rename(path, other).unwrap();
                model.rename(place, other_place, Renaming::Replace, STAMP).unwrap();
            }
            6 => assert_eq!(
                fs::hard_link(path, other).is_ok(),
                model.link(id, other_place, STAMP).is_ok()
            ),
            7 => {
                fs::remove_file(path).unwrap();
                model.remove(place, STAMP).unwrap();
            }
            8 | 9 => {
                [File::sync_all, File::sync_data][usize::from(kind - 8)](&file).unwrap();
                model.sync(id, kind == 9, STAMP);
            }
            10 => {
                File::open(&self.folder).unwrap().sync_all().unwrap();
                model.sync(ROOT, false, STAMP);
            }
            // This starts writeback, as the kernel may at any time, and promises nothing.
            _ => fadvise(&file, 0, None, Advice::DontNeed).unwrap(),
        }
        self.calls.push(format!("call {kind} on {names:?}, {length} bytes at {offset}"));
    }

    fn found(&self) -> Files {
        let entries = fs::read_dir(&self.folder).unwrap().map(Result::unwrap);
        entries.map(|it| (it.file_name().into(), fs::read(it.path()).unwrap())).collect()
    }
}

#[test]
#[ignore = "needs root"]
fn every_state_that_a_real_cut_leaves_is_one_that_the_model_allows() {
    let agent = Agent::start();
    let (volume, mut outcomes) = (Volume::new(&agent, Filesystem::Ext4), [0; 2]);
    for seed in 0..if in_guest() { 2 } else { 40 } {
        let mut random = Rng::with_seed(seed);
        // A posix volume tells what ext4 would do by another way than an ext4 volume.
        let persistence = [Persistence::Ext4, Persistence::Posix][seed as usize % 2];
        let folders = (0..10).map(|number| volume.folder().join(format!("{seed}-{number}")));
        let mut pairs = Vec::from_iter(folders.map(|folder| Pair::new(folder, persistence)));
        for pair in &mut pairs {
            (0..5).for_each(|_| pair.step(0, &mut random));
            pair.model.sync_all(STAMP);
        }
        agent.connection.volumes(VolumeRequest::Sync(volume.folder().into())).unwrap();
        // One pair's sync commits the log for the others, as ext4 does by itself every few seconds.
        let mix = MIXES[seed as usize % MIXES.len()];
        for turn in 0..30 {
            let pair = &mut pairs[random.usize(..10)];
            let kinds = [0; 2].map(|_| *random.choice(mix).unwrap());
            for kind in kinds.into_iter().take(11_usize.saturating_sub(pair.calls.len())) {
                pair.step(kind, &mut random);
            }
            if turn == 20 {
                pair.step(10, &mut random);
            }
        }
        let target = sleeper(volume.folder());
        agent.heal(agent.arm(target.target(), volume.power_loss()));
        for pair in &mut pairs {
            let (found, disk) = (pair.found(), pair.model.journal.cut(Nanos::MAX));
            let runs = |bytes: &Vec<u8>| {
                Vec::from_iter(bytes.chunk_by(u8::eq).map(|it| (it[0], it.len())))
            };
            assert!(
                disk.allows(Persistence::Ext4, |tree| files_of(tree) == found),
                "seed {seed}: {:#?} left {:?}",
                pair.calls,
                Vec::from_iter(found.iter().map(|(name, bytes)| (name, runs(bytes))))
            );
            outcomes[usize::from(found == files_of(pair.model.tree()))] += 1;
            fs::remove_dir_all(&pair.folder).unwrap();
        }
    }
    assert!(outcomes.iter().all(|count| *count > 0), "lost something, and nothing: {outcomes:?}");
}
