//! No node ends unless a fault explains it.

use schemars::JsonSchema;
use serde::Deserialize;

use super::spec::{Check, Oracle, Properties, RunView, Subject, Violation};
use crate::base::{Anomaly, Category};

/// A fault has to explain each exit of a node (`unexpected-exit`).
#[derive(Deserialize, JsonSchema)]
pub struct UnexplainedExits {
    /// A node may not even stop for a failed call or a damaged disk.
    #[serde(default)]
    strict: bool,
}

impl Oracle for UnexplainedExits {
    fn properties(&self) -> Properties {
        let usual = Properties::of(Subject::Health, &[Category::Liveness]);
        Properties { needs_history: false, decides: &[], ..usual }
    }

    fn judge(&self, view: RunView, _: usize) -> Result<Check, String> {
        let (unexplained, nodes) = (view.unexplained_exits(self.strict), view.facts.nodes().len());
        let (all, count) = (view.facts.exits().count(), unexplained.len());
        let summary = format!("exits among {nodes} nodes: {all}, unexplained: {count}");
        let violations = unexplained.into_iter().map(|exit| {
            let last_line = view.last_line(&exit.node, exit.at);
            let sentence = format!("{} {}, and no fault explains that.", exit.node, exit.text);
            let violation = Violation::new(Anomaly::UnexpectedExit, sentence);
            last_line.into_iter().chain([exit]).fold(violation, Violation::seen)
        });
        let check = Check::of(nodes, summary).blind_to("Only a node's main process is watched.");
        Ok(check.with(violations))
    }
}
