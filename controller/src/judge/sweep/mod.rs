//! The terms in which a sweep is judged.

mod coverage;
mod point;

pub use self::{
    coverage::{Counts, Coverage, JudgedCause, JudgedPoint, JudgedSweep, Motive, State},
    point::{Action, Attempt, Call, Family, Point, Site},
};
