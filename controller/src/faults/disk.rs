//! Faults on a target's volume and files.

use std::{
    path::{PathBuf, absolute},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use landfall_protocol::{
    CallSelection, Damage, DiskFault, Fault, Harm, Refusal, Target, WriteHarm,
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use super::spec::{
    Action, Availability, Exits, FaultContext, FaultSpec, Inject, InjectHost, Injection, Key, Kind,
    Length, Placement, Processes, Properties, Seed, VolumeNeed,
};
use crate::{
    base::{Bytes, NodeId, Time},
    cluster::check_template,
    syntax::Parsed,
};

const HANDLING: Properties = Properties::of("fault-handling");
const POWER_LOSS: Properties = Properties { loses_power: true, ..Properties::CRASH };
const BAD_WRITES: Properties = Properties { exits: Exits::AlsoAtStart { lasts: true }, ..HANDLING };
const DAMAGE: Properties =
    Properties { length: Key::Optional, exits: Exits::AlsoAtStart { lasts: false }, ..HANDLING };
const WRITEBACK: Properties = Properties {
    availability: Availability::MayStop,
    exits: Exits::AlsoAtStart { lasts: true },
    ..HANDLING
};
/// A program that has allocated its files ahead meets no error on a full disk, and the agent's own
/// errors say nothing of that.
const FULL: Properties = Properties {
    exits: Exits::WhileArmed,
    needs_witness: Some("a `witness`, such as { log = \"no space left on device\" }"),
    ..WRITEBACK
};

pub const KINDS: &[Kind] = &[
    Kind::of::<(PowerLoss,)>(
        &["power-loss"],
        &POWER_LOSS,
        "Kill processes, and discard all that they have not synced to their volume",
    ),
    Kind::of::<(WritebackFailure, Volume)>(
        &["writeback-failure"],
        &WRITEBACK,
        "Make a volume's disk fail writes, so that syncs fail and their data is lost",
    ),
    Kind::of::<(DiskFull, Volume)>(&["disk-full"], &FULL, "Take all of a volume's free space"),
    Kind::of::<(BitFlip, Places)>(&["bit-flip"], &DAMAGE, "Invert a bit in a file"),
    Kind::of::<(Truncate, Places)>(&["truncate"], &DAMAGE, "Cut off the end of a file"),
    Kind::of::<(TornBlock, Places)>(
        &["torn-block"],
        &DAMAGE,
        "Zero the last sectors of a block in a file",
    ),
    Kind::of::<(MisdirectedBlock, Places)>(
        &["misdirected-block"],
        &DAMAGE,
        "Overwrite a block in a file with another",
    ),
    Kind::planned::<(LostWrite, Writes)>(&["lost-write"], &BAD_WRITES),
    Kind::planned::<(TornWrite, Writes)>(&["torn-write"], &BAD_WRITES),
    Kind::planned::<(MisdirectedWrite, Writes)>(&["misdirected-write"], &BAD_WRITES),
];

#[derive(Args, Deserialize, JsonSchema)]
struct PowerLoss {}

#[derive(Args, Deserialize, JsonSchema)]
struct WritebackFailure {
    /// Only files that match, such as 'base/*'. It needs a journalled volume
    #[arg(skip)]
    path: Option<String>,
}

#[derive(Args, Deserialize, JsonSchema)]
struct DiskFull {}

/// In a plan, the volume is that of the target's data folder.
#[derive(Args, Deserialize, JsonSchema)]
struct Volume {
    /// The folder of a volume from `landfall volume create`
    #[arg(long, value_name = "FOLDER")]
    #[serde(skip)]
    volume: PathBuf,
}

#[derive(Args, Deserialize, JsonSchema)]
struct BitFlip {}

#[derive(Args, Deserialize, JsonSchema)]
struct Truncate {}

#[derive(Args, Deserialize, JsonSchema)]
struct TornBlock {
    /// The size of a block; by default 4KiB
    #[arg(long, value_name = "BYTES")]
    block: Option<Parsed<Bytes>>,
}

#[derive(Args, Deserialize, JsonSchema)]
struct MisdirectedBlock {
    /// The size of a block; by default 4KiB
    #[arg(long, value_name = "BYTES")]
    block: Option<Parsed<Bytes>>,
}

#[derive(Args, Deserialize, JsonSchema)]
struct Places {
    /// Which files of the data folder, such as 'wal/*.wal'
    #[arg(long, value_name = "GLOB")]
    path: String,
    /// Where in the file. By default the seed picks a place that holds data
    #[arg(long, value_name = "BYTES")]
    offset: Option<Parsed<Bytes>>,
    /// How many places [default: 1]
    #[arg(long, value_name = "N")]
    count: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct LostWrite {}

#[derive(Deserialize, JsonSchema)]
struct TornWrite {}

#[derive(Deserialize, JsonSchema)]
struct MisdirectedWrite {}

#[derive(Deserialize, JsonSchema)]
struct Writes {
    /// Only writes to files that match, such as '*.wal'
    path: Option<String>,
    /// Only the Nth matching write, or with a count, writes from the Nth on
    nth: Option<u64>,
    /// At most N writes
    count: Option<u64>,
    /// The share to hit, from 0 to 1
    probability: Option<f64>,
}

#[derive(Args)]
struct DataFolder {
    /// A program's data folder. Nothing outside it is touched
    #[arg(long)]
    folder: PathBuf,
    /// Put the old bytes back after this long. By default the damage stays
    #[arg(long = "for", value_name = "TIME")]
    lasts: Option<Time>,
}

effects! {
    DiskFault:
    WritebackFailure { path } => Self::WritebackFailure { path },
    DiskFull {} => Self::Full,
}

effects! {
    Damage:
    BitFlip {} => Self::once(Harm::BitFlip, ""),
    Truncate {} => Self::once(Harm::Truncate, ""),
    TornBlock { block } => of_blocks(Harm::TornBlock, block),
    MisdirectedBlock { block } => of_blocks(Harm::MisdirectedBlock, block),
}

effects! {
    WriteHarm:
    LostWrite {} => Self::Lost,
    TornWrite {} => Self::Torn,
    MisdirectedWrite {} => Self::Misdirected,
}

fn of_blocks(harm: Harm, block: Option<Parsed<Bytes>>) -> Damage {
    let usual = Damage::once(harm, "");
    Damage { block: block.map_or(usual.block, |Parsed(Bytes(size))| size), ..usual }
}

fn damage(usual: Damage, places: Places, restore: bool) -> Result<Damage, Refusal> {
    let offset = places.offset.map(|Parsed(Bytes(offset))| offset);
    let (path, count) = (places.path, places.count.unwrap_or(usual.count));
    let damage = Damage { path, offset, count, restore, ..usual };
    damage.check().map(|_| damage)
}

fn on_volume(
    need: VolumeNeed,
    fault: impl Fn(&mut Placement, &NodeId) -> DiskFault + Send + Sync + 'static,
) -> Action {
    let mut action =
        Action::on_each(&[], move |placement, node| Fault::Disk(fault(placement, node)));
    action.needs.volume = Some(need);
    action.needs.own_nodes = (need == VolumeNeed::Journalled)
        .then_some("it needs a journalled volume, which only nodes that Landfall starts can have");
    action
}

impl FaultSpec for (PowerLoss,) {
    fn action(self, _: &FaultContext) -> Result<Action, Refusal> {
        // All targets get one seed, since a loss does most harm where every replica has it.
        Ok(on_volume(VolumeNeed::Any, |placement, _| DiskFault::PowerLoss {
            volume: None,
            seed: placement.random.clone().u64(..),
        }))
    }
}

impl Inject for (PowerLoss,) {
    type Aim = (Processes, Volume);

    fn injection(self, aim: Self::Aim, kind: Kind, _: &dyn InjectHost) -> Result<Injection> {
        let (processes, Volume { volume }) = aim;
        let fault = DiskFault::PowerLoss { volume: Some(absolute(volume)?), seed: 0 };
        Injection::single(kind, processes.target()?, Fault::Disk(fault), Duration::ZERO)
    }
}

impl<E: Into<DiskFault> + DeserializeOwned + JsonSchema> FaultSpec for (E, Volume) {
    fn action(self, _: &FaultContext) -> Result<Action, Refusal> {
        let fault = self.0.into();
        let DiskFault::WritebackFailure { path: Some(path) } = fault else {
            return Ok(on_volume(VolumeNeed::Any, move |_, _| fault.clone()));
        };
        check_template("path", &path).and(landfall_protocol::glob(&path))?;
        Ok(on_volume(VolumeNeed::Journalled, move |placement, node| DiskFault::WritebackFailure {
            path: Some(placement.cluster.fill(&path, node)),
        }))
    }
}

impl<E: Into<WriteHarm> + DeserializeOwned + JsonSchema> FaultSpec for (E, Writes) {
    fn action(self, _: &FaultContext) -> Result<Action, Refusal> {
        let (harm, Writes { path, nth, count, probability }) = (self.0.into(), self.1);
        path.iter().try_for_each(|path| check_template("path", path))?;
        let probability = probability.unwrap_or(1.0);
        let writes = CallSelection { path, nth, count, probability, ..CallSelection::default() };
        writes.check()?;
        Ok(on_volume(VolumeNeed::Journalled, move |placement, node| {
            let path = writes.path.as_ref().map(|path| placement.cluster.fill(path, node));
            let seed = placement.random.u64(..);
            DiskFault::BadWrites { harm, writes: CallSelection { path, seed, ..writes.clone() } }
        }))
    }
}

impl<E: Into<DiskFault> + DeserializeOwned + JsonSchema + Args> Inject for (E, Volume) {
    type Aim = (Length,);

    fn injection(self, (length,): Self::Aim, kind: Kind, _: &dyn InjectHost) -> Result<Injection> {
        let target = Target::Folder(absolute(self.1.volume)?);
        Injection::single(kind, target, Fault::Disk(self.0.into()), length.lasts)
    }
}

impl<E: Into<Damage> + DeserializeOwned + JsonSchema> FaultSpec for (E, Places) {
    fn action(mut self, context: &FaultContext) -> Result<Action, Refusal> {
        check_template("path", &self.1.path)?;
        self.1.path = self.1.path.strip_prefix("{data}/").unwrap_or(&self.1.path).into();
        let restore = !context.lasts.is_zero();
        let damage = damage(self.0.into(), self.1, restore)?;
        let mut action = Action::on_each(&[], move |placement, node| {
            let (path, seed) =
                (placement.cluster.fill(&damage.path, node), placement.random.u64(..));
            Fault::Disk(DiskFault::Damage(Damage { path, seed, ..damage.clone() }))
        });
        action.needs.files = true;
        action.needs.own_nodes = (!restore)
            .then_some("its damage would stay in the data of every later run; give it `for`");
        Ok(action)
    }
}

impl<E: Into<Damage> + DeserializeOwned + JsonSchema + Args> Inject for (E, Places) {
    type Aim = (DataFolder, Seed);

    fn injection(self, aim: Self::Aim, kind: Kind, _: &dyn InjectHost) -> Result<Injection> {
        let (DataFolder { folder, lasts }, Seed { seed }) = aim;
        let damage = Damage { seed, ..damage(self.0.into(), self.1, lasts.is_some())? };
        let (target, lasts) = (Target::Folder(absolute(folder)?), lasts.unwrap_or_default().0);
        Injection::single(kind, target, Fault::Disk(DiskFault::Damage(damage)), lasts)
    }
}
