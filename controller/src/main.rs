//! Tests what a distributed system claims, with faults that are proven to have landed.
fn main() {}
