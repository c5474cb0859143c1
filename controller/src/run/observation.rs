//! Stores what the nodes do. No verdict rests on it, so a host that cannot observe goes without.

use std::fs;

use anyhow::{Context, Result};
use landfall_protocol::ConnectionError;
use parking_lot::Mutex;

use crate::{
    agents::{Fleet, Observers},
    cluster::Cluster,
    facts::{Observations, Phase},
    store::RunFiles,
};

type Begun<'a> = Result<Observers<'a>, ConnectionError>;

pub struct Observation<'a> {
    fleet: &'a Fleet,
    cluster: &'a Cluster,
    files: &'a RunFiles,
    /// Otherwise there is one record, of the whole workload.
    by_phase: bool,
    current: Mutex<Option<(Phase, Begun<'a>)>>,
}

impl<'a> Observation<'a> {
    pub fn new(
        fleet: &'a Fleet,
        cluster: &'a Cluster,
        files: &'a RunFiles,
        by_phase: bool,
    ) -> Self {
        Self { fleet, cluster, files, by_phase, current: Mutex::default() }
    }

    /// Ends the phase before it.
    pub fn begin(&self, phase: Phase) -> Result<()> {
        if self.by_phase || (self.cluster.observe && phase == Phase::Steady) {
            self.end()?;
            let nodes = self.cluster.nodes.iter().map(|node| (node.clone(), node.target()));
            let observers = Observers::start(self.fleet, nodes.collect());
            *self.current.lock() = Some((phase, observers));
        }
        Ok(())
    }

    pub fn end(&self) -> Result<()> {
        let Some((phase, observers)) = self.current.lock().take() else {
            return Ok(());
        };
        let record = match observers.and_then(Observers::finish) {
            Ok(nodes) => Observations { nodes, error: None },
            Err(error) => Observations { nodes: Vec::new(), error: Some(error.to_string()) },
        };
        fs::write(self.files.observed(phase), serde_json::to_string_pretty(&record)? + "\n")
            .context("cannot store the metrics")
    }
}
