//! From a plan and the facts of its runs to verdicts. Nothing here touches a file or a clock, apart
//! from a checker's time limit, so stored facts give the same verdicts anywhere.

mod arms;
mod audits;
mod bearing;
mod check;
mod checkers;
mod command;
mod coverage;
mod disk;
mod exits;
mod faults;
mod finding;
mod one_run;
mod oracles;
mod parts;
mod scenario;
mod scene;
mod schedule;
mod statistics;
mod status;
#[cfg(test)]
mod tests;
mod timeline;
mod verdict;
mod witnesses;

pub use self::{
    audits::{Audit, ENOUGH_IN_A_PERIOD, ENOUGH_IN_A_RUN},
    check::{Check, Violation},
    command::CommandRun,
    coverage::Test,
    faults::JudgedFault,
    finding::{Blame, Finding, Reduction, Size},
    one_run::{JudgedRun, run},
    parts::{Intent, combine},
    scenario::{JudgedScenario, scenario},
    schedule::{lacking, needs, next_run},
    status::{JudgedSession, session},
    timeline::{Column, Timeline},
    verdict::{Status, Verdict},
};
