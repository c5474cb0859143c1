//! `--keep`: leaves a run's cluster up for a while, and says how to reach it.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use clap::ValueEnum;

use super::cluster::LiveCluster;
use crate::{base::NodeId, facts::Fact, runtime::note};

/// Reruns follow a failure, and the user has asked for one cluster.
static IS_USED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Keep {
    pub when: KeepWhen,
    pub lasts: Duration,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum KeepWhen {
    /// The first run that does not start, or falls short of a PASS
    Failure,
    /// The first run
    Always,
}

impl Keep {
    pub fn is_open(&self) -> bool {
        !IS_USED.load(Relaxed)
    }

    /// Returns at Ctrl-C, or when the time is up. The agents' leases end the cluster if this process dies.
    pub fn hold(self, cluster: &LiveCluster) {
        IS_USED.store(true, Relaxed);
        // What the user does from here on is not the system's doing.
        cluster.recorder.record(Fact::TearingDown);
        cluster.recorder.progress.finish();
        let lasts = humantime::format_duration(self.lasts);
        let mut lines = vec![format!("\nThe cluster is kept for {lasts}, or until Ctrl-C.")];
        lines.extend(cluster.plan.nodes.iter().map(|node| describe(cluster, node)));
        if let Some(netns) = &cluster.provisioned.client_netns {
            lines.push(format!(
                "A shell where the clients are: sudo nsenter --net={}",
                netns.display()
            ));
        }
        note(lines.join("\n") + "\n");
        cluster.fleet.sleep(self.lasts);
    }
}

fn describe(cluster: &LiveCluster, node: &NodeId) -> String {
    let (role, address) = (&cluster.plan.role_of(node).name, cluster.endpoints[node].ip);
    let (data, log) =
        (cluster.provisioned.node(node).data.display(), cluster.recorder.files.log(node));
    let shell = match (cluster.recorder.pid_of(node), cluster.recorder.exited().get(node)) {
        (Some(pid), _) => {
            let host = &cluster.fleet.host_of(node).host;
            format!("shell on {host}: sudo nsenter --target {pid} --net --mount --wd")
        }
        (None, Some(exit)) => format!("it {exit}"),
        (None, None) => "it was not started".into(),
    };
    format!(
        "  {node} ({role}) at {address}\n    data: {data}\n    log: {}\n    {shell}",
        log.display()
    )
}
