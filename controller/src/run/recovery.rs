//! After the workload, every node has to take a write and all have to agree on every key. These
//! operations join the history, so a write that was lost at the very end is still caught.

use std::time::{Duration, Instant};

use super::{
    cluster::Cluster,
    workload::{Clients, Session},
};
use crate::{interrupt, plan::Scenario};

/// Not one of the workload's keys, whose last values are the evidence.
const PROBE_KEY: &str = "recovery";
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Fails with what was still wrong at the scenario's deadline.
pub fn await_agreement(
    cluster: &Cluster,
    clients: &Clients,
    scenario: &Scenario,
) -> Result<(), String> {
    let deadline = Instant::now() + scenario.recover_within;
    let mut sessions: Vec<_> =
        cluster.nodes.iter().zip(0..).map(|(node, at)| (&node.name, clients.session(at))).collect();
    let retry = |attempt: &mut dyn FnMut() -> Result<(), String>| loop {
        if let Some(stopped) = cluster.stopped().first() {
            return Err(format!("{} is not running", cluster.nodes[*stopped].name));
        }
        match attempt() {
            Err(_) if Instant::now() < deadline && interrupt::sleep(RETRY_INTERVAL) => {}
            result => return result,
        }
    };
    for (node, session) in &mut sessions {
        let refused = |error: landfall_drivers::CallError| {
            format!("{node} takes no write: {}", error.message)
        };
        retry(&mut || session.write(PROBE_KEY).map(drop).map_err(refused))?;
    }
    let keys = clients.keys().into_iter().chain([PROBE_KEY.into()]);
    keys.into_iter().try_for_each(|key| retry(&mut || agree(&mut sessions, &key)))
}

fn agree(sessions: &mut [(&String, Session)], key: &str) -> Result<(), String> {
    let mut first = None;
    for (node, session) in sessions {
        let value = session.read(key);
        let value = value.map_err(|error| format!("{node} serves no read: {}", error.message))?;
        let (first_node, first_value) = first.get_or_insert_with(|| (*node, value.clone()));
        if value != *first_value {
            return Err(format!("{key} is {first_value} on {first_node} and {value} on {node}"));
        }
    }
    Ok(())
}
