//! Linearizability, for every model that has a sequential specification.

use crate::{Error, History, Model, budget::Budget, options::Preference, report::Findings};

pub(crate) fn check(
    history: &History,
    model: Model,
    preference: Option<&Preference>,
    budget: &Budget,
) -> Result<Findings, Error> {
    match model {
        Model::Register | Model::CasRegister => crate::register::check(history, preference, budget),
        _ => Ok(Findings {
            undecided: Some(format!("{model} has no checker")),
            ..Findings::default()
        }),
    }
}
