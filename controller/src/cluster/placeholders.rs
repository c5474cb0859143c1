//! The placeholders of a cluster's commands and files, such as `{ip}` and `{peers}`.

use std::{net::IpAddr, path::Path};

use landfall_protocol::{LabNode, Refusal};

use super::planned::Cluster;
use crate::{
    base::{NodeId, text::joined},
    syntax::template::{self, check_placeholders, check_words},
};

/// Those about one node. Each can also follow another node, as in `{n2.ip}` or `{leader.name}`.
const OF_A_NODE: [&str; 6] = ["name", "index", "ip", "host", "data", "role"];
const OF_A_RUN: [&str; 2] = ["folder", "prefix"];

/// What placeholders stand for at one moment of a run.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub nodes: &'a [LabNode],
    /// Those that `{peers}` lists.
    pub members: &'a [NodeId],
    pub leader: Option<&'a NodeId>,
    pub history: &'a Path,
}

impl<'a> Surroundings<'a> {
    pub fn new(nodes: &'a [LabNode], members: &'a [NodeId]) -> Self {
        Self { nodes, members, leader: None, history: Path::new("") }
    }
}

impl Cluster {
    /// Fills in the placeholders for one node. Unknown ones were refused when the plan was read.
    pub fn fill(&self, template: &str, around: Surroundings, node: &NodeId) -> String {
        template::fill(template, |word| self.value(word, around, node))
            .unwrap_or_else(|_| template.into())
    }

    fn value(&self, word: &str, around: Surroundings, id: &NodeId) -> Option<String> {
        let (head, field) = split(word);
        let about = |other: &NodeId| self.value(field.unwrap_or("host"), around, other);
        let (node, number) = around.nodes.iter().zip(1..).find(|(node, _)| *id == *node.name)?;
        Some(match (head, self.address(node)?) {
            ("name", _) => node.name.clone(),
            ("index", _) => u32::to_string(&number),
            ("host", IpAddr::V6(address)) => format!("[{address}]"),
            ("ip" | "host", address) => address.to_string(),
            ("data", _) => node.data.display().to_string(),
            ("role", _) => self.role_of(id).name.clone(),
            ("history", _) => around.history.display().to_string(),
            ("folder", _) => self.folder.display().to_string(),
            ("prefix", _) => self.key_prefix.clone(),
            ("peers" | "others", _) => {
                let listed = around.members.iter().filter(|peer| {
                    (head == "peers" || *peer != id)
                        && field.is_none_or(|role| self.role_of(peer).name == role)
                });
                joined(listed.map(|peer| self.fill(&self.role_of(peer).peer, around, peer)), ",")
            }
            ("leader", _) => about(around.leader?)?,
            (other, _) => about(&other.into())?,
        })
    }

    /// Refuses an unknown placeholder in a text that can name other nodes. `also` are those that
    /// only this option has.
    pub fn check_template(
        &self,
        option: &'static str,
        template: &str,
        also: &[&str],
    ) -> Result<(), Refusal> {
        let own = [&OF_A_NODE[..], &OF_A_RUN, &["peers", "others"], also].concat();
        let is_known = |word: &str| {
            let (head, field) = split(word);
            let is_node =
                self.nodes.contains(&head.into()) || (head == "leader" && own.contains(&head));
            match field {
                None => is_node || own.contains(&head),
                Some(field) if is_node => OF_A_NODE.contains(&field),
                Some(role) => ["peers", "others"].contains(&head) && self.role(role).is_some(),
            }
        };
        let of_role = format!("peers.{}", self.roles.first().map_or("ROLE", |role| &role.name));
        let examples = [&own[..], &["n1", "n1.name", &of_role]].concat();
        check_words(template, is_known, &examples).map_err(|no| no.about(option))
    }

    /// The same for a program and its arguments.
    pub fn check_command(
        &self,
        option: &'static str,
        words: &[String],
        also: &[&str],
    ) -> Result<(), Refusal> {
        let is_named = words.first().is_some_and(|program| !program.is_empty());
        let help = "list the program and then its arguments";
        Refusal::unless(is_named, option, format!("`{option}` names no program"), help)?;
        words[1..].iter().try_for_each(|word| self.check_template(option, word, also))
    }
}

fn split(word: &str) -> (&str, Option<&str>) {
    word.split_once('.').map_or((word, None), |(head, field)| (head, Some(field)))
}

/// Whether a text can be filled in only while some node leads.
pub fn needs_leader(template: &str) -> bool {
    template::fill(template, |word| (split(word).0 != "leader").then(String::new)).is_err()
}

/// Refuses an unknown placeholder in a text that is about one node.
pub fn check_template(option: &'static str, template: &str) -> Result<(), Refusal> {
    check_placeholders(template, &[&OF_A_NODE[..], &OF_A_RUN].concat())
        .map_err(|no| no.about(option))
}
