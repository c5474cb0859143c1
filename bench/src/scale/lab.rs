//! A whole `landfall run` that starts 100 nodes, splits them in halves, heals and removes them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    net::Ipv4Addr,
    path::Path,
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use crate::{
    session::Session,
    table::{Bound, COUNT, MEGABYTES, Row, SECONDS},
};

const NODES: u8 = 100;

const SCENARIO: &str = r#"
    workload = { driver = "model", model = "register", rate = 3000 }
    checkers = ["linearizable"]
    budget.smoke = { duration = "6s" }
    fault = [{ kind = "halves", at = "1s", for = "3s" }]
"#;

pub fn measure(landfall: &Path) -> Result<Vec<Row>> {
    let (session, gossip) = (Session::new("S1")?, std::env::current_exe()?);
    let cluster =
        format!(r#"nodes = {NODES}, start = [{gossip:?}, "gossip", "{{ip}}", "{{peers}}"]"#);
    let mut command = session.command_for(landfall, &cluster, SCENARIO)?;
    let began = Instant::now();
    let run = command.output()?;
    let took = began.elapsed().as_secs_f64();

    let report =
        session.report().with_context(|| String::from_utf8_lossy(&run.stderr).into_owned())?;
    let fault = &report["runs"][0]["faults"][0];
    ensure!(fault["proven"] == true, "the split is not proven: {}", fault["doubts"]);
    let first_half: BTreeSet<String> = serde_json::from_value(fault["targets"].clone())?;
    ensure!(first_half.len() == usize::from(NODES / 2), "a half of {}", first_half.len());
    let missed =
        (1..=NODES).map(|node| missed_by(node, &first_half, &session)).sum::<Result<u64>>()?;
    let dropped = fault["landed"].as_f64().context("no count")?;
    let page = session.page_megabytes()?;
    Ok(vec![
        Row::new("100 nodes started, split, healed and removed", took, SECONDS)
            .target(Bound::Under(30.0)),
        Row::new("Packets that the split dropped", dropped, COUNT)
            .beside("missed by the nodes", missed as f64),
        Row::new("Its `report.html`", page, MEGABYTES),
    ])
}

/// Fails unless the node missed packets of each node in the other half, and of no other.
fn missed_by(node: u8, first_half: &BTreeSet<String>, session: &Session) -> Result<u64> {
    let log = fs::read_to_string(session.path(&format!("logs/S1/run-1/n{node}.log")))?;
    let last = log.rfind('{').with_context(|| format!("n{node} saw no split that healed"))?;
    let missed: BTreeMap<Ipv4Addr, u64> = serde_json::from_str(&log[last..])?;
    let side = |node: u8| first_half.contains(&format!("n{node}"));
    let other_half = (1..=NODES).filter(|other| side(*other) != side(node));
    let senders = missed.keys().map(|sender| sender.octets()[3]);
    ensure!(senders.eq(other_half), "n{node} saw another split: {missed:?}");
    Ok(missed.values().sum())
}
