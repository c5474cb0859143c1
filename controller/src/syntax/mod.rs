//! Reads TOML with the place of each value, so that an error can point at its line.

mod error;
mod patterns;
mod table;
pub mod template;
mod values;

pub use self::{
    error::{Lines, PlanError},
    patterns::Patterns,
    table::{KindTable, Kinds, StructSchema, struct_schema},
    values::{OneOrMore, Parsed, Spanned, identifier, one_of, positive, require, within},
};
