//! Faults that end, start, pause and limit a target's processes.

mod deletion;
mod elect;
mod limit;
mod restart;

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use landfall_protocol::{Capability, Fault, Refusal, Stop, nanos};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    deletion::Deletion,
    elect::Elect,
    limit::Amount,
    restart::{Restart, Rolling},
};
use super::spec::{
    Action, Availability, Exits, FaultContext, FaultSpec, Inject, InjectHost, Injection, Key, Kind,
    Length, Processes, Properties, Window,
};
use crate::base::Time;

const STOP: Properties = Properties { exits: Exits::None, ..Properties::CRASH };
const RESTART: Properties = Properties {
    length: Key::Optional,
    availability: Availability::MayStop,
    window: Window::Lingers,
    restarts: true,
    ..STOP
};
const ROLLING: Properties =
    Properties { length: Key::Absent, availability: Availability::Serves, restarts: true, ..STOP };
const FOR_GOOD: Properties = Properties {
    length: Key::Absent,
    availability: Availability::MayStop,
    window: Window::Lingers,
    removes: true,
    ..Properties::CRASH
};
const ELECT: Properties = Properties {
    availability: Availability::NoQuorum,
    window: Window::UntilHealed,
    elects: true,
    ..Properties::of("timing")
};

pub const KINDS: &[Kind] = &[
    Kind::of::<(Kill,)>(
        &["kill"],
        &Properties::CRASH,
        "Kill processes with SIGKILL, and read back that they are gone",
    ),
    Kind::of::<(GracefulStop,)>(
        &["stop"],
        &STOP,
        "Ask the main process to end, and read back that all are gone in time",
    ),
    Kind::of::<(Pause,)>(
        &["pause"],
        &Properties { availability: Availability::Paused, ..Properties::of("timing") },
        "Stop processes with SIGSTOP, and watch that they stay stopped",
    ),
    Kind::planned::<(Kill,)>(
        &["kill-for-good"],
        &FOR_GOOD,
        "Kill a node, which is no member from then on. The system is not told",
    ),
    Kind::planned::<(Elect,)>(&["elect"], &ELECT, "Make the one target the leader"),
    Kind::planned::<(Restart, GracefulStop)>(
        &["restart"],
        &RESTART,
        "End all targets, and start them again at once. After `for`, a second restart undoes a \
         change of `start` or `env`",
    ),
    Kind::planned::<(Restart, GracefulStop, Rolling)>(
        &["rolling-restart"],
        &ROLLING,
        "Restart one target after another, in the order of `target`. It stops, and is not proven, \
         if a node exits or does not serve in time",
    ),
    Kind::of::<(Deletion,)>(
        &["delete-pod"],
        &Properties { length: Key::Absent, exits: Exits::Ends, ..RESTART },
        "Delete a Kubernetes pod, and read back that it is gone",
    ),
    Kind::of::<(Amount,)>(
        &["limit"],
        &Properties::of("timing"),
        "Limit the CPU, memory or IO of processes that have a cgroup to themselves",
    ),
];

/// The page cache survives a kill, so it is no power loss. `landed` counts the processes that were
/// found dead.
#[derive(Args, Deserialize, JsonSchema)]
struct Kill {}

/// The target's kernel still accepts connections. `landed` counts the processes that stood still
/// throughout, and any wake-up by somebody else leaves the fault unproven. Afterwards a call such
/// as `epoll_wait` can fail with `EINTR`.
#[derive(Args, Deserialize, JsonSchema)]
struct Pause {}

/// # Graceful stop
///
/// The signal goes to the main process alone, which has to end the others. `landed` counts the
/// processes that ended in time. A process that takes longer leaves the fault unproven. A plan then
/// kills it, and `inject` leaves it running.
#[derive(Args, Deserialize, JsonSchema)]
struct GracefulStop {
    /// The signal to send [default: SIGTERM]
    #[arg(long, value_name = "NAME")]
    signal: Option<String>,
    /// How long they may take. Those that take longer are left running [default: 10s]
    #[arg(long, value_name = "TIME")]
    #[schemars(
        description = "How long the processes may take. By default 10 s, or `for` if that is shorter."
    )]
    grace: Option<Time>,
}

impl GracefulStop {
    fn stop(self, usual_grace: Duration) -> Result<Stop, Refusal> {
        let grace = self.grace.map_or(nanos(usual_grace), Time::nanos);
        let stop = Stop { signal: self.signal.unwrap_or(Stop::SIGNAL.into()), grace };
        stop.parse_signal().map(|_| stop)
    }

    /// A run kills what outlives its grace, so without one it would not stop a node gracefully.
    fn planned(self, usual_grace: Duration) -> Result<Stop, Refusal> {
        self.grace.map(|time| time.positive("grace")).transpose()?;
        self.stop(usual_grace)
    }
}

impl FaultSpec for (Kill,) {
    fn action(self, _: &FaultContext) -> Result<Action, Refusal> {
        Ok(Action::on_each(&[Capability::Kill], |_, _| Fault::Kill))
    }
}

impl Inject for (Kill,) {
    type Aim = (Processes,);

    fn injection(self, (aim,): Self::Aim, kind: Kind, _: &dyn InjectHost) -> Result<Injection> {
        Injection::single(kind, aim.target()?, Fault::Kill, Duration::ZERO)
    }
}

impl FaultSpec for (Pause,) {
    fn action(self, _: &FaultContext) -> Result<Action, Refusal> {
        Ok(Action::on_each(&[Capability::Pause], |_, _| Fault::Pause))
    }
}

impl Inject for (Pause,) {
    type Aim = (Processes, Length);

    fn injection(self, aim: Self::Aim, kind: Kind, _: &dyn InjectHost) -> Result<Injection> {
        let (processes, Length { lasts }) = aim;
        Injection::single(kind, processes.target()?, Fault::Pause, lasts)
    }
}

impl FaultSpec for (GracefulStop,) {
    fn action(self, context: &FaultContext) -> Result<Action, Refusal> {
        let stop = self.0.planned(Stop::GRACE.min(context.lasts))?;
        let cause = "the node would be started again before its grace is over";
        let help = "make `grace` no longer than `for`";
        Refusal::unless(stop.grace <= nanos(context.lasts), "grace", cause, help)?;
        let fault = Fault::Stop(stop.clone());
        let mut action = Action::on_each(&[Capability::Kill], move |_, _| fault.clone());
        action.stop = Some(stop);
        Ok(action)
    }
}

impl Inject for (GracefulStop,) {
    type Aim = (Processes,);

    fn injection(self, (aim,): Self::Aim, kind: Kind, _: &dyn InjectHost) -> Result<Injection> {
        let stop = self.0.stop(Stop::GRACE)?;
        let grace = Duration::from_nanos(stop.grace);
        Injection::single(kind, aim.target()?, Fault::Stop(stop), grace)
    }
}
