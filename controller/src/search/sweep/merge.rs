//! Takes the folders of a sweep's shards for one sweep.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};

use super::{Sweep, coverage::Whole};
use crate::{
    base::UserError,
    facts::Manifest,
    judge::{Counts, JudgedShard, JudgedSweep, Motive, Shard, ShardState},
    report,
    session::Session,
    store::Folder,
};

/// The shards of one sweep, in their order. There is at least one, and none is there twice.
pub struct Shards {
    sweeps: Vec<Sweep>,
    /// For each of those, which shard it is and its folder.
    places: Vec<(Shard, PathBuf)>,
}

impl Shards {
    pub fn open(folders: &[PathBuf]) -> Result<Self> {
        let mut all = Vec::<((Shard, PathBuf), Sweep)>::new();
        let mut opened = BTreeSet::new();
        for folder in folders {
            let name = folder.display();
            // Or it would be taken for one that another process has locked.
            if fs::canonicalize(folder).is_ok_and(|path| !opened.insert(path)) {
                bail!(UserError::new(format!("{name} is given twice"), "give each shard once"));
            }
            let (shard, sweep) = open_one(folder)?;
            if let Some(((first, path), known)) = all.first()
                && let Some(why) =
                    difference((*first, &known.session.manifest), (shard, &sweep.session.manifest))
            {
                let cause =
                    format!("{} and {name} are not shards of one sweep: {why}", path.display());
                bail!(UserError::new(cause, "leave out the one that does not belong"));
            }
            if let Some(((_, path), _)) = all.iter().find(|((known, _), _)| *known == shard) {
                let cause = format!("{} and {name} are both shard {shard}", path.display());
                bail!(UserError::new(cause, "leave out one of them, and read its own report"));
            }
            all.push(((shard, folder.clone()), sweep));
        }
        all.sort_by_key(|((shard, _), _)| shard.number);
        let (places, sweeps) = all.into_iter().unzip();
        Ok(Self { sweeps, places })
    }

    /// `out` is the folder of the merged report, which links to the shards' files.
    pub fn judge(&self, out: Option<&Path>) -> JudgedSweep {
        let judge = |shard: Shard| {
            let own = self.places.iter().zip(&self.sweeps).find(|(place, _)| place.0 == shard);
            let (folder, sweep) = own.map(|((_, folder), sweep)| (folder, sweep)).unzip();
            let points = sweep.filter(|it| it.record.discovery.is_some()).map(Sweep::judged_points);
            let counts =
                points.map(|all| Counts::of(all.iter().filter(|it| !it.attempt.is_sequence())));
            JudgedShard {
                shard,
                state: match sweep {
                    None => ShardState::Missing,
                    Some(it) if it.record.has_ended && counts.is_some() => ShardState::Finished,
                    Some(_) => ShardState::Unfinished,
                },
                folder: folder.cloned(),
                seed: sweep.map(|it| it.session.manifest.seed),
                found: counts.map(|it| it.found),
                covered: counts.map(Counts::covered),
                way: folder.zip(out).and_then(|(folder, out)| {
                    pathdiff::diff_paths(folder.canonicalize().ok()?, out.canonicalize().ok()?)
                }),
            }
        };
        Whole(&self.sweeps).judge(Shard::all(self.places[0].0.of).map(judge).collect())
    }

    /// It has to be new or empty, and is as private as the first shard's.
    pub fn make_folder(&self, out: &Path) -> Result<Folder> {
        Folder::create_empty(out, self.sweeps[0].session.folder.access)
    }

    pub fn write_reports(folder: &Folder, judged: &JudgedSweep) -> Result<()> {
        folder.write(report::merged_files(judged)?)
    }
}

/// With its scenarios named so that they can be told from those of other shards.
fn open_one(folder: &Path) -> Result<(Shard, Sweep)> {
    let session = Session::open(folder)?;
    let sweep = Sweep::is_in(&session).then(|| Sweep::open(session)).transpose()?;
    let Some((shard, mut sweep)) = sweep.and_then(|it| Some((it.shard()?, it))) else {
        let cause = format!("{} is no shard of a sweep, so it is not merged", folder.display());
        bail!(UserError::new(cause, "give it alone and without --out, or sweep with --shard"));
    };
    sweep.cases.iter_mut().for_each(|case| case.judged.id = shard.qualify(&case.judged.id));
    for (_, motive) in sweep.record.entries.iter_mut().flat_map(|entry| &mut entry.attempts) {
        if let Motive::Near(id) | Motive::Suspect(id) = motive {
            *id = shard.qualify(id);
        }
    }
    Ok((shard, sweep))
}

fn difference(
    (shard, one): (Shard, &Manifest),
    (second, other): (Shard, &Manifest),
) -> Option<String> {
    let builds = |it: &Manifest| {
        BTreeSet::from_iter(it.programs.iter().map(|it| (it.name.clone(), it.sha256.clone())))
    };
    let program = builds(one).symmetric_difference(&builds(other)).next().cloned();
    Some(if one.plan_sha256 != other.plan_sha256 {
        "their plans differ".into()
    } else if one.scenarios != other.scenarios {
        format!("they swept {} and {}", one.scenarios.concat(), other.scenarios.concat())
    } else if shard.of != second.of {
        format!("they are {shard} and {second}")
    } else if one.landfall != other.landfall {
        // Releases find other points, and may divide them in another way.
        format!("they were made by Landfall {} and {}", one.landfall, other.landfall)
    } else {
        format!("they ran different builds of {}", program?.0)
    })
}
