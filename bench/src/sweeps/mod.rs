//! Benchmarks of `landfall sweep`.

pub mod mistakes;
pub mod pace;
mod planted;
pub mod random;
pub mod shards;
