//! The words that every other folder shares.

mod anomaly;
mod audit;
mod error;
mod method;
mod node;
pub mod secrets;
pub mod text;
mod units;

pub use self::{
    anomaly::Anomaly,
    audit::{AuditId, ENOUGH_IN_A_PERIOD, ENOUGH_IN_A_RUN, is_a_reason},
    error::UserError,
    method::{Category, Purpose, Status, Tier, Verdict},
    node::{Link, NodeId, Role},
    units::{BitRate, Bytes, Offset, Time, parse_duration},
};
