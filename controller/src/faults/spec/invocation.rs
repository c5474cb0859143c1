//! A program that a fault starts, with placeholders.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use landfall_protocol::{Launch, Refusal};

use super::action::ClusterView;
use crate::{base::NodeId, cluster::Cluster, syntax::template::check_variable};

pub struct Invocation {
    /// The program and its arguments. For a restart, empty leaves them as they are.
    pub words: Vec<String>,
    environment: BTreeMap<String, String>,
}

impl Invocation {
    /// `option` is the key that has the words.
    pub fn check(
        option: &'static str,
        words: Option<Vec<String>>,
        env: Option<BTreeMap<String, String>>,
        cluster: &Cluster,
    ) -> Result<Self, Refusal> {
        words.iter().try_for_each(|words| cluster.check_command(option, words, &[]))?;
        let has_some = env.as_ref().is_none_or(|variables| !variables.is_empty());
        Refusal::unless(has_some, "env", "`env` is an empty table", "put something in it")?;
        let environment = env.unwrap_or_default();
        environment.iter().try_for_each(|(name, value)| {
            check_variable(name).and(cluster.check_template("env", value, &[]))
        })?;
        Ok(Self { words: words.unwrap_or_default(), environment })
    }

    /// `before` is what the node runs now, if this is to take its place.
    pub fn launch(
        &self,
        before: Option<Launch>,
        cluster: &dyn ClusterView,
        node: &NodeId,
    ) -> Result<Launch> {
        let fill = |template: &String| cluster.fill(template, node);
        let mut launch = match (self.words.split_first(), before) {
            (Some((program, arguments)), before) => {
                let bare = cluster.launch_of(program, node)?;
                let (program, arguments) =
                    (bare.program.clone(), arguments.iter().map(fill).collect());
                Launch { program, arguments, ..before.unwrap_or(bare) }
            }
            (None, before) => before.context("the node was never started")?,
        };
        let variables = self.environment.iter().map(|(name, value)| (name.clone(), fill(value)));
        launch.environment.extend(variables);
        Ok(launch)
    }
}
