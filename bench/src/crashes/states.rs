//! Crash states that are recovered and judged in a second, beside fresh runs with one power loss.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::ETCD;
use crate::{
    rounds::{interleave, seconds},
    session::Session,
    table::{Bound, FEW_A_SECOND, Row},
};

const ROUNDS: usize = 3;
/// The repair is the one that its manual asks for, and is needed where an append has left zeroes.
const REDIS: &str = r#"nodes = 1, start = ["sh", "-c", '''
    grep -qsaP '\x00' appendonlydir/*.incr.aof && echo y | redis-check-aof --fix appendonlydir/*.manifest
    exec redis-server --bind "$0" --protected-mode no --save "" --appendonly yes --appendfsync always
    ''', "{ip}"]"#;

pub fn measure(landfall: &Path) -> Result<Vec<Row>> {
    let systems = [("Redis", "redis", REDIS, 50.0), ("One etcd node", "etcd", ETCD, 20.0)];
    let mut rows = Vec::new();
    for (name, driver, cluster, factor) in systems {
        let [explored, fresh] = interleave(ROUNDS, ["journalled", "ext4"], |filesystem| {
            rate(landfall, driver, &format!("{cluster}, volume.filesystem = '{filesystem}'"))
        })?;
        // The server is started on two states for each cut: its own, and that of the second crash.
        for (what, each) in [("cuts, each with its second crash", 1.0), ("starts on a state", 2.0)]
        {
            let row = Row::new(format!("{name}: {what}"), each * explored, FEW_A_SECOND);
            rows.push(row.beside("fresh runs on ext4", fresh).ratio_target(Bound::AtLeast(factor)));
        }
    }
    Ok(rows)
}

/// Of states if the session explores any, and otherwise of such sessions.
fn rate(landfall: &Path, driver: &str, cluster: &str) -> Result<f64> {
    let session = Session::new("S1")?;
    let keys = format!(
        "workload = {{ driver = '{driver}', model = 'set' }}
         checkers = ['no-lost-ack']
         budget.smoke.duration = '1s'
         crash_states.within = '5s'
         fault = [{{ kind = 'power-loss', target = 'all', at = '500ms', for = '100ms' }}]"
    );
    let mut command = session.command_for(landfall, cluster, &keys)?;
    let took = seconds(|| Ok(command.output().map(drop)?))?;
    let report = session.report()?;
    ensure!(report["verdict"] == "PASS-smoke", "{driver}: {}", report["reason"]);
    let events = fs::read_to_string(session.artifact("events.jsonl"))?;
    let events = events.lines().map(str::parse).collect::<Result<Vec<Value>, _>>()?;
    let find = |name: &str| events.iter().find(|event| event["event"] == name);
    let Some((began, ended)) = find("exploring").zip(find("explored")) else {
        return Ok(1.0 / took);
    };
    let number = |value: &Value| value.as_f64().context("a number is missing");
    Ok(number(&ended["states"])? * 1e9 / (number(&ended["at"])? - number(&began["at"])?))
}
