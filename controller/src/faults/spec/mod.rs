//! What every family of faults implements, and the keys that every fault takes.

mod action;
mod flags;
mod invocation;
mod kind;
mod planned;
mod properties;
mod selector;
mod when;
mod witness;

pub use self::{
    action::{
        Action, ClusterView, Effect, Healed, Layout, Needs, Placement, Step, VolumeNeed,
        command_log,
    },
    flags::{InjectHost, Injection, Length, Owner, Processes, Seed, cgroup, compose, netns},
    invocation::Invocation,
    kind::{FaultContext, FaultSpec, FaultTable, Inject, Kind},
    planned::{Fault, Moment, Timing},
    properties::{Availability, Exits, Key, Properties, Window},
    selector::{ClusterState, ROLES, Selector, check_further_selectors, count_of},
    when::{Condition, When},
    witness::{Place, Sign, Witness},
};
