//! Linearizability, for every model that has a sequential specification.

mod explain;
mod judge;
mod keys;
mod machine;
mod models;
mod register;
mod search;
mod specification;
#[cfg(test)]
mod tests;
mod verify;

use judge::Judge;
use models::{counter, kv, lease, log, multi_register, mutex, queue};
use register::Dialect;
pub use specification::{Specification, check_with};

use crate::{Error, History, Model, Options, budget::Budget, report::Findings};

pub(crate) fn check(
    history: &History,
    options: &Options,
    budget: &Budget,
) -> Result<Findings, Error> {
    let judge = Judge { history, preference: options.preference.as_deref(), budget };
    match options.model {
        Model::Register | Model::CasRegister => register::check(judge, Dialect::Register),
        Model::Kv if history.has_appends() => judge.each_key(kv::decode, kv::BLIND_SPOTS),
        Model::Kv => register::check(judge, Dialect::Map),
        Model::MultiRegister => {
            let objects = multi_register::decode(history)?;
            Ok(judge.objects(objects, multi_register::blind_spots(history)))
        }
        Model::Mutex => judge.each_key(mutex::decode, mutex::BLIND_SPOTS),
        Model::Lease => judge.each_key(lease::decode, lease::BLIND_SPOTS),
        Model::Counter => judge.each_key(counter::decode, counter::BLIND_SPOTS),
        Model::Queue => judge.each_key(queue::decode, queue::BLIND_SPOTS),
        Model::Log => judge.each_key(log::decode, log::BLIND_SPOTS),
        _ => Err(Error::NoSpecification),
    }
}
