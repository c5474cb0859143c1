//! Chooses the next scenario: a sweep looks for failures, and a reduction makes one smaller.

mod reduce;
mod sweep;

pub use self::{
    reduce::Reducer,
    sweep::{Labs, PlanWriter, Shards, Sweep},
};
