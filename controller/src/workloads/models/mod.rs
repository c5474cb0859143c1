//! One module for each family of models.

mod collections;
mod counters;
mod lease;
mod registers;
mod transactions;

use landfall_checker::Model;

use super::spec::Workload;

/// Every model that has a workload.
pub const WORKLOADS: &[(Model, &dyn Workload)] = &[
    (Model::Register, &registers::Register),
    (Model::CasRegister, &registers::Register),
    (Model::Kv, &registers::Kv),
    (Model::Lease, &lease::Lease),
    (Model::Counter, &counters::Counter),
    (Model::Queue, &collections::Queue),
    (Model::Log, &collections::Log),
    (Model::ListAppend, &transactions::ListAppend),
    (Model::RwRegister, &transactions::RwRegister),
    (Model::Set, &collections::Set { is_full: false }),
    (Model::SetFull, &collections::Set { is_full: true }),
    (Model::Ledger, &counters::Ledger),
    (Model::Session, &registers::Session),
];
