//! Runs an oracle's command beside the clients, for a bounded time and with bounded output.

use std::{
    fs::{self, File},
    os::unix::fs::{MetadataExt, fchown},
    path::Path,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use landfall_drivers::supervisor::Supervised;

use super::Collector;
use crate::{
    base::NodeId,
    cluster::Surroundings,
    facts::Fact,
    faults::ClusterView,
    oracles::OracleCommand,
    runtime::{Clock, SystemClock},
};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const LONGEST_OUTPUT: u64 = 512 << 20;

impl Collector<'_> {
    /// With the placeholders of that node. Says whether it exited with 0.
    pub(super) fn on_node(
        self,
        oracle: usize,
        step: &str,
        command: &OracleCommand,
        node: &NodeId,
    ) -> bool {
        let step = format!("{step}-{node}");
        self.execute(oracle, &step, command, node, Path::new(""))
    }

    pub(super) fn execute(
        self,
        oracle: usize,
        step: &str,
        command: &OracleCommand,
        node: &NodeId,
        history: &Path,
    ) -> bool {
        let (cluster, output) = (self.cluster, format!("oracle-{oracle}-{step}"));
        let members = cluster.members();
        let around =
            Surroundings { history, ..Surroundings::new(&cluster.provisioned.nodes, &members) };
        let fill = |word: &String| cluster.plan.fill(word, around, node);
        let files = &cluster.recorder.files;
        let (stdout, stderr) = (files.output(&output), files.log(&output));
        let run = || {
            let outputs = [File::create(&stdout)?, File::create(&stderr)?];
            // Only their owner can open them again, as /dev/stderr.
            let give_to = |uid| outputs.iter().try_for_each(|file| fchown(file, uid, None));
            let owner = outputs[0].metadata()?.uid();
            give_to(cluster.user.as_ref().map(|user| user.uid))?;
            let mut process = std::process::Command::new(&cluster.program.paths[&command.words[0]]);
            process
                .args(command.words[1..].iter().map(fill))
                .current_dir(&cluster.plan.folder)
                .stdin(Stdio::null())
                .stdout(outputs[0].try_clone()?)
                .stderr(outputs[1].try_clone()?);
            let supervised =
                Supervised::start(process, cluster.user.as_ref()).context("it cannot be started");
            let status =
                supervised.and_then(|it| await_exit(it, command.timeout, [&stdout, &stderr]));
            give_to(Some(owner))?;
            let status = status?;
            status.code().with_context(|| format!("it died of {status}"))
        };
        let ending = run().map_err(|error| format!("{error:#}"));
        let has_succeeded = ending == Ok(0);
        self.cluster.recorder.record(Fact::Commanded { oracle, step: step.into(), output, ending });
        has_succeeded
    }
}

fn await_exit(
    mut supervised: Supervised,
    timeout: Duration,
    outputs: [&Path; 2],
) -> Result<ExitStatus> {
    let deadline = Instant::now() + timeout;
    loop {
        let status = supervised.supervisor.try_wait()?;
        for output in outputs {
            ensure!(fs::metadata(output)?.len() <= LONGEST_OUTPUT, "it printed over 512 MiB");
        }
        if let Some(status) = status {
            return Ok(status);
        }
        ensure!(Instant::now() < deadline, "it took over {}", humantime::format_duration(timeout));
        ensure!(SystemClock.pause(POLL_INTERVAL), "interrupted");
    }
}
