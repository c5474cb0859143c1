//! The checker through its public API: by example, and against brute force.

mod export;
mod formats;
mod invariants;
mod limits;
mod linearizability;
mod misreadings;
mod public_histories;
mod registers;
mod round_trips;
#[path = "../../../fuzz/seed.rs"]
mod seed;
mod support;
mod transactions;
