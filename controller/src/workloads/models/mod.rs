//! One module for each family of models.

mod bank;
mod collections;
mod counters;
mod locks;
mod registers;
mod transactions;
mod watch;

use landfall_checker::{Consistency, Model};

use super::spec::Workload;

/// Every model that has a workload.
pub const WORKLOADS: &[(Model, &dyn Workload)] = &[
    (Model::Register, &registers::Register),
    (Model::CasRegister, &registers::Register),
    (Model::Kv, &registers::Kv),
    (Model::Mutex, &locks::Mutex),
    (Model::Lease, &locks::Lease),
    (Model::Counter, &counters::Counter),
    (Model::Queue, &collections::Queue),
    (Model::Log, &collections::Log),
    (Model::Watch, &watch::Watch),
    (Model::ListAppend, &transactions::ListAppend),
    (Model::RwRegister, &transactions::RwRegister),
    (Model::Set, &collections::Set { is_full: false }),
    (Model::SetFull, &collections::Set { is_full: true }),
    (Model::Bank, &bank::Bank),
    (Model::LongFork, &transactions::LongFork),
    (Model::Ledger, &counters::Ledger),
    (Model::Session, &registers::Session),
];

/// Those that a plan can name as its checkers.
pub fn levels_of(model: Model) -> Vec<Consistency> {
    let workload = WORKLOADS.iter().filter(|(own, _)| *own == model && model.levels().is_empty());
    model
        .levels()
        .iter()
        .copied()
        .chain(workload.map(|(_, it)| it.properties().only_level))
        .collect()
}
