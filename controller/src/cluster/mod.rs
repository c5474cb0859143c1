//! A cluster as its plan describes it, and the back ends that provide its nodes.

mod backends;
mod host;
mod options;
mod planned;
mod provisioned;
mod sites;

pub use self::{
    backends::Agents,
    host::{Host, Route, SshEnds, Upload},
    options::{MOST_SHARING_MEMBERS, RawCluster},
    planned::{Cluster, check_command, check_template},
    provisioned::{Member, Naming, Provisioned},
};
