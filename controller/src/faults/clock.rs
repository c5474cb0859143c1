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

#[derive(Args, Deserialize, JsonSchema)]
struct WrongClock {
    /// How far ahead or back, such as +1h or -30s
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, required_unless_present = "rate")]
    offset: Option<Parsed<Offset>>,
    /// Its seconds in a true one, from 0 to 100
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
