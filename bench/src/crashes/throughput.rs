//! How much work real servers get done on each kind of volume.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use super::ETCD;
use crate::{
    rounds::interleave,
    session::Session,
    table::{A_SECOND, Bound, Row},
};

const ROUNDS: usize = 5;
const SECONDS: f64 = 3.0;

/// These two nodes measure themselves, and print `tps = N`.
const POSTGRES: &str = r#"nodes = 1, start = ["sh", "-c", '''
    chown 65534 . && exec setpriv --reuid 65534 --regid 65534 --clear-groups \
      --inh-caps +dac_read_search --ambient-caps +dac_read_search sh -ec '
      export PGHOST=$0 PGUSER=postgres
      initdb --auth trust --username postgres --locale C db
      echo "host all all all trust" >>db/pg_hba.conf
      pg_ctl start -D db -o "-k \"\" -h $0"
      pgbench -i -s 1
      pgbench -N -c 4 -T 3' "$0"
    ''', "{ip}"]"#;
const SQLITE: &str = r#"nodes = 1, start = ["python3", "-c", '''
import sqlite3, time
db = sqlite3.connect("db", isolation_level=None)
db.executescript("PRAGMA journal_mode=WAL; PRAGMA mmap_size=1000000000; PRAGMA synchronous=FULL;"
                 "CREATE TABLE t (n INTEGER PRIMARY KEY, v)")
end, count = time.monotonic() + 3, 0
while time.monotonic() < end:
    count += db.execute("INSERT INTO t (v) VALUES (?)", ["x" * 100]).rowcount
print("tps =", count / 3)
''']"#;

pub fn measure(landfall: &Path) -> Result<Vec<Row>> {
    let row = |name: &str, rate: &dyn Fn(&str) -> Result<f64>| {
        let [own, real] = interleave(ROUNDS, ["journalled", "ext4"], |filesystem| {
            rate(&format!("observe = false, volume.filesystem = '{filesystem}'"))
        })?;
        Ok(Row::new(name, own, A_SECOND).beside("ext4", real).ratio_target(Bound::AtLeast(0.9)))
    };
    [
        row("etcd, 4 clients, 99% writes", &|keys| of_etcd(landfall, keys)),
        row("PostgreSQL, `pgbench -N -c 4`", &|keys| printed(landfall, POSTGRES, keys, 10)),
        row("SQLite's commits, WAL with mapped pages", &|keys| printed(landfall, SQLITE, keys, 4)),
    ]
    .into_iter()
    .collect()
}

fn of_etcd(landfall: &Path, volume: &str) -> Result<f64> {
    let session = Session::new("S1")?;
    let keys = format!(
        "workload = {{ driver = 'etcd', model = 'register', clients = 4, rate = 'max', mix = {{ write = 100, read = 1 }} }}
         checkers = ['linearizable']
         budget.smoke.duration = '{SECONDS}s'"
    );
    session.command_for(landfall, &format!("{ETCD}, {volume}"), &keys)?.output()?;
    let report = session.report()?;
    let done = report["runs"][0]["operations"]["ok"].as_f64().filter(|count| *count > 0.0);
    Ok(done.with_context(|| report["reason"].to_string())? / SECONDS)
}

/// The run only has to last for as long as the node does.
fn printed(landfall: &Path, cluster: &str, volume: &str, seconds: u32) -> Result<f64> {
    let session = Session::new("S1")?;
    let keys = format!(
        "workload = {{ driver = 'model', model = 'register', rate = 1 }}
         checkers = ['linearizable']
         budget.smoke.duration = '{seconds}s'"
    );
    let run = session.command_for(landfall, &format!("{cluster}, {volume}"), &keys)?.output()?;
    let log = fs::read_to_string(session.path("logs/S1/run-1/n1.log"));
    let log = log.with_context(|| String::from_utf8_lossy(&run.stderr).into_owned())?;
    let rate = log.split_once("tps = ").and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(rate.with_context(|| format!("no rate in:\n{log}"))?.parse()?)
}
