//! No node ends unless a fault explains it.

use schemars::JsonSchema;
use serde::Deserialize;

use super::spec::{Check, Oracle, Properties, RunView, Subject, Violation};
use crate::{
    base::{Anomaly, Category},
    proof::Sighting,
};

#[derive(Deserialize, JsonSchema)]
pub struct UnexplainedExits {
    /// A failed call or a damaged disk is no excuse.
    #[serde(default)]
    strict: bool,
}

impl Oracle for UnexplainedExits {
    fn properties(&self) -> Properties {
        Properties {
            needs_history: false,
            decides: &[],
            ..Properties::of(Subject::Health, &[Category::Liveness])
        }
    }

    fn judge(&self, view: RunView, _: usize) -> Result<Check, String> {
        let (unexplained, nodes) = (view.unexplained_exits(self.strict), view.facts.nodes().len());
        let summary = format!(
            "exits among {nodes} nodes: {}, unexplained: {}",
            view.facts.exits().count(),
            unexplained.len()
        );
        let violations = unexplained.into_iter().map(|exit| {
            let earlier =
                view.log_lines().filter(|(node, line)| **node == exit.node && line.at <= exit.at);
            let last_words = earlier.last().map(|(_, line)| Sighting {
                text: line.text.clone(),
                at: line.at,
                ..exit.clone()
            });
            let sentence = format!("{} {}, and no fault explains that.", exit.node, exit.text);
            Violation {
                sightings: last_words.into_iter().chain([exit]).collect(),
                ..Violation::new(Anomaly::UnexpectedExit, sentence)
            }
        });
        Ok(Check::of(nodes, summary)
            .with(violations)
            .blind_to("Only a node's main process is watched."))
    }
}
