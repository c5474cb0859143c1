//! Gathers what oracles need beyond the history. What it shows is for `judge` to say.

mod command;
mod probes;
mod replay;

use std::{
    fs::File,
    io::{self, BufWriter},
    os::unix::fs::{MetadataExt, fchown},
    path::PathBuf,
};

use anyhow::{Context, Result};
use landfall_checker::Operation;
use landfall_protocol::Account;
use tempfile::NamedTempFile;

use super::{clients::Clients, cluster::LiveCluster, nemesis::Nemesis, recovery::State};
use crate::{
    oracles::Collect,
    plan::Scenario,
    runtime::{Done, side_by_side},
    workloads::calibration,
};

#[derive(Clone, Copy)]
pub struct Collector<'a> {
    pub scenario: &'a Scenario,
    pub cluster: &'a LiveCluster<'a>,
    pub seed: u64,
}

impl Collector<'_> {
    /// Each with its oracle's number.
    fn wanted(self) -> impl Iterator<Item = (Collect, usize)> {
        let numbered = self.scenario.oracles.iter().zip(1..);
        numbered.filter_map(|(oracle, number)| Some((oracle.collects()?, number)))
    }

    /// Makes the oracles' own calls until `done`.
    pub fn beside_workload(self, done: &Done) {
        side_by_side(self.cluster.fleet.clock, self.wanted(), |(wanted, number)| match wanted {
            Collect::Probe(request) => self.probe(number, &request, done),
            Collect::Mirror(reference) => self.mirror(number, &reference, done),
            _ => {}
        });
    }

    /// `state` is what the nodes agreed on, if they did. Only then is the cluster worth asking.
    pub fn finish(self, nemesis: &Nemesis, clients: &Clients, state: Option<&State>) -> Result<()> {
        let (nodes, workload) = (&self.cluster.serving(), &self.scenario.workload);
        for (wanted, number) in self.wanted() {
            match wanted {
                Collect::OnNodes { command, node } if state.is_some() => {
                    let nodes = if node.is_some() { node.as_slice() } else { nodes };
                    nodes.iter().for_each(|node| _ = self.on_node(number, "run", &command, node));
                }
                Collect::Checker { command, good, bad } => {
                    let histories = [
                        ("good", self.calibration(&good, "good", || calibration::good(workload))?),
                        ("bad", self.calibration(&bad, "bad", || calibration::bad(workload))?),
                        ("history", self.cluster.recorder.files.history()),
                    ];
                    for (step, history) in histories {
                        let (history, _copy) = self.readable(history)?;
                        self.execute(number, step, &command, &self.cluster.writer(), &history);
                    }
                }
                _ => {}
            }
        }
        // These come last, since they stop the nodes.
        for (wanted, number) in self.wanted() {
            if let (Collect::Replay { snapshot, restore }, Some(state)) = (wanted, state) {
                self.replay(number, [&snapshot, &restore], nemesis, clients, state);
            }
        }
        Ok(())
    }

    /// A whole path at which the commands' user can read a file, with the copy if that takes one.
    fn readable(self, file: PathBuf) -> Result<(PathBuf, Option<NamedTempFile>)> {
        let file = std::path::absolute(file)?;
        let is_other = |user: &&Account| file.metadata().is_ok_and(|it| it.uid() != user.uid);
        let Some(user) = self.cluster.user.as_ref().filter(is_other) else {
            return Ok((file, None));
        };
        let mut copy = NamedTempFile::with_suffix(format!(
            "-{}",
            file.file_name().unwrap_or_default().display()
        ))?;
        io::copy(&mut File::open(&file)?, &mut copy)?;
        fchown(&copy, Some(user.uid), Some(user.gid))?;
        Ok((copy.path().into(), Some(copy)))
    }

    fn calibration(
        self,
        given: &Option<PathBuf>,
        name: &str,
        make: impl FnOnce() -> Vec<Operation>,
    ) -> Result<PathBuf> {
        if let Some(path) = given {
            return Ok(self.cluster.plan.folder.join(path));
        }
        let path = self.cluster.recorder.files.artifact(&format!("known-{name}.jsonl"));
        let write = |file| {
            let mut file = BufWriter::new(file);
            make().iter().try_for_each(|operation| operation.write_json_line(&mut file))?;
            file.into_inner().map(drop).map_err(Into::into)
        };
        File::create(&path).and_then(write).context("cannot write to the session folder")?;
        Ok(path)
    }
}
