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
    Kind::of::<Options<Slow>>(&["slow"], &TIMING, "Make a running program's syscalls return late"),
    Kind::of::<Options<Lie>>(
        &["lie"],
        &LIE,
        "Make a running program's sync calls report success without running",
    ),
    Kind::of::<Options<ShortWrite>>(
        &["short-write"],
        &HANDLING,
        "Make a running program's writes take only the start of their data",
    ),
    Kind::of::<Options<ShortRead>>(
        &["short-read"],
        &HANDLING,
        "Make a running program's reads give only the start of what they ask for",
    ),
];

/// By default a failed sync is carried out all the same, which tests error handling. To test
/// durability, set `run = false` and let a power loss follow.
#[derive(Args, Deserialize, JsonSchema)]
struct Fail {
    /// The error to report, by a name such as EIO or by its number
    #[arg(long, requires = "syscall")]
    errno: Parsed<String>,
    /// Carry each call out all the same [default: only sync calls]
    #[arg(long, num_args = 0, default_missing_value = "true")]
    run: Option<bool>,
    /// Do not carry it out [default for the others]
    #[arg(long, conflicts_with = "run")]
    #[serde(skip)]
    skip: bool,
}

/// The end of the fault ends the wait.
#[derive(Args, Deserialize, JsonSchema)]
struct Slow {
    /// By how much, such as 200ms, up to 1h
    #[arg(long, value_name = "TIME", requires = "syscall")]
    by: Time,
}

#[derive(Args, Deserialize, JsonSchema)]
struct Lie {}

/// A write is cut only where the kernel could cut it. Under `O_DIRECT` that is between blocks. On a
/// journalled volume, an overwrite is cut between sectors unless `bytes` is given. A write that
/// goes whole or not at all is spared: up to 4,096 bytes to a pipe, a datagram, `RWF_ATOMIC`, and
/// most devices and control files. A vector write takes its first buffer.
#[derive(Args, Deserialize, JsonSchema)]
struct ShortWrite {
    /// How much a write takes at most [default: half]
    #[arg(long, value_name = "N")]
    bytes: Option<u64>,
}

/// The rest is there for the next read.
#[derive(Args, Deserialize, JsonSchema)]
struct ShortRead {
    /// How much a read gives at most [default: half of what it asks for]
    #[arg(long, value_name = "N")]
    bytes: Option<u64>,
}

/// # Call selection
///
/// A syscall fault works on a program that is already running, with no library or relaunch.
/// `landed` counts calls. A syscall such as `fsync` selects that call alone, so name a class to hit
/// every way of doing its work:
///
/// - `sync` is `fsync`, `fdatasync`, `sync_file_range`, `syncfs`, `msync`, and each write under
///   `O_SYNC`, `O_DSYNC`, `RWF_SYNC` or `RWF_DSYNC`. It is the default for `lie`.
/// - `write` and `read` are the plain, positional and vector calls, and `sendfile`,
///   `copy_file_range` and `splice`. They are the defaults for `short-write` and `short-read`.
///   Without `path`, they also hit sockets, pipes and the node's log.
/// - `open`, `rename`, `unlink`, `mkdir`, `truncate`, `stat`, `accept`, `send` and `recv` are each
///   form of that call. `sys_write` names the one call that has a class's name.
/// - On arm64, a call that the CPU lacks selects the one in its place, such as `linkat` for `link`.
///
/// In `path`, `*` crosses slashes, and a relative pattern matches the end of a path. A rename
/// matches by either name. With the class `write`, `sync`, `rename` or `unlink`, a `path` that
/// begins with `{data}` on a journalled volume is served by the volume, which also hits AIO,
/// io_uring and mapped pages. Elsewhere these count as escaped:
///
/// - Requests by AIO or io_uring, mappings of a selected file, `FICLONE`, the call `sync`, and any
///   call of a 32-bit program.
/// - A write under `O_DSYNC` that is to `lie`, and a copy that is to be halved and asks for over
///   twice what its source holds.
/// - The calls of a process that has entered the cgroup from outside, for about 10 ms, and a call
///   that a signal gets in before.
/// - Under seccomp, a call that is to be skipped and has neither a descriptor nor a path.
///
/// A call that is already waiting when the fault begins is not kept from running. A target that a
/// debugger holds is refused. Keeping a call from running can make every syscall of the target
/// several times slower, and tracing can interrupt a wait with `EINTR`. Of two faults that set a
/// call's result, one that skips the call wins, or else the older. Delays add up.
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
