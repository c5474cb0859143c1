//! Packet faults and partitions through `landfall inject`, on namespaces of the tests' own.

mod effects;
mod lan;
mod partitions;
#[path = "../support/mod.rs"]
mod support;
