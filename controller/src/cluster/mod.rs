//! A cluster as its plan describes it, and the back ends that provide its nodes.

mod actions;
mod backends;
mod host;
mod options;
mod placeholders;
mod planned;
mod pods;
mod provisioned;
mod roles;
mod sites;
#[cfg(test)]
mod tests;

pub use self::{
    actions::{MemberChange, OperatorAction},
    backends::Agents,
    host::{Host, Kubernetes, Route, SshEnds, Upload},
    options::{MOST_SHARING_MEMBERS, RawCluster},
    placeholders::{Surroundings, check_template, needs_leader},
    planned::Cluster,
    pods::Pods,
    provisioned::{Member, Naming, Provisioned},
};
