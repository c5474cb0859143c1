//! Volumes, and faults on them and on files.

mod calls;
mod damage;
mod journalled;
mod lasting;
mod namespaces;
mod power;
#[path = "../support/mod.rs"]
mod support;
mod volumes;
