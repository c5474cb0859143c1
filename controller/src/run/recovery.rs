//! After the workload, every node has to take a write and all have to agree on every key. These
//! operations join the history, so a write that was lost at the very end is still caught.
//!
//! Checkers take a key's last read for final. So whatever goes wrong here, each key is read on the
//! nodes that serve, once those have had their time to catch up. None is read if a node that does
//! not serve may be the only one that is up to date.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use landfall_checker::Model;
use landfall_drivers::{CallError, Request};
use serde_json::Value;

use super::{
    cluster::Cluster,
    workload::{Clients, Session},
};
use crate::{
    plan::{OracleKind, Scenario},
    session::Fact,
    workload::canonical,
};

/// Not one of the workload's keys, whose last values are the evidence.
pub const PROBE_KEY: &str = "recovery";
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// What a step gets that begins after the deadline, as one of many keys can.
pub const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// What the nodes still get, however long they took to serve again.
pub const TIME_TO_AGREE: Duration = Duration::from_secs(5);

/// Each key with what all nodes hold.
pub type State = Vec<(String, Value)>;

/// What was still wrong at the deadline.
pub struct Trouble {
    pub cause: String,
    pub diverged: bool,
}

/// Why a step failed.
struct Setback {
    cause: String,
    /// The key on which nodes that served differ.
    diverged_on: Option<String>,
    /// The node that answered no read.
    silent: Option<usize>,
}

struct Ending<'a> {
    cluster: &'a Cluster<'a>,
    clients: &'a Clients<'a>,
    scenario: &'a Scenario,
    deadline: Instant,
    /// Those that are still asked, by their node's index.
    sessions: Vec<(usize, Session<'a>)>,
    /// The writes that were acknowledged, each with its output.
    probes: Vec<(Request, Value)>,
    /// The first divergence, or else the first trouble.
    trouble: Option<Setback>,
}

pub fn await_agreement(
    cluster: &Cluster,
    clients: &Clients,
    scenario: &Scenario,
    deadline: Instant,
) -> Result<State, Trouble> {
    let sessions = (0..cluster.nodes.len()).map(|node| (node, clients.session(node))).collect();
    let (probes, trouble) = Default::default();
    let mut ending = Ending { cluster, clients, scenario, deadline, sessions, probes, trouble };
    ending.take_writes();
    let state =
        if clients.generator.has_reads() { ending.read_every_key() } else { Some(State::new()) };
    let (may_lag, state) = (state.is_none(), state.unwrap_or_default());
    let Some(Setback { cause, diverged_on, .. }) = ending.trouble else { return Ok(state) };
    let diverged_on = diverged_on.filter(|_| !may_lag);
    let diverged = diverged_on.is_some();
    if may_lag {
        clients.recorder.record(Fact::MayLag);
    }
    diverged_on.into_iter().for_each(|key| clients.recorder.record(Fact::Differed { key }));
    Err(Trouble { cause, diverged })
}

impl Ending<'_> {
    fn take_writes(&mut self) {
        let cluster = self.cluster;
        if !cluster.driver.writes_only_on_leader() {
            (0..cluster.nodes.len()).for_each(|node| _ = self.insist(|it| it.write(node)));
            return;
        }
        self.insist(|it| {
            let leader = (cluster.nodes.len() == 1).then_some(0).or_else(|| cluster.leader());
            it.write(leader.ok_or_else(|| unserved("no node leads".into()))?)
        });
    }

    /// `None` if some nodes are left out, and nothing shows that the others have caught up.
    fn read_every_key(&mut self) -> Option<State> {
        let model = self.scenario.workload.model;
        // Nodes that all lag alike agree too. Only those that show the last write have caught up.
        let caught_up = self.insist(|it| {
            let found = match model {
                Model::Queue => it.read(0, PROBE_KEY)?,
                _ => it.agree(PROBE_KEY)?,
            };
            let is_shown = it.probes.is_empty() || shows(&found, &it.probes, model);
            let behind = || unserved("the last write is not read back".into());
            is_shown.then_some(found).ok_or_else(behind)
        });
        let is_current = !self.probes.is_empty() && (caught_up.is_some() || self.has_diverged());
        let nodes = self.cluster.nodes.len();
        if nodes > 1 && self.sessions.len() < nodes && !is_current {
            return None;
        }
        let drained = (model == Model::Queue).then(|| PROBE_KEY.into());
        let mut state = State::new();
        for key in self.clients.generator.keys().into_iter().chain(drained) {
            let value = self.insist(|it| it.agree(&key));
            state.extend(value.map(|value| (key, value)));
        }
        state.extend(caught_up.map(|value| (PROBE_KEY.into(), value)));
        Some(state)
    }

    /// Repeats a step until it succeeds or its time is up. A node that is dead, or answers no read
    /// by then, is left out from there on.
    fn insist(&mut self, step: impl Fn(&mut Self) -> Result<Value, Setback>) -> Option<Value> {
        let time_to_agree = self.scenario.recover_within.min(TIME_TO_AGREE);
        let mut deadline = self.deadline.max(Instant::now() + LEAST_PATIENCE);
        let mut differs_since = None;
        loop {
            self.leave_out_the_dead();
            self.sessions.first()?;
            let trouble = match step(self) {
                Ok(value) => return Some(value),
                Err(trouble) => trouble,
            };
            let now = Instant::now();
            let differs = trouble.diverged_on.is_some();
            differs_since = differs.then(|| differs_since.unwrap_or(now));
            let has_time = match differs_since {
                // One lasting difference is the witness, and there can be thousands of keys.
                Some(_) if self.has_diverged() => false,
                // A node that has only just come back may still be catching up.
                Some(since) => now < deadline.max(since + time_to_agree),
                None => now < deadline,
            };
            if !self.cluster.fleet.sleep(if has_time { RETRY_INTERVAL } else { Duration::ZERO }) {
                self.sessions.clear();
                self.note(unserved(trouble.cause));
                return None;
            }
            if !has_time {
                let silent = trouble.silent;
                self.note(trouble);
                let silent = silent?;
                self.sessions.retain(|(node, _)| *node != silent);
                deadline = Instant::now() + LEAST_PATIENCE;
            }
        }
    }

    fn leave_out_the_dead(&mut self) {
        // That oracle's witness is an attempt that fails late.
        if self.scenario.has_oracle(OracleKind::Recovery) || self.scenario.restart_after.is_some() {
            return;
        }
        for stopped in self.cluster.stopped() {
            self.sessions.retain(|(node, _)| *node != stopped);
            self.note(unserved(format!("{} is not running", self.cluster.nodes[stopped].name)));
        }
    }

    fn has_diverged(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.diverged_on.is_some())
    }

    fn note(&mut self, trouble: Setback) {
        if self.trouble.is_none() || (trouble.diverged_on.is_some() && !self.has_diverged()) {
            self.trouble = Some(trouble);
        }
    }

    /// Nothing is asked of a node that was left out.
    fn write(&mut self, node: usize) -> Result<Value, Setback> {
        let Some((_, session)) = self.sessions.iter_mut().find(|(own, _)| *own == node) else {
            return Ok(Value::Null);
        };
        let (generator, node) = (&self.clients.generator, session.node);
        // A lease that an earlier probe holds would be refused.
        let suffix = (!generator.has_reads()).then(|| generator.values_made().to_string());
        let probe = generator.write(&format!("{PROBE_KEY}{}", suffix.unwrap_or_default()));
        let refused = |error: CallError| format!("{node} takes no write: {}", error.message);
        let output = session.call(&probe).map_err(refused).map_err(unserved)?;
        if output == false && !generator.has_reads() {
            return Err(unserved(format!("{node} grants no lease")));
        }
        self.probes.push((probe, output));
        Ok(Value::Null)
    }

    /// `position` is among the sessions.
    fn read(&mut self, position: usize, key: &str) -> Result<Value, Setback> {
        let (index, session) = &mut self.sessions[position];
        session.call(&self.clients.generator.read(key)).map_err(|error| Setback {
            silent: Some(*index),
            ..unserved(format!("{} serves no read: {}", session.node, error.message))
        })
    }

    fn agree(&mut self, key: &str) -> Result<Value, Setback> {
        let (model, mut values) = (self.scenario.workload.model, Vec::new());
        for position in 0..self.sessions.len() {
            let mut value = self.read(position, key)?;
            // A queue is read until it is empty. It cannot hold more than was ever written.
            let most = if model == Model::Queue { self.clients.generator.values_made() } else { 0 };
            for _ in 0..most {
                if value.is_null() {
                    break;
                }
                value = self.read(position, key)?;
            }
            values.push((self.sessions[position].1.node, canonical(value, model)));
        }
        let (first_node, first) = values.remove(0);
        let Some((node, value)) = values.iter().find(|(_, value)| *value != first) else {
            return Ok(first);
        };
        let cause = difference(key, (first_node, &first), (node, value));
        Err(Setback { cause, diverged_on: Some(key.into()), silent: None })
    }
}

/// Whether a read of the probes' key holds the last of these writes, each given with its output.
fn shows(found: &Value, probes: &[(Request, Value)], model: Model) -> bool {
    let Some((Request { input, .. }, output)) = probes.last() else { return false };
    let amounts = || probes.iter().filter_map(|(probe, _)| probe.input["amount"].as_u64());
    let holds = |list: &Value, element| list.as_array().is_some_and(|list| list.contains(element));
    match model {
        Model::Counter => found.as_u64() >= Some(probes.len() as u64),
        Model::Ledger => found.as_u64() >= Some(amounts().sum()),
        Model::Session => {
            found == output
                || found.as_u64().zip(output.as_u64()).is_some_and(|(found, own)| found > own)
        }
        Model::ListAppend => holds(&found[0][2], &input[0][2]),
        Model::RwRegister => found[0][2] == input[0][2],
        _ => found == input || holds(found, input),
    }
}

/// Of two long lists, only what one of them lacks can be shown.
fn difference(key: &str, one: (&str, &Value), other: (&str, &Value)) -> String {
    let brief = |value: &Value| format!("{:.200}", value.to_string());
    let lack = |((node, own), (other, all)): ((&str, &Value), (&str, &Value))| {
        let own = HashSet::<_>::from_iter(own.as_array()?);
        let lacking =
            Vec::from_iter(all.as_array()?.iter().filter(|it| !own.contains(it)).cloned());
        let (count, lacking) = (lacking.len(), brief(&lacking.into()));
        (count > 0).then(|| {
            format!("{key} on {node} lacks {count} of what it holds on {other}: {lacking}")
        })
    };
    let lacks = Vec::from_iter([(one, other), (other, one)].into_iter().filter_map(lack));
    match lacks.is_empty() {
        true => {
            format!("{key} is {} on {} and {} on {}", brief(one.1), one.0, brief(other.1), other.0)
        }
        false => lacks.join("; "),
    }
}

fn unserved(cause: String) -> Setback {
    Setback { cause, diverged_on: None, silent: None }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_difference_at_the_end_of_long_lists_is_shown() {
        let [short, long] = [500, 502].map(|length| Value::from_iter(0..length));
        let told = difference("k1", ("n1", &long), ("n3", &short));
        assert_eq!(told, "k1 on n3 lacks 2 of what it holds on n1: [500,501]");
        let told = difference("k1", ("n1", &json!([1, 2])), ("n2", &json!([2, 1])));
        assert_eq!(told, "k1 is [1,2] on n1 and [2,1] on n2");
    }
}
