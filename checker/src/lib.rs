//! Histories of concurrent operations, and the checkers that judge them.
//!
//! A history is valid only if a legal order was shown to exist, and invalid only with a witness
//! that a separate verifier confirmed. Everything else is unknown.
//!
//! ```
//! use landfall_checker::{History, Model, Options, Validity, check};
//!
//! let lines = r#"
//! {"op_id":1,"process_id":1,"invoke_ts":10,"complete_ts":20,"op_type":"write","input":"a"}
//! {"op_id":2,"process_id":1,"invoke_ts":30,"complete_ts":40,"op_type":"write","input":"b"}
//! {"op_id":3,"process_id":2,"invoke_ts":50,"complete_ts":60,"op_type":"read","output":"a"}
//! "#;
//! let history = History::read(lines.as_bytes())?;
//! let report = check(&history, &Options::new(Model::Register))?;
//! assert_eq!(report.result, Validity::Invalid);
//! assert_eq!(report.anomalies, ["stale-read"]);
//! # Ok::<(), landfall_checker::Error>(())
//! ```

mod budget;
mod error;
mod format;
mod history;
mod invariants;
mod linearizability;
mod model;
mod operation;
mod options;
mod register;
mod report;
mod transactions;

pub use error::Error;
pub use history::History;
pub use model::{Consistency, Model};
pub use operation::Operation;
pub use options::Options;
pub use report::{Report, Validity, Violation};

/// Judges a history against a model.
///
/// # Errors
///
/// [`Error::Malformed`] if an operation does not fit the model. Reaching a limit is no error: it
/// gives [`Validity::Unknown`].
pub fn check(history: &History, options: &Options) -> Result<Report, Error> {
    let budget = budget::Budget::new(options.time_limit, options.memory_limit);
    let (model, preference) = (options.model, options.preference.as_deref());
    let level = model.level(options.consistency)?;
    let findings = match (model, level) {
        (Model::Other, _) => return Err(Error::NoSpecification),
        (_, Some(Consistency::Linearizable)) => {
            linearizability::check(history, model, preference, &budget)?
        }
        (Model::ListAppend | Model::RwRegister, Some(level)) => {
            transactions::check(history, model, level, &budget)?
        }
        _ => invariants::check(history, model, level, &budget)?,
    };
    Ok(findings.into_report(model, level, history.len()))
}
