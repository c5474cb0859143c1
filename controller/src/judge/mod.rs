//! From a plan and the facts of its runs to verdicts. Nothing here touches a file or a clock, apart
//! from a checker's time limit, so stored facts give the same verdicts anywhere.

mod actions;
mod audits;
mod checkers;
mod command;
mod coverage;
pub mod crash_states;
mod finding;
mod help;
mod one_run;
mod scenario;
mod schedule;
mod status;
mod sweep;
#[cfg(test)]
mod tests;
mod timeline;

pub use self::{
    audits::Audit,
    command::CommandRun,
    coverage::Test,
    finding::{Finding, Reduction, Size},
    one_run::{JudgedRun, run},
    scenario::{JudgedScenario, falls_short, scenario},
    schedule::{missing, next_run},
    status::{JudgedSession, session},
    sweep::{
        ANY_FILE, Action, Attempt, Call, Counts, Coverage, Family, Follows, JudgedCause,
        JudgedPoint, JudgedShard, JudgedSweep, Milestone, Motive, Point, PointKind, Shard,
        ShardState, Site, State,
    },
    timeline::{Column, Timeline},
};
