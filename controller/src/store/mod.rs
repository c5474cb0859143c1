//! Files: plans, and the session folder in which runs leave their facts.

mod access;
mod appended;
mod digest;
mod facts;
mod folder;
mod inventory;
mod plans;
mod repair;
mod unlisted;

pub use self::{
    access::Access,
    appended::Appended,
    digest::sha256,
    facts::load_facts,
    folder::{Folder, RunFiles},
    plans::{lint_plan, load_plan, load_plan_copy},
    repair::close_if_killed,
};
