//! One run of one scenario, written down as facts. Whether they are good or bad is for `judge`.

mod clients;
mod cluster;
mod collect;
mod crash_lab;
mod job;
mod nemesis;
mod observation;
mod preflight;
mod program;
mod progress;
mod recorder;
mod recovery;
mod single;
mod volumes;

use std::time::SystemTime;

pub use self::{
    crash_lab::{ClusterCrash, CrashLab},
    preflight::Preflight,
    program::Program,
    single::{RunOptions, SingleRun},
};

pub fn utc_now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}
