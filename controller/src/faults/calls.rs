//! Faults on a target's syscalls.

use anyhow::Result;
use clap::Args;
use landfall_protocol::{CallEffect, CallFault, CallSelection, Capability, Refusal};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use super::spec::{
    Action, Availability, Exits, FaultContext, FaultSpec, Inject, InjectHost, Injection, Kind,
    Length, Processes, Properties, Seed,
};
use crate::{
    base::Time,
    cluster::check_template,
    syntax::{Kinds, Parsed},
};

const HANDLING: Properties = Properties::of("fault-handling");
const LIE: Properties = Properties { fakes_syncs: true, ..HANDLING };
const TIMING: Properties = Properties::of("timing");
const FAIL: Properties =
    Properties { availability: Availability::MayStop, exits: Exits::AfterAnError, ..HANDLING };

type Options<E> = (E, Selection);

pub const KINDS: &[Kind] = &[
    Kind::of::<Options<Fail>>(
        &["fail"],
        &FAIL,
        "Make a running program's syscalls report an error",
    ),
    Kind::of::<Options<Slow>>(&["slow"], &TIMING, "Make its syscalls return late"),
    Kind::of::<Options<Lie>>(&["lie"], &LIE, "Make its sync calls report success without running"),
    Kind::of::<Options<ShortWrite>>(
        &["short-write"],
        &HANDLING,
        "Make its writes take only the start of their data",
    ),
    Kind::of::<Options<ShortRead>>(
        &["short-read"],
        &HANDLING,
        "Make its reads give only the start of what they ask for",
    ),
];

#[derive(Args, Deserialize, JsonSchema)]
struct Fail {
    /// The error to report, such as EIO
    #[arg(long, requires = "syscall")]
    errno: Parsed<String>,
    /// Carry each call out all the same [default for sync calls]
    #[arg(long, num_args = 0, default_missing_value = "true")]
    run: Option<bool>,
    /// Do not carry it out [default for the others]
    #[arg(long, conflicts_with = "run")]
    #[serde(skip)]
    skip: bool,
}

#[derive(Args, Deserialize, JsonSchema)]
struct Slow {
    /// By how much, such as 200ms
    #[arg(long, value_name = "TIME", requires = "syscall")]
    by: Time,
}

#[derive(Args, Deserialize, JsonSchema)]
struct Lie {}

#[derive(Args, Deserialize, JsonSchema)]
struct ShortWrite {
    /// How much a write takes at most [default: half]
    #[arg(long, value_name = "N")]
    bytes: Option<u64>,
}

#[derive(Args, Deserialize, JsonSchema)]
struct ShortRead {
    /// How much a read gives at most [default: half of what it asks for]
    #[arg(long, value_name = "N")]
    bytes: Option<u64>,
}

#[derive(Args, Deserialize, JsonSchema)]
struct Selection {
    /// A syscall such as fsync, or a class such as sync, write, read or open; can be repeated
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    #[serde(default)]
    syscall: Vec<String>,
    /// Only calls on files that match, such as '*.wal'
    #[arg(long, value_name = "GLOB")]
    path: Option<String>,
    /// Only the Nth matching call, or with a count, calls from the Nth on
    #[arg(long, value_name = "N")]
    nth: Option<u64>,
    /// At most N calls
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// The share to hit, from 0 to 1 [default: 1]
    #[arg(long, value_name = "P")]
    probability: Option<f64>,
}

effects! {
    CallEffect:
    Fail { errno, run, skip } => Self::Fail { errno: errno.0, run: run.or(skip.then_some(false)) },
    Slow { by } => Self::Slow { by: by.nanos() },
    Lie {} => Self::Lie,
    ShortWrite { bytes } => Self::Short { bytes },
    ShortRead { bytes } => Self::ShortRead { bytes },
}

fn fault(effect: CallEffect, selection: Selection) -> Result<CallFault, Refusal> {
    let Selection { syscall, path, nth, count, probability } = selection;
    let syscalls = match effect {
        _ if !syscall.is_empty() => syscall,
        CallEffect::Lie => vec!["sync".into()],
        CallEffect::Short { .. } => vec!["write".into()],
        CallEffect::ShortRead { .. } => vec!["read".into()],
        _ => return Err(Kind::needs("`syscall`")),
    };
    let probability = probability.unwrap_or(1.0);
    let calls = CallSelection { syscalls, path, nth, count, probability, seed: 0 };
    let fault = CallFault { effect, calls };
    fault.parse().map(|_| fault)
}

impl<E: Into<CallEffect> + DeserializeOwned + JsonSchema> FaultSpec for Options<E> {
    fn action(self, _: &FaultContext) -> Result<Action, Refusal> {
        self.1.path.iter().try_for_each(|path| check_template("path", path))?;
        let CallFault { effect, calls } = fault(self.0.into(), self.1)?;
        Ok(Action::on_each(&[Capability::Fail], move |placement, node| {
            let path = calls.path.as_ref().map(|path| placement.cluster.fill(path, node));
            let seed = placement.random.u64(..);
            effect.clone().on(CallSelection { path, seed, ..calls.clone() })
        }))
    }
}

impl<E: Into<CallEffect> + DeserializeOwned + JsonSchema + Args> Inject for Options<E> {
    type Aim = (Processes, Length, Seed);

    fn injection(self, aim: Self::Aim, kind: Kind, _: &dyn InjectHost) -> Result<Injection> {
        let (processes, Length { lasts }, Seed { seed }) = aim;
        let CallFault { effect, calls } = fault(self.0.into(), self.1)?;
        let fault = effect.on(CallSelection { seed, ..calls });
        Injection::single(kind, processes.target()?, fault, lasts)
    }
}
