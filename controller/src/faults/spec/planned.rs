//! A `[[scenario.fault]]`: the keys that say to whom and when, and what the nodes must show.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use landfall_protocol::Refusal;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    action::{Action, ClusterView, Layout, Placement},
    kind::{FaultContext, FaultTable, Kind},
    properties::{Key, Properties},
    selector::{Selector, check_selectors},
    when::{RawWhen, When},
    witness::{RawWitness, Witness},
};
use crate::{
    base::{NodeId, Time},
    cluster::Cluster,
    syntax::{Kinds, PlanError, StructSchema, struct_schema},
};

/// How long a trigger waits by default if its fault has no time.
const TRIGGER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Fault {
    pub kind: Kind,
    pub action: Action,
    pub target: Vec<Selector>,
    pub moment: Moment,
    /// From the start of the workload. For one that follows another, the latest that this can be.
    pub at: Duration,
    pub when: Option<When>,
    pub lasts: Duration,
    pub witnesses: Vec<Witness>,
    /// No operation is expected to succeed while it lasts.
    pub outage: bool,
}

impl Fault {
    /// Picks its nodes. `followed` are the targets of the fault that it is in the recovery from.
    pub fn lay_out(
        &self,
        cluster: &dyn ClusterView,
        number: usize,
        followed: &[NodeId],
        seed: u64,
    ) -> Result<Layout> {
        let mut target = self.target.clone();
        if let Some(at) = target.iter().position(|one| *one == Selector::Same) {
            target.splice(at..=at, followed.iter().cloned().map(Selector::Named));
        }
        let random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ !(number as u64));
        (self.action.lay_out)(&mut Placement { cluster, target, number, random })
    }

    /// Whether the plan has this fault over by the time that `other` starts.
    pub fn ends_before(&self, other: &Self) -> bool {
        self.latest_end() <= other.at
    }

    pub fn latest_end(&self) -> Duration {
        if self.moment == Moment::StartUp {
            return Duration::ZERO;
        }
        self.at + self.when.as_ref().map_or(Duration::ZERO, |when| when.within) + self.lasts
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Timed,
    /// It is set up before the nodes first start, and is over before the workload begins.
    StartUp,
    /// It is set up when the fault before it ends, before that one's nodes are started again.
    Recovery,
}

/// Where in a scenario a fault stands.
#[derive(Clone, Copy)]
pub enum Timing<'a> {
    /// `before` is the fault that the plan lists before it.
    Planned { workload_lasts: Duration, before: Option<&'a Fault> },
    /// Its time is drawn.
    Random,
}

#[derive(Deserialize, JsonSchema)]
struct Common {
    /// From the start of the workload; or start-up, or recovery from the fault before it.
    #[schemars(with = "Option<String>")]
    at: Option<At>,
    /// What it then waits for.
    when: Option<RawWhen>,
    /// What the nodes have to show.
    #[serde(default)]
    witness: Vec<RawWitness>,
    /// No operation is expected to succeed meanwhile.
    #[serde(default)]
    outage: bool,
}

#[derive(Deserialize, JsonSchema)]
struct TargetKey {
    /// A node, leader, follower, random, stopped, others or all.
    #[serde(default)]
    target: Vec<Selector>,
}

#[derive(Deserialize, JsonSchema)]
struct LengthKey {
    /// How long it lasts.
    r#for: Option<Time>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct At(Moment, Duration);

impl TryFrom<toml::Value> for At {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        Ok(match value.as_str() {
            Some("start-up") => Self(Moment::StartUp, Duration::ZERO),
            Some("recovery") => Self(Moment::Recovery, Duration::ZERO),
            _ => Self(Moment::Timed, Time::try_from(value)?.0),
        })
    }
}

pub fn common_structs(properties: &Properties) -> impl Iterator<Item = StructSchema> + use<> {
    let all: [(Key, StructSchema); 3] = [
        (Key::Optional, struct_schema::<Common>),
        (properties.target, struct_schema::<TargetKey>),
        (properties.length, struct_schema::<LengthKey>),
    ];
    all.into_iter().filter(|(key, _)| *key != Key::Absent).map(|(_, schema)| schema)
}

impl Fault {
    pub fn check(table: &FaultTable, cluster: &Cluster, timing: Timing) -> Result<Self, PlanError> {
        let kind = table.kind()?;
        let (TargetKey { target }, LengthKey { r#for: length }) = (table.read()?, table.read()?);
        let needed = |key, is_given: bool, what| {
            if key == Key::Required && !is_given { Err(Kind::needs(what)) } else { Ok(()) }
        };
        table.blame(needed(kind.target, !target.is_empty(), "`target`"))?;
        table.blame(check_selectors("target", &target, cluster))?;
        table.blame(needed(kind.length, length.is_some(), "`for`"))?;
        let lasts = table.blame(length.map_or(Ok(Duration::ZERO), |time| time.positive("for")))?;
        let action = (kind.action)(table, &FaultContext { kind, cluster, target: &target, lasts })?;

        let Common { at, when, witness, outage } = table.read()?;
        if let Some(what) = kind.needs_witness {
            table.blame(needed(Key::Required, !witness.is_empty(), what))?;
        }
        let witnesses =
            table.blame(witness.into_iter().map(|raw| raw.check(kind, cluster)).collect())?;
        let (moment, start) = (Moment::Timed, Duration::ZERO);
        let fault =
            Self { kind, action, target, moment, at: start, when: None, lasts, witnesses, outage };
        table.blame(fault.scheduled(at, when, cluster, timing))
    }

    fn scheduled(
        self,
        at: Option<At>,
        when: Option<RawWhen>,
        cluster: &Cluster,
        timing: Timing,
    ) -> Result<Self, Refusal> {
        let key = if at.is_some() { "at" } else { "when" };
        let is_scheduled = at.is_some() || when.is_some();
        let At(moment, mut at) = at.unwrap_or(At(Moment::Timed, Duration::ZERO));
        let (require, mut timeout) =
            (|holds, cause, help| Refusal::unless(holds, key, cause, help), TRIGGER_TIMEOUT);
        match (timing, moment) {
            (Timing::Random, _) => {
                let cause = format!("`{key}` has no meaning for a random fault");
                Refusal::unless(!is_scheduled, key, cause, "remove it")?;
            }
            _ if !is_scheduled => return Err(Kind::needs("`at`")),
            (Timing::Planned { workload_lasts, .. }, Moment::Timed) => {
                let cause = "the fault does not end before the smoke budget's workload does";
                let help =
                    "start or end it sooner, or lengthen the budget: recovery has to be seen";
                require(at + self.lasts < workload_lasts, cause, help)?;
                timeout = workload_lasts - at - self.lasts;
            }
            (_, Moment::StartUp) => {
                let cause = "the nodes run already, so their start-up is over";
                require(cluster.features.starts_nodes, cause, "restart one, and use \"recovery\"")?;
                let cause = "there is nothing to restart before the first start";
                let help = "use a kill with a trigger, or give it a time";
                require(!self.kind.restarts, cause, help)?;
                let roles = [Selector::Leader, Selector::Follower, Selector::Stopped];
                let cause = "no node leads, follows or has stopped before the first start";
                let help = "aim at a node's name, \"random\" or \"all\"";
                require(!self.target.iter().any(|one| roles.contains(one)), cause, help)?;
            }
            (Timing::Planned { before, .. }, Moment::Recovery) => {
                let before = before.filter(|before| before.moment != Moment::StartUp);
                let cause = "no fault of the workload is listed before it, to recover from";
                require(before.is_some(), cause, "put one before it, or give it a time")?;
                at = before.map(Self::latest_end).unwrap_or_default();
            }
        }
        let has_own_target = moment == Moment::Recovery || !self.target.contains(&Selector::Same);
        let cause = "only a fault in the recovery from another can have the same target";
        let help = "write at = \"recovery\", or name the nodes";
        Refusal::unless(has_own_target, "target", cause, help)?;
        let when = when.map(|raw| raw.check(cluster, timeout).map_err(|no| no.about("when")));
        Ok(Self { moment, at, when: when.transpose()?, ..self })
    }
}
