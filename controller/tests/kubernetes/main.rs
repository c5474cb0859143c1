//! Landfall on a real Kubernetes cluster. `cargo xtask kubernetes` brings that up and runs these.

mod cluster;
mod inject;
mod job;
mod plans;
mod safety;
#[path = "../support/mod.rs"]
mod support;
