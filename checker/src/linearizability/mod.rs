//! Linearizability, for every model that has a sequential specification.

mod explain;
mod judge;
pub(crate) mod keys;
mod machine;
mod models;
mod search;
mod specification;
#[cfg(test)]
mod tests;
mod verify;

use judge::Judge;
use models::{counter, kv, lease, log, multi_register, mutex, queue};
pub use specification::{Specification, check_with};

use crate::{
    Error, History, Model,
    budget::Budget,
    options::Preference,
    register::{self, Dialect},
    report::Findings,
};

pub(crate) fn check(
    history: &History,
    model: Model,
    preference: Option<&Preference>,
    budget: &Budget,
) -> Result<Findings, Error> {
    let judge = Judge { history, preference, budget };
    match model {
        Model::Register | Model::CasRegister => {
            register::check(history, Dialect::Register, preference, budget)
        }
        Model::Kv if history.has_appends() => judge.each_key(kv::decode, kv::BLIND_SPOTS),
        Model::Kv => register::check(history, Dialect::Map, preference, budget),
        Model::MultiRegister => {
            Ok(judge
                .objects(multi_register::decode(history)?, multi_register::blind_spots(history)))
        }
        Model::Mutex => judge.each_key(mutex::decode, mutex::BLIND_SPOTS),
        Model::Lease => judge.each_key(lease::decode, lease::BLIND_SPOTS),
        Model::Counter => judge.each_key(counter::decode, counter::BLIND_SPOTS),
        Model::Queue => judge.each_key(queue::decode, queue::BLIND_SPOTS),
        Model::Log => judge.each_key(log::decode, log::BLIND_SPOTS),
        _ => Err(Error::NoSpecification),
    }
}
