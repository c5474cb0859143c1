//! Confirms a claim by listing every order, and trusts nothing that the search relies on.
//!
//! The calls outside the claim's core may take effect during their time, or not at all. A legal
//! order of the whole history would be one such arrangement, so if there is none it is invalid.
//!
//! Each model is written here a second time, from the recorded operations. Nothing in this module
//! may use a `Machine` or its actions, or one mistake in them could fool the search and this alike.

mod case;
pub(super) mod models;
mod orders;

pub(super) use case::Case;

use super::keys::Undecided;
use crate::budget::Limit;

/// Whether a case has a legal order.
pub(super) type Answer = Result<bool, Limit>;

pub(super) fn accept(has_order: Answer) -> Result<(), Undecided> {
    accept_if(!has_order.map_err(Undecided::Unconfirmed)?)
}

pub(super) fn accept_if(is_confirmed: bool) -> Result<(), Undecided> {
    is_confirmed.then_some(()).ok_or(Undecided::Rejected)
}
