//! The fault that gives a target a wrong time.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use landfall_protocol::{Capability, Clock, ClockFault, Fault, Refusal};
use schemars::JsonSchema;
use serde::Deserialize;

use super::spec::{
    Action, FaultContext, FaultSpec, Inject, InjectHost, Injection, Kind, Length, Processes,
    Properties,
};
use crate::{
    base::{Offset, Time},
    syntax::{Kinds, Parsed},
};

pub const KINDS: &[Kind] = &[Kind::of::<(WrongClock,)>(
    &["clock"],
    &Properties::of("timing"),
    "Give processes a wrong time, and count the reads that got it",
)];

/// It needs `offset` or `rate`. A target takes one clock fault at a time. `landed`
/// counts the reads that were shifted, so a target that never reads its clock leaves the fault
/// unproven. Reads by a direct syscall, and deadlines that are given to io_uring, count as escaped.
///
/// - At the end, the wall clock jumps to the true time.
/// - A monotonic clock must never go backwards, so it takes no negative `offset` and no `strobe`.
///   If it is ahead at the end, it runs at half speed until the true time catches up: a lead of 10
///   s is gone after 20 s. Until then the process stays traced, and takes no other clock fault. The
///   lead can be at most 10 minutes.
/// - A wait until a deadline ends when the target's clock shows that deadline. A sleep or a timeout
///   that is given as a span keeps its true length, and Go and most event loops wait in that way. A
///   timer's deadline does not move with a later jump.
/// - File times, packet stamps, the times in `/proc` and `rdtsc` stay true.
/// - Every syscall of the target is slower meanwhile. Each thread is interrupted at the start and
///   at the end, which can cut a waiting write short.
/// - 32-bit programs, traced processes and time namespaces with an offset are refused. A seccomp
///   filter has to allow `mmap` of shared memory and `munmap`, as Docker's does.
#[derive(Args, Deserialize, JsonSchema)]
struct WrongClock {
    /// How far ahead or back, such as +1h or -30s, up to 50 years
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, required_unless_present = "rate")]
    offset: Option<Parsed<Offset>>,
    /// The clock's seconds in a true second, from 0 to 100
    #[arg(long, value_name = "FACTOR")]
    rate: Option<f64>,
    /// Be wrong for this long, then true for as long, and so on
    #[arg(long, value_name = "TIME")]
    strobe: Option<Time>,
    /// Which clocks: wall, monotonic or both
    #[arg(long, default_value = "wall", hide_possible_values = true)]
    #[serde(default)]
    clock: Clock,
}

impl WrongClock {
    fn fault(self, lasts: Duration) -> Result<Fault, Refusal> {
        if self.offset.is_none() && self.rate.is_none() {
            return Err(Kind::needs("`offset` or `rate`"));
        }
        let fault = ClockFault {
            clock: self.clock,
            offset: self.offset.map_or(0, |Parsed(Offset(offset))| offset),
            rate: self.rate.unwrap_or(1.0),
            strobe: self.strobe.map(Time::nanos),
        };
        fault.check(lasts).map(|()| Fault::Clock(fault))
    }
}

impl FaultSpec for (WrongClock,) {
    fn action(self, context: &FaultContext) -> Result<Action, Refusal> {
        let fault = self.0.fault(context.lasts)?;
        Ok(Action::on_each(&[Capability::Clock], move |_, _| fault.clone()))
    }
}

impl Inject for (WrongClock,) {
    type Aim = (Processes, Length);

    fn injection(self, aim: Self::Aim, kind: Kind, _: &dyn InjectHost) -> Result<Injection> {
        let (processes, Length { lasts }) = aim;
        Injection::single(kind, processes.target()?, self.0.fault(lasts)?, lasts)
    }
}
